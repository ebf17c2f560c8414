<?php

declare(strict_types=1);

namespace Paymenter\Extensions\Others\Roost\Orders;

use Closure;
use Illuminate\Contracts\Cache\LockTimeoutException;
use Illuminate\Support\Facades\Cache;
use Roost\Client\Client;
use Roost\Client\Refused;
use Roost\Client\Reservation;
use Roost\Client\Unavailable;

/** The steps that a sale's hold goes through. Each stores Roost's reply with the sale. */
final class HoldKeeper
{
    private const LOCK_SECONDS = 90;
    private const CLOCK_SLACK_SECONDS = 5;

    public function __construct(private readonly Client $roost, private readonly Holds $holds)
    {
    }

    /**
     * Work on one buyer's sales while no page, job or scheduled task does. A page does not wait its turn.
     *
     * @param non-empty-list<Sale> $sales
     */
    public function exclusively(array $sales, Closure $work): mixed
    {
        $lock = Cache::lock("roost.buyer.{$sales[0]->user_id}", self::LOCK_SECONDS);
        try {
            return $lock->block(app()->runningInConsole() ? 15 : 0, function () use ($sales, $work): mixed {
                foreach ($sales as $sale) {
                    $sale->unsetRelations()->refresh();
                }

                return $work();
            });
        } catch (LockTimeoutException) {
            throw new Unavailable('Another process is busy with this order.');
        }
    }

    public function reload(Sale $sale): ?Reservation
    {
        $hold = $sale->hold();
        try {
            return $hold ? $sale->remember(new Reservation($this->roost->get("reservations/{$hold->id}"))) : null;
        } catch (Refused $refusal) {
            return $refusal->reason === 'reservation_not_found' ? $sale->remember(null) : throw $refusal;
        }
    }

    /**
     * Those of these sales that have neither room nor a server.
     *
     * @param list<Sale> $sales
     * @return list<Sale>
     */
    public function lapsed(array $sales): array
    {
        $hasRoom = fn (Sale $sale) => in_array($this->reload($sale)?->status, ['pending', 'confirmed', 'fulfilled']);

        return collect($sales)->reject($hasRoom)->values()->all();
    }

    /**
     * Give one buyer's unpaid sales new holds, with the new servers all or none.
     *
     * @param list<Sale> $sales
     */
    public function holdAgain(array $sales): void
    {
        [$upgrades, $orders] = collect($sales)->partition(fn (Sale $sale) => $sale->isUpgrade());
        foreach ($upgrades as $sale) {
            $sale->remember($this->holds->forUpgrade($sale->spec(), $sale->service_id, $sale->user_id));
        }
        if ($orders->isNotEmpty()) {
            $specs = $orders->map(fn (Sale $sale) => $sale->spec())->values()->all();
            $made = $this->holds->forServers($specs, $orders->first()->user_id);
            foreach ($orders->values() as $n => $sale) {
                $sale->remember($made[$n]);
            }
        }
    }

    /** Make an unpaid hold last until the sale is due, and give it the id that its server will have. */
    public function bind(Sale $sale): void
    {
        $hold = $sale->hold();
        if ($hold?->status !== 'pending') {
            return;
        }
        if ($hold->expiresAt < $sale->due_at - self::CLOCK_SLACK_SECONDS) {
            $sale->remember($this->roost->act($hold, 'extend', ['ttl_seconds' => max(1, $sale->due_at - time())]));
        }
        if ($hold->externalId === null) {
            $sale->remember($this->roost->edit($hold, ['external_id' => (string) $sale->service_id]));
        }
    }

    /**
     * Tell Roost of the payment, with a new hold if need be. Reload the sale's hold first.
     *
     * @throws Refused if there is no room. Roost then keeps the order in line, and alerts the host.
     */
    public function confirm(Sale $sale): Reservation
    {
        if (!$sale->isUpgrade()) {
            $this->fitToOrder($sale);
        } elseif (in_array($sale->hold()?->status, [null, 'cancelled'], true)) {
            $this->holdAgain([$sale]);
        }
        $id = $sale->isUpgrade() ? [] : ['external_id' => (string) $sale->service_id];

        return $sale->remember($this->roost->act($sale->hold(), 'confirm', $id));
    }

    /** Try to get a hold out of danger, on another node or with other ports. */
    public function rescue(Sale $sale): void
    {
        $hold = $sale->hold();
        if ($hold?->atRisk === null || $sale->isUpgrade()) {
            return;
        }
        $newPorts = fn () => $this->roost->edit($hold, ['ports' => $sale->spec()->ports->request()]);
        if ($hold->atRisk !== 'ports_lost' || !$this->ifGranted($sale, $newPorts)) {
            $this->ifGranted($sale, fn () => $this->roost->act($hold, 'move'));
        }
    }

    /**
     * Make a change that the sale can do without, and return whether Roost granted it.
     *
     * @param Closure(): Reservation $change
     */
    public function ifGranted(Sale $sale, Closure $change): bool
    {
        try {
            return (bool) $sale->remember($change());
        } catch (Refused) {
            return false;
        }
    }

    /** See that a paid order has a hold, or a place in line, for the server as it would be ordered now. */
    private function fitToOrder(Sale $sale): void
    {
        [$hold, $spec] = [$sale->hold(), $sale->spec()];
        if ($hold?->isLive() && $spec->allows($hold->fields['location_id'])) {
            if (!$spec->matches($hold)) {
                $sale->remember($this->roost->edit($hold, $spec->request()));
            }
        } elseif ($hold?->status !== 'fulfilled' || $hold->isFinal()) {
            $this->getInLine($sale, $spec);
        }
    }

    private function getInLine(Sale $sale, Spec $spec): void
    {
        $hold = $sale->hold();
        $isOpen = $hold && ($hold->isLive() || $hold->paid) && !$hold->isFinal();
        // A place in line is for one location, and the product may allow another that has room.
        if ($isOpen && $spec->matches($hold) && !array_filter($this->holds->room([$spec])[0])) {
            return;
        }
        $sale->remember($this->holds->forPaidServer($spec, $sale->user_id));
        if ($isOpen) {
            $this->roost->act($hold, 'cancel', ['reason' => "replaced by {$sale->hold()->id}"]);
        }
    }
}

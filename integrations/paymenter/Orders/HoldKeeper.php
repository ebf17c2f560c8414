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
    private const WITH_ROOM = ['pending', 'confirmed', 'fulfilled'];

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

    /** Let an unpaid hold go if staff have since changed what the module will order. */
    public function releaseIfOutdated(Sale $sale): void
    {
        $hold = $sale->hold();
        if ($hold?->status === 'pending' && !$sale->isUpgrade() && !$sale->spec()->matches($hold)) {
            $sale->remember($this->roost->act($hold, 'release'));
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
        $hasRoom = fn (Sale $sale) => in_array($this->reload($sale)?->status, self::WITH_ROOM, true);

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
            return $this->confirmOrder($sale);
        }
        if (in_array($sale->hold()?->status, [null, 'cancelled'], true)) {
            $this->holdAgain([$sale]);
        }

        return $sale->remember($this->roost->act($sale->hold(), 'confirm'));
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

    private function confirmOrder(Sale $sale): Reservation
    {
        if ($sale->hold()?->status === 'pending') {
            $this->reportPayment($sale); // At once, so that it keeps its room even if the next step fails.
        }
        if (!$this->fitToOrder($sale)) {
            $this->getInLine($sale);
        }

        return $this->reportPayment($sale);
    }

    /** Return whether the sale has its server, or room for it as it would be ordered now. */
    private function fitToOrder(Sale $sale): bool
    {
        [$hold, $spec] = [$sale->hold(), $sale->spec()];
        if ($hold?->isLive() && $spec->allows($hold->fields['location_id'])) {
            return $spec->matches($hold)
                || $this->ifGranted($sale, fn () => $this->roost->edit($hold, $spec->request()));
        }

        return $hold?->status === 'fulfilled' && !$hold->isFinal();
    }

    /**
     * See that a paid order has a hold to confirm, which Roost then places or keeps in line.
     *
     * A lapsed hold will do, and is best: it keeps its place, and no cap on unpaid holds can refuse it.
     * But a line is for one location, and the product may allow another that has room.
     */
    private function getInLine(Sale $sale): void
    {
        [$hold, $spec] = [$sale->hold(), $sale->spec()];
        $room = $this->holds->room([$spec])[0];
        $willDo = in_array($hold?->status, ['expired', 'waiting'], true) && $spec->matches($hold);
        if (!$willDo || (empty($room[$hold->fields['location_id']]) && array_filter($room))) {
            $sale->remember($this->holds->forPaidServer($spec, $room, $sale->user_id));
        }
    }

    /**
     * Confirm the sale's hold under its service's id, and first cancel any that it replaces.
     *
     * Those are looked up in Roost, so none is forgotten when a call fails or a process dies midway.
     */
    private function reportPayment(Sale $sale): Reservation
    {
        $hold = $sale->hold();
        $id = ['external_id' => (string) $sale->service_id];
        $ofService = $id + ['customer' => $sale->user_id];
        foreach ($hold->externalId === null ? $this->roost->all('reservations', $ofService) : [] as $fields) {
            if (($earlier = new Reservation($fields))->isAwaitingServer()) {
                $this->roost->act($earlier, 'cancel', ['reason' => "replaced by {$hold->id}"]);
            }
        }

        return $sale->remember($this->roost->act($hold, 'confirm', $id));
    }
}

<?php

declare(strict_types=1);

namespace Paymenter\Extensions\Others\Roost\Stock;

use Closure;
use Illuminate\Support\Facades\Cache;
use Paymenter\Extensions\Others\Roost\Orders\Sale;
use Paymenter\Extensions\Others\Roost\Orders\Spec;
use Paymenter\Extensions\Others\Roost\Support\Attempt;
use Roost\Client\Client;
use Roost\Client\Reservation;

/** The last known stock, kept in Paymenter's cache. The storefront shows it, and sells by it while Roost is away. */
final class KnownStock
{
    private const SNAPSHOT = 'roost.stock';
    private const FRESH = 'roost.stock.fresh';
    private const FRESH_SECONDS = 10;

    public function __construct(private readonly Client $roost)
    {
    }

    /** For a page. One visitor in ten seconds asks Roost, and the others take what is there. */
    public function recent(): Snapshot
    {
        if (Cache::add(self::FRESH, true, self::FRESH_SECONDS)) {
            Attempt::to('read the stock', fn () => $this->refresh($this->read()->plans));
        }

        return $this->read();
    }

    /** @param array<int, array<string, mixed>> $plans the published plans, by id */
    public function refresh(array $plans): void
    {
        $remaining = [];
        foreach ($this->roost->all('stock') as $item) {
            $remaining[$item['plan']][$item['location_id']] = $item['remaining'];
        }
        $snapshot = new Snapshot($plans, array_intersect_key($remaining, $plans));
        foreach (Sale::unheld() as $sale) {
            Attempt::to("count service {$sale->service_id}", fn () => $snapshot->add('unheld', $sale->spec()));
        }
        $this->change(fn () => $snapshot);
    }

    /** @param list<Spec> $specs */
    public function allows(array $specs): bool
    {
        return $this->addAll($this->read(), '', $specs);
    }

    /**
     * Sell these servers without Roost, all or none, and return whether they were sold.
     *
     * @param list<Spec> $specs
     */
    public function take(string $order, array $specs): bool
    {
        return $this->change(fn (Snapshot $known) => $this->addAll($known, $order, $specs) ? $known : null);
    }

    /**
     * Count servers that Roost has just held, in case it is away before the stock is next read.
     *
     * @param list<Spec> $specs
     * @param list<Reservation> $holds
     */
    public function noteHeld(string $order, array $specs, array $holds): void
    {
        $this->change(function (Snapshot $known) use ($order, $specs, $holds): Snapshot {
            foreach ($specs as $n => $spec) {
                $known->add($order, $spec, $holds[$n]->fields['location_id']);
            }

            return $known;
        });
        Cache::forget(self::FRESH);
    }

    public function giveBack(string $order): void
    {
        $this->change(fn (Snapshot $known) => tap($known)->remove($order));
        Cache::forget(self::FRESH);
    }

    /** @param list<Spec> $specs */
    private function addAll(Snapshot $known, string $order, array $specs): bool
    {
        return collect($specs)->every(fn (Spec $spec) => $known->add($order, $spec));
    }

    private function read(): Snapshot
    {
        return new Snapshot(...Cache::get(self::SNAPSHOT, []));
    }

    /**
     * Replace the snapshot, one process at a time, and return whether it was replaced.
     *
     * @param Closure(Snapshot): ?Snapshot $change
     */
    private function change(Closure $change): bool
    {
        return Cache::lock(self::SNAPSHOT . '.lock', 2)->betweenBlockedAttemptsSleepFor(10)->block(
            5,
            function () use ($change): bool {
                $changed = $change($this->read());

                return $changed !== null && Cache::forever(self::SNAPSHOT, $changed->toArray());
            },
        );
    }
}

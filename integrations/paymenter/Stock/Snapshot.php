<?php

declare(strict_types=1);

namespace Paymenter\Extensions\Others\Roost\Stock;

use Paymenter\Extensions\Others\Roost\Orders\Spec;

/**
 * Roost's stock at one moment, less what the shop has sold since.
 *
 * Plans share their room, so a sale lowers every plan in its location: by the most of that plan's
 * servers that it can have displaced. A server of 4 GiB costs a 1 GiB plan four, and a 16 GiB plan
 * one. What is left is therefore sure to fit, wherever Roost puts each server.
 */
final class Snapshot
{
    /**
     * @param array<int, array<string, mixed>> $plans as they were published, by id
     * @param array<int, array<int|string, int>> $remaining by plan and location
     * @param array<string, list<array{int|string, array<string, mixed>}>> $orders each server's location and request
     */
    public function __construct(
        public readonly array $plans = [],
        private readonly array $remaining = [],
        private array $orders = [],
    ) {
    }

    /** @return list<array<mixed>> the constructor's arguments */
    public function toArray(): array
    {
        return [$this->plans, $this->remaining, $this->orders];
    }

    /** @return array<int|string, int>|null by location, or null if the plan's stock is not known */
    public function left(int|string $plan): ?array
    {
        $left = $this->remaining[$plan] ?? null;
        foreach (array_merge(...array_values($this->orders)) as [$location, $request]) {
            if (isset($left[$location])) {
                $left[$location] = max(0, $left[$location] - $this->displaced($request, $this->plans[$plan]));
            }
        }

        return $left;
    }

    /** Count a server as sold, in its roomiest location unless one is given. Return whether it was sure to fit. */
    public function add(string $order, Spec $spec, ?string $location = null): bool
    {
        $left = collect($this->left($spec->plan))->filter(fn (int $count, $id) => $spec->allows($id))->sortDesc();
        $location ??= $left->keys()->first();
        if ($location === null) {
            return false;
        }
        $this->orders[$order][] = [$location, $spec->request()];

        return $left->get($location) > 0 && $this->isWithin($spec->request(), $this->plans[$spec->plan]);
    }

    public function remove(string $order): void
    {
        unset($this->orders[$order]);
    }

    /**
     * A plan's stock says nothing of a server that its options have made larger, or harder to place.
     *
     * @param array<string, mixed> $request
     * @param array<string, mixed> $plan
     */
    private function isWithin(array $request, array $plan): bool
    {
        $exceeds = fn (string $name) => $request[$name] < 0 || $request[$name] > $plan[$name];
        $differs = fn (string $name) => $request[$name] !== $plan[$name];

        return !array_filter(Spec::AMOUNTS, $exceeds) && !array_filter(['ports', 'labels', 'egg'], $differs);
    }

    /**
     * @param array<string, mixed> $request
     * @param array<string, mixed> $plan
     */
    private function displaced(array $request, array $plan): int
    {
        $shares = array_map(fn (string $name) => $plan[$name] ? $request[$name] / $plan[$name] : 0, Spec::AMOUNTS);

        return (int) ceil(max(($request['ports']['count'] ?? 1) / ($plan['ports']['count'] ?? 1), ...$shares));
    }
}

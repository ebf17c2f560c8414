<?php

declare(strict_types=1);

namespace Paymenter\Extensions\Others\Roost\Orders;

/**
 * Shares an order's servers out among the locations that their products allow.
 *
 * A hold names one location, and only Roost can say whether a location takes a given mix of servers.
 * So this proposes a sharing, learns from its refusal, and backtracks to one that gives no location
 * as much as it has already refused. Quotes supply the first lessons: one more than remains.
 */
final class LocationSearch
{
    private const MOST_STEPS = 20_000;

    /** @var list<int> for each server, the index of the first that is just like it */
    private readonly array $kinds;

    /** @var array<int|string, list<array<int, int>>> by location, the counts of each kind that are too much */
    private array $tooMuch = [];

    private int $steps = 0;

    /**
     * @param list<Spec> $specs
     * @param list<array<int|string, int>> $room for each server, how many fit in each location, the roomiest first
     */
    public function __construct(array $specs, private readonly array $room)
    {
        $this->kinds = array_map(fn (Spec $spec) => collect($specs)->search($spec->isLike(...)), $specs);
        foreach (array_unique($this->kinds) as $kind) {
            foreach ($room[$kind] as $location => $remaining) {
                $this->tooMuch[$location][] = [$kind => $remaining + 1];
            }
        }
    }

    /**
     * Return a location for each server, or null if no way is left.
     *
     * @param list<int|string> $chosen those of the first few
     * @return list<int|string>|null
     */
    public function next(array $chosen = []): ?array
    {
        if (count($chosen) === count($this->kinds)) {
            return $chosen;
        }
        foreach (array_keys($this->room[count($chosen)]) as $location) {
            $longer = [...$chosen, $location];
            if (++$this->steps < self::MOST_STEPS && $this->mayFit($longer, $location) && $all = $this->next($longer)) {
                return $all;
            }
        }

        return null;
    }

    /** @param list<int|string> $chosen */
    public function refused(array $chosen, int|string $location): void
    {
        $this->tooMuch[$location][] = $this->countsAt($chosen, $location);
    }

    /** @param list<int|string> $chosen */
    private function mayFit(array $chosen, int|string $location): bool
    {
        $counts = $this->countsAt($chosen, $location);
        $isReached = fn (array $limit) => collect($limit)->every(fn ($most, $kind) => ($counts[$kind] ?? 0) >= $most);

        return !array_filter($this->tooMuch[$location], $isReached);
    }

    /**
     * @param list<int|string> $chosen
     * @return array<int, int>
     */
    private function countsAt(array $chosen, int|string $location): array
    {
        return array_count_values(array_intersect_key($this->kinds, array_intersect($chosen, [$location])));
    }
}

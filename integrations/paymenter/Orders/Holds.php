<?php

declare(strict_types=1);

namespace Paymenter\Extensions\Others\Roost\Orders;

use DomainException;
use Paymenter\Extensions\Others\Roost\Support\Apology;
use Roost\Client\Client;
use Roost\Client\Refused;
use Roost\Client\Reservation;

/**
 * Makes new holds.
 *
 * Each starts brief and without an id, and is bound and extended only once the shop has stored it.
 * So a checkout that rolls back, a process that dies and a reply that is lost all leave the same
 * thing behind: a hold that lapses by itself within two minutes.
 */
final class Holds
{
    private const BRIEF_SECONDS = 120;
    private const MOST_TRIES = 20;

    public function __construct(private readonly Client $roost)
    {
    }

    /**
     * For each server, how many like it fit in each location that will do, the roomiest first.
     *
     * @param list<Spec> $specs
     * @return list<array<int|string, int>>
     */
    public function room(array $specs): array
    {
        $plans = array_map(fn (Spec $spec, int $n) => ['name' => "$n"] + $spec->request(), $specs, array_keys($specs));
        $room = array_fill(0, count($specs), []);
        foreach ($this->roost->send('POST', 'quotes', ['plans' => $plans])['items'] as $quote) {
            if ($specs[$quote['plan']]->allows($quote['location_id'])) {
                $room[$quote['plan']][$quote['location_id']] = $quote['remaining'];
            }
        }

        return array_map(fn (array $left) => collect($left)->sortDesc()->all(), $room);
    }

    /**
     * Hold all of these servers, or none.
     *
     * @param list<Spec> $specs
     * @return list<Reservation>
     * @throws Apology if they do not fit
     */
    public function forServers(array $specs, int $customer): array
    {
        $room = $this->room($specs);
        $search = new LocationSearch($specs, $room);
        // Roost is asked even when the quotes say no, so that it counts the lost sale.
        $where = $search->next() ?? array_map($this->roomiest(...), $specs, $room);
        for ($tries = 0; $where && $tries < self::MOST_TRIES; $tries++, $where = $search->next()) {
            try {
                return $this->create(array_map(fn ($spec, $id) => $this->item($spec, $id, $customer), $specs, $where));
            } catch (Refused $refusal) {
                $full = $refusal->reason === 'no_capacity' ? $refusal->problem['location_id'] : throw $refusal;
                $search->refused($where, $full);
            }
        }
        $left = array_map(array_sum(...), $room);
        $scarcest = $specs[array_search(min($left), $left, true)];
        throw new Apology(count($specs) > 1 && min($left) > 0 ? 'not_enough' : 'sold_out', $scarcest->name);
    }

    /**
     * Hold a server that has been paid for. If there is no room, it waits in Roost's line.
     *
     * @param array<int|string, int> $room its item of `room()`
     */
    public function forPaidServer(Spec $spec, array $room, int $customer): Reservation
    {
        $location = $this->roomiest($spec, $room);

        return $this->create([$this->item($spec, $location, $customer) + ['wait_seconds' => self::BRIEF_SECONDS]])[0];
    }

    /** @throws Apology if the server's node has no room for the increase */
    public function forUpgrade(Spec $spec, int $serviceId, int $customer): Reservation
    {
        $server = ['external_id' => (string) $serviceId];
        // A server has one live upgrade at most, and an attempt that rolled back may have left one.
        foreach ($this->roost->all('reservations', $server + ['status' => 'pending']) as $fields) {
            if ($fields['kind'] === 'upgrade') {
                $this->roost->act(new Reservation($fields), 'release');
            }
        }
        try {
            $terms = ['customer' => (string) $customer, 'ttl_seconds' => self::BRIEF_SECONDS];

            return new Reservation($this->roost->send('POST', 'upgrades', $server + $spec->limits + $terms));
        } catch (Refused $refusal) {
            throw $refusal->reason === 'no_capacity' ? new Apology('no_upgrade', $spec->name) : $refusal;
        }
    }

    /** @param array<int|string, int> $room */
    private function roomiest(Spec $spec, array $room): int|string
    {
        return array_key_first($room) ?? throw new DomainException("The panel has no location for {$spec->name}.");
    }

    /** @return array<string, mixed> */
    private function item(Spec $spec, int|string $location, int $customer): array
    {
        return $spec->request() + [
            'plan' => $spec->plan,
            'location' => (string) $location,
            'customer' => (string) $customer,
            'ttl_seconds' => self::BRIEF_SECONDS,
        ];
    }

    /**
     * @param list<array<string, mixed>> $items
     * @return list<Reservation>
     */
    private function create(array $items): array
    {
        try {
            $made = isset($items[0]['wait_seconds'])
                ? [$this->roost->send('POST', 'reservations', $items[0])]
                : $this->roost->send('POST', 'reservation-batches', ['items' => $items])['items'];
        } catch (Refused $refusal) {
            // The product may be newer than its plan, which only files the sale in Roost's figures.
            if (isset($items[0]['plan']) && in_array($refusal->reason, ['plan_not_found', 'invalid_request'], true)) {
                return $this->create(array_map(fn (array $item) => array_diff_key($item, ['plan' => 0]), $items));
            }
            throw $refusal;
        }

        return array_map(fn (array $fields) => new Reservation($fields), $made);
    }
}

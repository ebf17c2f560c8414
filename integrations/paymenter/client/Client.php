<?php

declare(strict_types=1);

namespace Roost\Client;

use SensitiveParameter;

/**
 * Roost's API for a shop, on nothing but PHP's curl extension.
 *
 * Every call may throw Refused or Unavailable. Neither carries the key.
 */
final class Client
{
    /**
     * @param float $timeout seconds that one call may take
     * @param float $budget seconds that all calls may take together, after which each fails at once
     */
    public function __construct(
        private readonly string $url,
        #[SensitiveParameter] private readonly string $key,
        private readonly float $timeout = 10.0,
        private float $budget = INF,
    ) {
    }

    /**
     * Every item of a list, such as `plans` or `stock`, through all its pages.
     *
     * @param array<string, scalar> $query
     * @return list<array<string, mixed>>
     */
    public function all(string $path, array $query = []): array
    {
        $items = [];
        do {
            $page = $this->get($path, $query);
            array_push($items, ...$page['items']);
            $query['cursor'] = $page['next_cursor'] ?? null;
        } while ($query['cursor'] !== null);

        return $items;
    }

    /**
     * @param array<string, scalar> $query
     * @return array<string, mixed>
     */
    public function get(string $path, array $query = []): array
    {
        return $this->send('GET', $query ? $path . '?' . http_build_query($query, '', '&') : $path);
    }

    /**
     * Change a reservation by `confirm`, `extend`, `move`, `release` or `cancel`.
     *
     * @param array<string, mixed> $body
     */
    public function act(Reservation $hold, string $action, array $body = []): Reservation
    {
        return new Reservation($this->send('POST', "reservations/{$hold->id}/{$action}", $body));
    }

    /** @param array<string, mixed> $changes */
    public function edit(Reservation $hold, array $changes): Reservation
    {
        return new Reservation($this->send('PATCH', "reservations/{$hold->id}", $changes));
    }

    /**
     * @param string $path what follows `/v1/`
     * @param array<string, mixed>|null $body
     * @return array<string, mixed>
     */
    public function send(string $method, string $path, ?array $body = null): array
    {
        [$status, $text] = $this->exchange($method, $path, $body);
        $reply = $status === 204 ? [] : json_decode($text, true);
        if (is_array($reply) && $status < 300) {
            return $reply;
        }
        if (!isset($reply['code'], $reply['detail'], $reply['status'])) {
            throw new Unavailable("The address answered with status {$status}, but not as Roost does.", $status);
        }
        if (in_array($status, [403, 404, 409, 422], true)) {
            throw new Refused($reply);
        }
        throw new Unavailable("{$reply['detail']} ({$reply['code']})", $status);
    }

    /**
     * @param array<string, mixed>|null $body
     * @return array{int, string} the reply's status and body
     */
    private function exchange(string $method, string $path, ?array $body): array
    {
        $milliseconds = (int) (1000 * min($this->timeout, $this->budget));
        if ($milliseconds < 1) {
            throw new Unavailable('The time to wait for Roost is used up.');
        }
        if (!ctype_graph($this->key)) {
            throw new Unavailable('The key is missing, or has a character that no key has.');
        }
        $curl = curl_init();
        curl_setopt_array($curl, [
            CURLOPT_URL => rtrim($this->url, '/') . '/v1/' . $path,
            CURLOPT_CUSTOMREQUEST => $method,
            CURLOPT_HTTPHEADER => ["Authorization: Bearer {$this->key}", 'Content-Type: application/json', 'Expect:'],
            CURLOPT_RETURNTRANSFER => true,
            CURLOPT_TIMEOUT_MS => $milliseconds,
            CURLOPT_NOSIGNAL => true,
            CURLOPT_PROTOCOLS => CURLPROTO_HTTP | CURLPROTO_HTTPS,
            CURLOPT_PROXY => '', // A proxy named in the environment would be shown the key.
        ]);
        if ($body !== null) {
            curl_setopt($curl, CURLOPT_POSTFIELDS, json_encode($body, JSON_THROW_ON_ERROR));
        }
        $started = hrtime(true);
        $text = curl_exec($curl);
        $this->budget -= (hrtime(true) - $started) / 1e9;
        if (!is_string($text)) {
            throw new Unavailable('Roost cannot be reached: ' . curl_error($curl));
        }

        return [curl_getinfo($curl, CURLINFO_RESPONSE_CODE), $text];
    }
}

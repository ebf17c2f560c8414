<?php

declare(strict_types=1);

namespace Paymenter\Extensions\Others\Roost\Support;

use App\Models\Product;
use App\Models\Server;
use Illuminate\Contracts\Encryption\DecryptException;
use Illuminate\Support\Facades\Crypt;
use Roost\Client\Client;
use SensitiveParameter;

/** What the host has set. */
final class Settings
{
    public const DEFAULT_MINUTES = 30;

    /** How long an unpaid order holds room. */
    public readonly int $holdSeconds;

    private ?int $serverId;

    /** @param array<string, mixed> $values */
    public function __construct(#[SensitiveParameter] private readonly array $values)
    {
        $this->holdSeconds = 60 * ((int) ($values['hold_minutes'] ?? 0) ?: self::DEFAULT_MINUTES);
        $this->serverId = (int) ($values['server_id'] ?? 0) ?: null;
    }

    /**
     * The names of Paymenter's Pterodactyl servers, which are its panels, by id.
     *
     * @return array<int, string>
     */
    public static function panels(): array
    {
        return Server::where('extension', 'Pterodactyl')->orderBy('id')->pluck('name', 'id')->all();
    }

    /** The id of the one that Roost mirrors. Unless the host has chosen, it is the oldest. */
    public function serverId(): ?int
    {
        return $this->serverId ??= array_key_first(self::panels());
    }

    /** Whether a product's servers are made on that panel. All others are left alone. */
    public function covers(?Product $product): bool
    {
        return $product?->server_id !== null && (int) $product->server_id === $this->serverId();
    }

    public function client(float $budget): Client
    {
        $url = preg_replace('#/v1/?$#', '', trim((string) ($this->values['url'] ?? '')));

        return new Client($url, $this->key(), budget: $budget);
    }

    /** A key that has just been typed, or else the saved one. Without either, Roost counts as away. */
    private function key(): string
    {
        try {
            return trim((string) ($this->values['key'] ?? ''))
                ?: Crypt::decryptString((string) ($this->values['sealed_key'] ?? ''));
        } catch (DecryptException) {
            return '';
        }
    }
}

<?php

declare(strict_types=1);

namespace Roost\Client;

/** A reservation, as of one reply. */
final class Reservation
{
    public readonly string $id;
    public readonly string $status;
    public readonly ?string $externalId;
    public readonly ?string $atRisk;
    public readonly bool $paid;
    public readonly int $expiresAt;

    /** @param array<string, mixed> $fields the whole reply */
    public function __construct(public readonly array $fields)
    {
        $this->id = $fields['id'];
        $this->status = $fields['status'];
        $this->externalId = $fields['external_id'];
        $this->atRisk = $fields['at_risk'];
        $this->paid = $fields['paid_at'] !== null;
        $this->expiresAt = $fields['expires_at'] === null ? PHP_INT_MAX : (int) strtotime($fields['expires_at']);
    }

    /** Whether it keeps room now, unless something has changed it since the reply. */
    public function isLive(): bool
    {
        return $this->status === 'confirmed' || ($this->status === 'pending' && $this->expiresAt > time());
    }

    /** Whether it keeps room, or a paid place in line, for a server that is yet to be made. */
    public function isAwaitingServer(): bool
    {
        return $this->fields['kind'] === 'create' && ($this->isLive() || ($this->paid && $this->status === 'expired'));
    }

    /** Whether it was refunded, or has had its server. One whose install fails can still come back. */
    public function isFinal(): bool
    {
        $installing = in_array($this->fields['server']['status'] ?? null, ['installing', 'install_failed'], true);

        return match ($this->status) {
            'cancelled' => $this->paid,
            'fulfilled' => $this->fields['kind'] === 'upgrade' || !$installing,
            default => false,
        };
    }
}

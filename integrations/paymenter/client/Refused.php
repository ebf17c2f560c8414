<?php

declare(strict_types=1);

namespace Roost\Client;

use RuntimeException;

/** Roost understood the request, and said no. */
final class Refused extends RuntimeException
{
    /** The problem's permanent code, such as `no_capacity`. */
    public readonly string $reason;

    /** @param array<string, mixed> $problem the reply's body */
    public function __construct(public readonly array $problem)
    {
        $this->reason = $problem['code'];
        parent::__construct("{$problem['detail']} ({$this->reason})", $problem['status']);
    }
}

<?php

declare(strict_types=1);

namespace Paymenter\Extensions\Others\Roost\Orders;

use DomainException;

/** The ports that the module's settings ask for. */
final class Ports
{
    private const HIGHEST = 65535;

    /** @var list<string|null> for each port of a port array, the egg variable that gets its number */
    public readonly array $variables;

    /** @var list<int> the numbers that a port array would like, the primary port's first */
    private readonly array $numbers;

    /** @param array<string, mixed> $settings */
    public function __construct(private readonly array $settings)
    {
        $variables = $numbers = [];
        foreach ($this->portArray() as $variable => $value) {
            foreach ((array) $value as $number) {
                $variables[] = is_array($value) || $variable === 'NONE' ? null : (string) $variable;
                $numbers[] = max(1, min((int) $number, self::HIGHEST));
            }
        }
        $this->variables = $variables;
        $this->numbers = $numbers;
    }

    /**
     * What must be free for the module to succeed, as a hold's `ports`.
     *
     * With a port array or a pinned node, the module takes any ports, and ignores the other two settings.
     *
     * @return array<string, mixed>
     */
    public function request(): array
    {
        if ($this->numbers) {
            return ['count' => count($this->numbers), 'per_range' => false];
        }

        return empty($this->settings['node']) ? array_filter([
            'ranges' => array_values((array) ($this->settings['port_range'] ?? [])),
            'dedicated_ip' => filter_var($this->settings['dedicated_ip'] ?? false, FILTER_VALIDATE_BOOLEAN),
        ]) : [];
    }

    /**
     * What a port array would rather have, best first: its very numbers, and then ones a little higher.
     *
     * @return list<array<string, mixed>>
     */
    public function preferences(): array
    {
        $within = fn (int $span) => ['per_range' => true, 'ranges' => array_map(
            fn (int $number) => $number . '-' . min($number + $span, self::HIGHEST),
            $this->numbers,
        )];

        return $this->numbers ? array_map($within, [0, 10, 100]) : [];
    }

    /** @return array<string, mixed> */
    private function portArray(): array
    {
        $text = (string) ($this->settings['port_array'] ?? '');
        if ($text === '') {
            return [];
        }
        $ports = json_decode($text, true);
        if (!is_array($ports) || !is_numeric($ports['SERVER_PORT'] ?? null)) {
            throw new DomainException("The port array {$text} is not a JSON object with a SERVER_PORT.");
        }

        return ['SERVER_PORT' => $ports['SERVER_PORT']] + $ports;
    }
}

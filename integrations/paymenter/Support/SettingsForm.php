<?php

declare(strict_types=1);

namespace Paymenter\Extensions\Others\Roost\Support;

use App\Models\Extension;
use Closure;
use Illuminate\Support\Facades\Crypt;
use Roost\Client\Client;
use Roost\Client\Refused;
use Roost\Client\Unavailable;
use SensitiveParameter;

/** The extension's page in the admin area. */
final class SettingsForm
{
    private const LONGEST_MINUTES = 8 * 24 * 60;
    private const WRONG_ROLE = 'This is not a store key. Make one with: roost keys create --role store --client shop';

    /** @param array<string, mixed>|null $values */
    public function __construct(#[SensitiveParameter] private readonly ?array $values)
    {
    }

    /** @return list<array<string, mixed>> */
    public function fields(): array
    {
        $hasKey = !empty($this->values['sealed_key']);
        $panels = Settings::panels();

        return [
            [
                'name' => 'url',
                'label' => 'Roost address',
                'type' => 'text',
                'placeholder' => 'https://roost.example.com',
                'description' => 'Saving tests the connection, if the extension is enabled.',
                'required' => true,
                'validation' => ['bail', 'url:http,https', $this->connectionRule(...)],
            ],
            [
                'name' => 'key',
                'label' => 'Store key',
                'type' => 'password',
                'description' => $hasKey ? 'A key is saved. Leave this empty to keep it.' : 'From roost keys create.',
                'required' => !$hasKey,
                'encrypted' => true,
            ],
            [
                'name' => 'hold_minutes',
                'label' => 'Hold an unpaid order for',
                'type' => 'number',
                'suffix' => 'minutes',
                'default' => Settings::DEFAULT_MINUTES,
                'min_value' => 2,
                'max_value' => self::LONGEST_MINUTES,
                'validation' => ['nullable', 'integer'],
            ],
            [
                'name' => 'server_id',
                'label' => 'Panel',
                'type' => 'select',
                'description' => 'The Pterodactyl server that Roost mirrors, if you have several.',
                'options' => $panels,
                'required' => count($panels) > 1,
            ],
        ];
    }

    /**
     * Move a newly typed key to a setting that Paymenter does not decrypt.
     *
     * Paymenter puts every setting that it can read into the settings page, encrypted ones too.
     */
    public static function sealKey(Extension $record): void
    {
        $key = trim((string) $record->settings()->where('key', 'key')->first()?->value);
        if ($key !== '') {
            $record->settings()->updateOrCreate(['key' => 'sealed_key'], ['value' => Crypt::encryptString($key)]);
        }
        $record->settings()->where('key', 'key')->delete();
    }

    /** Filament passes `$get` by its name. The extension can be switched off while Roost is away. */
    private function connectionRule(callable $get): Closure
    {
        return function (string $attribute, mixed $value, Closure $fail) use ($get): void {
            $client = (new Settings(['url' => $value] + $get('settings')))->client(5.0);
            if ($get('enabled') && $problem = $this->problemWith($client)) {
                $fail($problem);
            }
        };
    }

    private function problemWith(Client $client): ?string
    {
        try {
            // An admin key would see, and so replace, the plans of every other shop.
            if (!$this->mayRead($client, 'reservations') || $this->mayRead($client, 'admin/events')) {
                return self::WRONG_ROLE;
            }
            $client->get('plans');
        } catch (Refused | Unavailable $error) {
            return $error->getMessage();
        }

        return null;
    }

    private function mayRead(Client $client, string $path): bool
    {
        try {
            return is_array($client->get($path, ['limit' => 1])['items'] ?? null);
        } catch (Refused $refusal) {
            return $refusal->reason === 'forbidden' ? false : throw $refusal;
        }
    }
}

<?php

declare(strict_types=1);

namespace Paymenter\Extensions\Others\Roost;

use App\Attributes\ExtensionMeta;
use App\Classes\Extension\Extension;
use App\Helpers\ExtensionHelper;
use App\Models\Extension as Record;
use Illuminate\Console\Scheduling\Schedule;
use Illuminate\Support\Facades\Artisan;
use Paymenter\Extensions\Others\Roost\Stock\Catalogue;
use Paymenter\Extensions\Others\Roost\Support\Attempt;
use Paymenter\Extensions\Others\Roost\Support\Settings;
use Paymenter\Extensions\Others\Roost\Support\SettingsForm;
use Roost\Client\Client;

/** What Paymenter calls. Its installer looks for a line that starts with `class`, so this one is not final. */
#[ExtensionMeta(
    name: 'Roost',
    description: 'Sells only the game servers that fit, and holds their room from checkout until they are made.',
    version: 'source',
    author: 'Roost',
)]
class Roost extends Extension
{
    private const MIGRATIONS = 'extensions/Others/Roost/database/migrations';

    /** How long one page may wait for Roost, over all its calls. */
    private const PAGE_SECONDS = 1.5;

    private const HOOKS = [
        Hooks\Storefront::class,
        Hooks\Checkout::class,
        Hooks\Payment::class,
        Hooks\Upgrades::class,
        Hooks\StatusChanges::class,
        Hooks\Provisioning::class,
    ];

    /**
     * @param array<string, mixed> $values
     * @return list<array<string, mixed>>
     */
    public function getConfig($values = []): array
    {
        require_once __DIR__ . '/client/load.php';

        return (new SettingsForm($values))->fields();
    }

    public function boot(): void
    {
        $inConsole = app()->runningInConsole();
        $this->connect($this->config, $inConsole ? INF : self::PAGE_SECONDS);
        app('translator')->addNamespace('roost', __DIR__ . '/lang');
        foreach (self::HOOKS as $hook) {
            app($hook)->register();
        }
        if ($inConsole) {
            app(Schedule::class)->call(fn () => app(Support\CatchUp::class)->run())
                ->name('Roost')->everyMinute()->withoutOverlapping(10)->onOneServer();
        }
    }

    public function installed(): void
    {
        ExtensionHelper::runMigrations(self::MIGRATIONS);
    }

    /** @param string|null $oldVersion */
    public function upgraded($oldVersion = null): void
    {
        $this->installed();
        $this->restartWorkers();
    }

    /** Called after the settings have been saved. */
    public function updated(Record $record): void
    {
        SettingsForm::sealKey($record);
        $this->restartWorkers();
        if ($record->enabled) {
            $this->connect(ExtensionHelper::settingsToArray($record->settings()->get()), 15.0);
            Attempt::to('publish the products', fn () => app(Catalogue::class)->publish());
        }
    }

    public function uninstalled(): void
    {
        $this->connect($this->config, 15.0);
        Attempt::to('withdraw the plans', fn () => app(Catalogue::class)->withdraw());
        ExtensionHelper::rollbackMigrations(self::MIGRATIONS);
        $this->restartWorkers();
    }

    /** @param array<string, mixed> $config */
    private function connect(array $config, float $budget): void
    {
        require_once __DIR__ . '/client/load.php';
        $settings = new Settings($config);
        app()->instance(Settings::class, $settings);
        app()->instance(Client::class, $settings->client($budget));
    }

    /** A queue worker boots extensions once, and would go on provisioning as it did before. */
    private function restartWorkers(): void
    {
        Artisan::call('queue:restart');
    }
}

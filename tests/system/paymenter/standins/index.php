<?php

// Serves one action a request, with the extension booted afresh as Paymenter boots it. See ../shop.py.

declare(strict_types=1);

namespace Standins;

use App\Exceptions\DisplayException;
use App\Helpers\ExtensionHelper;
use App\Livewire\Cart;
use App\Livewire\Invoices\Show;
use App\Livewire\Services\Upgrade;
use App\Models;
use Illuminate\Queue\Events\JobFailed;
use Illuminate\Queue\Events\JobProcessing;
use Illuminate\Queue\Jobs\SyncJob;
use Illuminate\Support\Facades\DB;
use Livewire\Livewire;
use Paymenter\Extensions\Others\Roost\Roost;

final class Actions
{
    public function __construct(private Roost $extension, private Models\Extension $record)
    {
    }

    public function install(): void
    {
        $this->extension->installed();
    }

    public function uninstall(): void
    {
        $this->extension->uninstalled();
    }

    public function configure(array $typed, bool $enabled): ?string
    {
        $form = ['enabled' => $enabled, 'settings' => $typed + $this->extension->config];
        $rules = array_merge(...array_column($this->extension->getConfig($form['settings']), 'validation'));
        foreach (array_filter($rules, fn ($rule) => $rule instanceof \Closure) as $rule) {
            $fail = fn (string $message) => throw new DisplayException($message);
            $rule(get: fn (string $path) => data_get($form, $path))('url', $form['settings']['url'], $fail);
        }
        $this->record->update(['enabled' => $enabled]);
        foreach ($typed as $key => $value) {
            $this->record->settings()->updateOrCreate(['key' => $key], ['value' => $value]);
        }
        $this->extension->updated($this->record);

        return null;
    }

    /** The stock that each product is shown with. Saving it afterwards must change nothing. */
    public function browse(): array
    {
        app('view')->show('products.index', ['products' => $products = Models\Product::all()]);

        return $products->each->save()->pluck('stock', 'name')->all();
    }

    public function add(int $product, array $options, ?int $item): void
    {
        $fields = ['cart_id' => app('auth')->id() ?? 0, 'product_id' => $product, 'config_options' => $options];
        Models\CartItem::updateOrCreate(['id' => $item], $fields);
    }

    public function checkout(bool $free = false, bool $breaks = false): ?array
    {
        return $this->press(new Cart($free, $breaks), 'checkout');
    }

    public function pay(int $invoice): void
    {
        $this->press(new Show(Models\Invoice::find($invoice)), 'processPayment');
    }

    /** Money that arrives without the buyer's having pressed anything, as a bank transfer does. */
    public function receive(int $invoice): void
    {
        (new Show(Models\Invoice::find($invoice)))->processPayment();
    }

    public function upgrade(int $service, int $product, bool $free = false, bool $breaks = false): ?int
    {
        $page = new Upgrade(['service_id' => $service, 'product_id' => $product], $free, $breaks);

        return $this->press($page, 'doUpgrade');
    }

    public function mark(string $model, int $id, string $status): void
    {
        $record = ("App\\Models\\{$model}")::find($id);
        $status === 'deleted' ? $record->delete() : $record->update(['status' => $status]);
    }

    public function work(): void
    {
        foreach (DB::table('jobs')->get() as $row) {
            DB::table('jobs')->delete($row->id);
            $job = new SyncJob(app(), $row->payload, 'database', 'default');
            try {
                app('events')->dispatch(new JobProcessing('database', $job));
                unserialize($job->payload()['data']['command'])->handle();
            } catch (\Exception $error) {
                Models\FailedJob::create(['uuid' => $job->uuid(), 'exception' => $error->getMessage()]);
                app('events')->dispatch(new JobFailed('database', $job, $error));
            }
        }
    }

    public function schedule(): void
    {
        array_map(fn (callable $task) => $task(), app('Illuminate\Console\Scheduling\Schedule')->tasks);
    }

    private function press(object $page, string $button): mixed
    {
        $result = Livewire::press($page, $button);

        return $page->told ? throw new DisplayException($page->told) : $result;
    }
}

// As in Laravel, a warning is an exception. Debian's Laravel is too old to be spared deprecations.
error_reporting(E_ALL & ~E_DEPRECATED);
set_error_handler(
    fn (int $level, string $text, string $file, int $line) =>
        error_reporting() & $level ? throw new \ErrorException($text, 0, $level, $file, $line) : true,
);
foreach (['libraries', 'framework', 'events', 'models', 'paymenter'] as $name) {
    require __DIR__ . "/{$name}.php";
}
spl_autoload_register(function (string $class): void {
    if (str_starts_with($class, 'Paymenter\Extensions\\')) {
        require getenv('PAYMENTER_ROOT') . '/extensions' . strtr(substr($class, 20), '\\', '/') . '.php';
    }
});

$call = json_decode(file_get_contents('php://input'), true);
new Application($call['folder'], $call['patient'], $call['buyer']);
$record = Models\Extension::firstWhere('extension', 'Roost');
$extension = new Roost(ExtensionHelper::settingsToArray($record->settings));
if ($record->enabled) {
    $extension->boot();
}
try {
    echo json_encode(['result' => (new Actions($extension, $record))->{$call['action']}(...$call['arguments'])]);
} catch (DisplayException $error) {
    echo json_encode(['told' => $error->getMessage()]);
}

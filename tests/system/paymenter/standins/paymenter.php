<?php

// Stand-ins for Paymenter's pages and jobs, which do their steps in the order that version 1.5 does.

declare(strict_types=1);

namespace App\Exceptions {
    class DisplayException extends \Exception
    {
    }
}

namespace App\Classes\Extension {
    class Extension
    {
        public function __construct(public $config = [])
        {
        }
    }
}

namespace App\Classes {
    final class Cart
    {
        public static function items()
        {
            return \App\Models\CartItem::where('cart_id', app('auth')->id() ?? 0)->get();
        }
    }
}

namespace App\Helpers {
    use App\Models\Service;

    final class ExtensionHelper
    {
        public static function settingsToArray($settings): array
        {
            return $settings->pluck('value', 'key')->all();
        }

        public static function getServiceProperties(Service $service): array
        {
            $chosen = $service->configs->pluck('configValue.env_variable', 'configOption.env_variable');

            return $chosen->all() + self::settingsToArray($service->properties);
        }

        public static function runMigrations(string $path): void
        {
            array_map(fn (string $file) => (require $file)->up(), self::migrations($path));
        }

        public static function rollbackMigrations(string $path): void
        {
            array_map(fn (string $file) => (require $file)->down(), self::migrations($path));
        }

        private static function migrations(string $path): array
        {
            return glob(getenv('PAYMENTER_ROOT') . "/{$path}/*.php");
        }
    }
}

namespace App\Jobs\Server {
    use App\Helpers\ExtensionHelper;
    use App\Models\Service;
    use Illuminate\Support\Facades\DB;
    use Illuminate\Support\Facades\Http;

    /** A job, together with the calls that the Pterodactyl module makes for it. */
    abstract class Job
    {
        public function __construct(public Service $service)
        {
        }

        public function __serialize(): array
        {
            return [$this->service->id];
        }

        public function __unserialize(array $data): void
        {
            $this->service = Service::findOrFail($data[0]);
        }

        public static function dispatch(Service $service): void
        {
            $data = ['command' => serialize(new static($service))];
            $payload = ['uuid' => uniqid(), 'job' => static::class, 'data' => $data];
            DB::table('jobs')->insert(['payload' => json_encode($payload)]);
        }

        public function handle(): void
        {
            $settings = ExtensionHelper::getServiceProperties($this->service)
                + ExtensionHelper::settingsToArray($this->service->product->settings);
            $limits = array_map(intval(...), collect($settings)->only('memory', 'disk', 'cpu')->all());
            $features = ['feature_limits' => ['databases' => 0, 'backups' => 0, 'allocations' => 0]];
            $this->provision($settings, $limits + ['swap' => 0, 'io' => 500], $features);
        }

        abstract protected function provision(array $settings, array $limits, array $features): void;

        protected function panel(string $method, string $path, ?array $body = null): array
        {
            [$url, $key] = json_decode(file_get_contents(app()->folder . '/panel.json'));
            $client = Http::client(['headers' => ['Authorization' => "Bearer {$key}", 'Accept' => 'application/json']]);
            $reply = $client->request($method, "{$url}/api/application/{$path}", ['json' => $body]);
            $document = json_decode($reply->getBody()->getContents(), true);

            return $document['attributes'] ?? throw new \Exception($document['errors'][0]['detail']);
        }
    }

    final class CreateJob extends Job
    {
        protected function provision(array $settings, array $limits, array $features): void
        {
            $this->panel('POST', 'servers', $features + [
                'external_id' => (string) $this->service->id,
                'name' => 'A server',
                'user' => 1,
                'egg' => $settings['egg_id'],
                'docker_image' => 'java',
                'startup' => 'java',
                'environment' => ['MAP' => 'world', 'QUERY_PORT' => '1'],
                'limits' => $limits,
                'deploy' => ['locations' => [], 'dedicated_ip' => false, 'port_range' => []],
            ]);
        }
    }

    final class UpgradeJob extends Job
    {
        protected function provision(array $settings, array $limits, array $features): void
        {
            $server = $this->panel('GET', "servers/external/{$this->service->id}");
            $build = $limits + $features + ['allocation' => $server['allocation']];
            $this->panel('PATCH', "servers/{$server['id']}/build", $build);
        }
    }
}

namespace App\Livewire {
    use App\Classes\Cart as Items;
    use App\Exceptions\DisplayException;
    use App\Jobs\Server\CreateJob;
    use App\Models\CartItem;
    use App\Models\Invoice;
    use App\Models\Service;
    use Illuminate\Support\Facades\DB;

    abstract class Component
    {
        public ?string $told = null;

        public function notify(string $message): void
        {
            $this->told = $message;
        }
    }

    final class Cart extends Component
    {
        public function __construct(private bool $free, private bool $breaks)
        {
        }

        public function checkout(): ?array
        {
            try {
                return app('auth')->check() ? DB::transaction($this->order(...)) : null;
            } catch (DisplayException $error) {
                $this->notify($error->getMessage());

                return null;
            }
        }

        private function order(): array
        {
            $invoice = Invoice::create();
            $services = Items::items()->map(function (CartItem $item) use ($invoice): int {
                $service = Service::create(['user_id' => $item->cart_id, 'product_id' => $item->product_id]);
                foreach ($item->config_options as $option) {
                    ['option_id' => $id, 'option_env_variable' => $key, 'value' => $value] = $option;
                    $option['option_type'] === 'number'
                        ? $service->properties()->create(['key' => $key, 'value' => $value])
                        : $service->configs()->create(['config_option_id' => $id, 'config_value_id' => $value]);
                }
                if ($this->free) {
                    CreateJob::dispatch($service);
                    $service->update(['status' => 'active']);
                } else {
                    $service->invoices()->attach($invoice);
                }
                $item->delete();

                return $service->id;
            });

            return $this->breaks
                ? throw new DisplayException('Paymenter gave up.')
                : ['invoice' => $invoice->id, 'services' => $services];
        }
    }
}

namespace App\Livewire\Services {
    use App\Exceptions\DisplayException;
    use App\Livewire\Invoices\Show;
    use App\Models\Invoice;
    use App\Models\ServiceUpgrade;
    use Illuminate\Support\Facades\DB;

    final class Upgrade extends \App\Livewire\Component
    {
        public function __construct(private array $upgrade, private bool $free, private bool $breaks)
        {
        }

        public function doUpgrade(): ?int
        {
            return DB::transaction(function (): ?int {
                $upgrade = ServiceUpgrade::create($this->upgrade);
                if ($this->free) {
                    Show::complete($upgrade);
                } else {
                    $upgrade->update(['invoice_id' => Invoice::create()->id]);
                    $upgrade->invoice->items()->make()->reference()->associate($upgrade)->save();
                }

                return $this->breaks ? throw new DisplayException('Paymenter gave up.') : $upgrade->invoice_id;
            });
        }
    }
}

namespace App\Livewire\Invoices {
    use App\Jobs\Server\CreateJob;
    use App\Jobs\Server\UpgradeJob;
    use App\Models\Invoice;
    use App\Models\Service;
    use App\Models\ServiceUpgrade;
    use Illuminate\Support\Facades\DB;

    final class Show extends \App\Livewire\Component
    {
        public function __construct(public Invoice $invoice)
        {
        }

        public static function complete(ServiceUpgrade $upgrade): void
        {
            DB::transaction(function () use ($upgrade): void {
                $upgrade->update(['status' => 'completed']);
                $upgrade->service->update(['product_id' => $upgrade->product_id]);
                $upgrade->service->configs()->delete();
                UpgradeJob::dispatch($upgrade->service);
            });
        }

        public function processPayment(): void
        {
            $this->invoice->update(['status' => 'paid']);
            foreach ($this->invoice->items->pluck('reference') as $ordered) {
                $ordered instanceof Service ? $this->activate($ordered) : self::complete($ordered);
            }
        }

        private function activate(Service $service): void
        {
            if ($service->status === 'pending' && $service->product->server_id === 1) {
                CreateJob::dispatch($service);
            }
            $service->update(['status' => 'active']);
        }
    }
}

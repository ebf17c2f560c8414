<?php

// Laravel's own database, events, cache and translator, and stand-ins for the rest of the framework.

declare(strict_types=1);

namespace Standins {
    use GuzzleHttp\Client;
    use GuzzleHttp\HandlerStack;
    use Illuminate\Cache\FileStore;
    use Illuminate\Cache\Repository;
    use Illuminate\Container\Container;
    use Illuminate\Contracts\View\View;
    use Illuminate\Database\Capsule\Manager;
    use Illuminate\Database\DatabaseTransactionsManager;
    use Illuminate\Encryption\Encrypter;
    use Illuminate\Events\Dispatcher;
    use Illuminate\Filesystem\Filesystem;
    use Illuminate\Support\Facades\Facade;
    use Illuminate\Translation\FileLoader;
    use Illuminate\Translation\Translator;

    final class Application extends Container
    {
        public function __construct(public string $folder, private bool $inConsole, int|null $buyer)
        {
            self::setInstance($this);
            Facade::setFacadeApplication($this);
            $files = new Filesystem();
            $database = new Manager($this);
            $database->addConnection(['driver' => 'sqlite', 'database' => "{$folder}/shop.sqlite"]);
            $database->setEventDispatcher(new Dispatcher($this));
            $database->bootEloquent();
            $this->instance('db.transactions', new DatabaseTransactionsManager());
            $this->instance('db', $database->getDatabaseManager())->statement('PRAGMA synchronous = OFF');
            $this->instance('cache', new Repository(new FileStore($files, "{$folder}/cache")));
            $this->instance('encrypter', new Encrypter(str_repeat('k', 16)));
            $this->instance('translator', new Translator(new FileLoader($files, "{$folder}/lang"), 'en'));
            $this->instance('auth', new Guard($buyer));
            $this->instance('log', new Journal("{$folder}/log"));
            $this->instance('Illuminate\Contracts\Console\Kernel', $this['log']);
            $this->instance('view', new Views());
            $this->instance('Illuminate\Http\Client\Factory', new Http());
            $this->instance('Illuminate\Console\Scheduling\Schedule', new Schedule());
        }

        public function runningInConsole(): bool
        {
            return $this->inConsole;
        }
    }

    final class Guard
    {
        public function __construct(private ?int $id)
        {
        }

        public function id(): ?int
        {
            return $this->id;
        }

        public function check(): bool
        {
            return $this->id !== null;
        }
    }

    /** Writes down log lines and Artisan commands. */
    final class Journal
    {
        public function __construct(private string $file)
        {
        }

        public function __call(string $level, array $arguments): void
        {
            file_put_contents($this->file, "{$level}: {$arguments[0]}\n", FILE_APPEND);
        }
    }

    final class Schedule
    {
        public array $tasks = [];

        public function __call(string $method, array $arguments): self
        {
            $this->tasks = [...$this->tasks, ...($method === 'call' ? $arguments : [])];

            return $this;
        }
    }

    final class Http
    {
        private array $middleware = [];

        public function globalMiddleware(callable $middleware): void
        {
            $this->middleware[] = $middleware;
        }

        public function client(array $options): Client
        {
            $stack = HandlerStack::create();
            array_map($stack->push(...), $this->middleware);

            return new Client(['handler' => $stack, 'http_errors' => false, 'proxy' => ''] + $options);
        }
    }

    final class Views
    {
        private array $composers = [];

        public function composer(array $names, callable $composer): void
        {
            $this->composers += array_fill_keys($names, $composer);
        }

        public function show(string $name, array $data): void
        {
            $this->composers[$name](new class ($data) implements View {
                public function __construct(private array $data)
                {
                }

                public function getData()
                {
                    return $this->data;
                }

                public function name()
                {
                }

                public function render()
                {
                }

                public function with($key, $value = null)
                {
                }
            });
        }
    }
}

namespace Livewire {
    final class Livewire
    {
        private static array $listeners = ['call' => []];

        public static function listen(string $event, callable $listener): void
        {
            self::$listeners[$event][] = $listener;
        }

        /** Run an action between its listeners, any of which may skip it, and what they return. */
        public static function press(object $component, string $action): mixed
        {
            $skipped = false;
            $skip = function () use (&$skipped): void {
                $skipped = true;
            };
            $call = fn (callable $listener) => $listener($component, $action, [], null, $skip);
            $finishers = array_filter(array_map($call, self::$listeners['call']));
            $result = $skipped ? null : $component->$action();
            array_map(fn (callable $finish) => $finish($result), $finishers);

            return $result;
        }
    }
}

namespace {
    function app(?string $name = null): mixed
    {
        $app = Illuminate\Container\Container::getInstance();

        return $name ? $app->make($name) : $app;
    }

    function __(string $key, array $values): string
    {
        return app('translator')->get($key, $values);
    }

    function config(string $key): string
    {
        return ['settings.default_currency' => 'EUR'][$key];
    }
}

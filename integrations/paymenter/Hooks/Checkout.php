<?php

declare(strict_types=1);

namespace Paymenter\Extensions\Others\Roost\Hooks;

use App\Classes\Cart;
use App\Events\Service\Created;
use App\Livewire\Cart as CartPage;
use App\Models\CartItem;
use App\Models\Service;
use Closure;
use Illuminate\Support\Facades\Auth;
use Illuminate\Support\Facades\Event;
use Paymenter\Extensions\Others\Roost\Orders\Holds;
use Paymenter\Extensions\Others\Roost\Orders\Reconciler;
use Paymenter\Extensions\Others\Roost\Orders\Sale;
use Paymenter\Extensions\Others\Roost\Orders\Spec;
use Paymenter\Extensions\Others\Roost\Stock\KnownStock;
use Paymenter\Extensions\Others\Roost\Support\Apology;
use Paymenter\Extensions\Others\Roost\Support\Attempt;
use Paymenter\Extensions\Others\Roost\Support\Button;
use Paymenter\Extensions\Others\Roost\Support\Settings;
use Roost\Client\Client;
use Roost\Client\Reservation;

/**
 * Holds the whole order at checkout, and binds each hold to its service.
 *
 * The holds are made before Paymenter's transaction, and bound after it. That transaction locks each
 * product, so a call to Roost from inside it would keep every other buyer of the product waiting too.
 * Inside it, each new service is only paired with the next hold: both come in the cart's order.
 */
final class Checkout
{
    /** @var list<Reservation>|null null outside a checkout, and empty for one made while Roost is away */
    private ?array $held = null;

    /** @var list<int> */
    private array $saleIds = [];

    public function __construct(
        private readonly Settings $settings,
        private readonly Client $roost,
        private readonly Holds $holds,
        private readonly KnownStock $stock,
        private readonly Reconciler $reconciler,
    ) {
    }

    public function register(): void
    {
        Button::before(CartPage::class, 'checkout', $this->begin(...));
        Event::listen(Created::class, fn (Created $event) => $this->pair($event->service));
    }

    private function begin(): ?Closure
    {
        $items = Cart::items()->filter(fn (CartItem $item) => $this->settings->covers($item->product))->values();
        if ($items->isEmpty() || !Auth::check()) {
            return null;
        }
        $order = bin2hex(random_bytes(8));
        $specs = fn () => $items->map(Spec::ofCartItem(...))->all();
        $held = [];
        Apology::unless(
            function () use ($order, $specs, &$held): void {
                $this->reconciler->settleUnheld();
                $held = $this->holds->forServers($specs(), Auth::id());
                $this->stock->noteHeld($order, $specs(), $held);
            },
            fn () => $this->stock->take($order, $specs()),
        );
        [$this->held, $this->saleIds] = [$held, []];

        return fn () => $this->finish($order);
    }

    private function pair(Service $service): void
    {
        if ($this->held === null || !$this->settings->covers($service->product)) {
            return;
        }
        $this->saleIds[] = Sale::create([
            'service_id' => $service->id,
            'user_id' => $service->user_id,
            'reservation' => ($this->held[count($this->saleIds)] ?? null)?->fields,
            'due_at' => time() + $this->settings->holdSeconds,
        ])->id;
    }

    private function finish(string $order): void
    {
        [$held, $this->held] = [$this->held, null];
        $sales = Sale::findMany($this->saleIds);
        foreach ($sales->whereNotNull('reservation') as $sale) {
            $this->reconciler->settle($sale);
        }
        if ($sales->isEmpty()) { // Paymenter refused the order, or rolled it back.
            $this->stock->giveBack($order);
            foreach ($held as $hold) {
                Attempt::to("release {$hold->id}", fn () => $this->roost->act($hold, 'release'));
            }
        }
    }
}

<?php

declare(strict_types=1);

namespace Paymenter\Extensions\Others\Roost\Hooks;

use App\Events\CartItem\Creating;
use App\Events\CartItem\Updating;
use App\Models\CartItem;
use App\Models\Product;
use Illuminate\Contracts\View\View as Page;
use Illuminate\Support\Facades\Event;
use Illuminate\Support\Facades\View;
use Paymenter\Extensions\Others\Roost\Orders\Holds;
use Paymenter\Extensions\Others\Roost\Orders\Spec;
use Paymenter\Extensions\Others\Roost\Stock\KnownStock;
use Paymenter\Extensions\Others\Roost\Support\Apology;
use Paymenter\Extensions\Others\Roost\Support\Settings;

/** Shows stock, and refuses at the cart what does not fit. It holds nothing: crawlers fill carts too. */
final class Storefront
{
    public function __construct(
        private readonly Settings $settings,
        private readonly KnownStock $stock,
        private readonly Holds $holds,
    ) {
    }

    public function register(): void
    {
        View::composer(['products.index', 'products.show'], $this->showStock(...));
        Event::listen([Creating::class, Updating::class], fn (object $event) => $this->check($event->cartItem));
    }

    /** Lower `stock` for this page only. The column stays the host's, so whatever was typed there is kept. */
    private function showStock(Page $page): void
    {
        $data = $page->getData();
        $products = collect($data['products'] ?? [$data['product'] ?? null])
            ->filter(fn (mixed $product) => $product instanceof Product && $this->settings->covers($product));
        $known = $products->isEmpty() ? null : $this->stock->recent();
        foreach ($products as $product) {
            if (($left = $known->left($product->id)) !== null) {
                $product->stock = min(array_sum($left), $product->stock ?? PHP_INT_MAX);
                $product->syncOriginalAttribute('stock');
            }
        }
    }

    private function check(CartItem $item): void
    {
        // A service is one server whatever its quantity, so only another product or other options matter.
        if (!$item->isDirty(['product_id', 'config_options']) || !$this->settings->covers($item->product)) {
            return;
        }
        Apology::unless(
            function () use ($item): void {
                $specs = $this->withItsLikes($item);
                $left = array_sum($this->holds->room([$specs[0]])[0]);
                if ($left < count($specs)) {
                    throw new Apology($left > 0 ? 'not_enough' : 'sold_out', $specs[0]->name);
                }
            },
            fn () => $this->stock->allows($this->withItsLikes($item)),
        );
    }

    /** @return non-empty-list<Spec> the item's server, and those like it that are in the cart already */
    private function withItsLikes(CartItem $item): array
    {
        $spec = Spec::ofCartItem($item);
        $others = CartItem::where('cart_id', $item->cart_id)->where('product_id', $item->product_id)
            ->whereKeyNot($item->id ?? 0)->get();

        return [$spec, ...$others->map(Spec::ofCartItem(...))->filter($spec->isLike(...))];
    }
}

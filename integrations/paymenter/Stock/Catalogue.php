<?php

declare(strict_types=1);

namespace Paymenter\Extensions\Others\Roost\Stock;

use App\Models\Product;
use Paymenter\Extensions\Others\Roost\Orders\Spec;
use Paymenter\Extensions\Others\Roost\Support\Attempt;
use Paymenter\Extensions\Others\Roost\Support\Settings;
use Roost\Client\Client;

/** Publishes each product as the plan with its id. */
final class Catalogue
{
    private const LONGEST_NAME = 191;

    /** Settings that narrow down where a server fits. A plan leaves out those that an option can change. */
    private const CONSTRAINTS = ['node', 'egg_id', 'port_array', 'port_range', 'dedicated_ip'];

    public function __construct(
        private readonly Client $roost,
        private readonly Settings $settings,
        private readonly KnownStock $stock,
    ) {
    }

    /** Save every plan, delete those whose product is gone, and read their stock. */
    public function publish(): void
    {
        $locations = array_column($this->roost->all('locations'), 'location_id');
        $products = Product::where('server_id', $this->settings->serverId() ?? 0)
            ->with(['settings', 'configOptions.children', 'plans.prices'])->get();
        $plans = [];
        foreach ($products as $product) {
            Attempt::to("publish product {$product->id}", function () use ($product, $locations, &$plans): void {
                $plan = $this->planOf($product, $locations);
                $this->roost->send('PUT', "plans/{$product->id}", $plan);
                $plans[$product->id] = $plan;
            });
        }
        $this->withdraw(except: $products->modelKeys());
        $this->stock->refresh($plans);
    }

    /**
     * Delete the products' plans. Any whose id is not a number is the host's own, and stays.
     *
     * @param list<int> $except
     */
    public function withdraw(array $except = []): void
    {
        $ids = array_diff(array_column($this->roost->all('plans'), 'id'), $except);
        foreach (array_filter($ids, ctype_digit(...)) as $id) {
            $this->roost->send('DELETE', "plans/{$id}");
        }
    }

    /**
     * @param list<string> $locations the ids that the panel has
     * @return array<string, mixed>
     */
    private function planOf(Product $product, array $locations): array
    {
        $spec = $this->smallestOf($product);

        return $spec->request() + [
            'name' => mb_substr($product->name, 0, self::LONGEST_NAME),
            'locations' => array_values(array_intersect($spec->locations, $locations)) ?: $spec->locations,
            'price' => $this->monthlyPriceOf($product),
            'listed' => !$product->hidden,
        ];
    }

    /** The least that a buyer can order, so that a product is sold out only when no choice of options fits. */
    private function smallestOf(Product $product): Spec
    {
        $plain = new Spec($product, []);
        $choices = [];
        foreach ($product->configOptions as $option) {
            $name = (string) $option->env_variable;
            $values = $option->children->map(Spec::valueOf(...));
            $isOptional = $option->type === 'checkbox';
            if (in_array($name, self::CONSTRAINTS, true)) {
                $choices[$name] = null;
            } elseif (in_array($name, ['location', 'location_ids'], true)) {
                $choices[$name] = $isOptional ? [] : $values->all();
            } elseif (in_array($name, Spec::AMOUNTS, true)) {
                $amounts = $values->concat($isOptional ? [$plain->limits[$name]] : [])->map(fn ($one) => (int) $one);
                $choices[$name] = $amounts->filter()->min() ?? $plain->limits[$name];
            }
        }

        return new Spec($product, $choices);
    }

    /** @return array{amount: string, currency: string}|null from the shortest billing period of a month or more */
    private function monthlyPriceOf(Product $product): ?array
    {
        $currency = config('settings.default_currency');
        $prices = [];
        foreach ($product->plans->where('type', 'recurring') as $plan) {
            $months = $plan->billing_period * (['month' => 1, 'year' => 12][$plan->billing_unit] ?? 0);
            if ($months > 0 && $price = $plan->prices->firstWhere('currency_code', $currency)) {
                $prices[$months] ??= number_format($price->price / $months, 2, '.', '');
            }
        }

        return $prices ? ['amount' => $prices[min(array_keys($prices))], 'currency' => $currency] : null;
    }
}

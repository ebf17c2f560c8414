<?php

declare(strict_types=1);

namespace Paymenter\Extensions\Others\Roost\Orders;

use App\Helpers\ExtensionHelper;
use App\Models\CartItem;
use App\Models\ConfigOption;
use App\Models\Product;
use App\Models\Service;
use App\Models\ServiceUpgrade;
use Roost\Client\Reservation;

/** One server, as Paymenter's Pterodactyl module will order it from a product and its options. */
final class Spec
{
    public const AMOUNTS = ['memory', 'disk', 'cpu'];

    /** A hold needs a figure for memory. This is what Roost charges a server with no limit, by default. */
    private const UNLIMITED_MEMORY = 2048;

    /** The id of the product, and so of its plan in Roost. */
    public readonly string $plan;
    public readonly string $name;
    public readonly Ports $ports;

    /** @var array<string, int> the panel's limits, where 0 is none */
    public readonly array $limits;

    /** @var list<string> the ids of the locations that will do; none means all */
    public readonly array $locations;

    /** @var list<string> */
    private readonly array $labels;
    private readonly ?int $egg;

    /** @param array<string, mixed> $choices values that replace the product's settings of the same name */
    public function __construct(Product $product, array $choices)
    {
        $settings = array_replace(ExtensionHelper::settingsToArray($product->settings), $choices);
        $amounts = array_map(fn (string $name) => (int) ($settings[$name] ?? 0), self::AMOUNTS);
        $locations = (array) ($settings['location'] ?? $settings['location_ids'] ?? []);

        $this->plan = (string) $product->id;
        $this->name = $product->name;
        $this->ports = new Ports($settings);
        $this->limits = array_combine(self::AMOUNTS, $amounts);
        $this->locations = array_values(array_map(fn ($id) => trim((string) $id), $locations));
        $this->labels = empty($settings['node']) ? [] : ["node:{$settings['node']}"];
        $this->egg = (int) ($settings['egg_id'] ?? 0) ?: null;
    }

    public static function ofService(Service $service): self
    {
        return new self($service->product, ExtensionHelper::getServiceProperties($service));
    }

    /** The service that checkout will make: typed options become its properties, and chosen ones override them. */
    public static function ofCartItem(CartItem $item): self
    {
        $typed = $item->checkout_config ?? [];
        $chosen = [];
        foreach ($item->config_options ?? [] as $option) {
            if (!isset($option['value'])) {
                continue;
            }
            if (in_array($option['option_type'], ['text', 'number'], true)) {
                $typed[$option['option_env_variable'] ?: $option['option_name']] = $option['value'];
            } elseif ($value = ConfigOption::find($option['value'])) {
                $chosen[(string) $value->parent->env_variable] = self::valueOf($value);
            }
        }

        return new self($item->product, array_replace($typed, $chosen));
    }

    /** The service as the upgrade will leave it. It keeps its properties, and none of its chosen options. */
    public static function ofUpgrade(ServiceUpgrade $upgrade): self
    {
        $choices = $upgrade->service->properties->pluck('value', 'key')->all();
        foreach ($upgrade->configs as $config) {
            $choices[(string) $config->configOption->env_variable] = self::valueOf($config->configValue);
        }

        return new self($upgrade->product, $choices);
    }

    public static function valueOf(ConfigOption $choice): string
    {
        return $choice->env_variable ?? $choice->name;
    }

    /**
     * The fields that a hold, a quote and a plan have in common.
     *
     * @return array<string, mixed>
     */
    public function request(): array
    {
        return ['memory' => $this->limits['memory'] ?: self::UNLIMITED_MEMORY] + $this->limits
            + ['ports' => $this->ports->request(), 'labels' => $this->labels, 'egg' => $this->egg];
    }

    public function allows(int|string $location): bool
    {
        return !$this->locations || in_array((string) $location, $this->locations, true);
    }

    /** Whether a hold is still for this server, since staff can edit a product or a service after checkout. */
    public function matches(Reservation $hold): bool
    {
        $held = $hold->fields;
        $amounts = array_intersect_key($this->request(), $this->limits);

        return !array_diff_assoc($amounts, array_intersect_key($held, $amounts))
            && $this->allows($held['location_id'])
            && !array_diff($this->labels, $held['labels'])
            && $held['ports']['count'] >= count($this->ports->variables);
    }

    public function isLike(self $other): bool
    {
        return $this->request() === $other->request() && $this->locations === $other->locations;
    }

    public function isLargerThan(self $other): bool
    {
        $isLarger = fn (string $name) => ($this->limits[$name] ?: INF) > ($other->limits[$name] ?: INF);

        return (bool) array_filter(self::AMOUNTS, $isLarger);
    }
}

<?php

// What the browser tests need done or looked up in a running Paymenter. See running.py.

declare(strict_types=1);

use App\Helpers\ExtensionHelper;
use App\Models\Category;
use App\Models\ConfigOption;
use App\Models\FailedJob;
use App\Models\Invoice;
use App\Models\Product;
use App\Models\Server;
use App\Models\Service;
use App\Models\User;
use Illuminate\Support\Facades\Hash;
use Illuminate\Support\Str;
use Paymenter\Extensions\Others\Roost\Orders\Sale;

return new class () {
    public function panel(): array
    {
        return ExtensionHelper::settingsToArray(Server::firstWhere('extension', 'Pterodactyl')->settings);
    }

    /** The page for uploads would otherwise fetch a list from the internet. */
    public function skipMarketplace(): void
    {
        cache(['paymenter_marketplace_extensions' => []], 600);
    }

    public function addUsers(array $emails, string $password, ?int $role): void
    {
        $fields = ['first_name' => 'Test', 'last_name' => 'Buyer', 'password' => Hash::make($password)];
        foreach ($emails as $email) {
            User::create($fields + ['email' => $email, 'role_id' => $role])->credits()
                ->create(['currency_code' => config('settings.default_currency'), 'amount' => 1000]);
        }
    }

    public function addProduct(string $name, int $price, array $settings, ?int $upgradeOf): array
    {
        $category = Category::firstOrCreate(['slug' => 'roost-tests'], ['name' => 'Roost tests']);
        $product = Product::create([
            'name' => $name,
            'slug' => Str::lower(Str::random()),
            'category_id' => $category->id,
            'server_id' => Server::firstWhere('extension', 'Pterodactyl')->id,
        ]);
        $product->plans()
            ->create(['name' => 'Monthly', 'type' => 'recurring', 'billing_period' => 1, 'billing_unit' => 'month'])
            ->prices()->create(['price' => $price, 'currency_code' => config('settings.default_currency')]);
        foreach ($settings as $key => $value) {
            $product->settings()->create(compact('key', 'value') + ['type' => is_array($value) ? 'array' : 'string']);
        }
        Product::find($upgradeOf)?->upgrades()->attach($product);

        return ['id' => $product->id, 'path' => "/products/{$category->slug}/{$product->slug}"];
    }

    /** A free list with one choice. */
    public function addOption(int $product, string $variable, string $value): void
    {
        $option = ConfigOption::create(['name' => $variable, 'env_variable' => $variable, 'type' => 'select']);
        $option->products()->attach($product);
        $option->children()->create(['name' => 'The choice', 'env_variable' => $value])->plans()
            ->create(['name' => 'Free', 'type' => 'free']);
    }

    /** The status of each of a product's services, by id. */
    public function services(int $product): object
    {
        return (object) Service::where('product_id', $product)->pluck('status', 'id')->all();
    }

    public function failedJobs(): array
    {
        return FailedJob::pluck('exception')->map(fn (string $text) => strtok($text, "\n"))->all();
    }

    /** A payment that the buyer began long ago, as its gateway's webhook reports it. */
    public function receivePayment(int $service): void
    {
        $invoice = Service::find($service)->invoices()->firstWhere('status', Invoice::STATUS_PENDING);
        ExtensionHelper::addPayment($invoice, null, $invoice->remaining);
    }

    public function letHoldsRunOut(): void
    {
        foreach (Sale::where('reservation->status', 'pending')->get() as $sale) {
            $sale->update(['due_at' => 1, 'reservation->expires_at' => '2000-01-01T00:00:00Z']);
        }
    }

    public function removeProduct(int $product): void
    {
        Service::where('product_id', $product)->get()->each->delete();
        Product::find($product)->delete();
    }
};

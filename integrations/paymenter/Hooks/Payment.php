<?php

declare(strict_types=1);

namespace Paymenter\Extensions\Others\Roost\Hooks;

use App\Livewire\Invoices\Show as InvoicePage;
use App\Models\Invoice;
use App\Models\Service;
use App\Models\ServiceUpgrade;
use Paymenter\Extensions\Others\Roost\Orders\HoldKeeper;
use Paymenter\Extensions\Others\Roost\Orders\Reconciler;
use Paymenter\Extensions\Others\Roost\Orders\Sale;
use Paymenter\Extensions\Others\Roost\Orders\Spec;
use Paymenter\Extensions\Others\Roost\Stock\KnownStock;
use Paymenter\Extensions\Others\Roost\Support\Apology;
use Paymenter\Extensions\Others\Roost\Support\Button;
use Paymenter\Extensions\Others\Roost\Support\Settings;

/** Checks an order again as its buyer goes to pay, since an invoice stays payable long after its hold. */
final class Payment
{
    /** The least time that a buyer is given at the payment provider, unless holds are shorter than that. */
    private const SECONDS_TO_PAY = 600;

    public function __construct(
        private readonly Settings $settings,
        private readonly HoldKeeper $keeper,
        private readonly Reconciler $reconciler,
        private readonly KnownStock $stock,
    ) {
    }

    public function register(): void
    {
        Button::before(InvoicePage::class, 'processPayment', fn (InvoicePage $page) => $this->check($page->invoice));
    }

    private function check(Invoice $invoice): void
    {
        $sales = $invoice->items->pluck('reference')->filter($this->awaitsPayment(...))
            ->map(Sale::for(...))->unique('id')->values()->all();
        if ($sales && $invoice->status === Invoice::STATUS_PENDING) {
            Apology::unless(fn () => $this->renew($sales), fn () => $this->renewWithoutRoost($sales));
        }
    }

    /** A service that is being renewed is not pending. */
    private function awaitsPayment(?object $ordered): bool
    {
        return ($ordered instanceof Service || $ordered instanceof ServiceUpgrade)
            && $ordered->status === Service::STATUS_PENDING
            && $this->settings->covers($ordered->product);
    }

    /** @param non-empty-list<Sale> $sales */
    private function renew(array $sales): void
    {
        $this->reconciler->settleUnheld();
        $this->keeper->exclusively($sales, function () use ($sales): void {
            foreach ($sales as $sale) {
                $this->keeper->releaseIfOutdated($sale);
            }
            $lapsed = $this->keeper->lapsed($sales);
            $this->keeper->holdAgain($lapsed);
            $this->allowTime($lapsed, $this->settings->holdSeconds);
            $this->allowTime($sales, min($this->settings->holdSeconds, self::SECONDS_TO_PAY));
            foreach ($sales as $sale) {
                $this->keeper->rescue($sale);
                if (!in_array($sale->hold()->atRisk, [null, 'node_drained'], true)) {
                    throw new Apology('unavailable');
                }
                $this->keeper->bind($sale);
            }
        });
    }

    /** @param non-empty-list<Sale> $sales */
    private function renewWithoutRoost(array $sales): bool
    {
        $lapsed = collect($sales)->reject(fn (Sale $sale) => $sale->due_at > time());
        [$upgrades, $orders] = $lapsed->partition(fn (Sale $sale) => $sale->isUpgrade());
        $grows = fn (Sale $sale) => $sale->spec()->isLargerThan(Spec::ofService($sale->service));
        $specs = $orders->map(fn (Sale $sale) => $sale->spec())->values()->all();
        if ($upgrades->contains($grows) || ($specs && !$this->stock->take("sale {$sales[0]->id}", $specs))) {
            return false;
        }
        $orders->each(fn (Sale $sale) => $sale->update(['reservation' => null]));
        $this->allowTime($lapsed->all(), $this->settings->holdSeconds);

        return true;
    }

    /** @param array<Sale> $sales */
    private function allowTime(array $sales, int $seconds): void
    {
        foreach ($sales as $sale) {
            $sale->update(['open' => true, 'due_at' => max($sale->due_at, time() + $seconds)]);
        }
    }
}

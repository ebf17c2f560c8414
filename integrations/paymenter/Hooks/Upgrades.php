<?php

declare(strict_types=1);

namespace Paymenter\Extensions\Others\Roost\Hooks;

use App\Events\ServiceUpgrade\Updated;
use App\Livewire\Services\Upgrade as UpgradePage;
use App\Models\ServiceUpgrade;
use Illuminate\Support\Facades\Event;
use Paymenter\Extensions\Others\Roost\Orders\Holds;
use Paymenter\Extensions\Others\Roost\Orders\Reconciler;
use Paymenter\Extensions\Others\Roost\Orders\Sale;
use Paymenter\Extensions\Others\Roost\Orders\Spec;
use Paymenter\Extensions\Others\Roost\Support\Apology;
use Paymenter\Extensions\Others\Roost\Support\Attempt;
use Paymenter\Extensions\Others\Roost\Support\Button;
use Paymenter\Extensions\Others\Roost\Support\Settings;

/** Holds an upgrade as it is ordered, inside a transaction of Paymenter's that a refusal undoes. */
final class Upgrades
{
    public function __construct(
        private readonly Settings $settings,
        private readonly Holds $holds,
        private readonly Reconciler $reconciler,
    ) {
    }

    public function register(): void
    {
        // Before that transaction, whose rollback would make the shop forget these holds.
        Button::before(UpgradePage::class, 'doUpgrade', function (): void {
            Attempt::to('hold earlier orders', $this->reconciler->settleUnheld(...));
        });
        Event::listen(Updated::class, fn (Updated $event) => $this->changed($event->serviceUpgrade));
    }

    private function changed(ServiceUpgrade $upgrade): void
    {
        if (!$this->settings->covers($upgrade->product) || !$this->settings->covers($upgrade->service->product)) {
            return;
        }
        $isFree = $upgrade->invoice_id === null && $upgrade->status === ServiceUpgrade::STATUS_COMPLETED;
        // Its options are saved by the time that it gets an invoice or, if it is free, is completed.
        if ($upgrade->wasChanged($isFree ? 'status' : 'invoice_id')) {
            Apology::unless(
                fn () => $this->hold($upgrade),
                fn () => !Spec::ofUpgrade($upgrade)->isLargerThan(Spec::ofService($upgrade->service)),
            );
        } elseif ($upgrade->wasChanged('status')) {
            $this->reconciler->settleAfterCommit(Sale::for($upgrade));
        }
    }

    private function hold(ServiceUpgrade $upgrade): void
    {
        $hold = $this->holds->forUpgrade(Spec::ofUpgrade($upgrade), $upgrade->service_id, $upgrade->service->user_id);
        $sale = Sale::for($upgrade);
        $sale->fill(['reservation' => $hold->fields, 'due_at' => time() + $this->settings->holdSeconds]);
        $this->reconciler->settleAfterCommit($sale);
    }
}

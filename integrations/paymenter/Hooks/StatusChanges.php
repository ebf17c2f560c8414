<?php

declare(strict_types=1);

namespace Paymenter\Extensions\Others\Roost\Hooks;

use App\Events\Invoice\Updated as InvoiceUpdated;
use App\Events\Service\Deleted;
use App\Events\Service\Updated;
use App\Models\Invoice;
use App\Models\Service;
use App\Models\ServiceUpgrade;
use Illuminate\Support\Facades\Event;
use Paymenter\Extensions\Others\Roost\Orders\Reconciler;
use Paymenter\Extensions\Others\Roost\Orders\Sale;
use Paymenter\Extensions\Others\Roost\Orders\Stage;
use Paymenter\Extensions\Others\Roost\Support\Settings;

/** Has a sale settled as soon as it is paid for, abandoned or refunded. A renewal changes no sale. */
final class StatusChanges
{
    public function __construct(private readonly Settings $settings, private readonly Reconciler $reconciler)
    {
    }

    public function register(): void
    {
        Event::listen(Updated::class, fn (Updated $event) => $this->serviceChanged($event->service));
        Event::listen(Deleted::class, fn (Deleted $event) => $this->settleEnded($event->service->id));
        Event::listen(InvoiceUpdated::class, fn (InvoiceUpdated $event) => $this->invoiceChanged($event->invoice));
    }

    private function serviceChanged(Service $service): void
    {
        if (!$service->wasChanged('status') || !$this->settings->covers($service->product)) {
            return;
        }
        // A service that checkout has just made does not know yet that it is pending.
        $before = $service->getOriginal('status') ?? Service::STATUS_PENDING;
        match ([$before, $service->status]) {
            [Service::STATUS_PENDING, Service::STATUS_ACTIVE] =>
                $this->reconciler->settleAfterCommit(Sale::for($service)),
            [Service::STATUS_CANCELLED, Service::STATUS_ACTIVE] => $this->revive($service),
            default => $this->settleEnded($service->id),
        };
    }

    private function invoiceChanged(Invoice $invoice): void
    {
        if (!$invoice->wasChanged('status') || $invoice->status !== Invoice::STATUS_CANCELLED) {
            return;
        }
        foreach ($invoice->items->pluck('reference') as $ordered) {
            if ($ordered instanceof Service || $ordered instanceof ServiceUpgrade) {
                $this->settleEnded($ordered instanceof Service ? $ordered->id : $ordered->service_id);
            }
        }
    }

    private function settleEnded(int $serviceId): void
    {
        foreach (Sale::where('service_id', $serviceId)->get() as $sale) {
            if (!$sale->hold()?->isFinal() && $sale->stage() === Stage::Ended) {
                $this->reconciler->settleAfterCommit($sale);
            }
        }
    }

    /** A payment that comes after its order was cancelled makes the service active, but queues no job for it. */
    private function revive(Service $service): void
    {
        $sale = Sale::where('service_id', $service->id)->where('upgrade_id', 0)->first();
        $hold = $sale?->hold();
        if ($sale && $hold?->status !== 'fulfilled') {
            $sale->fill(['retry_at' => time(), 'reservation' => $hold?->isFinal() ? null : $sale->reservation]);
            $this->reconciler->settleAfterCommit($sale);
        }
    }
}

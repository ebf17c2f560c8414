<?php

declare(strict_types=1);

namespace Paymenter\Extensions\Others\Roost\Support;

use App\Jobs\Server\CreateJob;
use App\Jobs\Server\UpgradeJob;
use App\Models\FailedJob;
use Paymenter\Extensions\Others\Roost\Orders\Reconciler;
use Paymenter\Extensions\Others\Roost\Orders\Sale;
use Paymenter\Extensions\Others\Roost\Stock\Catalogue;
use Roost\Client\Client;

/** The scheduled task, which puts right whatever the hooks missed. */
final class CatchUp
{
    public function __construct(
        private readonly Client $roost,
        private readonly Reconciler $reconciler,
        private readonly Catalogue $catalogue,
    ) {
    }

    public function run(): void
    {
        // Otherwise each sale would wait out a timeout of its own.
        if (!Attempt::to('catch up', fn () => $this->roost->get('reservations', ['limit' => 1]))) {
            return;
        }
        foreach (Sale::where('open', true)->orderBy('id')->get() as $sale) {
            if ($this->reconciler->settle($sale) && $sale->awaitsRetry()) {
                Attempt::to("provision service {$sale->service_id}", fn () => $this->retry($sale));
            }
        }
        Attempt::to('publish the products', $this->catalogue->publish(...));
    }

    /** Queue a failed job anew, and take it off the admin area's list of failed jobs. */
    private function retry(Sale $sale): void
    {
        FailedJob::where('uuid', (string) $sale->failed_job)->delete();
        $job = $sale->isUpgrade() ? UpgradeJob::class : CreateJob::class;
        $job::dispatch($sale->service);
        // Only now, so that a queue that is down loses nothing. The job may already have failed again.
        Sale::whereKey($sale->id)->where('failures', $sale->failures)->update(['retry_at' => null]);
    }
}

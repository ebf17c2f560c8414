<?php

declare(strict_types=1);

namespace Paymenter\Extensions\Others\Roost\Orders;

use Illuminate\Support\Facades\DB;
use Paymenter\Extensions\Others\Roost\Support\Apology;
use Paymenter\Extensions\Others\Roost\Support\Attempt;
use Roost\Client\Client;
use Roost\Client\Refused;
use Roost\Client\Unavailable;
use Throwable;

/**
 * Brings a sale's hold into line with where the sale stands in the shop.
 *
 * It goes by the shop's present state, and never by the event that prompted it. So it is safe at
 * any time and any number of times: hooks call it when something changes, and the scheduled task
 * calls it for every open sale, which makes up for each call that failed or was never made.
 */
final class Reconciler
{
    public function __construct(private readonly Client $roost, private readonly HoldKeeper $keeper)
    {
    }

    /** Return whether Roost is now up to date. It never throws. */
    public function settle(Sale $sale): bool
    {
        return Attempt::to("update the hold of service {$sale->service_id}", fn () => $this->settleOrThrow($sale));
    }

    /** Reopen a sale that has changed, and settle it once that change is certain. */
    public function settleAfterCommit(Sale $sale): void
    {
        $sale->update(['open' => true]);
        DB::afterCommit(fn () => $this->settle($sale));
    }

    /**
     * Hold what was sold while Roost was away. Those buyers come before any new one.
     *
     * @throws Unavailable if one has to wait, in which case only the last known stock allows for it
     */
    public function settleUnheld(): void
    {
        foreach (Sale::unheld() as $sale) {
            try {
                $this->settleOrThrow($sale);
            } catch (Unavailable $away) {
                throw $away;
            } catch (Throwable) {
                continue; // It must not stop other sales. The scheduled task tries again, and logs why.
            }
        }
    }

    private function settleOrThrow(Sale $sale): void
    {
        $this->keeper->exclusively(
            [$sale],
            fn () => $sale->update(['open' => $this->advance($sale) || $sale->hasFailedResize()]),
        );
    }

    /** Return whether there will be more to do. */
    private function advance(Sale $sale): bool
    {
        return !$sale->hold()?->isFinal() && match ($sale->stage()) {
            Stage::Unpaid => $this->awaitPayment($sale),
            Stage::Paid => $this->awaitServer($sale),
            Stage::Ended => $this->letGo($sale),
        };
    }

    private function awaitPayment(Sale $sale): bool
    {
        if ($sale->due_at <= time()) {
            return false;
        }
        try {
            if (!$sale->hold()?->isLive()) {
                $this->keeper->holdAgain($this->keeper->lapsed([$sale]));
            }
        } catch (Apology) {
            $sale->due_at = 0; // The buyer will be told before paying.

            return false;
        }
        $this->keeper->bind($sale);

        return true;
    }

    private function awaitServer(Sale $sale): bool
    {
        $hold = $this->keeper->reload($sale);
        if ($hold ? $hold->isFinal() : $this->wasMadeByHand($sale)) {
            return false;
        }

        return !$this->keeper->confirm($sale)->isFinal();
    }

    private function letGo(Sale $sale): bool
    {
        if ($hold = $this->keeper->reload($sale)) {
            $sale->remember($hold->paid
                ? $this->roost->act($hold, 'cancel', ['reason' => 'cancelled in Paymenter'])
                : $this->roost->act($hold, 'release'));
        }
        $sale->fill(['due_at' => 0, 'retry_at' => null]);

        return false;
    }

    /** Whether the panel already has the server of an order that Roost never held. */
    private function wasMadeByHand(Sale $sale): bool
    {
        try {
            return !$sale->isUpgrade() && $this->roost->get('upgrades/limits', ['external_id' => $sale->service_id]);
        } catch (Refused $refusal) {
            return $refusal->reason === 'server_not_found' ? false : throw $refusal;
        }
    }
}

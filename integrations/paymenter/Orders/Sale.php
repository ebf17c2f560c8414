<?php

declare(strict_types=1);

namespace Paymenter\Extensions\Others\Roost\Orders;

use App\Models\Invoice;
use App\Models\Service;
use App\Models\ServiceUpgrade;
use Illuminate\Database\Eloquent\Collection;
use Illuminate\Database\Eloquent\Model;
use Illuminate\Database\Eloquent\Relations\BelongsTo;
use Roost\Client\Reservation;

/**
 * A service's first order, or one of its upgrades, with what Roost last said of its hold.
 *
 * @property int $service_id
 * @property int $upgrade_id 0 for the first order
 * @property int $user_id
 * @property bool $open whether the scheduled task still has to follow it
 * @property array<string, mixed>|null $reservation
 * @property int $due_at the Unix time until which it holds room while it is unpaid
 * @property int|null $retry_at the Unix time from which its job is to be run again
 * @property int $failures how often that job has failed
 * @property string|null $failed_job the job's UUID
 */
final class Sale extends Model
{
    private const LONGEST_PAUSE_MINUTES = 60;

    protected $table = 'roost_sales';
    protected $guarded = [];
    protected $attributes = ['upgrade_id' => 0, 'open' => true, 'due_at' => 0, 'failures' => 0];
    protected $casts = ['open' => 'boolean', 'reservation' => 'array'];

    /** Find or make the sale. One that staff entered, or that is older than the extension, has none yet. */
    public static function for(Service|ServiceUpgrade $ordered): self
    {
        [$service, $upgradeId] = $ordered instanceof Service ? [$ordered, 0] : [$ordered->service, $ordered->id];

        return self::firstOrCreate(
            ['service_id' => $service->id, 'upgrade_id' => $upgradeId],
            ['user_id' => $service->user_id],
        );
    }

    /**
     * The new servers that the shop has promised and Roost does not know of, because it was away.
     *
     * @return Collection<int, self>
     */
    public static function unheld(): Collection
    {
        return self::where('open', true)->where('upgrade_id', 0)->has('service')->orderBy('id')->get()
            ->filter(fn (self $sale) => $sale->isPromisedButNotHeld());
    }

    public function service(): BelongsTo
    {
        return $this->belongsTo(Service::class);
    }

    public function upgrade(): BelongsTo
    {
        return $this->belongsTo(ServiceUpgrade::class, 'upgrade_id');
    }

    public function isUpgrade(): bool
    {
        return $this->upgrade_id > 0;
    }

    public function spec(): Spec
    {
        return $this->isUpgrade() ? Spec::ofUpgrade($this->upgrade) : Spec::ofService($this->service);
    }

    public function hold(): ?Reservation
    {
        return $this->reservation ? new Reservation($this->reservation) : null;
    }

    public function remember(?Reservation $hold): ?Reservation
    {
        $this->update(['reservation' => $hold?->fields]);

        return $hold;
    }

    public function stage(): Stage
    {
        if ($this->service === null || $this->service->status === Service::STATUS_CANCELLED) {
            return Stage::Ended;
        }

        return $this->isUpgrade() ? $this->stageOfUpgrade() : $this->stageOfOrder();
    }

    /** The first retry comes as soon as there is room. The pause then doubles, up to an hour. */
    public function recordFailure(?string $job): void
    {
        $minutes = min(2 ** $this->failures - 1, self::LONGEST_PAUSE_MINUTES);
        $this->update([
            'open' => true,
            'failures' => $this->failures + 1,
            'retry_at' => time() + 60 * $minutes,
            'failed_job' => $job,
        ]);
    }

    public function awaitsRetry(): bool
    {
        return $this->open && ($this->retry_at ?? INF) <= time()
            && ($this->hold()?->status === 'confirmed' || $this->hasFailedResize());
    }

    /** Roost is done with an upgrade once nothing is left to grow, but the job may have more to change. */
    public function hasFailedResize(): bool
    {
        return $this->isUpgrade() && $this->retry_at !== null
            && $this->hold()?->status === 'fulfilled' && $this->stage() === Stage::Paid;
    }

    public function isPromisedButNotHeld(): bool
    {
        $hold = $this->hold();
        $isHeld = $hold && ($hold->isLive() || $hold->paid || $hold->status === 'fulfilled');

        return !$isHeld && ($this->due_at > time() || $this->stage() === Stage::Paid);
    }

    /** Paymenter records no refund. Staff cancel the service, or else its invoice. */
    private function stageOfOrder(): Stage
    {
        $invoices = $this->service->invoices()->pluck('invoices.status')->unique()->values()->all();

        return match (true) {
            $invoices === [Invoice::STATUS_CANCELLED] => Stage::Ended,
            $this->service->status === Service::STATUS_PENDING && !$this->hold()?->paid => Stage::Unpaid,
            default => Stage::Paid,
        };
    }

    private function stageOfUpgrade(): Stage
    {
        $isSuperseded = ServiceUpgrade::where('service_id', $this->service_id)
            ->where('id', '>', $this->upgrade_id)->where('status', ServiceUpgrade::STATUS_COMPLETED)->exists();
        if ($isSuperseded || $this->upgrade?->invoice?->status === Invoice::STATUS_CANCELLED) {
            return Stage::Ended;
        }

        return match ($this->upgrade?->status) {
            ServiceUpgrade::STATUS_PENDING => Stage::Unpaid,
            ServiceUpgrade::STATUS_COMPLETED => Stage::Paid,
            default => Stage::Ended,
        };
    }
}

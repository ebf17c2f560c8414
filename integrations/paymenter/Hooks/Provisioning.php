<?php

declare(strict_types=1);

namespace Paymenter\Extensions\Others\Roost\Hooks;

use App\Jobs\Server\CreateJob;
use App\Jobs\Server\UpgradeJob;
use App\Models\Service;
use Closure;
use GuzzleHttp\Promise\PromiseInterface;
use GuzzleHttp\Psr7\Utils;
use Illuminate\Contracts\Queue\Job;
use Illuminate\Queue\Events\JobFailed;
use Illuminate\Queue\Events\JobProcessing;
use Illuminate\Support\Facades\Event;
use Illuminate\Support\Facades\Http;
use Paymenter\Extensions\Others\Roost\Orders\HoldKeeper;
use Paymenter\Extensions\Others\Roost\Orders\Sale;
use Paymenter\Extensions\Others\Roost\Orders\Stage;
use Paymenter\Extensions\Others\Roost\Support\Attempt;
use Paymenter\Extensions\Others\Roost\Support\Settings;
use Psr\Http\Message\RequestInterface;
use Psr\Http\Message\ResponseInterface;
use Roost\Client\Client;
use Roost\Client\Refused;
use Roost\Client\Unavailable;
use RuntimeException;

/**
 * Confirms a hold before the module makes or resizes its server, and has the server land on the held ports.
 *
 * The module's own settings cannot do the latter. They name a port by its number alone, on whichever
 * IP has it, and reach only the first 50 nodes that the panel itself would deploy to. So a middleware
 * on Laravel's HTTP client, through which the module calls the panel, puts the held allocations into
 * its order. That covers the queued job and the admin area's "Create server" alike.
 *
 * Without room the job fails, before the panel is asked. The scheduled task runs it again later.
 */
final class Provisioning
{
    public function __construct(
        private readonly Settings $settings,
        private readonly Client $roost,
        private readonly HoldKeeper $keeper,
    ) {
    }

    public function register(): void
    {
        Http::globalMiddleware(
            fn (callable $next) => fn (RequestInterface $request, array $options) =>
                $this->send($request, fn (RequestInterface $changed) => $next($changed, $options)),
        );
        Event::listen(JobProcessing::class, fn (JobProcessing $event) => $this->beforeJob($event->job));
        Event::listen(JobFailed::class, function (JobFailed $event): void {
            Attempt::to('note a failed job', fn () => $this->saleOf($event->job)?->recordFailure($event->job->uuid()));
        });
    }

    private function send(RequestInterface $request, Closure $next): PromiseInterface
    {
        $isCreate = $request->getMethod() === 'POST'
            && str_ends_with($request->getUri()->getPath(), '/api/application/servers');
        // As objects, so that an empty `{}` is still one when it is sent on.
        $order = $isCreate ? json_decode((string) $request->getBody()) : null;
        $id = (string) ($order->external_id ?? '');
        $service = ctype_digit($id) ? Service::find($id) : null;
        if (!$this->settings->covers($service?->product)) {
            return $next($request);
        }
        $sale = Sale::for($service);
        $this->secure($sale);
        $body = json_encode($this->onHeldPorts($order, $sale), JSON_THROW_ON_ERROR);

        return $next($request->withBody(Utils::streamFor($body))->withHeader('Content-Length', (string) strlen($body)))
            ->then(fn (ResponseInterface $reply) => tap($reply, fn () => $this->leaveFailedNode($sale, $reply)));
    }

    private function beforeJob(Job $job): void
    {
        $sale = $job->resolveName() === UpgradeJob::class ? $this->saleOf($job) : null;
        if ($sale) {
            $this->secure($sale);
        }
    }

    /** The sale that a job provisions, if it is one that Roost is concerned with. */
    private function saleOf(Job $job): ?Sale
    {
        if (!in_array($job->resolveName(), [CreateJob::class, UpgradeJob::class], true)) {
            return null;
        }
        $service = unserialize($job->payload()['data']['command'])->service;
        if ($job->resolveName() === CreateJob::class) {
            return $this->settings->covers($service->product) ? Sale::for($service) : null;
        }

        return Sale::where('service_id', $service->id)->where('upgrade_id', '>', 0)->get()
            ->first(fn (Sale $sale) => $sale->stage() === Stage::Paid);
    }

    /** @throws RuntimeException with a message for the admin area, unless the sale has its room */
    private function secure(Sale $sale): void
    {
        try {
            $this->keeper->exclusively([$sale], fn () => $this->confirm($sale));
        } catch (Refused | Unavailable $error) {
            if ($error instanceof Refused || !$this->isSafeWithoutRoost($sale)) {
                $state = "Service {$sale->service_id} is waiting for Roost.";
                throw new RuntimeException("{$state} {$error->getMessage()}");
            }
        }
    }

    private function confirm(Sale $sale): void
    {
        $sale->update(['open' => true]);
        $hold = $this->keeper->reload($sale);
        if ($hold?->status === 'fulfilled' && $sale->isUpgrade()) {
            return;
        }
        if ($hold?->status === 'fulfilled' && $hold->fields['server'] !== null) {
            throw new Unavailable('It saw a server with this id when it last read the panel.');
        }
        $hold = $this->keeper->confirm($sale);
        $this->keeper->rescue($sale);
        foreach ($sale->isUpgrade() ? [] : $sale->spec()->ports->preferences() as $ports) {
            if ($this->keeper->ifGranted($sale, fn () => $this->roost->edit($hold, ['ports' => $ports]))) {
                return;
            }
        }
    }

    /** Roost keeps a hold's room while it is away, and knows the server by its id when it is back. */
    private function isSafeWithoutRoost(Sale $sale): bool
    {
        $hold = $sale->hold();
        if ($sale->isUpgrade()) {
            return $hold?->isLive() || $hold?->status === 'fulfilled';
        }

        return $hold?->isLive() && $hold->externalId !== null && $sale->spec()->matches($hold);
    }

    private function onHeldPorts(object $order, Sale $sale): object
    {
        $allocations = $sale->hold()->fields['allocations'];
        $ids = array_column($allocations, 'id');
        if (!$ids) {
            throw new RuntimeException("Roost holds no port for service {$sale->service_id}. See its egg's policy.");
        }
        unset($order->deploy);
        $order->allocation = ['default' => $ids[0], 'additional' => array_slice($ids, 1)];
        foreach ($sale->spec()->ports->variables ?: ['SERVER_PORT'] as $n => $variable) {
            if ($variable !== null && isset($order->environment->{$variable})) {
                $order->environment->{$variable} = $allocations[$n]['port'];
            }
        }

        return $order;
    }

    /** The panel deletes a server whose node did not take it, so the next try can go to another. */
    private function leaveFailedNode(Sale $sale, ResponseInterface $reply): void
    {
        $code = json_decode((string) $reply->getBody(), true)['errors'][0]['code'] ?? null;
        $reply->getBody()->rewind();
        if ($code === 'DaemonConnectionException') {
            $hold = $sale->hold();
            $terms = ['failed' => true, 'from_node_id' => $hold->fields['node_id']];
            Attempt::to("move {$hold->id}", fn () => $sale->remember($this->roost->act($hold, 'move', $terms)));
        }
    }
}

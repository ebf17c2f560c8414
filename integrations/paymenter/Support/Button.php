<?php

declare(strict_types=1);

namespace Paymenter\Extensions\Others\Roost\Support;

use Closure;
use Livewire\Livewire;

/** Steps in when a buyer presses a button, for which Paymenter has no event of its own. */
final class Button
{
    /**
     * Call `$check` with the Livewire component before its action runs.
     *
     * An Apology is shown in place of the action. A closure that `$check` returns is called after it.
     *
     * @param class-string $class
     */
    public static function before(string $class, string $action, Closure $check): void
    {
        $listener = function ($component, $method, $params, $context, $skip) use ($class, $action, $check) {
            try {
                return $component instanceof $class && $method === $action ? $check($component) : null;
            } catch (Apology $apology) {
                $component->notify($apology->getMessage(), 'error');
                $skip();

                return null;
            }
        };
        Livewire::listen('call', $listener);
    }
}

<?php

declare(strict_types=1);

namespace Paymenter\Extensions\Others\Roost\Support;

use Closure;
use Illuminate\Support\Facades\Log;
use Throwable;

/** Work that must not break its caller, because it will be tried again. */
final class Attempt
{
    /** Return whether it succeeded. A failure is logged without its trace, which can show arguments. */
    public static function to(string $purpose, Closure $work): bool
    {
        try {
            $work();
        } catch (Throwable $error) {
            Log::warning("Roost: could not {$purpose}. {$error->getMessage()}");

            return false;
        }

        return true;
    }
}

<?php

declare(strict_types=1);

namespace Paymenter\Extensions\Others\Roost\Support;

use App\Exceptions\DisplayException;
use Closure;
use Illuminate\Support\Facades\Log;
use Roost\Client\Refused;
use Roost\Client\Unavailable;
use Throwable;

/** A refusal in the buyer's words. Nothing that Roost says is shown to a buyer. */
final class Apology extends DisplayException
{
    /** @param string $reason a key of `lang/en/messages.php` */
    public function __construct(string $reason, string $product = '')
    {
        parent::__construct(__("roost::messages.{$reason}", ['product' => $product]));
    }

    /**
     * Ask Roost, and if it is away decide by `$fallback`, which returns whether the sale may go on.
     *
     * @throws self for any other outcome than success, whatever went wrong
     */
    public static function unless(Closure $ask, Closure $fallback): void
    {
        try {
            $mayGoOn = self::decide($ask, $fallback);
        } catch (Apology $apology) {
            throw $apology;
        } catch (Throwable $error) {
            Log::warning("Roost: an order was turned down. {$error->getMessage()}");
            $isCapped = $error instanceof Refused && $error->reason === 'too_many_holds';
            throw new self($isCapped ? 'too_many_unpaid' : 'unavailable');
        }
        if (!$mayGoOn) {
            throw new self('unavailable');
        }
    }

    private static function decide(Closure $ask, Closure $fallback): bool
    {
        try {
            $ask();

            return true;
        } catch (Unavailable $error) {
            Log::warning("Roost: going by what was last known. {$error->getMessage()}");

            return $fallback();
        }
    }
}

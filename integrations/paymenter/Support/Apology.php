<?php

declare(strict_types=1);

namespace Paymenter\Extensions\Others\Roost\Support;

use App\Exceptions\DisplayException;
use Closure;
use DomainException;
use Illuminate\Support\Facades\Log;
use Roost\Client\Refused;
use Roost\Client\Unavailable;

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
     * @throws self for any other outcome than success
     */
    public static function unless(Closure $ask, Closure $fallback): void
    {
        try {
            $ask();
        } catch (Unavailable $error) {
            Log::warning("Roost: going by what was last known. {$error->getMessage()}");
            if (!$fallback()) {
                throw new self('unavailable');
            }
        } catch (Refused | DomainException $error) {
            Log::warning("Roost: an order was turned down. {$error->getMessage()}");
            $isHoarding = $error instanceof Refused && $error->reason === 'too_many_holds';
            throw new self($isHoarding ? 'too_many_unpaid' : 'unavailable');
        }
    }
}

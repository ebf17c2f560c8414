<?php

declare(strict_types=1);

namespace Paymenter\Extensions\Others\Roost\Orders;

/** Where a sale stands in the shop. */
enum Stage
{
    case Unpaid;
    case Paid;
    /** Abandoned, refunded or deleted. */
    case Ended;
}

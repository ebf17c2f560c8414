<?php

declare(strict_types=1);

// To translate or reword these, copy this file to lang/vendor/roost/LANGUAGE/messages.php in Paymenter.
return [
    'sold_out' => 'Sorry, :product is sold out.',
    'not_enough' => 'Sorry, there is not enough of :product left for this order.',
    'no_upgrade' => 'Sorry, there is no room to upgrade your server to :product at the moment.',
    'too_many_unpaid' => 'Sorry, too many orders are waiting for payment. Please pay any of yours, or try again later.',
    'unavailable' => 'Sorry, we cannot take this order at the moment. Please try again in a few minutes.',
];

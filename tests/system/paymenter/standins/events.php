<?php

// Stand-ins for Paymenter's events.

declare(strict_types=1);

namespace App\Events {
    #[\AllowDynamicProperties]
    abstract class Event
    {
        public function __construct(string $name, object $model)
        {
            $this->$name = $model;
        }
    }
}

namespace App\Events\CartItem {
    final class Creating extends \App\Events\Event
    {
    }

    final class Updating extends \App\Events\Event
    {
    }
}

namespace App\Events\Service {
    final class Created extends \App\Events\Event
    {
    }

    final class Updated extends \App\Events\Event
    {
    }

    final class Deleted extends \App\Events\Event
    {
    }
}

namespace App\Events\ServiceUpgrade {
    final class Updated extends \App\Events\Event
    {
    }
}

namespace App\Events\Invoice {
    final class Updated extends \App\Events\Event
    {
    }
}

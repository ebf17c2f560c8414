<?php

declare(strict_types=1);

require_once __DIR__ . '/Client.php';
require_once __DIR__ . '/Refused.php';
require_once __DIR__ . '/Reservation.php';
require_once __DIR__ . '/Unavailable.php';

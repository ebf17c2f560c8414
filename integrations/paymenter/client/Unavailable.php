<?php

declare(strict_types=1);

namespace Roost\Client;

use RuntimeException;

/** Roost gave no verdict on the request, which it may or may not have carried out. */
final class Unavailable extends RuntimeException
{
}

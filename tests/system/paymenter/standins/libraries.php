<?php

// Loads Debian's packages of Laravel's parts and Guzzle, and fails if one is missing.

declare(strict_types=1);

foreach (['Cache', 'Database', 'Encryption', 'Events', 'Filesystem', 'Queue', 'Translation'] as $part) {
    require_once "Illuminate/{$part}/autoload.php";
}
require_once 'GuzzleHttp/autoload.php';
foreach (['curl', 'mbstring', 'pdo_sqlite'] as $name) {
    extension_loaded($name) || throw new RuntimeException("PHP lacks {$name}");
}

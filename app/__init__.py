"""Roost: capacity reservations for Pterodactyl and Pelican hosts."""

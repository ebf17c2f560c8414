"""A regular package, or the `tests` that py-dactyl installs would hide it from `python -m`."""

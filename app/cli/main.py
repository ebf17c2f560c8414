"""Where `roost` starts."""

import atexit
import gc
import logging
import sys
from collections.abc import Callable
from functools import partial


def main() -> None:
    # What imports make lasts as long as the process. Searching it for garbage, while it is loaded
    # and again at the exit, would take a third of a command's time.
    gc.disable()
    from app.cli.output import printable
    from app.errors import Refusal, SetupError
    from app.logs import configure_logging

    command = _imported_command()
    gc.freeze()
    gc.enable()
    atexit.register(gc.freeze)

    configure_logging(logging.CRITICAL)  # A one-off command says what happened itself.
    try:
        command()
    except (SetupError, Refusal) as error:
        sys.exit(f"roost: {printable(str(error))}")


def _imported_command() -> Callable[[], object]:
    if sys.argv[1:] == ["expire"]:  # Importing the other commands would double its time.
        from app.cli.expire import expire

        return expire
    from app.cli.commands import roost

    return partial(roost, prog_name="roost")

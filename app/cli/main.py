"""Where `roost` starts."""

import logging
import sys

from app.cli.expire import expire
from app.cli.output import printable
from app.errors import Refusal, SetupError
from app.logs import configure_logging


def main() -> None:
    configure_logging(logging.CRITICAL)  # A one-off command says what happened itself.
    try:
        if sys.argv[1:] == ["expire"]:  # Importing the other commands would double its time.
            expire()
        else:
            from app.cli.commands import roost

            roost(prog_name="roost")
    except (SetupError, Refusal) as error:
        sys.exit(f"roost: {printable(str(error))}")

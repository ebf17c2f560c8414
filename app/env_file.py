"""Reading `.env` as Compose and a shell do.

Its library would skip a line that it cannot parse, expand `${NAME}` even in single quotes, and
put nothing in place of a name that is not set. Each of those could silently change a setting.
"""

import io
import json
import os
import re
from pathlib import Path

from dotenv.parser import Binding, parse_stream
from dotenv.variables import Variable, parse_variables

from app.errors import SetupError

ENV_FILE = Path(".env")

_NAME = re.compile(r"[\w.-]+", re.ASCII)
# An unclosed quote runs on to the next quote in the file, taking the settings in between.
_SWALLOWED_SETTING = re.compile(r"[\r\n]\s*(export\s+)?ROOST_\w+\s*=", re.IGNORECASE)


def read_env_file() -> dict[str, str]:
    """What `.env` sets. An error gives a line's number but never its text."""
    # A folder of that name is usually a virtual environment.
    is_there = ENV_FILE.is_file() or (ENV_FILE.is_symlink() and not ENV_FILE.exists())
    try:
        content = ENV_FILE.read_bytes() if is_there else b""
        text = content.decode(json.detect_encoding(content))
    except OSError as error:
        raise SetupError(
            f"Cannot read .env ({error.strerror}): run Roost as the user who owns it."
        ) from None
    except UnicodeError as error:
        raise SetupError(f"Cannot read .env ({error}): save it as UTF-8.") from None
    bindings = list(parse_stream(io.StringIO(text, newline=None)))
    for binding in filter(_is_malformed, bindings):
        raise SetupError(
            f"Cannot read {_place_of(binding)}: write it as NAME=VALUE, and close any quote."
        )
    values: dict[str, str] = {}
    for binding in bindings:
        if binding.key:
            values[binding.key] = _value_of(binding, {**os.environ, **values})
    return values


def _value_of(binding: Binding, known: dict[str, str]) -> str:
    value = binding.value or ""
    if binding.original.string.partition("=")[2].lstrip().startswith("'"):
        return value
    parts = list(parse_variables(value))
    variables = [part for part in parts if isinstance(part, Variable) and part.default is None]
    is_setting = str(binding.key).upper().startswith("ROOST_")
    if is_setting and any(variable.name not in known for variable in variables):
        raise SetupError(
            f"Cannot read {_place_of(binding)}: its ${{…}} names a variable that is not set. "
            "If that is part of the value, put the value in single quotes."
        )
    return "".join(part.resolve(known) for part in parts)


def _is_malformed(binding: Binding) -> bool:
    if binding.key is None:
        return binding.error  # Otherwise it is a comment, or blank.
    if binding.value is None or not _NAME.fullmatch(binding.key):
        return True
    return "\0" in binding.value or bool(_SWALLOWED_SETTING.search(binding.value))


def _place_of(binding: Binding) -> str:
    text, line = binding.original
    line += text.removesuffix(text.lstrip()).count("\n")  # It starts with the blank lines above.
    setting = re.match(r"\s*(?:export\s+)?(ROOST_[A-Z_]+)\b", text)
    return f"line {line} of .env" + (f" ({setting[1]})" if setting else "")

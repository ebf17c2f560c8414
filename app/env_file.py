"""Checking `.env`, whose library skips a line that it cannot parse."""

import io
import json
import re
from dataclasses import dataclass
from pathlib import Path

from dotenv.parser import Binding, parse_stream

from app.errors import SetupError

ENV_FILE = Path(".env")

_NAME = re.compile(r"[\w.-]+", re.ASCII)
# An unclosed quote runs on to the next quote in the file, taking the settings in between.
_SWALLOWED_SETTING = re.compile(r"[\r\n]\s*(export\s+)?ROOST_\w+\s*=", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class EnvFile:
    encoding: str
    names: list[str]


def read_env_file() -> EnvFile:
    """The names that `.env` sets. An error gives a line's number but never its text."""
    # A folder of that name is usually a virtual environment.
    is_there = ENV_FILE.is_file() or (ENV_FILE.is_symlink() and not ENV_FILE.exists())
    try:
        content = ENV_FILE.read_bytes() if is_there else b""
        encoding = json.detect_encoding(content)
        text = content.decode(encoding)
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
    return EnvFile(encoding, [binding.key for binding in bindings if binding.key])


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

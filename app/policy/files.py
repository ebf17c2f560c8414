"""The policy as a TOML or JSON file."""

import json
import tomllib
from pathlib import Path
from typing import Any

import tomli_w

from app.errors import InvalidRequest, MalformedRequest, SetupError
from app.strict_json import parse_json
from app.values import encoding_of


def read_policy_file(path: Path) -> Any:
    try:
        content = path.read_bytes()
        text = content.decode(encoding_of(content))
        is_json = path.suffix.lower() == ".json" or text.lstrip().startswith("{")
        if is_json and not text.strip():
            raise SetupError(f"{path} is empty. To set every key to its default, write {{}}.")
        return parse_json(text) if is_json else tomllib.loads(text)
    except OSError as error:
        raise SetupError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        place = f"{error.encoding.upper()}, at byte {error.start}"
        raise SetupError(f"{path} is not valid {place}: save it as UTF-8.") from None
    except (MalformedRequest, InvalidRequest) as error:
        raise SetupError(f"{path}: {error}") from None
    except (ValueError, RecursionError) as error:
        raise SetupError(f"{path} is not valid TOML: {error}.") from None


def as_json(document: dict[str, Any]) -> str:
    return json.dumps(document, indent=2, ensure_ascii=False) + "\n"


def as_toml(document: dict[str, Any]) -> str:
    return tomli_w.dumps(_without_nulls(document))


def _without_nulls(value: Any) -> Any:
    """TOML has no null. In a policy it means the same as a key left out."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_without_nulls(item) for item in value if item is not None]
    return value

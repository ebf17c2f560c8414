"""The policy as a TOML or JSON file."""

import json
import tomllib
from pathlib import Path
from typing import Any

import tomli_w

from app.errors import InvalidRequest, MalformedRequest, SetupError
from app.strict_json import DEEPEST_NESTING, LARGEST_DOCUMENT, check_json_limits, parse_json
from app.syntax_hints import hint_for_toml

# TOML cannot say `{}`, and a file that says nothing is more likely a mishap than a wish.
_NO_KEYS: dict[str, Any] = {"defaults": {}}


def read_policy_file(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            content = file.read(LARGEST_DOCUMENT + 1)
        if len(content) > LARGEST_DOCUMENT:
            raise SetupError(f"{path} is over a policy's limit of {LARGEST_DOCUMENT} bytes.")
        text = content.decode(json.detect_encoding(content))
        is_json = path.suffix.lower() == ".json" or text.lstrip().startswith("{")
        document = (parse_json(text) if is_json else _parse_toml(text)) if text.strip() else None
        if document is None:
            raise SetupError(f"{path} is empty. To set every key to its default, write {{}}.")
        return {} if document == _NO_KEYS else document
    except OSError as error:
        raise SetupError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        place = f"{error.encoding.upper()}, at byte {error.start}"
        raise SetupError(f"{path} is not valid {place}: save it as UTF-8.") from None
    except (MalformedRequest, InvalidRequest) as error:
        raise SetupError(f"{path}: {error}") from None
    except RecursionError:
        raise SetupError(f"{path} is nested more than {DEEPEST_NESTING} levels deep.") from None
    except ValueError as error:
        cause = ": ".join(filter(None, [str(error), hint_for_toml(text, str(error))]))
        raise SetupError(f"{path} is not valid TOML: {cause}.") from None


def _parse_toml(text: str) -> dict[str, Any] | None:
    """Within the limits of JSON, so that the API would take the same policy."""
    document = tomllib.loads(text)
    check_json_limits(json.dumps(document, default=str))
    return document or None


def as_json(document: dict[str, Any]) -> str:
    return json.dumps(document, indent=2, ensure_ascii=False) + "\n"


def as_toml(document: dict[str, Any]) -> str:
    return tomli_w.dumps(_without_nulls(document) or _NO_KEYS)


def _without_nulls(value: Any) -> Any:
    """TOML has no null. In a policy it means the same as a key left out."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_without_nulls(item) for item in value if item is not None]
    return value

"""Reference data that is kept beside the checkout, not in it."""

import json
from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[3] / "shared"


def reference(name):
    if not (SHARED / name).is_file():
        pytest.skip(f"the reference data ../shared/{name} is absent")
    return json.loads((SHARED / name).read_text())

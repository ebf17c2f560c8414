"""Reference data that is kept beside the checkout, not in it."""

import json

import pytest

from tests.support.paths import ROOT

SHARED = ROOT.parent / "shared"


def reference(name):
    if not (SHARED / name).is_file():
        pytest.skip(f"the reference data ../shared/{name} is absent: put it beside the checkout")
    return json.loads((SHARED / name).read_text())

"""The page of guarantees names tests that exist."""

import re

from tests.support.manual import page


def test_every_named_test_exists():
    named = re.findall(r"`(tests/[\w/]+\.py)::(\w+)`", page("docs/guarantees.md"))

    assert len(named) >= 8
    assert [(path, name) for path, name in named if f"\ndef {name}(" not in page(path)] == []

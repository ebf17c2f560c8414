"""Where each release's files are kept: in a folder that is named after its version."""

import json
from importlib.metadata import version
from pathlib import Path

HERE = Path(__file__).parent
RELEASES = sorted(HERE.glob("[0-9]*"))


def stored(release, name):
    return (release / name).read_text(encoding="utf-8")


def store(name, content):
    """Write a file of the version that is about to be released."""
    path = HERE / version("roost") / name
    path.parent.mkdir(exist_ok=True)
    text = content if isinstance(content, str) else json.dumps(content, indent=1) + "\n"
    path.write_text(text, encoding="utf-8")
    print(f"Wrote {path}")

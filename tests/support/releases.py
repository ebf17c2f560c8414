"""Where each release's files are kept: in a folder that is named after its version."""

import asyncio
import json
import re
import tomllib
from datetime import UTC, datetime, timedelta
from importlib.metadata import version

import asyncpg

from tests.support.paths import ROOT

HOUR = timedelta(hours=1)
FOLDER = ROOT / "tests/system/compatibility"
RELEASES = sorted(FOLDER.glob("[0-9]*"))


def stored(release, name):
    return (release / name).read_text(encoding="utf-8")


def store(name, content):
    """Write a file of the version that is about to be released."""
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["version"]
    assert version("roost") == declared, "Install this version, or an older one's files would go."
    path = FOLDER / declared / name
    path.parent.mkdir(exist_ok=True)
    text = content if isinstance(content, str) else json.dumps(content, indent=1) + "\n"
    path.write_text(text, encoding="utf-8")
    print(f"Wrote {path}")


class Release:
    """Its files, with every time in them moved up, as if it had been stopped an hour or two ago."""

    def __init__(self, folder):
        self.folder = folder
        made_at = datetime.fromisoformat(json.loads(stored(folder, "answers.json"))["made_at"])
        # By whole hours, since some figures are kept by the hour.
        self._shift = ((datetime.now(UTC) - made_at) // HOUR - 1) * HOUR
        self.answers = json.loads(self._read("answers.json"))

    def restore(self, database):
        async def run():
            connection = await asyncpg.connect(database.url)
            await connection.execute(self._read("database.sql"))
            await connection.close()

        asyncio.run(run())

    def _read(self, name):
        def moved(hour):
            return (datetime.fromisoformat(hour[0]) + self._shift).isoformat(hour[1], "hours")

        return re.sub(r"\d{4}-\d\d-\d\d([ T])\d\d(?=:)", moved, stored(self.folder, name))

"""The package works away from the checkout."""

import subprocess
import sys
import zipfile

from tests.support.paths import ROOT

# The checkout is importable too, so the launcher checks which copy it has got.
LAUNCHER = """#!/bin/sh
exec "{python}" -I -c '
import sys
from importlib.metadata import distribution
sys.path.insert(0, "{site}")
[script] = distribution("roost").entry_points.select(group="console_scripts", name="roost")
main = script.load()
assert main.__code__.co_filename.startswith("{site}")
main()
' "$@"
"""


def test_the_wheel_migrates_and_serves(empty, roost, node, tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "--target=wheel", "--directory", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True)
    [wheel] = tmp_path.glob("roost-*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "site")
    roost.program = tmp_path / "roost"
    roost.program.write_text(LAUNCHER.format(python=sys.executable, site=tmp_path / "site"))
    roost.program.chmod(0o700)

    service = roost.start("serve", database_url=empty.url).wait_for()

    assert service.api.hold()["node_id"] == node.id
    assert service.api.anyone.get("/docs").status_code == 200
    assert service.stop() == 0
    roost.output("extension", "paymenter", "--out", tmp_path / "extension.zip")
    with zipfile.ZipFile(tmp_path / "extension.zip") as archive:
        assert {"Roost/Roost.php", "Roost/client/Client.php"} <= set(archive.namelist())

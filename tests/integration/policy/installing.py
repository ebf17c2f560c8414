"""Putting a plug-in where Roost will find it."""

import os
import subprocess
import sys
import zipfile

from tests.support.paths import ROOT

EXAMPLE = ROOT / "examples" / "roost-right-size"


def install_example(folder):
    """Build the example's wheel and unpack it, which is all that an installer would do."""
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder / "dist"]
    subprocess.run(build, cwd=EXAMPLE, check=True, capture_output=True)
    [wheel] = (folder / "dist").glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder / "site")
    return folder / "site"


def python_path(site):
    return os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))


def register(site, entry_points):
    """Write a package's metadata for {group: {name: target}}, and return its folder."""
    metadata = site / "trial-1.0.dist-info"
    metadata.mkdir(parents=True, exist_ok=True)
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: trial\nVersion: 1.0\n")
    (metadata / "entry_points.txt").write_text(
        "".join(
            f"[{group}]\n" + "".join(f"{name} = {target}\n" for name, target in named.items())
            for group, named in entry_points.items()
        )
    )
    return metadata

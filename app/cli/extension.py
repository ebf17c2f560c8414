"""`roost extension`."""

from importlib.metadata import version
from pathlib import Path
from typing import Annotated
from zipfile import ZIP_DEFLATED, ZipFile

import typer

from app.errors import SetupError

commands = typer.Typer(help="Extensions for shops.", no_args_is_help=True)

# A wheel carries the folder beside this file, and a checkout has it at the top.
_PACKAGED = Path(__file__).with_name("integrations")
_SOURCES = _PACKAGED if _PACKAGED.is_dir() else Path(__file__).parents[2] / "integrations"


@commands.command()
def paymenter(
    out: Annotated[Path, typer.Option(help="The file to write.")] = Path("roost-paymenter.zip"),
) -> None:
    """Write the zip that a Paymenter's admin uploads. It holds no address and no key."""
    if out.suffix != ".zip":
        raise SetupError(f"Paymenter installs only a file whose name ends in .zip, not {out}.")
    try:
        write_paymenter_zip(out)
    except OSError as error:
        raise SetupError(f"Cannot write {out}: {error.strerror}.") from None
    print(f"Wrote {out}. Upload it in Paymenter's admin area, under Extensions.")


def write_paymenter_zip(out: Path) -> None:
    folder = _SOURCES / "paymenter"
    with ZipFile(out, "w", ZIP_DEFLATED) as archive:
        for path in sorted(folder.rglob("*.php")):
            code = path.read_text("utf-8")
            code = code.replace("version: 'source'", f"version: '{version('roost')}'")
            archive.writestr(f"Roost/{path.relative_to(folder).as_posix()}", code)

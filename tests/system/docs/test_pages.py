"""The manual names what the code has, and its links lead somewhere."""

import re
import tomllib
from pathlib import Path

import pytest
from typer.main import get_command

from app import errors
from app.cli.commands import roost
from app.db.tables import metadata
from app.keys.roles import Role
from app.monitoring.alerts import ALERT_TYPES
from app.reservations.model import Risk, Status
from app.settings import Settings
from tests.support.manual import page
from tests.support.paths import ROOT

PAGES = ["README.md", *sorted(str(path.relative_to(ROOT)) for path in ROOT.glob("docs/**/*.md"))]
SETTINGS = {f"ROOST_{name.upper()}" for name in Settings.model_fields}


def anchors(text):
    headings = re.findall(r"(?m)^#+ (.+)$", text)
    slugs = {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
    return slugs | set(re.findall(r'<a id="(.+?)">', text))


def usages(command, name="roost"):
    """Each command's name, with its options."""
    if not hasattr(command, "commands"):
        yield name, [flag for option in command.params for flag in option.opts if flag[0] == "-"]
    for word, inner in getattr(command, "commands", {}).items():
        yield from usages(inner, f"{name} {word}")


@pytest.mark.parametrize("name", [*PAGES, "CHANGELOG.md"])
def test_relative_links_resolve(name):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page(name)):
        target = (ROOT / name).parent / path if path else ROOT / name
        assert target.exists(), path
        assert not anchor or anchor in anchors(page(target)), f"{path}#{anchor}"


def test_links_into_a_released_manual_still_work():
    for line in page(Path(__file__).with_name("released_anchors.txt")).splitlines():
        name, *released = line.split()
        assert set(released) <= anchors(page(name)), name


def test_every_command_that_the_manual_gives_exists_with_its_options():
    known = dict(usages(get_command(roost)))
    lines = [line for name in PAGES for line in re.findall(r"(?m)^ *(roost [^#\n]+)", page(name))]

    assert lines
    for line in lines:
        name = max((name for name in known if f"{line} ".startswith(f"{name} ")), key=len)
        assert set(re.findall(r"--[\w-]+", line)) <= set(known[name]), line


def test_the_design_page_has_the_layers_and_names_files_that_exist():
    text = page("docs/design.md")
    [contract, *_] = tomllib.loads(page("pyproject.toml"))["tool"]["importlinter"]["contracts"]
    rows = re.findall(
        r"(?m)^\| (`.+?`) \|", text.partition("\n## Layers\n")[2].partition("\n## ")[0]
    )
    files = [str(path) for top in ("app", "tests/support") for path in (ROOT / top).rglob("*.py")]

    assert [row.replace("`", "").replace(",", " |") for row in rows] == contract["layers"]
    for name in re.findall(r"`([\w/]+\.py)`", text):
        assert any(file.endswith(f"/{name}") for file in files), name


def test_the_readme_lists_every_page():
    assert set(re.findall(r"(?m)^\| \[.+?\]\((.+?)\)", page("README.md"))) >= set(PAGES[1:])


def test_the_settings_page_has_every_setting_with_its_default():
    rows = dict(re.findall(r"(?m)^\| `(ROOST_\w+)` \| (.+?) \|", page("docs/settings.md")))

    assert rows.keys() == SETTINGS
    for name, field in Settings.model_fields.items():
        if name != "data_dir":  # Its default depends on the platform.
            default = ",".join(field.default) if isinstance(field.default, tuple) else field.default
            assert rows[f"ROOST_{name.upper()}"] == (f"`{default}`" if default else "none")


def test_the_settings_page_has_every_command_and_option():
    rows = re.findall(r"(?m)^\| `(roost .+?)`", page("docs/settings.md"))

    for name, options in usages(get_command(roost)):
        [row] = [row for row in rows if row.startswith(name)]
        assert re.findall(r"--[\w-]+", row) == options


def test_the_example_env_names_every_setting_and_sets_none(tmp_path, monkeypatch):
    example = page(".env.example")
    (tmp_path / ".env").write_text(example)
    monkeypatch.chdir(tmp_path)

    assert set(re.findall(r"(?m)^(?:# )?(ROOST_\w+)=", example)) == SETTINGS
    assert Settings.load() == Settings()


def test_the_api_page_has_every_error_role_status_and_risk():
    text = page("docs/api.md")
    listed = {
        (int(status), code)
        for status, codes in re.findall(r"(?m)^\| (\d{3}) \| (.+?) \|", text)
        for code in re.findall(r"`(\w+)`", codes)
    }

    refusals = [each for each in vars(errors).values() if hasattr(each, "code")]
    assert listed == {(refusal.status, refusal.code) for refusal in refusals}
    assert set(re.findall(r"(?m)^\| `(\w+)` \|", text)) >= {*Role, *Status, *Risk}


def test_the_operations_page_has_every_alert_and_table():
    def named_under(heading):
        section = page("docs/operations.md").partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
        return re.findall(r"\w+", " ".join(re.findall(r"(?m)^\| (`.+?`) \|", section)))

    assert named_under("Alerts") == list(ALERT_TYPES)
    assert sorted(named_under("Retention")) == sorted(metadata.tables)


def test_the_panel_page_quotes_errors_that_exist():
    table = page("docs/panel.md").partition("\n## Errors\n")[2]
    cells = re.findall(r"(?m)^\| (`.+?`) \|", table)
    source = "".join(page(path) for path in ROOT.glob("app/**/*.py"))

    assert cells
    assert [quote for quote in re.findall("`(.+?)`", "".join(cells)) if quote not in source] == []

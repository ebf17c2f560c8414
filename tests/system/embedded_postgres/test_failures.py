import os
import tempfile
from pathlib import Path

import pytest

from app.db.embedded import embedded_cluster, postgres_program, programs
from app.db.embedded.cluster import Cluster
from app.errors import SetupError


def complaint(data_dir):
    with pytest.raises(SetupError) as failure, embedded_cluster(data_dir):
        pass
    [line] = str(failure.value).splitlines()
    return line


@pytest.fixture
def install(monkeypatch):
    """Empties the machine, then puts programs on PATH that only say their version."""
    with tempfile.TemporaryDirectory(dir="/tmp") as root:
        Path(root).chmod(0o755)
        monkeypatch.setenv("PATH", root)
        monkeypatch.setattr(programs, "USUAL_PLACES", ())
        monkeypatch.setattr(programs, "conda_prefix", lambda: Path(root))

        def install(version, names=("postgres", "initdb", "pg_ctl")):
            folder = Path(root, version).resolve()
            folder.mkdir()
            for name in names:
                (folder / name).write_text(f"#!/bin/sh\necho 'postgres (PostgreSQL) {version}'")
            for path in (folder, *folder.iterdir()):
                path.chmod(0o755)
            monkeypatch.setenv("PATH", str(folder), prepend=os.pathsep)
            return folder

        yield install


@pytest.mark.parametrize(
    ("manager", "command"),
    [
        ("apt-get", "apt-get install postgresql`"),
        ("dnf", "dnf install postgresql-server`"),
        ("brew", "`brew install postgresql@"),
        ("unheard-of", "-c conda-forge postgresql`"),
    ],
)
def test_missing_postgres_names_this_systems_command(tmp_path, install, manager, command):
    install("1.0", names=[manager])

    line = complaint(tmp_path)

    assert command in line
    assert "ROOST_DATABASE_URL" in line


def test_the_image_asks_only_for_a_database_url(tmp_path, install, monkeypatch):
    install("1.0", names=["apt-get"])
    monkeypatch.setenv("INSIDE_ROOST_IMAGE", "1")

    line = complaint(tmp_path)

    assert "ROOST_DATABASE_URL" in line
    assert "apt" not in line


def test_an_old_postgres_is_turned_down(tmp_path, install):
    install("13.9")

    assert "needs 14 or newer" in complaint(tmp_path)


def test_the_newest_postgres_is_chosen_unless_the_data_needs_another(install):
    newest, older = install("18beta1"), install("14.2")

    assert postgres_program("initdb") == newest / "initdb"
    assert programs.programs_folder(14) == older


@pytest.mark.skipif(os.geteuid() != 0, reason="run the tests as root to include this")
def test_programs_that_only_root_can_reach_are_explained(tmp_path, install):
    install("16.1").chmod(0o700)

    assert "cannot be run by roost-postgres" in complaint(tmp_path)


def test_data_from_another_major_version_names_that_version(data_dir):
    (Cluster(data_dir).folder / "PG_VERSION").write_text("99\n")

    assert "needs Postgres 99" in complaint(data_dir)


def test_a_damaged_cluster_is_never_replaced(data_dir):
    (Cluster(data_dir).folder / "PG_VERSION").unlink()

    assert "restore it from a backup" in complaint(data_dir)
    assert (Cluster(data_dir).folder / "base").exists()


def test_a_failed_start_gives_postgress_reason_and_its_log(data_dir):
    cluster = Cluster(data_dir)
    (cluster.folder / "postgresql.auto.conf").write_text("max_connections = many")

    line = complaint(data_dir)

    assert "contains errors" in line
    assert str(cluster.log) in line


def test_an_unusable_data_folder_names_the_setting(tmp_path):
    (tmp_path / "file").touch()

    assert "ROOST_DATA_DIR" in complaint(tmp_path / "file" / "data")

import asyncio
import subprocess
from pathlib import Path

import asyncpg
import pytest

from app.db.embedded import embedded_cluster, postgres_program


async def show(url, *settings):
    connection = await asyncpg.connect(url)
    try:
        return [await connection.fetchval(f"SHOW {setting}") for setting in settings]
    finally:
        await connection.close()


@pytest.mark.parametrize(
    "name",
    ["Application Support", "long" * 50, "a,b:c%20+'\"$HOME`é"],
    ids=["spaces", "too long for a socket", "punctuation"],
)
def test_every_client_connects_whatever_the_folder_is_called(data_dir, name):
    with embedded_cluster(data_dir.rename(data_dir.with_name(name))) as url:
        assert asyncio.run(show(url, "cluster_name")) == ["roost"]
        assert b"public.holds" in subprocess.check_output([postgres_program("pg_dump"), url])


def test_a_relative_folder_survives_a_change_of_directory(data_dir, monkeypatch, sql):
    monkeypatch.chdir(data_dir.parent)

    with embedded_cluster(Path(data_dir.name)) as url:
        monkeypatch.chdir("/")
        assert sql(url, "SELECT count(*) FROM holds") == "0"


def test_the_locale_and_pg_variables_change_nothing(tmp_path, monkeypatch):
    elsewhere = tmp_path / "elsewhere"
    surroundings = {
        "LC_ALL": "xx_XX.ISO-8859-1",
        "PGDATA": str(elsewhere),
        "PGHOST": str(elsewhere),
        "PGPORT": "1",
        "PGUSER": "stranger",
        "PGDATABASE": "other",
    }
    for name, value in surroundings.items():
        monkeypatch.setenv(name, value)

    with embedded_cluster(tmp_path / "not" / "made $yet", durable=False) as url:
        settings = asyncio.run(show(url, "server_encoding", "max_connections"))

    assert settings == ["UTF8", "200"]
    assert not elsewhere.exists()

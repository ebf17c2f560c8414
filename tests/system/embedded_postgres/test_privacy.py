import os
import pwd
import shutil
import stat
import subprocess
import tempfile
from pathlib import Path

import pytest

from app.db.embedded import embedded_cluster
from app.db.embedded.cluster import Cluster
from app.errors import SetupError

needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="run the tests as root to include this")


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.fixture
def public_data_dir(data_dir):
    """Everyone may enter it, and all that it holds, until Roost starts."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        shutil.copytree(data_dir, folder, dirs_exist_ok=True)
        cluster = Cluster(Path(folder))
        for path in (Path(folder), cluster.home, cluster.folder):
            path.chmod(0o755)
        yield Path(folder)


def test_the_only_way_in_is_a_socket_in_a_private_folder(public_data_dir, sql):
    with embedded_cluster(public_data_dir) as url:
        assert sql(url, "SHOW listen_addresses") == ""
        assert mode(Cluster(public_data_dir).folder) == 0o700


def test_folders_that_roost_did_not_make_keep_their_permissions(data_dir):
    data_dir.chmod(0o700)
    before = [(mode(path), path.owner()) for path in (data_dir, *data_dir.parents)]

    with embedded_cluster(data_dir):
        assert [(mode(path), path.owner()) for path in (data_dir, *data_dir.parents)] == before


@needs_root
def test_another_local_user_is_refused(public_data_dir, sql):
    nobody = pwd.getpwnam("nobody")

    with embedded_cluster(public_data_dir) as url:
        assert sql(url, "SELECT 1") == "1"
        with pytest.raises(subprocess.CalledProcessError) as refusal:
            sql(url, "SELECT 1", user=nobody.pw_uid, group=nobody.pw_gid, extra_groups=[], cwd="/")

    assert "Permission denied" in refusal.value.stderr


@needs_root
def test_root_runs_postgres_under_an_account_of_its_own(data_dir):
    with embedded_cluster(data_dir):
        assert (Cluster(data_dir).folder / "postmaster.pid").owner() == "roost-postgres"


@needs_root
def test_another_users_cluster_is_left_alone(data_dir):
    shutil.chown(Cluster(data_dir).home, "nobody")

    with pytest.raises(SetupError, match="run Roost as that user"), embedded_cluster(data_dir):
        pass

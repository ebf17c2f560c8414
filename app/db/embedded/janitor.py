"""A process that removes a throw-away cluster when its owner says so, or dies."""

import shutil
import sys
from pathlib import Path

from app.db.embedded.cluster import Cluster

if __name__ == "__main__":
    data_dir = Path(sys.argv[1])
    sys.stdin.readline()  # The owner's death closes the pipe, even after `kill -9`.
    cluster = Cluster(data_dir)
    cluster.stop_if_running()
    cluster.discard_draft()
    shutil.rmtree(data_dir, ignore_errors=True)

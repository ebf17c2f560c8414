"""Telling whether a Postgres on this machine has stopped for want of space."""

import shutil
from pathlib import Path

JOURNAL_FILE_BYTES = 16 * 2**20


def is_nearly_full(folder: Path) -> bool:
    """Whether the folder's disk lacks room for another file of Postgres's journal."""
    return shutil.disk_usage(folder).free < JOURNAL_FILE_BYTES

"""Where the checkout is. Every path that a test uses starts here."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]

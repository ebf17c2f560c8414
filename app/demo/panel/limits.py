"""A server's limits as a create or a build gives them, keyed by the fields of `Server`."""

from typing import Any

from app.demo.panel.state import PanelState
from app.demo.panel.validation import Form

REQUIRED_LIMITS = tuple(f"limits.{name}" for name in ("memory", "swap", "disk", "io", "cpu"))


def read_limits(panel: PanelState, form: Form, prefix: str) -> dict[str, Any]:
    """Read the resource limits under `prefix`, leaving out those not given."""
    limits = {
        "memory": form.amount(f"{prefix}memory"),
        "overhead_memory": form.integer(f"{prefix}overhead_memory"),
        "swap": form.integer(f"{prefix}swap", least=-1),
        "disk": form.amount(f"{prefix}disk"),
        "io": form.integer(f"{prefix}io", least=0 if panel.is_pelican else 10, most=1000),
        "cpu": form.amount(f"{prefix}cpu"),
        "threads": form.text(f"{prefix}threads"),
        "oom_disabled": form.boolean("oom_disabled"),
    }
    return {name: value for name, value in limits.items() if value is not None}


def read_feature_limits(form: Form) -> dict[str, Any]:
    form.require_present("feature_limits.databases", "feature_limits.backups")
    return {
        "database_limit": form.integer("feature_limits.databases"),
        "allocation_limit": form.integer("feature_limits.allocations"),
        "backup_limit": form.integer("feature_limits.backups") or 0,
    }

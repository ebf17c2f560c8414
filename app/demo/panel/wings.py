"""The panel's calls to a node's daemon. They take real time, so never make one under the lock."""

import time

from app.demo.panel import errors
from app.demo.panel.model import Wings
from app.demo.panel.state import PanelState

TIMEOUT_SECONDS = 15.0


def call_wings(panel: PanelState, wings: Wings) -> errors.PanelError | None:
    """Wait for the daemon, and return the panel's account of its failure if it fails."""
    time.sleep(min(wings.delay, TIMEOUT_SECONDS))
    if not answers(wings):
        if panel.is_pelican:
            return errors.crashed("ConnectionException")
        return errors.daemon_unreachable()
    if wings.error_status is not None:
        if panel.is_pelican:
            return errors.crashed("RequestException")
        return errors.daemon_refused(wings.error_status)
    return None


def answers(wings: Wings) -> bool:
    return not wings.unreachable and wings.delay < TIMEOUT_SECONDS

"""Why a panel read failed. Each message is one line for the operator, and quotes no reply."""


class PanelError(Exception):
    """The panel gave no usable answer."""


class Transient(PanelError):
    """A failure that the next attempt may not meet."""


class Unreachable(Transient):
    """No connection was made."""


class Overloaded(Transient):
    """A 5xx, a timeout or a broken body: a smaller request may succeed."""


class Throttled(Transient):
    def __init__(self, seconds: float) -> None:
        super().__init__(
            "The panel is limiting requests: lower ROOST_PANEL_BUDGET, "
            "or give Roost a key from a panel user of its own."
        )
        self.seconds = seconds


class Denied(PanelError):
    """The key is wrong, or may not read something."""

    @classmethod
    def lacking(cls, *resources: str) -> "Denied":
        names = " and ".join(resource.capitalize() for resource in resources)
        return cls(
            f"ROOST_PANEL_KEY may not read {names}: give it Read permission on {names} in the "
            "panel's Admin > Application API, and allow Roost's address if it has an IP list."
        )


class NoSuchRecord(PanelError):
    """The panel itself says that the record is not there."""

    def __init__(self) -> None:
        super().__init__(
            "The panel's API is not at ROOST_PANEL_URL (404): "
            "set it to the address at which you sign in to the panel."
        )


class NoSuchRoute(PanelError):
    """The same 404, but about the path. It proves nothing about any record."""

    def __init__(self) -> None:
        super().__init__(*NoSuchRecord().args)

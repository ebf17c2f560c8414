"""Why a panel read failed. Each message is one line for the operator, and quotes no reply."""


class PanelError(Exception):
    """The panel gave no usable answer."""


class Transient(PanelError):
    """A failure that the next attempt may not meet."""


class Unreachable(Transient):
    """No connection was made."""


class Overloaded(Transient):
    """A 5xx, a timeout or a broken body: a smaller request may succeed."""


class TimedOut(Overloaded):
    """No answer came in time."""


class Throttled(Transient):
    def __init__(self, seconds: float) -> None:
        super().__init__(
            "The panel has asked Roost to wait. Unless it is in maintenance, lower "
            "ROOST_PANEL_BUDGET, or give Roost a key from a panel user of its own."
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


class NotFound(PanelError):
    """A 404. Unless a caller expects one, it means that the address is wrong."""

    def __init__(self) -> None:
        super().__init__(
            "The panel's API is not at ROOST_PANEL_URL (404): "
            "set it to the address at which you sign in to the panel."
        )


class NoSuchRecord(NotFound):
    """The panel itself says that the record is not there. No other 404 proves that."""


class NoViableNode(PanelError):
    """Pterodactyl's way to say that `nodes/deployable` is empty."""


class PageTooLarge(PanelError):
    """Pterodactyl 2 refuses a `per_page` over 100."""

    def __init__(self) -> None:
        super().__init__(
            "The panel refuses the size of Roost's pages (422): "
            "Roost reads Pterodactyl 1 and 2, Pelican, and forks that keep their API."
        )


class AnotherPanel(PanelError):
    def __init__(self) -> None:
        super().__init__(
            "Every node's UUID has changed, so this is another panel: correct ROOST_PANEL_URL, "
            "or run `roost sync --adopt` to accept it."
        )


class Unsupported(PanelError):
    def __init__(self) -> None:
        super().__init__(
            "This panel is not supported: its nodes have neither Pterodactyl's locations nor "
            "Pelican's tags, as in Jexactyl 4. Roost reads those two, and forks with their API."
        )

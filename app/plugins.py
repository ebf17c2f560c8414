"""The interface for placement plug-ins. It is all that a plug-in needs to import.

A plug-in is a subclass of `Filter` or `Scorer`, named by an entry point in the group
`roost.filters` or `roost.scorers`. It is called for every node while a location is locked, so it
must be quick, do no I/O, and give the same answer to the same question.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from app.documents import Document


@dataclass(frozen=True, slots=True)
class Amounts:
    """Memory and disk in MiB; cpu in percent of one thread."""

    memory: int
    cpu: int
    disk: int


@dataclass(frozen=True, slots=True)
class Ceilings:
    """Like `Amounts`, but `None` means unchecked."""

    memory: int | None
    cpu: int | None
    disk: int | None


@dataclass(frozen=True, slots=True)
class Node:
    id: int
    name: str
    fqdn: str
    labels: frozenset[str]  # in lower case
    limit: Ceilings
    available: Ceilings
    allocated: Amounts  # to servers
    reserved: Amounts  # by holds
    servers: int
    holds: int
    free_ports: int
    eggs: frozenset[int]  # of its servers
    load: Mapping[str, float]  # as reported, in percent; empty without a recent report
    recent_failures: int


@dataclass(frozen=True, slots=True)
class Request:
    size: Amounts  # 0 means unlimited
    ports: int
    labels: frozenset[str]
    prefer_labels: frozenset[str]
    egg: int | None


@dataclass(frozen=True, slots=True)
class Exclude:
    """The node must not be used. The reason is shown by explain, never to a buyer."""

    reason: str


@dataclass(frozen=True, slots=True)
class Demote:
    """The node is to be used only if no other fits."""

    reason: str


class Settings(Document):
    """Subclass this, with pydantic's fields and validators, for the policy's `[plugins.NAME]`."""


class Plugin:
    titles: ClassVar[Mapping[str, str]] = {}  # by language, such as "en" and "de"
    settings_model: ClassVar[type[Settings]] = Settings

    def __init__(self, settings: Any) -> None:
        self.settings = settings


class Filter(Plugin, ABC):
    @abstractmethod
    def check(self, node: Node, request: Request) -> Exclude | Demote | None:
        """None lets the node through. An exception excludes it."""


class Scorer(Plugin, ABC):
    @abstractmethod
    def score(self, node: Node, request: Request) -> float:
        """From 0 to 1; higher wins. An exception scores 0."""

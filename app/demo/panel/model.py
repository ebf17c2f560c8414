"""The panel's records. They are mutable so that a test can change them behind the API's back."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Literal
from uuid import uuid4

from app.demo.panel.messages import Reply

Flavour = Literal["pterodactyl", "pterodactyl2", "pelican"]

# Planted where real servers carry secrets and customers' text, so a leak can be searched for.
SECRET_MARKER = "canary-7f3a9c-never-store"


def timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def _random_uuid() -> str:
    return str(uuid4())


def _marked(text: str) -> str:
    return text if SECRET_MARKER in text else f"{text} {SECRET_MARKER}"


@dataclass(slots=True)
class Key:
    """What an API key may do. Keys with the same owner share one rate limit."""

    read: set[str]
    write: set[str]
    owner: int = 1
    owner_is_admin: bool = True
    owner_lacks_two_factor: bool = False
    allowed_ips: list[str] = field(default_factory=list)  # none means any


@dataclass(frozen=True, slots=True)
class Wings:
    """How a node's daemon answers. The default is promptly and well."""

    delay: float = 0.0
    unreachable: bool = False
    # To the panel alone: with a wrong token or no Docker, a check without a token still passes.
    error_status: int | None = None
    proxy_reply: Reply | None = None  # what such a check gets instead of the daemon's answer


@dataclass(slots=True)
class Location:
    id: int
    short: str
    long: str | None = None
    created_at: str = field(default_factory=timestamp)


@dataclass(slots=True, kw_only=True)
class Node:
    id: int
    name: str
    location_id: int
    ip: str
    fqdn: str  # a loopback address, since Roost calls it
    memory: int
    disk: int
    uuid: str | None = field(default_factory=_random_uuid)
    description: str | None = None
    public: bool = True
    maintenance_mode: bool = False
    memory_overallocate: int = 0
    disk_overallocate: int = 0
    # Only Pelican shows the next three.
    cpu: int = 0
    cpu_overallocate: int = 0
    tags: list[str] | None = field(default_factory=list)
    # Pterodactyl 2's two kinds of tag, by slug. A node shows neither.
    games: list[str] = field(default_factory=list)
    reserved_for: list[str] = field(default_factory=list)
    wings: Wings = field(default_factory=Wings)
    wings_port: int | None = None  # once its Wings listens
    sftp_port: int = 2022
    created_at: str = field(default_factory=timestamp)
    overrides: dict[str, Any] = field(default_factory=dict)

    @property
    def daemon_token_id(self) -> str:
        return f"token{self.id:011}"


@dataclass(slots=True, kw_only=True)
class Egg:
    id: int
    name: str
    nest: int = 1
    image: str = "registry.example.com/games/runtime:1"
    startup: str = "./start --map {{MAP}}"
    variables: dict[str, str] = field(default_factory=lambda: {"MAP": "world"})  # with defaults
    games: list[str] = field(default_factory=list)  # its tags, on Pterodactyl 2
    uuid: str = field(default_factory=_random_uuid)
    created_at: str = field(default_factory=timestamp)


@dataclass(slots=True)
class Tag:
    id: int
    slug: str


@dataclass(slots=True, kw_only=True)
class User:
    id: int
    username: str
    email: str
    external_id: str | None = None
    # Only Pterodactyl shows the next two.
    first_name: str | None = None
    last_name: str | None = None
    root_admin: bool = False
    uuid: str = field(default_factory=_random_uuid)
    created_at: str = field(default_factory=timestamp)


@dataclass(slots=True)
class Allocation:
    id: int
    node_id: int
    ip: str
    port: int
    server_id: int | None = None
    alias: str | None = None
    notes: str | None = None


@dataclass(frozen=True, slots=True)
class Transfer:
    """Where a server is going, and the allocations set aside there, primary first."""

    node_id: int
    allocation_ids: tuple[int, ...]


@dataclass(slots=True, kw_only=True)
class Server:
    id: int
    node_id: int  # Indexed: change it with a transfer.
    allocation_id: int | None
    memory: int
    disk: int
    cpu: int
    external_id: str | None = None
    status: str | None = None
    egg: int = 1
    nest: int = 1
    user: int = 1
    uuid: str = field(default_factory=_random_uuid)
    name: str = "Game server"
    description: str = ""
    # Pyrodactyl's two additions. With no overhead, not even 0, the field is not shown.
    overhead_memory: int | None = None
    left_out_of_sums: bool = False
    swap: int = 0
    io: int = 500
    threads: str | None = None
    oom_disabled: bool = True
    database_limit: int | None = 0
    allocation_limit: int | None = 0
    backup_limit: int = 0
    image: str = "registry.example.com/games/runtime:1"
    startup: str = "./start --token"
    environment: dict[str, Any] = field(default_factory=dict)
    transfer: Transfer | None = None
    # Other nodes on which it was given ports, so that finding its ports never scans the fleet.
    other_node_ids: frozenset[int] = frozenset()
    created_at: str = field(default_factory=timestamp)
    updated_at: str = field(default_factory=timestamp)
    overrides: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.name = _marked(self.name)
        self.startup = _marked(self.startup)
        self.environment = self.environment | {"ADMIN_PASSWORD": SECRET_MARKER}

    @property
    def identifier(self) -> str:
        return self.uuid[:8]

"""What the panel knows, and the changes an administrator can make to it."""

import secrets
import threading
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from ipaddress import IPv4Address, ip_address
from itertools import count, islice
from operator import attrgetter
from typing import Any

from app.demo.panel.model import (
    Allocation,
    Egg,
    Flavour,
    Key,
    Location,
    Node,
    Server,
    Tag,
    Transfer,
    User,
)

RESOURCES = frozenset({"allocations", "eggs", "locations", "nodes", "servers", "users"})
FIRST_PORT = 25565
KEY_LENGTH = 48
RATE_LIMITS: dict[Flavour, int] = {"pterodactyl": 240, "pterodactyl2": 256, "pelican": 256}
DOCUMENTATION_NETWORKS = ("192.0.2", "198.51.100", "203.0.113")
HOSTS = IPv4Address("127.77.0.0")  # plus its id is a node's own address


class PanelState:
    """Every method takes `lock`; hold it yourself to make several changes appear at once."""

    def __init__(self, flavour: Flavour) -> None:
        if flavour not in RATE_LIMITS:
            raise ValueError(f"Unknown panel flavour {flavour!r}")
        self._flavour = flavour
        self.lock = threading.RLock()
        self.port = 0

        self.rate_limit: int | None = RATE_LIMITS[flavour]
        self.rate_window_seconds = 60.0
        self.max_servers_per_reply = 3600
        self.max_allocations_per_reply = 40_000
        self.maintenance = False
        # The gap between checking a create and committing it, in which others can race it.
        self.commit_seconds = 0.02
        # How long a server created over HTTP installs for. None means until someone says.
        self.install_seconds: float | None = None

        self.keys: dict[str, Key] = {}
        self.locations: dict[int, Location] = {}
        self.nodes: dict[int, Node] = {}
        self.servers: dict[int, Server] = {}
        self.allocations: dict[int, Allocation] = {}
        self.eggs: dict[int, Egg] = {}
        self.users: dict[int, User] = {}
        self._tags: dict[str, Tag] = {}
        self._servers_by_node: defaultdict[int, dict[int, Server]] = defaultdict(dict)
        self._allocations_by_node: defaultdict[int, dict[int, Allocation]] = defaultdict(dict)
        self._last_ids: Counter[type] = Counter()
        self.add_egg("Survival")
        self.add_user("admin", "admin@example.com", root_admin=True)

    @property
    def flavour(self) -> Flavour:
        """Changing it to "pelican" is an upgrade in place, which turns locations into tags."""
        return self._flavour

    @flavour.setter
    def flavour(self, flavour: Flavour) -> None:
        with self.lock:
            if self.rate_limit == RATE_LIMITS[self._flavour]:
                self.rate_limit = RATE_LIMITS[flavour]
            if flavour == "pelican" and not self.is_pelican:
                for node in self.nodes.values():
                    if location := self.locations.get(node.location_id):
                        node.tags = list(dict.fromkeys([location.short, *(node.tags or [])]))
            self._flavour = flavour

    @property
    def is_pelican(self) -> bool:
        return self._flavour == "pelican"

    @property
    def is_pterodactyl_2(self) -> bool:
        return self._flavour == "pterodactyl2"

    @property
    def tags(self) -> list[Tag]:
        """Pterodactyl 2's. A tag exists from when a node or an egg is first seen to have it."""
        with self.lock:
            of_eggs = [slug for egg in self.eggs.values() for slug in egg.games]
            of_nodes = [s for node in self.nodes.values() for s in node.games + node.reserved_for]
            for slug in of_eggs + of_nodes:
                self._tags.setdefault(slug, Tag(len(self._tags) + 1, slug))
            return list(self._tags.values())

    def add_key(
        self, read: Iterable[str] = RESOURCES, write: Iterable[str] = (), **attributes: Any
    ) -> str:
        key = Key(set(read), set(write), **attributes)
        application, client = ("papp_", "pacc_") if self.is_pelican else ("ptla_", "ptlc_")
        prefix = application if key.owner_is_admin else client
        token = (prefix + secrets.token_hex(KEY_LENGTH))[:KEY_LENGTH]
        with self.lock:
            self.keys[token] = key
        return token

    def add_egg(self, name: str, **attributes: Any) -> Egg:
        with self.lock:
            egg = Egg(id=self._next_id(Egg, attributes.pop("id", None)), name=name, **attributes)
            self.eggs[egg.id] = egg
            return egg

    def add_user(self, username: str, email: str, **attributes: Any) -> User:
        with self.lock:
            user = User(id=self._next_id(User), username=username, email=email, **attributes)
            self.users[user.id] = user
            return user

    def add_location(self, short: str, long: str | None = None) -> Location:
        with self.lock:
            location = Location(self._next_id(Location), short, long)
            self.locations[location.id] = location
            return location

    def add_node(
        self,
        memory: int = 16384,
        disk: int = 1_000_000,
        location: Location | None = None,
        ports: int | Iterable[int] = 20,
        **attributes: Any,
    ) -> Node:
        """Add a node and its ports. Other keywords are fields of `Node`."""
        with self.lock:
            location = location or next(iter(self.locations.values()), None)
            location = location or self.add_location("eu")
            node_id = self._next_id(Node, attributes.pop("id", None))
            if node_id in self.nodes:
                raise ValueError(f"Node {node_id} already exists")
            defaults: dict[str, Any] = {
                "name": f"node-{node_id}",
                "ip": _documentation_ip(node_id),
                "fqdn": str(HOSTS + node_id % 2**23),
                "tags": [location.short] if self.is_pelican else [],
            }
            if not ip_address((defaults | attributes)["fqdn"]).is_loopback:
                raise ValueError("A node's fqdn must be a loopback address, since Roost calls it")
            node = self.nodes[node_id] = Node(
                id=node_id,
                location_id=location.id,
                memory=memory,
                disk=disk,
                **(defaults | attributes),
            )
            self.add_ports(node, ports)
            return node

    def add_ports(
        self, node: Node, ports: int | Iterable[int], ip: str | None = None
    ) -> list[Allocation]:
        """Add these ports, or that many from 25565 up, skipping any the address already has."""
        ip = ip or node.ip
        with self.lock:
            present = {each.port for each in self.allocations_on(node) if each.ip == ip}
            if isinstance(ports, int):
                ports = islice((port for port in count(FIRST_PORT) if port not in present), ports)
            added = [
                Allocation(self._next_id(Allocation), node.id, ip, port)
                for port in dict.fromkeys(ports)
                if port not in present
            ]
            by_id = {allocation.id: allocation for allocation in added}
            self.allocations.update(by_id)
            self._allocations_by_node[node.id].update(by_id)
            return added

    def add_server(
        self,
        node: Node,
        memory: int = 1024,
        disk: int = 1024,
        cpu: int = 0,
        external_id: str | None = None,
        status: str | None = None,
        egg: int = 1,
        allocations: Sequence[int] | None = None,
        **attributes: Any,
    ) -> Server:
        """Add a server whether or not it fits. Other keywords are fields of `Server`.

        The first of `allocations` is its primary; by default it gets the first free port.
        """
        with self.lock:
            if allocations is None:
                allocations = [self._first_free_port(node).id]
            ports = [self.allocations[allocation_id] for allocation_id in allocations]
            server_id = self._next_id(Server, attributes.pop("id", None))
            if server_id in self.servers:
                raise ValueError(f"Server {server_id} already exists")
            server = Server(
                id=server_id,
                node_id=node.id,
                allocation_id=next(iter(allocations), None),
                memory=memory,
                disk=disk,
                cpu=cpu,
                external_id=external_id,
                status=status,
                egg=egg,
                **attributes,
            )
            self.servers[server.id] = self._servers_by_node[node.id][server.id] = server
            for allocation in ports:
                self.assign(allocation, server)
            return server

    def assign(self, allocation: Allocation, server: Server) -> None:
        """Give a port to a server, even one on another node or in another server's use."""
        with self.lock:
            allocation.server_id = server.id
            if allocation.node_id != server.node_id:
                server.other_node_ids |= {allocation.node_id}

    def delete_server(self, server: Server) -> None:
        with self.lock:
            for allocation in self.allocations_of(server):
                allocation.server_id = None
            self.servers.pop(server.id, None)
            self._servers_by_node[server.node_id].pop(server.id, None)

    def delete_allocation(self, allocation_id: int) -> None:
        with self.lock:
            allocation = self.allocations.pop(allocation_id)
            del self._allocations_by_node[allocation.node_id][allocation_id]

    def delete_node(self, node: Node) -> None:
        """Delete a node along with its servers and ports."""
        with self.lock:
            for server in self.servers_on(node):
                self.delete_server(server)
            for allocation in self.allocations_on(node):
                self.delete_allocation(allocation.id)
            del self.nodes[node.id]

    def delete_location(self, location: Location) -> None:
        with self.lock:
            del self.locations[location.id]

    def transfer(self, server: Server, to_node: Node) -> None:
        with self.lock:
            self.begin_transfer(server, to_node)
            self.finish_transfer(server)

    def begin_transfer(
        self, server: Server, to_node: Node, allocations: Sequence[int] | None = None
    ) -> None:
        """Take ports on the new node, by default as many as it has. The old one still counts it."""
        with self.lock:
            if server.transfer is not None:
                raise ValueError(f"Server {server.id} is already being transferred")
            taken = []
            for nth in range(len(allocations or self.allocations_of(server))):
                taken.append(allocations[nth] if allocations else self._first_free_port(to_node).id)
                self.assign(self.allocations[taken[-1]], server)
            server.transfer = Transfer(to_node.id, tuple(taken))

    def fail_transfer(self, server: Server) -> None:
        """Free the new ports. The server stays where it is, and nothing says why."""
        with self.lock:
            for allocation_id in _end_transfer(server).allocation_ids:
                if allocation := self.allocations.get(allocation_id):
                    allocation.server_id = None

    def finish_transfer(self, server: Server) -> None:
        with self.lock:
            transfer = _end_transfer(server)
            for allocation in self.allocations_of(server):
                if allocation.id not in transfer.allocation_ids:
                    allocation.server_id = None
            del self._servers_by_node[server.node_id][server.id]
            self._servers_by_node[transfer.node_id][server.id] = server
            server.node_id = transfer.node_id
            server.allocation_id = next(iter(transfer.allocation_ids), None)
            server.other_node_ids = frozenset()

    def nodes_in(self, location: Location) -> list[Node]:
        with self.lock:
            return [node for node in self.nodes.values() if node.location_id == location.id]

    def servers_on(self, node: Node) -> list[Server]:
        with self.lock:
            return list(self._servers_by_node[node.id].values())

    def allocations_on(self, node: Node) -> list[Allocation]:
        with self.lock:
            return list(self._allocations_by_node[node.id].values())

    def allocations_of(self, server: Server) -> list[Allocation]:
        with self.lock:
            return [
                allocation
                for node_id in (server.node_id, *server.other_node_ids)
                for allocation in self._allocations_by_node[node_id].values()
                if allocation.server_id == server.id
            ]

    def allocated(self, node: Node) -> dict[str, int]:
        """Sum the limits of a node's servers, whatever their status. Unlimited counts as zero."""
        resources = ("memory", "disk", "cpu") if self.is_pelican else ("memory", "disk")
        servers = [server for server in self.servers_on(node) if not server.left_out_of_sums]
        return {resource: sum(map(attrgetter(resource), servers)) for resource in resources}

    def find_server(self, external_id: str) -> Server | None:
        """Look a server up as the database would: Pterodactyl's ignores case and accents."""
        fold = str if self.is_pelican else _without_case_or_accents
        wanted = fold(external_id)
        with self.lock:
            for server in self.servers.values():
                if server.external_id is not None and fold(server.external_id) == wanted:
                    return server
        return None

    def find_user(self, field: str, text: str) -> User | None:
        with self.lock:
            for user in self.users.values():
                if (getattr(user, field) or "").lower() == text.lower():
                    return user
        return None

    def _first_free_port(self, node: Node) -> Allocation:
        free = [each for each in self.allocations_on(node) if each.server_id is None]
        return min(free or self.add_ports(node, 1), key=attrgetter("port"))

    def _next_id(self, table: type, chosen: int | None = None) -> int:
        """Count like an auto-increment column, which never hands out an id twice."""
        record_id = self._last_ids[table] + 1 if chosen is None else chosen
        self._last_ids[table] = max(self._last_ids[table], record_id)
        return record_id


def _end_transfer(server: Server) -> Transfer:
    transfer, server.transfer = server.transfer, None
    if transfer is None:
        raise ValueError(f"Server {server.id} is not being transferred")
    return transfer


def _documentation_ip(node_id: int) -> str:
    network, host = divmod(node_id - 1, 254)
    return f"{DOCUMENTATION_NETWORKS[network % len(DOCUMENTATION_NETWORKS)]}.{host + 1}"


def _without_case_or_accents(text: str) -> str:
    if text.isascii():
        return text.lower()
    letters = unicodedata.normalize("NFKD", text.casefold())
    return "".join(letter for letter in letters if not unicodedata.combining(letter))

"""Records wrapped as API objects, with the relations that a request asks to include."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TypeAlias

from app.demo.panel import attributes, errors
from app.demo.panel.messages import Document
from app.demo.panel.model import Allocation, Egg, Key, Location, Node, Server, Tag, User
from app.demo.panel.state import PanelState

Record: TypeAlias = Location | Node | Server | Allocation | Egg | Tag | User
Includes: TypeAlias = dict[str, "Includes"]

MAX_INCLUDE_DEPTH = 2
NULL_RESOURCE: Document = {"object": "null_resource", "attributes": None}

# Each record's relations, and the permission that reading each one needs.
RELATIONS: dict[type, dict[str, str]] = {
    Location: {"nodes": "nodes", "servers": "servers"},
    Node: {"allocations": "allocations", "location": "locations", "servers": "servers"},
    Server: {"allocations": "allocations", "location": "locations", "node": "nodes"},
    Allocation: {"node": "nodes", "server": "servers"},
    Egg: {},  # Its variables are not records here.
    Tag: {"eggs": "eggs", "nodes": "nodes"},
    User: {},
}


class Renderer:
    """Renders one reply for one key. Use it under the panel's lock."""

    def __init__(self, panel: PanelState, key: Key, include: Iterable[str]) -> None:
        self._panel = panel
        self._key = key
        self._includes = _nest(include)
        self._rendered: Counter[type] = Counter()

    def item(self, record: Record) -> Document:
        return self._render(record, self._includes)

    def collection(self, records: Sequence[Record]) -> Document:
        return self._render(records, self._includes)

    def _render(self, subject: Record | Sequence[Record] | None, includes: Includes) -> Document:
        if subject is None:
            return NULL_RESOURCE
        if not isinstance(subject, Record):
            return {"object": "list", "data": [self._render(each, includes) for each in subject]}
        fields = self._attributes(subject)
        if includes and (relationships := self._relationships(subject, includes)):
            fields["relationships"] = relationships
        if isinstance(subject, Node | Server):
            fields |= subject.overrides
        return {"object": type(subject).__name__.lower(), "attributes": fields}

    def _attributes(self, record: Record) -> Document:
        match record:
            case Allocation():
                self._spend_memory(Allocation, self._panel.max_allocations_per_reply)
                return attributes.of_allocation(record)
            case Server():
                self._spend_memory(Server, self._panel.max_servers_per_reply)
                return attributes.of_server(self._panel, record)
            case Node():
                return attributes.of_node(self._panel, record)
            case Location():
                return attributes.of_location(record)
            case Egg():
                return attributes.of_egg(self._panel, record)
            case Tag():
                return attributes.of_tag(record)
            case User():
                return attributes.of_user(self._panel, record)

    def _spend_memory(self, table: type, most: int) -> None:
        self._rendered[table] += 1
        if self._rendered[table] > most:
            raise errors.crashed("FatalError")  # PHP has run out of memory.

    def _transfer(self, server: Server) -> Document:
        if not self._panel.is_pterodactyl_2:
            raise errors.crashed("Error")  # Advertised by the panel, but never implemented.
        if server.transfer is None:
            return NULL_RESOURCE
        fields = attributes.of_transfer(server, server.transfer)
        return {"object": "server_transfer", "attributes": fields}

    def _relationships(self, record: Record, includes: Includes) -> Document:
        if isinstance(record, Egg) and "variables" in includes:
            variables = attributes.of_variables(record)
            items = [{"object": "egg_variable", "attributes": each} for each in variables]
            return {"variables": {"object": "list", "data": items}}
        relationships = {}
        if isinstance(record, Server) and "transfer" in includes:
            relationships["transfer"] = self._transfer(record)
        for name, permission in RELATIONS[type(record)].items():
            if name not in includes or (name == "location" and self._panel.is_pelican):
                continue
            # A forbidden relation is not an error: it looks just like an absent one.
            related = self._related(record, name) if permission in self._key.read else None
            relationships[name] = self._render(related, includes[name])
        return relationships

    def _related(self, record: Record, name: str) -> Record | Sequence[Record] | None:
        panel = self._panel
        match record, name:
            case Location() as location, "nodes":
                return panel.nodes_in(location)
            case Location() as location, "servers":
                return [
                    each for node in panel.nodes_in(location) for each in panel.servers_on(node)
                ]
            case Node() as node, "allocations":
                return panel.allocations_on(node)
            case Node() as node, "servers":
                return panel.servers_on(node)
            case Node(location_id=location_id), "location":
                return panel.locations.get(location_id)
            case Server() as server, "allocations":
                return panel.allocations_of(server)
            case Server(node_id=node_id), "location":
                return panel.locations.get(panel.nodes[node_id].location_id)
            case Server(node_id=node_id) | Allocation(node_id=node_id), "node":
                return panel.nodes[node_id]
            case Allocation(server_id=int(server_id)), "server":
                return panel.servers.get(server_id)
            case Tag(slug=slug), "eggs":
                return [egg for egg in panel.eggs.values() if slug in egg.games]
            case Tag(slug=slug), "nodes":
                return [n for n in panel.nodes.values() if slug in n.games + n.reserved_for]
        return None


def _nest(paths: Iterable[str]) -> Includes:
    """Turn dotted paths such as `servers.allocations` into a tree."""
    tree: Includes = {}
    for path in paths:
        branch = tree
        for name in path.split(".")[:MAX_INCLUDE_DEPTH]:
            branch = branch.setdefault(name, {})
    return tree

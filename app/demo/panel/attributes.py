"""The fields of each record, as each flavour shows them."""

from app.demo.panel.messages import Document
from app.demo.panel.model import Allocation, Egg, Location, Node, Server, Tag, Transfer, User
from app.demo.panel.state import PanelState


def of_location(location: Location) -> Document:
    return {
        "id": location.id,
        "short": location.short,
        "long": location.long,
        "updated_at": location.created_at,
        "created_at": location.created_at,
    }


def of_allocation(allocation: Allocation) -> Document:
    return {
        "id": allocation.id,
        "ip": allocation.ip,
        "alias": allocation.alias,
        "port": allocation.port,
        "notes": allocation.notes,
        "assigned": allocation.server_id is not None,
    }


def of_egg(panel: PanelState, egg: Egg) -> Document:
    """Only what a billing module reads: the real reply also has the egg's scripts."""
    common = {
        "id": egg.id,
        "uuid": egg.uuid,
        "name": egg.name,
        "docker_image": egg.image,
        "docker_images": {"Default": egg.image},
        "startup": egg.startup,
        "created_at": egg.created_at,
        "updated_at": egg.created_at,
    }
    return common | {"nest": egg.nest} if panel.flavour == "pterodactyl" else common


def of_tag(tag: Tag) -> Document:
    return {
        "id": tag.id,
        "name": tag.slug.title(),
        "slug": tag.slug,
        "color": None,
        "is_predefined": False,
        "legacy_nest_id": None,
    }


def of_transfer(server: Server, transfer: Transfer) -> Document:
    return {
        "server_id": server.id,
        "successful": None,
        "old_node": server.node_id,
        "new_node": transfer.node_id,
        "old_allocation": server.allocation_id,
        "new_allocation": next(iter(transfer.allocation_ids), None),
        "new_additional_allocations": transfer.allocation_ids[1:],
    }


def of_variables(egg: Egg) -> list[Document]:
    return [
        {"egg_id": egg.id, "name": name.title(), "env_variable": name, "default_value": default}
        for name, default in egg.variables.items()
    ]


def of_user(panel: PanelState, user: User) -> Document:
    common = {
        "id": user.id,
        "external_id": user.external_id,
        "uuid": user.uuid,
        "username": user.username,
        "email": user.email,
        "language": "en",
        "root_admin": user.root_admin,
        "2fa": False,
        "created_at": user.created_at,
        "updated_at": user.created_at,
    }
    if panel.is_pelican:
        return common
    return common | {"first_name": user.first_name, "last_name": user.last_name}


def of_node(panel: PanelState, node: Node) -> Document:
    # Nothing else can be listening on the panel's own port, at any loopback address.
    wings_port = node.wings_port or panel.port
    common = {
        "id": node.id,
        "uuid": node.uuid,
        "public": node.public,
        "name": node.name,
        "description": node.description,
        "fqdn": node.fqdn,
        "scheme": "http",
        "behind_proxy": False,
        "maintenance_mode": node.maintenance_mode,
        "memory": node.memory,
        "memory_overallocate": node.memory_overallocate,
        "disk": node.disk,
        "disk_overallocate": node.disk_overallocate,
        "upload_size": 100,
        "daemon_listen": wings_port,
        "daemon_sftp": node.sftp_port,
        "daemon_base": f"/var/lib/{panel.flavour}/volumes",
        "created_at": node.created_at,
        "updated_at": node.created_at,
        "allocated_resources": panel.allocated(node),
    }
    if not panel.is_pelican:
        return common | {"location_id": node.location_id}
    return common | {
        "tags": node.tags,
        "cpu": node.cpu,
        "cpu_overallocate": node.cpu_overallocate,
        "daemon_sftp_alias": None,
        "daemon_connect": wings_port,
    }


def of_deployable_node(panel: PanelState, node: Node) -> Document:
    """The sums that leak out of the deployment query, typed as its database returns them."""
    sums = panel.allocated(node).items()
    if not panel.is_pelican:
        return {f"sum_{resource}": str(total) for resource, total in sums}
    is_empty = not panel.servers_on(node)
    return {f"servers_sum_{resource}": None if is_empty else total for resource, total in sums}


def of_server(panel: PanelState, server: Server) -> Document:
    attributes: Document = {
        "id": server.id,
        "external_id": server.external_id,
        "uuid": server.uuid,
        "identifier": server.identifier,
        "name": server.name,
        "description": server.description,
        "status": server.status,
        "suspended": server.status == "suspended",
        "limits": {
            "memory": server.memory,
            "swap": server.swap,
            "disk": server.disk,
            "io": server.io,
            "cpu": server.cpu,
            "threads": server.threads,
            "oom_disabled": server.oom_disabled,
        },
        "feature_limits": {
            "databases": server.database_limit,
            "allocations": server.allocation_limit,
            "backups": server.backup_limit,
        },
        "user": server.user,
        "node": server.node_id,
        "allocation": server.allocation_id,
        "egg": server.egg,
        "container": {
            "startup_command": server.startup,
            "image": server.image,
            "installed": int(server.status not in ("installing", "install_failed")),
            "environment": _environment(panel, server),
        },
        "updated_at": server.updated_at,
        "created_at": server.created_at,
    }
    if server.overhead_memory is not None:
        attributes["limits"]["overhead_memory"] = server.overhead_memory
    if panel.is_pelican:
        attributes["limits"]["oom_killer"] = not server.oom_disabled
    elif not panel.is_pterodactyl_2:
        attributes["nest"] = server.nest
    return attributes


def _environment(panel: PanelState, server: Server) -> Document:
    variables = server.environment | {"STARTUP": server.startup, "P_SERVER_UUID": server.uuid}
    if panel.is_pelican:
        return variables
    location = panel.locations.get(panel.nodes[server.node_id].location_id)
    return variables | {
        "P_SERVER_LOCATION": location.short if location else None,
        "P_SERVER_ALLOCATION_LIMIT": server.allocation_limit,
    }

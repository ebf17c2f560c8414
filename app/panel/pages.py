"""The addresses of the panel's own admin pages, for links that staff follow."""

from dataclasses import dataclass

from app.panel.records import PanelKind

# Each page's path on Pterodactyl, and on Pelican, where one page has tabs for the rest.
_PATHS = {
    "nodes": ("/admin/nodes", "/admin/nodes"),
    "node": ("/admin/nodes/view/{}/settings", "/admin/nodes/{}/edit"),
    "ports": ("/admin/nodes/view/{}/allocation", "/admin/nodes/{}/edit"),
    "server": ("/admin/servers/view/{}", "/admin/servers/{}/edit"),
    "manage_server": ("/admin/servers/view/{}/manage", "/admin/servers/{}/edit"),
}
_PATHS_ON_2 = {
    "nodes": "/panel/nodes",
    "node": "/panel/nodes/{}",
    "ports": "/panel/nodes/{}",
    "server": "/panel/servers/{}",
    "manage_server": "/panel/servers/{}/manage",
}


@dataclass(frozen=True, slots=True)
class PanelPages:
    root: str
    kind: str | None  # None until the panel has been read
    is_pterodactyl_2: bool = False

    def address(self, page: str, subject_id: object = None) -> str:
        """Return the address of one of `_PATHS`, for the node or server with this id."""
        pterodactyl, pelican = _PATHS[page]
        if self.is_pterodactyl_2:
            pterodactyl = _PATHS_ON_2[page]
        path = pelican if self.kind == PanelKind.PELICAN else pterodactyl
        return self.root + path.format(subject_id)

"""Who is calling."""

from dataclasses import dataclass
from enum import StrEnum

GATEWAY = "gateway"  # owns the holds that the gateway makes, so no key may have its name


class Role(StrEnum):
    PUBLIC = "public"
    STORE = "store"
    VIEWER = "viewer"
    ADMIN = "admin"


@dataclass(frozen=True, slots=True)
class Caller:
    client: str
    role: Role
    key_id: str

    @property
    def is_public(self) -> bool:
        return self.role is Role.PUBLIC

    @property
    def confined_to(self) -> str | None:
        """The client whose reservations it may see; None for every client's."""
        return None if self.role in (Role.ADMIN, Role.VIEWER) else self.client

"""A stand-in for the Application API of Pterodactyl and Pelican, quirks included."""

from app.demo.panel.messages import Call, Reply
from app.demo.panel.model import (
    SECRET_MARKER,
    Allocation,
    Egg,
    Flavour,
    Key,
    Location,
    Node,
    Server,
    User,
    Wings,
)
from app.demo.panel.simulated import SimulatedPanel

__all__ = [
    "SECRET_MARKER",
    "Allocation",
    "Call",
    "Egg",
    "Flavour",
    "Key",
    "Location",
    "Node",
    "Reply",
    "Server",
    "SimulatedPanel",
    "User",
    "Wings",
]

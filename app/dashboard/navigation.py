"""The pages that the top of every page links to. A template names its own with `section`."""

from app.dashboard.links import link

SECTIONS = {
    "Overview": link(),
    "Reservations": link("reservations"),
    "Stock": link("stock"),
    "Waiting": link("waiting"),
    "Moves": link("moves"),
    "Demand": link("demand"),
    "Where would this go?": link("explain"),
    "Activity": link("activity"),
    "Settings": link("settings"),
}

"""Plug-ins that behave, and plug-ins that break in one way each."""

import asyncio
import sys
from typing import ClassVar

from app.plugins import Demote, Exclude, Filter, Scorer, Settings


class Avoided(Settings):
    exclude: tuple[int, ...] = ()
    demote: tuple[int, ...] = ()
    most_memory: int = 10**9


class Avoid(Filter):
    titles: ClassVar = {"en": "Avoid some nodes", "de": "Einige Knoten meiden"}
    settings_model = Avoided

    def check(self, node, request):
        if node.id in self.settings.exclude or request.size.memory > self.settings.most_memory:
            return Exclude("a private matter")
        return Demote("not today") if node.id in self.settings.demote else None


class Newest(Scorer):
    def score(self, node, request):
        return node.id - 1.5


class Unprintable(Exception):
    def __str__(self):
        return self.never_set


def raising(error):
    def answer():
        raise error

    return answer


MISTAKES = {
    "raises": raising(KeyError("\0 \ud800")),
    "unprintable": raising(Unprintable()),
    "cancelled": raising(asyncio.CancelledError()),
    "exits": sys.exit,
    "text": lambda: "yes",
    "nan": lambda: float("nan"),
}


class Mistake(Settings):
    mistake: str = "raises"


class Faulty(Filter, Scorer):
    """Breaks on node 1 alone."""

    settings_model = Mistake

    def check(self, node, request):
        return MISTAKES[self.settings.mistake]() if node.id == 1 else None

    def score(self, node, request):
        return MISTAKES[self.settings.mistake]() if node.id == 1 else 0.25

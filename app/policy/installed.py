"""Every filter and scorer on offer."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from app.placement.strategy import Failure
from app.plugins import Filter, Scorer
from app.policy.plugins import PluginRegistry, Plugins
from app.policy.titles import (
    BUILT_IN_FILTERS,
    BUILT_IN_SCORERS,
    Titles,
    preferred_languages,
    title_in,
)
from app.values import scrubbed


@dataclass(frozen=True, slots=True)
class Entry:
    name: str
    kind: str
    title: str
    built_in: bool
    problem: str | None = None


def catalogue(accept_language: str) -> list[Entry]:
    languages, plugins = preferred_languages(accept_language), Plugins()
    return [
        *_entries("filter", BUILT_IN_FILTERS, plugins.filters, languages),
        *_entries("scorer", BUILT_IN_SCORERS, plugins.scorers, languages),
    ]


def _entries(
    kind: str,
    built_in: Mapping[str, Titles],
    registry: PluginRegistry[Filter] | PluginRegistry[Scorer],
    languages: list[str],
) -> Iterator[Entry]:
    for name, titles in built_in.items():
        yield Entry(name, kind, title_in(languages, titles, name), built_in=True)
    for name in sorted(registry.installed):
        loaded = registry.load(name)
        if isinstance(loaded, Failure):
            yield Entry(name, kind, name, built_in=False, problem=scrubbed(loaded.reason))
        else:
            titles = loaded.titles if isinstance(loaded.titles, Mapping) else {}
            yield Entry(name, kind, scrubbed(title_in(languages, titles, name)), built_in=False)

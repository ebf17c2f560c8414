"""Finding the installed plug-ins, checking a policy's use of them, and putting them to work."""

import importlib
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from importlib.metadata import EntryPoint, distributions
from itertools import islice
from typing import Any, Generic, TypeVar, cast

import structlog
from pydantic import ValidationError

from app.documents import reasons_by_field, suggestion
from app.errors import MOST_REASONS, InvalidRequest
from app.placement import scorers
from app.placement.policy import PlacementPolicy, Policy
from app.placement.strategy import Failure, Strategy, failure_from
from app.plugins import Filter, Scorer
from app.policy.titles import BUILT_IN_FILTERS

QUIET_SECONDS = 60  # between log lines about one broken plug-in

P = TypeVar("P", Filter, Scorer)

log = structlog.get_logger()
_last_logged: dict[str, float] = {}


class PluginRegistry(Generic[P]):
    """The plug-ins of one kind. One that takes a built-in's name is ignored."""

    def __init__(
        self, offered: Iterable[EntryPoint], base: type, built_in: Mapping[str, object]
    ) -> None:
        self._base = base
        self.built_in = built_in
        self.installed = {e.name: e for e in offered if e.name not in built_in}

    def load(self, name: str) -> type[P] | Failure:
        if name not in self.installed:
            return Failure("it is not installed on this replica")
        try:
            loaded = self.installed[name].load()
            if not issubclass(loaded, self._base):
                return Failure(f"it is not a subclass of {self._base.__name__}")
        except BaseException as error:
            return failure_from(error)
        return cast(type[P], loaded)

    def start(self, name: str, settings: dict[str, Any]) -> P | Failure:
        if isinstance(loaded := self.load(name), Failure):
            return loaded
        try:
            return loaded(loaded.settings_model.model_validate(settings))
        except BaseException as error:
            return failure_from(error)


class Plugins:
    """What is installed now, so that a new package needs no restart."""

    def __init__(self) -> None:
        importlib.invalidate_caches()
        offered = _entry_points()
        self.filters = PluginRegistry[Filter](offered["roost.filters"], Filter, BUILT_IN_FILTERS)
        self.scorers = PluginRegistry[Scorer](offered["roost.scorers"], Scorer, scorers.BUILT_IN)


def _entry_points() -> dict[str, list[EntryPoint]]:
    """By group. Packages are read one by one, so that a damaged one hides only its own."""
    groups = defaultdict(list)
    for package in reversed(list(distributions())):  # The first on the path has the last word.
        try:
            for entry in package.entry_points:
                groups[entry.group].append(entry)
        except Exception:
            log.error(
                "A package's entry points cannot be read.", folder=str(package.locate_file(""))
            )
    return groups


def strategy_for(policy: Policy, location_id: str, location_name: str) -> Strategy:
    """Never fails: a plug-in that cannot start fails at each call instead, which explain shows."""
    placement = policy.placement_for(location_id, location_name)
    plugged_in = [name for name in placement.scorers if name not in scorers.BUILT_IN]
    if not placement.filters and not plugged_in:
        return Strategy(placement)
    plugins = Plugins()
    return Strategy(
        placement,
        {
            name: plugins.filters.start(name, policy.plugins.get(name, {}))
            for name in placement.filters
        },
        {name: plugins.scorers.start(name, policy.plugins.get(name, {})) for name in plugged_in},
        on_failure=_log_failure,
    )


def require_working_plugins(policy: Policy) -> None:
    """Refuse a policy that names a plug-in which is missing, or which refuses its settings."""
    if reasons := dict(islice(_all_faults(policy), MOST_REASONS)):
        raise InvalidRequest(reasons)


def _all_faults(policy: Policy) -> Iterator[tuple[str, str]]:
    """Yield each key at fault once, with its reason. A plug-in that works is started only once."""
    plugins = Plugins()
    installed = [*plugins.filters.installed, *plugins.scorers.installed]
    for name in policy.plugins:
        if name not in installed:
            yield f"plugins.{name}", f"is not an installed plug-in{suggestion(name, installed)}"
    settled: set[tuple[PluginRegistry[Any], str]] = set()
    named: set[str] = set()
    for registry, key, name in _uses(policy, plugins):
        if (registry, name) not in settled:
            faults = _faults(registry, key, name, policy)
            if key not in faults:  # It works, or its settings are wrong wherever it is used.
                settled.add((registry, name))
            yield from ((field, faults[field]) for field in faults if field not in named)
            named.update(faults)


def _uses(policy: Policy, plugins: Plugins) -> Iterator[tuple[PluginRegistry[Any], str, str]]:
    """Yield the registry, the key and the name of each plug-in that the policy names."""
    for key, placement in _placements(policy):
        for index, name in enumerate(placement.filters):
            yield plugins.filters, f"{key}.filters.{index}", name
        for name in placement.scorers:
            if name not in scorers.BUILT_IN:
                yield plugins.scorers, f"{key}.scorers.{name}", name
    for name in policy.plugins:  # Settings are checked even before they are switched on.
        for registry in (plugins.filters, plugins.scorers):
            if name in registry.installed:
                yield registry, f"plugins.{name}", name


def _placements(policy: Policy) -> Iterator[tuple[str, PlacementPolicy]]:
    yield "placement", policy.placement
    for name, location in policy.locations.items():
        yield f"locations.{name}.placement", location.placement


def _faults(registry: PluginRegistry[P], key: str, name: str, policy: Policy) -> dict[str, str]:
    if name in registry.built_in:
        return {key: f"{name} is built in, and always on"}
    if name not in registry.installed:
        known = [*registry.installed, *(registry.built_in if "scorers" in key else ())]
        return {key: f"{name} is not built in or installed{suggestion(name, known)}"}
    settings = policy.plugins.get(name, {})
    if not isinstance(started := registry.start(name, settings), Failure):
        return {}
    if not isinstance(loaded := registry.load(name), Failure):
        try:
            loaded.settings_model.model_validate(settings)
        except ValidationError as error:
            reasons = reasons_by_field(error.errors()).items()
            return {f"plugins.{name}.{field}".rstrip("."): reason for field, reason in reasons}
        except BaseException:
            pass  # `started` says what went wrong.
    return {key: f"the plug-in {name} cannot start: {started.reason}"}


def _log_failure(name: str, failure: Failure) -> None:
    now = time.monotonic()
    if name not in _last_logged or now - _last_logged[name] >= QUIET_SECONDS:
        _last_logged[name] = now
        log.error("A plug-in failed.", plugin=name, reason=failure.reason)

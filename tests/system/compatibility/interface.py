"""What users' code and scripts rely on.

`python -m tests.system.compatibility.interface` stores it.
"""

import inspect

from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python
from typer.main import get_command

from app import plugins
from app.cli.commands import roost
from app.main import create_app
from app.settings import Settings
from tests.support.releases import store

# Each is tried with a real package in test_interface.py.
ENTRY_POINT_GROUPS = {"roost.filters": "Filter", "roost.scorers": "Scorer"}


def openapi():
    settings = Settings(panel_url="https://panel.example.com", panel_key="unused")
    return create_app(settings, "postgresql://unused").openapi()


def command_line():
    """Each command, and the settings, as the JSON Schema of what it may be given."""
    return {
        **dict(_commands(get_command(roost), "roost")),
        "settings": Settings.model_json_schema(),
    }


def plugin_interface():
    """{a name in `app.plugins`, or an entry-point group: what a plug-in may assume of it}"""
    described = {f"entry point {group}": base for group, base in ENTRY_POINT_GROUPS.items()}
    for name, kind in inspect.getmembers(plugins, inspect.isclass):
        if kind.__module__ == plugins.__name__ and not name.startswith("_"):
            described |= {f"{name}{member}": text for member, text in _members(kind)}
    return described


def _members(kind):
    yield "", "class"
    for name, annotation in inspect.get_annotations(kind).items():
        yield f".{name}", inspect.formatannotation(annotation)
    if kind in (plugins.Exclude, plugins.Demote):  # A plug-in makes these, and is given the rest.
        yield "()", _required_parameters(kind)
    if issubclass(kind, plugins.Plugin):
        yield " must implement", ", ".join(sorted(getattr(kind, "__abstractmethods__", ())))
        for name, method in inspect.getmembers(kind, inspect.isfunction):
            yield f".{name}()", ", ".join(inspect.signature(method).parameters)


def _required_parameters(kind):
    parameters = inspect.signature(kind).parameters.values()
    return ", ".join(each.name for each in parameters if each.default is each.empty)


def _commands(command, name):
    parameters = {
        flag if flag.startswith("-") else f"argument {position}": parameter
        for position, parameter in enumerate(command.params, start=1)
        for flag in (*parameter.opts, *parameter.secondary_opts)
    }
    properties = {flag: _schema_of(parameter) for flag, parameter in parameters.items()}
    required = [flag for flag, parameter in parameters.items() if parameter.required]
    yield name, {"type": "object", "properties": properties, "required": required}
    for word, inner in getattr(command, "commands", {}).items():
        yield from _commands(inner, f"{name} {word}")


def _schema_of(parameter):
    schema = TypeAdapter(parameter.type_descriptor.annotation).json_schema()
    default = to_jsonable_python(parameter.default)
    more = {"default": default, "minimum": parameter.min, "maximum": parameter.max}
    return schema | {keyword: value for keyword, value in more.items() if value is not None}


if __name__ == "__main__":
    store("openapi.json", openapi())
    store("command-line.json", command_line())
    store("plugins.json", plugin_interface())

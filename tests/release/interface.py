"""What users' code and scripts rely on. `python -m tests.release.interface` stores it."""

from pydantic import TypeAdapter
from typer.main import get_command

from app.cli.main import roost
from app.main import create_app
from app.settings import Settings
from tests.release.releases import store


def openapi():
    settings = Settings(panel_url="https://panel.example.com", panel_key="unused")
    return create_app(settings, "postgresql://unused").openapi()


def command_line():
    """Each command, and the settings, as the JSON Schema of what it may be given."""
    return {
        **dict(_commands(get_command(roost), "roost")),
        "settings": Settings.model_json_schema(),
    }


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
    more = {"default": parameter.default, "minimum": parameter.min, "maximum": parameter.max}
    return schema | {keyword: value for keyword, value in more.items() if value is not None}


if __name__ == "__main__":
    store("openapi.json", openapi())
    store("command-line.json", command_line())

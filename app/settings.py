"""Settings, from `ROOST_*` variables and a `.env` file in the working folder."""

import base64
import ipaddress
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import limits
from pydantic import (
    AnyHttpUrl,
    BeforeValidator,
    Field,
    SecretStr,
    ValidationError,
    field_validator,
    model_validator,
)
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict
from rapidfuzz.distance import DamerauLevenshtein

from app.database_url import DatabaseUrl
from app.documents import suggestion
from app.env_file import read_env_file
from app.errors import SetupError
from app.panel_headers import read_headers

PREFIX = "ROOST_"
SHORTEST_KEY = 24
_MAKE_A_SECRET = "make one with `echo whsec_$(openssl rand -base64 32)`"
_QUOTED = re.compile(r"""\A(['"])(.*)\1\Z""", re.DOTALL)

Seconds = Annotated[float, Field(gt=0, le=10**7, allow_inf_nan=False)]
SecondsOrOff = Annotated[float, Field(ge=0, le=10**7, allow_inf_nan=False)]  # 0 is off
CommaSeparated = Annotated[tuple[str, ...], NoDecode]
Headers = Annotated[dict[str, SecretStr], NoDecode, BeforeValidator(read_headers)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix=PREFIX, env_ignore_empty=True, extra="ignore", frozen=True
    )

    panel_url: str | None = None
    panel_key: SecretStr | None = None
    panel_public_url: str | None = None
    panel_headers: Headers = {}
    database_url: SecretStr | None = None
    data_dir: Path | None = None
    admin_key: SecretStr | None = None
    store_key: SecretStr | None = None
    sync_interval: Seconds = 5
    full_sync_interval: Seconds = 60
    panel_budget: Annotated[int, Field(ge=10)] = 120
    max_staleness: Seconds = 60
    sweep_interval: SecondsOrOff = 10
    node_check_interval: SecondsOrOff = 15
    gateway: Literal["off", "observe", "enforce"] = "off"
    webhook_url: SecretStr | None = None
    webhook_secret: SecretStr | None = None
    notify_urls: SecretStr | None = None
    cors_origins: CommaSeparated = ()
    trusted_proxies: CommaSeparated = ("127.0.0.0/8", "::1")
    public_rate_limit: str | None = "600/minute"
    key_rate_limit: str | None = None

    @classmethod
    def load(cls, **overrides: Any) -> Self:
        env_file = read_env_file()
        _refuse_misspelt_names(env_file)
        given: dict[str, Any] = {
            name.upper().removeprefix(PREFIX).lower(): value
            for name, value in (*env_file.items(), *os.environ.items())
            if name.upper() in _NAMES and value.strip()
        }
        try:
            settings = cls(**given | overrides)
        except ValidationError as error:
            first = error.errors()[0]
            reason = first["msg"].removeprefix("Value error, ").replace("Input should", "must")
            raise SetupError(f"ROOST_{str(first['loc'][0]).upper()} {reason}.") from None
        if settings.admin_key and settings.admin_key == settings.store_key:
            raise SetupError("ROOST_STORE_KEY equals ROOST_ADMIN_KEY: give each its own key.")
        if settings.webhook_url and not settings.webhook_secret:
            raise SetupError(f"ROOST_WEBHOOK_SECRET is not set: {_MAKE_A_SECRET}.")
        return settings

    def warnings(self) -> list[str]:
        """What is allowed, but is probably a mistake."""
        found = [
            f"{name} is not a setting{suggestion(name, _NAMES) or '.'}"
            for name in _unknown_names(read_env_file())
            if name.startswith(PREFIX)
        ]
        if self.max_staleness <= self.sync_interval:
            found.append(
                "ROOST_MAX_STALENESS is not above ROOST_SYNC_INTERVAL, "
                "so sales will stop between polls."
            )
        url = self.database_url and DatabaseUrl.parse(self.database_url.get_secret_value())
        if url and url.wants_channel_binding and url.options["sslmode"] != "verify-full":
            found.append(
                "Roost cannot do the channel_binding that ROOST_DATABASE_URL asks for. It uses "
                "TLS; add sslrootcert=system to have it verify the server too."
            )
        return found

    @property
    def has_panel(self) -> bool:
        return bool(self.panel_url and self.panel_key)

    def panel(self) -> tuple[str, SecretStr]:
        """The panel's address and key, for the commands that cannot do without them."""
        address = "the panel's address, like https://panel.example.com"
        key = "a key from the panel's Admin > Application API page"
        if not self.panel_url and not self.panel_key:
            raise SetupError(
                f"ROOST_PANEL_URL and ROOST_PANEL_KEY are not set: set them to {address}, and "
                f"{key}. To try Roost without a panel, run `roost demo`."
            )
        if not self.panel_url:
            raise SetupError(f"ROOST_PANEL_URL is not set: set it to {address}.")
        if not self.panel_key:
            raise SetupError(f"ROOST_PANEL_KEY is not set: set it to {key}.")
        return self.panel_url, self.panel_key

    def panel_for_browsers(self) -> str:
        """The address at which staff open the panel, which links to its pages start with."""
        return self.panel_public_url or self.panel()[0]

    def headers_for_panel(self) -> dict[str, str]:
        """`ROOST_PANEL_HEADERS`, for the panel at `ROOST_PANEL_URL` and nobody else."""
        return {name: value.get_secret_value() for name, value in self.panel_headers.items()}

    @model_validator(mode="before")
    @classmethod
    def _as_meant(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Drop spaces around a value, and the quotes that `docker run --env-file` leaves on it."""
        bare = {
            name: _QUOTED.sub(r"\2", value.strip()) if isinstance(value, str) else value
            for name, value in given.items()
        }
        return {name: value for name, value in bare.items() if value != ""}

    @field_validator("gateway", mode="before")
    @classmethod
    def _any_case(cls, mode: object) -> object:
        return mode.lower() if isinstance(mode, str) else mode

    @field_validator("panel_url", "panel_public_url")
    @classmethod
    def _panel_root(cls, url: str | None) -> str | None:
        if url is None:
            return None
        if root := _plain_address(url):
            return root.removesuffix("/api/application")
        raise ValueError("must be an address like https://panel.example.com")

    @field_validator("webhook_url")
    @classmethod
    def _receiver(cls, url: SecretStr | None) -> SecretStr | None:
        try:
            return url and SecretStr(str(AnyHttpUrl(url.get_secret_value())))
        except ValidationError:
            raise ValueError(
                "must be an address like https://shop.example.com/roost-events"
            ) from None

    @field_validator("webhook_secret")
    @classmethod
    def _signing_key(cls, secret: SecretStr | None) -> SecretStr | None:
        if secret is None:
            return None
        with suppress(ValueError):
            if base64.b64decode(secret.get_secret_value().removeprefix("whsec_") + "=="):
                return secret
        raise ValueError(f"must be base64, as Standard Webhooks has it: {_MAKE_A_SECRET}")

    @field_validator("database_url")
    @classmethod
    def _postgres_url(cls, url: SecretStr | None) -> SecretStr | None:
        if url is None:
            return None
        DatabaseUrl.parse(url.get_secret_value())
        return SecretStr(f"postgresql://{url.get_secret_value().partition('://')[2]}")

    @field_validator("panel_key", "admin_key", "store_key")
    @classmethod
    def _fits_a_header(cls, key: SecretStr | None) -> SecretStr | None:
        if key is None:
            return None
        text = key.get_secret_value().strip()
        if not (text.isascii() and text.isprintable()) or " " in text:
            raise ValueError("must be the key alone: printable ASCII, with no spaces")
        return SecretStr(text)

    @field_validator("admin_key", "store_key")
    @classmethod
    def _hard_to_guess(cls, key: SecretStr | None) -> SecretStr | None:
        if key is not None and len(key) < SHORTEST_KEY:
            raise ValueError(
                f"must be {SHORTEST_KEY} characters or more: make one with `openssl rand -hex 24`"
            )
        return key

    @field_validator("cors_origins", "trusted_proxies", mode="before")
    @classmethod
    def _split(cls, value: object) -> object:
        if isinstance(value, str):
            return [item.strip().rstrip("/") for item in value.split(",") if item.strip()]
        return value

    @field_validator("cors_origins")
    @classmethod
    def _origins(cls, origins: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(origin if origin == "*" else _origin(origin) for origin in origins)

    @field_validator("trusted_proxies")
    @classmethod
    def _networks(cls, proxies: tuple[str, ...]) -> tuple[str, ...]:
        if [proxy.lower() for proxy in proxies] in (["none"], ["off"]):
            return ()
        try:
            networks = [ipaddress.ip_network(proxy, strict=False) for proxy in proxies]
        except ValueError:
            raise ValueError(
                "must list addresses or networks, like 127.0.0.1,10.0.0.0/8, or be `none`"
            ) from None
        # A listener on `::` sees an IPv4 caller at its IPv4-mapped address.
        mapped = [
            f"::ffff:{network.network_address}/{96 + network.prefixlen}"
            for network in networks
            if network.version == 4
        ]
        return (*map(str, networks), *mapped)

    @field_validator("public_rate_limit", "key_rate_limit")
    @classmethod
    def _rate(cls, rate: str | None) -> str | None:
        if rate is None or rate.lower() in ("none", "off"):
            return None
        try:
            limits.parse(rate)
        except ValueError:
            raise ValueError("must be a rate like 600/minute, or `none`") from None
        return rate


_NAMES = [PREFIX + name.upper() for name in Settings.model_fields]


def _unknown_names(env_file: Iterable[str]) -> list[str]:
    return sorted({name.upper() for name in (*os.environ, *env_file)}.difference(_NAMES))


def _refuse_misspelt_names(env_file: Iterable[str]) -> None:
    """Raise for a name that is nearly a setting's. Without that setting, Roost could oversell.

    Names further off, such as the ROOST_PORT that Kubernetes adds, are somebody else's.
    """
    for name in _unknown_names(env_file):
        # Two edits to the prefix make names that other programs use, such as HOST_GATEWAY.
        most_edits = 2 if name.startswith(PREFIX) else 1
        edits, meant = min((DamerauLevenshtein.distance(name, each), each) for each in _NAMES)
        if edits <= most_edits:
            raise SetupError(f"{name} is not a setting; did you mean {meant}? Rename or remove it.")


def _plain_address(text: str) -> str | None:
    """A web address without its last slash. None unless it has just a host, a port and a path."""
    try:
        url = AnyHttpUrl(text)
    except ValidationError:
        return None
    extras = url.username, url.password, url.query, url.fragment
    is_plain = all(part is None for part in extras) and len(text.split()) == 1
    return str(url).rstrip("/") if is_plain else None


def _origin(text: str) -> str:
    origin = _plain_address(text)
    if origin is None or AnyHttpUrl(origin).path != "/" or "*" in origin.replace("://*.", "", 1):
        raise ValueError(
            f"must list origins like https://example.com or https://*.example.com, not {text!r}"
        )
    return origin

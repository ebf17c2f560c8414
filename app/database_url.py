"""Reading ROOST_DATABASE_URL, as `psql` takes it and as providers of Postgres hand it out.

The driver, asyncpg, knows only some of libpq's options, and sends the others to the server as if
they were settings. So each option is sorted here: passed on, translated, dropped or refused. The
URL holds a password, so no message repeats any value from it.
"""

import re
from dataclasses import dataclass
from typing import NamedTuple, Self
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

_FORM = (
    "must look like postgresql://USER:PASSWORD@HOST:5432/DATABASE, "
    "with special characters percent-encoded"
)
_HOST = re.compile(r"(?:\[(?P<v6>[^]]+)\]|(?P<name>[^:]*))(?::(?P<port>[0-9]*))?")
_PORT = re.compile(r"[0-9]{1,5}")
_SSL_MODES = ("disable", "allow", "prefer", "require", "verify-ca", "verify-full")
_SSL_MODE_SPELLINGS = {
    **dict.fromkeys(("true", "1", "on", "no-verify"), "require"),
    **dict.fromkeys(("false", "0", "off"), "disable"),
}
# What libpq and asyncpg both understand. Any option that is listed nowhere is a server's setting.
_CLIENT_OPTIONS = {
    *("dbname", "user", "password", "passfile", "service", "options", "krbsrvname", "gsslib"),
    *("sslmode", "sslcert", "sslkey", "sslpassword", "sslrootcert", "sslcrl", "sslnegotiation"),
    *("ssl_min_protocol_version", "ssl_max_protocol_version"),
}
# Roost has its own timeouts and pool, recognises a pooler, and always looks for the primary.
_DROPPED = {
    *("application_name", "fallback_application_name", "client_encoding", "target_session_attrs"),
    *("keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count"),
    *("tcp_user_timeout", "load_balance_hosts", "sslcompression", "sslsni", "gssencmode"),
    # Added by providers, for the sake of other drivers.
    *("pgbouncer", "connection_limit", "pool_timeout", "pool_mode", "supa", "workaround"),
    *("statement_cache_size", "prepared_statement_cache_size", "uselibpqcompat"),
}
# Each says whom to connect to or to trust, so none may be dropped in silence.
_REFUSED = ("hostaddr", "require_auth", "requirepeer", "sslcertmode", "sslcrldir", "sslaccept")


class Host(NamedTuple):
    name: str | None  # or the folder of a socket; None leaves it to the driver
    port: int | None


@dataclass(frozen=True, slots=True, repr=False)
class DatabaseUrl:
    hosts: tuple[Host, ...]
    options: dict[str, str]  # in libpq's terms, with the login and the database's name
    server_settings: dict[str, str]
    connect_seconds: int | None
    wants_channel_binding: bool

    @classmethod
    def parse(cls, url: str) -> Self:
        """Raise a `ValueError` whose message goes on from the setting's name."""
        try:
            parts = urlsplit(url)
            given = dict(parse_qsl(parts.query, strict_parsing=True))
        except ValueError:
            raise ValueError(_FORM) from None
        login, _, addresses = parts.netloc.rpartition("@")
        is_postgres = parts.scheme.partition("+")[0] in ("postgresql", "postgres") and "://" in url
        # A / ? or # in the password would leave the rest of it in one of these.
        after_login = [parts.path or parts.query, parts.fragment, *given]
        if not is_postgres or "@" in "".join(after_login):
            raise ValueError(_FORM)
        hosts = _hosts(addresses, given.pop("host", ""), given.pop("port", ""))
        user, _, password = login.partition(":")
        if "database" in given:
            given["dbname"] = given.pop("database")
        in_place = {"user": user, "password": password, "dbname": parts.path[1:]}
        given |= {name: unquote(value) for name, value in in_place.items() if value}

        _refuse_unsupported(given)
        binding = given.pop("channel_binding", "") == "require"
        _settle_ssl_mode(given, binding)
        if (schema := given.pop("schema", "public")) != "public":
            given["search_path"] = schema
        if not re.fullmatch(r"[0-9]{1,4}", seconds := given.pop("connect_timeout", "0")):
            raise ValueError("must give connect_timeout in whole seconds")
        options = {name: given.pop(name) for name in sorted(_CLIENT_OPTIONS & given.keys())}
        settings = {name: value for name, value in given.items() if name not in _DROPPED}
        return cls(hosts, options, settings, int(seconds) or None, binding)


def url_with(options: dict[str, str]) -> str:
    return f"postgresql://?{urlencode(options, quote_via=quote)}"


def _hosts(addresses: str, names: str, ports: str) -> tuple[Host, ...]:
    """The hosts before the path, or else those of the options `host` and `port`."""
    matches = [_HOST.fullmatch(each) for each in (addresses or names).split(",")]
    defaults = ports.split(",") if "," in ports else [ports] * len(matches)
    if len(defaults) != len(matches):
        raise ValueError("must give one port, or one for each host")
    hosts = []
    for match, default in zip(matches, defaults, strict=True):
        port = (match and match["port"]) or default
        if not match or (port and not (_PORT.fullmatch(port) and 0 < int(port) < 2**16)):
            raise ValueError(_FORM)
        name = match["v6"] or match["name"]
        name = unquote(name) if addresses else name
        hosts.append(Host(name or None, int(port) if port else None))
    return tuple(hosts)


def _refuse_unsupported(given: dict[str, str]) -> None:
    refused = [name for name in _REFUSED if name in given]
    if given.get("gssencmode") == "require":
        refused.append("gssencmode=require")
    if refused:
        raise ValueError(f"has the option {refused[0]}, which Roost does not support: remove it")


def _settle_ssl_mode(given: dict[str, str], wants_channel_binding: bool) -> None:
    """Leave `sslmode` as libpq spells it, and as strict as the other options imply."""
    spellings = {
        name: given.pop(name) for name in ("requiressl", "ssl", "sslmode") if name in given
    }
    for name, spelling in spellings.items():
        given["sslmode"] = _SSL_MODE_SPELLINGS.get(spelling.lower(), spelling.lower())
        if given["sslmode"] not in _SSL_MODES:
            raise ValueError(f"must give {name} one of {', '.join(_SSL_MODES)}")
    if given.get("sslrootcert") == "system":
        given["sslmode"] = "verify-full"  # Anybody can get a certificate from a public authority.
    elif wants_channel_binding and not given.get("sslmode", "").startswith("verify"):
        given["sslmode"] = "require"

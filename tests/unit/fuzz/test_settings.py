"""Whatever a host writes in a setting is read, or is refused in Roost's words, with no secret."""

import json
import os
import re
from unittest.mock import patch
from urllib.parse import quote

import h11
import pytest
from hypothesis import example
from hypothesis import strategies as st

from app.database_url import DatabaseUrl
from app.env_file import read_env_file
from app.errors import SetupError
from app.panel_headers import read_headers
from app.settings import Settings
from app.web.cors import pattern_of_subdomains
from tests.support.damage import any_text, mistyped
from tests.support.fuzzing import fuzz

SECRET = "s3cr3t"
ENV_FILES = [
    f"ROOST_PANEL_KEY={SECRET}\n# A comment\nexport ROOST_GATEWAY='off'\r\n",
    f'A="{SECRET}\\n"\nROOST_ADMIN_KEY=${{A}}${{B:-b}} # why\n',
]
DATABASE_URLS = [
    f"postgresql://roost:{SECRET}@db.example.com:5432/roost?sslmode=require&connect_timeout=5",
    f"postgres://a:1,[2001:db8::1]:2/roost?password={SECRET}&channel_binding=require",
    "postgresql:///roost?host=a,b&port=5432,5433",
]
HEADERS = json.dumps({"CF-Access-Client-Id": "id", "X-Token": SECRET})
ORIGINS = ["https://shop.example.com,http://[2001:db8::1]:8080/", "https://*.example.com", "*"]
ODD = [*"\n\t \x00\xe9\xb2\u0663\u2028\ud800", "9" * 5000]


@pytest.fixture(scope="module")
def from_env_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("settings") / ".env"

    def from_env_file(content):
        path.write_bytes(content)
        with patch("app.env_file.ENV_FILE", path):
            return read_env_file()

    return from_env_file


@fuzz(
    150,
    text=mistyped(st.sampled_from(ENV_FILES), [*"='\"\\#${}:-\r\ufeff", *ODD]) | any_text,
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_an_env_file_gives_what_an_environment_could_hold(from_env_file, text, encoding):
    try:
        values = from_env_file(text.encode(encoding, "surrogatepass"))
    except SetupError as refused:
        assert re.match(r"Cannot read (line \d+ of )?\.env", str(refused))  # noqa: PT017
        assert SECRET not in str(refused)  # noqa: PT017
    else:
        for name, value in values.items():
            assert re.fullmatch(r"[\w.-]+", name)
            assert b"\0" not in value.encode()


@fuzz(200, url=mistyped(st.sampled_from(DATABASE_URLS), [*":/@?&=#%,[]0", "%00", *ODD]) | any_text)
@example(url="postgresql://db:" + "9" * 5000)
def test_a_database_url_names_real_ports_or_is_refused(url):
    try:
        parsed = DatabaseUrl.parse(url)
    except ValueError as refused:
        assert str(refused).startswith(("must ", "has the option "))  # noqa: PT017
        assert SECRET not in str(refused)  # noqa: PT017
    else:
        assert parsed.hosts
        assert all(host.port is None or 0 < host.port < 2**16 for host in parsed.hosts)


@fuzz(50, password=st.text(min_size=1))
def test_any_password_survives_percent_encoding(password):
    parsed = DatabaseUrl.parse(f"postgresql://roost:{quote(password, safe='')}@db/roost")

    assert parsed.options == {"user": "roost", "password": password, "dbname": "roost"}


@fuzz(150, text=mistyped(st.just(HEADERS), [*'{}[]":,\\', "\\r\\n", "null", *ODD]) | any_text)
def test_panel_headers_can_be_sent_or_are_refused(text):
    try:
        headers = read_headers(text)
    except ValueError as refused:
        assert str(refused).startswith(("must ", "has a name ", "may not "))  # noqa: PT017
        assert SECRET not in str(refused)  # noqa: PT017
    else:
        sent = h11.Response(status_code=200, headers=list(headers.items())).headers
        assert {name.decode(): value.decode() for name, value in sent} == headers


@fuzz(100, text=mistyped(st.sampled_from(ORIGINS), [*"*.:/,@?#\\|([", "*.", *ODD]))
def test_cors_origins_let_in_no_stranger_or_are_refused(text):
    try:
        with patch.dict(os.environ, clear=True), patch("app.settings.read_env_file", dict):
            origins = Settings.load(cors_origins=text).cors_origins
    except SetupError as refused:
        assert str(refused).startswith("ROOST_CORS_ORIGINS must ")  # noqa: PT017
    else:
        assert all(re.fullmatch(r"\*|https?://[^/?#@\s]+", origin) for origin in origins)
        if pattern := pattern_of_subdomains(origins):
            assert not re.fullmatch(pattern, "https://shop.example.com.example.org")

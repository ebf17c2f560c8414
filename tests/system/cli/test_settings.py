"""Settings as people write them."""

import codecs
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from app.errors import SetupError
from app.settings import Settings

SSL_REQUEST = bytes.fromhex("0000000804d2162f")


@pytest.fixture
def dotenv(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path / ".env"


@pytest.mark.parametrize(
    ("mark", "encoding"),
    [
        (b"", "utf-8"),
        (codecs.BOM_UTF8, "utf-8"),
        (codecs.BOM_UTF16_LE, "utf-16-le"),
        (codecs.BOM_UTF16_BE, "utf-16-be"),
    ],
    ids=["utf-8", "utf-8-bom", "utf-16-le", "utf-16-be"],
)
def test_a_dotenv_from_a_windows_editor_is_read(dotenv, mark, encoding):
    text = "ROOST_PANEL_URL=https://panel.example.com/\r\n# café\r\nROOST_PANEL_KEY=ptla_1\r\n"
    dotenv.write_bytes(mark + text.encode(encoding))

    url, key = Settings.load().panel()

    assert (url, key.get_secret_value()) == ("https://panel.example.com", "ptla_1")


def test_a_command_reads_dotenv_and_the_environment_wins(commands, dotenv, node, panel, database):
    url = database.url.replace("postgresql://", "postgres://") + "&sslmode=disable"
    lines = f"ROOST_PANEL_URL={panel.url}", "ROOST_PANEL_KEY=old", f"ROOST_DATABASE_URL={url}"
    dotenv.write_text("\r\n".join(lines), encoding="utf-16")

    commands.output("sync", panel_key=panel.key)

    assert [row["id"] for row in database.sql("SELECT id FROM nodes")] == [node.id]


def test_sslmode_require_refuses_a_server_without_tls(commands):
    def decline_tls(server):
        connection, _ = server.accept()
        with connection:
            request = connection.recv(1024)
            connection.sendall(b"N")
            return request + connection.recv(1024)

    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor() as threads:
        server.settimeout(60)
        received = threads.submit(decline_tls, server)
        url = f"postgres://roost:hunter2@127.0.0.1:{server.getsockname()[1]}/roost?sslmode=require"

        line = commands.complaint("migrate", database_url=url)

    assert received.result() == SSL_REQUEST
    assert "check sslmode in ROOST_DATABASE_URL" in line
    assert "hunter2" not in line


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("PANEL_URL", "panel.example.com"),
        ("PANEL_URL", "https://admin:hunter2@panel.example.com"),
        ("PANEL_KEY", "Bearer hunter2"),
        ("DATABASE_URL", "mysql://roost:hunter2@db.example.com/roost"),
        ("DATABASE_URL", "postgres://roost:hunter2#1@db.example.com/roost"),
        ("DATABASE_URL", "postgres://roost:hunter2/1@db.example.com/roost"),
        ("DATABASE_URL", "postgres://roost:1?hunter2=@db.example.com/roost"),
        ("DATABASE_URL", "postgres://roost:hunter2@db.example.com:99999/roost"),
        ("DATABASE_URL", "postgres://db.example.com/roost?ssl=hunter2"),
        ("CORS_ORIGINS", "https://shop-*.example.com"),
        ("STORE_KEY", "hunter2"),
        ("SYNC_INTERVAL", "5s"),
        ("MAX_STALENESS", "nan"),
        ("SWEEP_INTERVAL", "-1"),
        ("PANEL_BUDGET", "9"),
        ("CORS_ORIGINS", "shop.example.com"),
        ("TRUSTED_PROXIES", "nginx"),
        ("PUBLIC_RATE_LIMIT", "600"),
    ],
)
def test_a_malformed_setting_is_named_in_one_line(dotenv, name, value):
    dotenv.write_text(f"ROOST_{name}={value}")

    with pytest.raises(SetupError, match=rf"\AROOST_{name} must .+\Z") as complaint:
        Settings.load()

    assert "hunter2" not in str(complaint.value)


@pytest.mark.parametrize(
    "name", ["ROOST_DATABSE_URL", "ROOST_DATABASEURI", "roost_databaes_ulr", "ROST_DATABASE_URL"]
)
@pytest.mark.parametrize("in_file", [True, False])
def test_a_misspelt_name_is_fatal(dotenv, monkeypatch, name, in_file):
    if in_file:
        dotenv.write_text(f"{name}=hunter2")
    else:
        monkeypatch.setenv(name, "hunter2")

    with pytest.raises(SetupError, match=rf"\A{name.upper()} .* ROOST_DATABASE_URL\?"):
        Settings.load()


def test_other_programs_names_are_not_fatal(dotenv, monkeypatch):
    injected = "PORT", "SERVICE_HOST", "SERVICE_PORT", "PORT_8000_TCP_ADDR", "GATEWAY_PORT"
    for name in (*(f"ROOST_{name}" for name in injected), "HOST_GATEWAY", "DATABASE_URL"):
        monkeypatch.setenv(name, "tcp://10.0.0.1:8000")

    assert len(Settings.load().warnings()) == len(injected)


@pytest.mark.parametrize(
    "line",
    [
        "ROOST_GATEWAY: enforce",
        "ROOST_GATEWAY:enforce",
        "ROOST_GATEWAY enforce",
        'ROOST_GATEWAY="enforce',
        "ROOST_PANEL_KEY='hunter2",
        'OTHER="hunter2\nROOST_GATEWAY=enforce\nLAST="',
        "ROOST_DATABASE_URL:postgresql://roost:hunter2@db/roost?sslmode=require",
        "hunter2",
    ],
)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_line_that_cannot_be_parsed_is_named_but_not_quoted(dotenv, line, newline):
    dotenv.write_text(f"# Mine\nA=1\n\n\n{line}\nB=2\n", newline=newline)

    with pytest.raises(SetupError, match=r"line 5 of \.env") as complaint:
        Settings.load()

    assert "hunter2" not in str(complaint.value).lower()


def test_a_value_may_span_lines(dotenv):
    dotenv.write_text('export ROOST_CORS_ORIGINS="https://a.example,\n  https://B.example/" # two')

    assert Settings.load().cors_origins == ("https://a.example", "https://b.example")


@pytest.mark.parametrize("spelling", ["Enforce", " enforce\N{NO-BREAK SPACE}", "'ENFORCE'"])
def test_a_choice_is_read_as_meant(dotenv, monkeypatch, spelling):
    monkeypatch.setenv("ROOST_GATEWAY", spelling)

    assert Settings.load().gateway == "enforce"


def test_a_dollar_sign_never_cuts_a_value_short(dotenv):
    def panel_key(line):
        dotenv.write_text(f"KIND=ptla\nROOST_PANEL_KEY={line}")
        return Settings.load().panel_key.get_secret_value()

    assert panel_key("'a$b${c}${KIND}'") == "a$b${c}${KIND}"
    assert panel_key("${KIND}_$1") == "ptla_$1"
    with pytest.raises(SetupError, match=r"line 2 of .+ single quotes"):
        panel_key("a${c}")

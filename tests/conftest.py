import gc
import os
import socket
from collections import Counter

import pytest

pytest.register_assert_rewrite("tests.support")

from app.db.embedded import throwaway_cluster  # noqa: E402
from app.demo.panel import SimulatedPanel  # noqa: E402
from tests.support import seams  # noqa: E402
from tests.support.client import ADMIN_KEY, STORE_KEY  # noqa: E402
from tests.support.database import Cluster  # noqa: E402
from tests.support.processes import Commands  # noqa: E402
from tests.support.replica import Replica  # noqa: E402

for name in [name for name in os.environ if name.startswith("ROOST_")]:
    del os.environ[name]
# Or each `roost` that a test runs would compile the whole of app/ again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
# No test calls a public site. Each HTTP client would load a file of authorities whole, which
# takes 40 ms, but it reads a folder only on demand.
os.environ.pop("SSL_CERT_FILE", None)
os.environ["SSL_CERT_DIR"] = os.devnull


def pytest_collection_finish():
    """What has been imported stays, so the collector need not walk it again and again."""
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.hookimpl(trylast=True)
def pytest_unconfigure(config):
    """End with what was skipped. Each reason says how to run those tests too."""
    if (terminal := config.pluginmanager.get_plugin("terminalreporter")) and terminal.stats:
        skipped = terminal.stats.get("skipped", [])
        reasons = Counter(report.longrepr[2].removeprefix("Skipped: ") for report in skipped)
        terminal.write_line("Skipped:" if reasons else "Nothing was skipped.")
        for reason, count in reasons.most_common():
            terminal.write_line(f"{count:5}  {reason}")


@pytest.fixture(scope="session", autouse=True)
def node_checks_stay_on_loopback():
    with pytest.MonkeyPatch.context() as patch:
        stopped = seams.keep_checks_on_loopback(patch)
        yield
    assert not stopped, "turn node checks off wherever a node has another address"


@pytest.fixture(scope="session")
def cluster():
    with throwaway_cluster(durable=False) as url:
        yield Cluster(url)


@pytest.fixture
def database(cluster):
    database = cluster.migrated_database()
    yield database
    database.drop()


@pytest.fixture
def empty(cluster):
    """A database without Roost's tables."""
    database = cluster.empty_database()
    yield database
    database.drop()


@pytest.fixture
def flavour():
    """Parametrise this to run a test against Pelican too."""
    return "pterodactyl"


@pytest.fixture
def panel(flavour):
    with SimulatedPanel(flavour) as panel:
        panel.rate_limit = None
        yield panel


@pytest.fixture
def closed_port():
    """Bound, so that nothing else can take it, and not listening."""
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]


@pytest.fixture
def replicas():
    return []


@pytest.fixture
def start(panel, database, replicas):
    """Start a replica on the test's panel and database, and return a client for it."""

    def start(ready=True, **settings):
        replica = Replica(panel, database, **settings)
        replicas.append(replica)
        if ready:
            replica.wait_until_ready()
        return replica.api

    yield start
    for replica in replicas:
        replica.stop()


@pytest.fixture
def commands(tmp_path):
    """The command line, with nothing set but a data folder."""
    commands = Commands(tmp_path)
    yield commands
    commands.stop_all()


@pytest.fixture
def roost(panel, database, commands):
    """The command line, set up for the test's panel and database."""
    commands.settings |= {
        "panel_url": panel.url,
        "panel_key": panel.key,
        "database_url": database.url,
        "admin_key": ADMIN_KEY,
        "store_key": STORE_KEY,
    }
    yield commands
    commands.stop_all()

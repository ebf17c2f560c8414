"""Gateway calls that are on their way: making them slow, and hurrying their look-ups."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

from tests.support.replica import eventually


def in_flight(database):
    return eventually(lambda: not settled(database))


def settled(database):
    return not database.sql("SELECT FROM claims WHERE settle_at IS NOT NULL")


def look_up_now(database):
    database.sql("UPDATE claims SET settle_at = now(), awaited_until = NULL WHERE creates NOTNULL")


@contextmanager
def slow(panel, call):
    """Make a call whose write reaches the panel, and is carried out only as the block ends.

    Yields the call's future.
    """
    arrived, release = Event(), Event()

    def wait_once(request):
        if request.method != "GET" and not arrived.is_set():
            arrived.set()
            release.wait(60)

    panel.on_arrival = wait_once
    with ThreadPoolExecutor() as threads:
        answer = threads.submit(call)
        try:
            assert arrived.wait(20), answer.result().text
            yield answer
        finally:
            release.set()

"""A view's deadlines, against a plain dictionary."""

from datetime import UTC, datetime, timedelta
from random import Random

from app.reservations.deadlines import Deadlines


def test_each_deadline_passes_once_and_exactly_on_time():
    random, now = Random(1), datetime(2030, 1, 1, tzinfo=UTC)
    deadlines, plain, passed_in_all = Deadlines(), {}, 0

    def span():
        return timedelta(milliseconds=250 * random.randrange(random.choice([3, 40, 4000])))

    for number in range(3000):
        at = plain[str(number)] = now + span() - timedelta(seconds=1)
        deadlines = deadlines.adding(str(number), at)
        if number % 5 == 0:
            owner = random.choice(list(plain))
            deadlines = deadlines.removing(owner, plain.pop(owner))
        if number % 7 == 0:
            now += span()
            passed, deadlines = deadlines.passing(now)
            due = sorted((at, owner) for owner, at in plain.items() if at <= now)
            assert passed == [owner for _, owner in due]
            assert deadlines.quiet_until > now
            plain = {owner: at for owner, at in plain.items() if at > now}
            passed_in_all += len(passed)

    assert passed_in_all > 2000

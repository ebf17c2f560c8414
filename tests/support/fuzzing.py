"""Property tests that are quick and seeded, unless they are asked to be otherwise.

`FUZZ_TIMES=100 FUZZ_SEED=7 pytest tests/unit/fuzz tests/integration/api/test_schemathesis.py` tries
100 times as many examples, and other ones.
"""

import os

from hypothesis import HealthCheck, Phase, given, seed, settings

TIMES = int(os.environ.get("FUZZ_TIMES", "1"))
SEED = int(os.environ.get("FUZZ_SEED", "1"))


def fuzz(examples, *, shrink=True, **strategies):
    """Like `given`. A failure that depends on what earlier examples did cannot be shrunk."""
    how = settings(
        max_examples=examples * TIMES,
        database=None,
        deadline=None,
        phases=[Phase.explicit, Phase.generate, *([Phase.shrink] if shrink else [])],
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
    )
    return lambda test: seed(SEED)(how(given(**strategies)(test)))

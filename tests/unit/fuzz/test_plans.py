"""A plan is refused by field, or comes back from storage the same, with its price to the digit."""

import json
import math
from decimal import Decimal

from hypothesis import strategies as st
from pydantic import ValidationError

from app.documents import reasons_by_field
from app.plans.model import PlanDocument
from app.plans.prices import Price
from tests.support.damage import REMOVED, any_text, damaged, mistyped
from tests.support.fuzzing import fuzz

PLAN = {
    "name": "Iron",
    "memory": 4096,
    "disk": 20480,
    "cpu": 200,
    "ports": {"count": 2, "ranges": ["25565-25600"], "adjacent": True},
    "labels": ["nvme"],
    "locations": ["eu", 2],
    "price": {"amount": "12.50", "currency": "EUR"},
    "listed": True,
}
JUNK = [REMOVED, None, True, "", " ", "\x00", "\ud800", "1e3", [], [[]], {}, -1, 0, 0.5, 10**30]

amounts = st.decimals(0, 10**13, places=2).map(str)


@fuzz(200, given=damaged(st.just(PLAN), st.sampled_from([*JUNK, math.nan, math.inf])))
def test_a_damaged_plan_is_refused_by_field_or_can_be_stored(given):
    try:
        plan = PlanDocument.model_validate(given)
    except ValidationError as refused:
        for field, reason in reasons_by_field(refused.errors()).items():
            assert field.split(".")[0] in PLAN
            assert reason
    else:
        stored = json.dumps(plan.model_dump(mode="json"), allow_nan=False, ensure_ascii=False)
        assert b"\\u0000" not in stored.encode()  # which Postgres would refuse
        assert PlanDocument.model_validate(json.loads(stored)) == plan


@fuzz(150, amount=mistyped(amounts, "0-+_ .,e\n\u0663") | any_text | st.floats() | st.integers())
def test_an_amount_is_kept_exactly_or_is_refused(amount):
    try:
        price = Price(amount=amount, currency="eur")
    except ValidationError as refused:
        assert list(reasons_by_field(refused.errors())) == ["amount"]  # noqa: PT017
    else:
        assert 0 <= price.amount == Decimal(str(amount)) < 10**12
        assert Price.model_validate(price.model_dump(mode="json")) == price

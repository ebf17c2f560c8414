"""The made-up company's plans."""

from app.plans.model import PlanDocument
from app.plans.store import PlanStore

CLIENT = "store"  # of the keys that the demo prints
LOCATIONS = ("eu", "us", "ap")


def _plan(name: str, gib: int, euros: str) -> PlanDocument:
    size = {"memory": gib * 1024, "cpu": max(100, gib * 50), "disk": gib * 5120}
    price = {"amount": euros, "currency": "EUR"}
    return PlanDocument.model_validate(
        {"name": name, **size, "locations": LOCATIONS, "price": price}
    )


PLANS = {
    "wood": _plan("Wood", 1, "3.00"),
    "stone": _plan("Stone", 2, "6.00"),
    "iron": _plan("Iron", 4, "12.00"),
    "gold": _plan("Gold", 8, "22.00"),
    "diamond": _plan("Diamond", 16, "42.00"),
}


async def publish_plans(store: PlanStore) -> None:
    for plan_id, plan in PLANS.items():
        await store.save(CLIENT, plan_id, plan, actor="demo")

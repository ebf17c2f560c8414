"""Bodies that are within every limit of size, and wrong in as many places as they can be."""

from app.strict_json import MOST_VALUES
from benchmarks.limits.stage import Stage

VALUES = MOST_VALUES - 10


def _misspelt(field: str, number: int) -> dict[str, int]:
    """Near enough to a real field that each needs a full comparison, and all different."""
    return {f"{field}{number}{nth}": 1 for nth in range(20)}


def run(stage: Stage) -> None:
    values, quote, policy = stage.scaled(VALUES), "POST /v1/quotes", "PUT /v1/admin/policy"
    unknown = {f"field{number}": 1 for number in range(values)}
    stage.measure("50,000 unknown fields", 422, quote, unknown)
    nested = {"plans": [{"egg": " ", "name": " ", "ports": unknown}]}
    stage.measure("The same, nested beside blank text", 422, quote, nested)
    plans = [_misspelt("prefer_labels" * 2, number) for number in range(stage.scaled(100))]
    stage.measure("A quote with 2,000 misspelt fields", 422, quote, {"plans": plans})
    stage.measure("A quote of 50,000 empty plans", 422, quote, {"plans": [{}] * values})
    nodes = {str(number + 1): _misspelt("overallocat", number) for number in range(values // 22)}
    stage.measure("A policy with 45,000 misspelt keys", 422, policy, {"nodes": nodes})
    wrong = {str(number + 1): {"drain": 7} for number in range(values // 2)}
    stage.measure("A policy with 25,000 wrong tables", 422, policy, {"nodes": wrong})
    scorers = {f"headroom{number}": 1 for number in range(values)}
    stage.measure(
        "A policy with 50,000 unknown scorers", 422, policy, {"placement": {"scorers": scorers}}
    )
    rule = {"kind": "node", "members": ["a"], "nodes": [{"idd": 1, "priorty": 1}] * (values // 5)}
    stage.measure("A rule with 10,000 wrong nodes", 422, "PUT /v1/admin/rules/wrong", rule)

"""The plans' figures, as the demand page shows them."""

from collections.abc import Sequence
from dataclasses import dataclass

from app.plans.model import Catalogue, Plan
from app.plans.prices import Price, total
from app.stock.statistics import PlanFigures

ROWS_SHOWN = 100


@dataclass(frozen=True, slots=True)
class PlanDemand:
    rows: list[tuple[PlanFigures, Plan | None]]  # None for a plan that has been deleted
    left_out: int
    several_clients: bool
    refused_value: list[Price]
    waiting_value: list[Price]

    @classmethod
    def of(cls, figures: Sequence[PlanFigures], catalogue: Catalogue) -> "PlanDemand":
        """The plans that lost the most orders come first."""
        ranked = sorted(
            figures, key=lambda row: (-row.refused - row.waiting, -row.sold_out_seconds, -row.sold)
        )
        return cls(
            [(row, catalogue.get(row.client, row.plan)) for row in ranked[:ROWS_SHOWN]],
            len(ranked[ROWS_SHOWN:]),
            len({row.client for row in figures}) > 1,
            total((price, 1) for row in figures for price in row.refused_value),
            total((price, 1) for row in figures for price in row.waiting_value),
        )

"""An integer program, and the one call to HiGHS."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

Terms = Iterable[tuple[int, float]]  # variables, each with its factor


class Result(NamedTuple):
    values: list[float] | None  # None if no solution was found
    is_final: bool  # whether the solver ended its search before the time limit


def total(costs: Mapping[int, float], values: Sequence[float]) -> int:
    """What a solution costs, in whole variables. The solver's values are only nearly whole."""
    return round(sum(cost * round(values[variable]) for variable, cost in costs.items()))


class IntegerProgram:
    """Variables are numbered, and none is below zero."""

    def __init__(self) -> None:
        self._most: list[float] = []
        self._whole: list[bool] = []
        self._rows: list[tuple[float, float, dict[int, float]]] = []

    def variable(self, most: float, *, whole: bool = True) -> int:
        self._most.append(most)
        self._whole.append(whole)
        return len(self._most) - 1

    def require(self, terms: Terms, *, least: float = -math.inf, most: float = math.inf) -> None:
        factors: dict[int, float] = {}
        for variable, factor in terms:
            factors[variable] = factors.get(variable, 0) + factor
        self._rows.append((least, most, factors))

    def minimise(
        self, costs: Mapping[int, float], seconds: float, start: list[float] | None = None
    ) -> Result:
        """HiGHS lets other threads run while it solves."""
        import highspy  # Only now: it costs every process that never plans time and memory.

        if seconds <= 0:
            return Result(None, is_final=False)
        model = highspy.HighsLp()
        model.num_col_, model.num_row_ = len(self._most), len(self._rows)
        model.col_cost_ = np.array([costs.get(each, 0.0) for each in range(len(self._most))])
        model.col_lower_, model.col_upper_ = [0.0] * len(self._most), self._most
        types = highspy.HighsVarType
        model.integrality_ = [types.kInteger if each else types.kContinuous for each in self._whole]
        model.row_lower_ = [least for least, _, _ in self._rows]
        model.row_upper_ = [most for _, most, _ in self._rows]
        matrix, rows = model.a_matrix_, [factors for _, _, factors in self._rows]
        matrix.format_ = highspy.MatrixFormat.kRowwise
        matrix.start_ = np.cumsum([0, *map(len, rows)]).tolist()
        matrix.index_ = [variable for row in rows for variable in row]
        matrix.value_ = [factor for row in rows for factor in row.values()]

        solver = highspy.Highs()  # type: ignore[no-untyped-call]
        solver.setOptionValue("output_flag", False)
        solver.setOptionValue("threads", 1)
        solver.setOptionValue("mip_rel_gap", 0.0)
        solver.setOptionValue("time_limit", seconds)
        solver.passModel(model)
        if start:
            solver.setSolution(len(start), np.arange(len(start), dtype=np.int32), np.array(start))
        solver.run()
        found = solver.getInfo().primal_solution_status == highspy.kSolutionStatusFeasible
        statuses = highspy.HighsModelStatus
        is_final = solver.getModelStatus() in (statuses.kOptimal, statuses.kInfeasible)
        return Result(list(solver.getSolution().col_value) if found else None, is_final)

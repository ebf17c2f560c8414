"""Figures beside their targets, as Markdown."""

import sys
from collections.abc import Iterable
from typing import NamedTuple


class Result(NamedTuple):
    measure: str
    figure: str
    target: str = ""
    met: bool = True

    def __str__(self) -> str:
        verdict = self.target and ("met" if self.met else "**missed**")
        return f"| {self.measure} | {self.figure} | {self.target} | {verdict} |"


def table(title: str, results: Iterable[Result]) -> str:
    lines = [f"| {title} | Figure | Target | |", "|---|--:|--:|---|", *map(str, results)]
    return "\n".join(lines) + "\n"


def progress(news: str) -> None:
    print(news, file=sys.stderr, flush=True)

"""The figures of one measure, and its verdicts."""

import math
import operator
from collections import defaultdict
from collections.abc import Callable
from statistics import median

from benchmarks.systems import System

Figures = dict[str, float]  # by unit

RELATIONS = {">=": operator.ge, ">": operator.gt, "<=": operator.le}


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


class Table:
    def __init__(self, cap: float = math.inf, has_targets: bool = True) -> None:
        self._has_targets = has_targets
        self._cap = cap  # stands for a wait that was given up
        self.rows: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))

    def add(self, label: str, figures: Figures) -> None:
        for unit, value in figures.items():
            self.rows[label][unit].append(value)

    def show(self) -> None:
        for label, row in self.rows.items():
            cells = "".join(f"{self._cell(values, unit):<42}" for unit, values in row.items())
            print(f"  {label:<26}{cells}".rstrip())

    def check(self, label: str, unit: str, relation: str, target: float, pick: Callable = median) -> None:
        """Judge a figure by itself; `pick` chooses it from those of the rounds."""
        if self._has_targets and label in self.rows:
            value = pick(self.rows[label][unit])
            verdict(f"{label}: {self._number(value)} {unit}", value, relation, target)

    def ratio(self, label: str, unit: str, relation: str, target: float, peers: list[System]) -> None:
        """Judge a figure against that of the best of these peers."""
        if not self._has_targets:
            return
        figures = {peer.name: self._median(peer.name, unit) for peer in peers if peer.name in self.rows}
        if label not in self.rows or not figures:
            print(f"  {'skipped':<8}{label}: no figures to compare")
            return
        best = (min if relation == "<=" else max)(figures, key=figures.__getitem__)
        value = self._median(label, unit) / figures[best]
        verdict(f"{label}: {number(value)}x {best} in {unit}", value, relation, target, "x")

    def medians(self, unit: str) -> dict[str, float]:
        return {label: self._median(label, unit) for label in self.rows}

    def _median(self, label: str, unit: str) -> float:
        return median(self.rows[label][unit])

    def _number(self, value: float) -> str:
        return f"> {number(self._cap)}" if value == math.inf else number(value)

    def _cell(self, values: list[float], unit: str) -> str:
        low, high = min(values), max(values)
        spread = f" ({self._number(low)} to {self._number(high)})" if low < high else ""
        return f"{self._number(median(values)):>9} {unit}{spread}"


def verdict(text: str, value: float, relation: str, target: float, suffix: str = "") -> None:
    word = "met" if RELATIONS[relation](value, target) else "MISSED"
    print(f"  {word:<8}{text}, target {relation} {number(target)}{suffix}")

"""Collects the figures of one measure, prints them, and checks them against targets."""

import math
import operator
from collections import defaultdict
from collections.abc import Callable
from statistics import median

Figures = dict[str, float]  # by unit

RELATIONS = {">=": operator.ge, ">": operator.gt, "<=": operator.le}


def format_number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


class Table:
    """The figures of one measure, by label and unit, with one value for each round."""

    def __init__(self, cap: float = math.inf, has_targets: bool = True) -> None:
        self._has_targets = has_targets
        self._cap = cap  # An infinite figure is a wait that timed out, and prints as this.
        self.rows: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))

    def add(self, label: str, figures: Figures) -> None:
        for unit, value in figures.items():
            self.rows[label][unit].append(value)

    def show(self) -> None:
        """Print the median and range of each figure."""
        for label, row in self.rows.items():
            cells = "".join(f"{self._cell(values, unit):<42}" for unit, values in row.items())
            print(f"  {label:<26}{cells}".rstrip())

    def check(
        self, label: str, unit: str, relation: str, target: float, pick: Callable = median
    ) -> None:
        """Print whether a figure meets its target. `pick` reduces the rounds to one value."""
        if self._has_targets and label in self.rows:
            value = pick(self.rows[label][unit])
            print_check(f"{label}: {self._format(value)} {unit}", value, relation, target)

    def check_ratio(
        self, label: str, unit: str, relation: str, target: float, baselines: list[str]
    ) -> None:
        """Print whether a figure, divided by the best of the `baselines`, meets its target."""
        if not self._has_targets:
            return
        figures = {name: self._median(name, unit) for name in baselines if name in self.rows}
        if label not in self.rows or not figures:
            print(f"  {'skipped':<8}{label}: no figures to compare")
            return
        pick_best = min if relation == "<=" else max
        best = pick_best(figures, key=figures.__getitem__)
        value = self._median(label, unit) / figures[best]
        print_check(
            f"{label}: {format_number(value)}x {best} in {unit}", value, relation, target, "x"
        )

    def medians(self, unit: str) -> dict[str, float]:
        """Return each label's median in one unit."""
        return {label: self._median(label, unit) for label in self.rows}

    def _median(self, label: str, unit: str) -> float:
        return median(self.rows[label][unit])

    def _format(self, value: float) -> str:
        return f"> {format_number(self._cap)}" if value == math.inf else format_number(value)

    def _cell(self, values: list[float], unit: str) -> str:
        low, high = min(values), max(values)
        spread = f" ({self._format(low)} to {self._format(high)})" if low < high else ""
        return f"{self._format(median(values)):>9} {unit}{spread}"


def print_check(text: str, value: float, relation: str, target: float, suffix: str = "") -> None:
    """Print a result, its target, and whether the target is met."""
    word = "met" if RELATIONS[relation](value, target) else "MISSED"
    print(f"  {word:<8}{text}, target {relation} {format_number(target)}{suffix}")

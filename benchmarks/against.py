"""The output of --against: the figures of this checkout beside those of another."""

from statistics import median

from benchmarks.table import Table, format_number

ROW = "  {:<26}{:<17}{:>10}{:>10}   {}"


def show_heading() -> None:
    print(ROW.format("", "", "this", "other", "this / other"))


def show(this: Table, other: Table) -> None:
    """Print both medians of each figure, and the median and range of its ratio in each round."""
    for label, row in this.rows.items():
        for unit, values in row.items():
            other_values = other.rows[label][unit]
            if not any(values) and not any(other_values):
                continue
            medians = format_number(median(values)), format_number(median(other_values))
            print(ROW.format(label, unit, *medians, _ratio(values, other_values)))


def _ratio(values: list[float], other_values: list[float]) -> str:
    if not all(other_values):
        return "-"
    ratios = [value / other for value, other in zip(values, other_values, strict=True)]
    spread = f" ({min(ratios):.3f} to {max(ratios):.3f})" if len(ratios) > 1 else ""
    return f"{median(ratios):.3f}{spread}"

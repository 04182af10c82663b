"""A bar chart of rates, as an SVG that follows the reader's light or dark theme."""

TITLE = "No-op jobs a second, one worker process"
NAMES = {
    "blitzq": "BlitzQ",
    "dramatiq": "Dramatiq",
    "celery": "Celery",
    "sidekiq": "Sidekiq (Ruby)",
}
WIDTH, LEFT, LONGEST, TOP, ROW = 640, 140, 410, 44, 28
STYLE = """
text { font: 14px system-ui, sans-serif; fill: #1f2328 }
.page { fill: #fff } .ours { fill: #0969da } .peer { fill: #8c959f }
@media (prefers-color-scheme: dark) {
  text { fill: #e6edf3 }
  .page { fill: #0d1117 } .ours { fill: #4493f8 } .peer { fill: #6e7681 }
}
"""


def draw(rates: dict[str, float]) -> str:
    """Return the SVG for these rates, by system, with the fastest at the top."""
    height = TOP + ROW * len(rates) + 8
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}"'
        f' viewBox="0 0 {WIDTH} {height}" role="img">',
        f"<title>{TITLE}</title>",
        f"<style>{STYLE}</style>",
        f'<rect class="page" width="{WIDTH}" height="{height}" rx="6"/>',
        f'<text x="16" y="26" style="font-weight: 600">{TITLE}</text>',
    ]
    highest = max(rates.values())
    for row, name in enumerate(sorted(rates, key=rates.__getitem__, reverse=True)):
        y = TOP + ROW * row
        length = max(round(LONGEST * rates[name] / highest), 1)
        label = NAMES.get(name, name)
        style = "peer" if name in NAMES else "ours"
        rounded = float(f"{rates[name]:.3g}")
        lines += [
            f'<text x="{LEFT - 10}" y="{y + 14}" text-anchor="end">{label}</text>',
            f'<rect class="{style}" x="{LEFT}" y="{y}" width="{length}" height="18"/>',
            f'<text x="{LEFT + length + 8}" y="{y + 14}">{rounded:,.0f}</text>',
        ]
    return "\n".join([*lines, "</svg>\n"])

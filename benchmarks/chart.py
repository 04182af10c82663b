"""A bar chart of rates, as an SVG that follows the reader's light or dark theme."""

TITLE = "No-op jobs a second, one worker process"
NAMES = {"blitzq": "BlitzQ", "dramatiq": "Dramatiq", "celery": "Celery", "sidekiq": "Sidekiq (Ruby)"}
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
    height = TOP + ROW * len(rates) + 8
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" viewBox="0 0 {WIDTH} {height}" role="img">',
        f"<title>{TITLE}</title>",
        f"<style>{STYLE}</style>",
        f'<rect class="page" width="{WIDTH}" height="{height}" rx="6"/>',
        f'<text x="16" y="26" style="font-weight: 600">{TITLE}</text>',
    ]
    for row, name in enumerate(sorted(rates, key=rates.__getitem__, reverse=True)):
        y, length = TOP + ROW * row, max(round(LONGEST * rates[name] / max(rates.values())), 1)
        lines += [
            f'<text x="{LEFT - 10}" y="{y + 14}" text-anchor="end">{NAMES.get(name, name)}</text>',
            f'<rect class="{"peer" if name in NAMES else "ours"}" x="{LEFT}" y="{y}" width="{length}" height="18"/>',
            f'<text x="{LEFT + length + 8}" y="{y + 14}">{float(f"{rates[name]:.3g}"):,.0f}</text>',
        ]
    return "\n".join([*lines, "</svg>\n"])

"""`python -m benchmarks.chart RESULTS.json CHART.svg` draws the speed table's queries a second as bars."""

import json
import sys
from html import escape
from pathlib import Path

WIDTH, LABELS, LONGEST_BAR, TOP, ROW = 720, 190, 436, 68, 30
STYLE = """
text { font: 14px system-ui, sans-serif; fill: #1f2328 }
.title { font-size: 16px; font-weight: 600 }
.note { font-size: 12px; fill: #59636e }
text.ours { font-weight: 600 }
rect { fill: #afb8c1 }
rect.ours { fill: #0969da }
rect.page { fill: #ffffff }
"""


def draw(part):
    table = part["tables"][0]
    rates = sorted(((row["rate"], name) for name, row in table["rows"].items()), reverse=True)
    height = TOP + ROW * len(rates) + 10
    note = f"{table['title']}. Median of {part['repeats']} on {part['machine']}."
    shapes = [
        f"<title>Queries a second</title><style>{STYLE}</style>",
        f'<rect class="page" width="{WIDTH}" height="{height}" rx="6"/>',
        '<text class="title" x="16" y="28">Queries a second</text>',
        f'<text class="note" x="16" y="48">{escape(note)}</text>',
    ]
    for index, (rate, name) in enumerate(rates):
        y, length = TOP + ROW * index, round(LONGEST_BAR * rate / rates[0][0])
        kind = "ours" if name.startswith("fanfold") else "peer"
        shapes += [
            f'<text class="{kind}" x="{LABELS}" y="{y + 15}" text-anchor="end">{escape(name)}</text>',
            f'<rect class="{kind}" x="{LABELS + 10}" y="{y}" width="{length}" height="20" rx="2"/>',
            f'<text class="{kind}" x="{LABELS + length + 18}" y="{y + 15}">{rate:,.0f}</text>',
        ]
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}" role="img">'
    return "\n".join([opening, *shapes, "</svg>\n"])


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    Path(sys.argv[2]).write_text(draw(json.loads(Path(sys.argv[1]).read_text())["speed"]))

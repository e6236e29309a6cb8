"""usage: chart.py BUILD_DIRECTORY > speed.svg

Draws the rates that compare.py left in the build directory. Each bar is the mean of READ and WRITE.
"""

import json
import sys
from pathlib import Path
from xml.sax.saxutils import escape

ROWS = {
    "c": [
        "Towline, adopted memory",
        "Towline, sealed memfd",
        "Towline, shared memory",
        "Towline",
        "NIXL tuned",
        "NIXL sleeping",
        "NIXL default",
    ],
    "c-tcp": ["Towline, tcp", "NIXL tuned TCP"],
}
LABELS, PANEL, BAR, ROW, TOP = 180, 290, 240, 24, 40


def text(x: float, y: float, words: str, more: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}"{more}>{escape(words)}</text>'


def draw(build: Path) -> str:
    results = {group: json.loads((build / f"bench/{group}.json").read_text()) for group in ROWS}
    most = max(rate for one in results.values() for row in one["rates"].values() for rate in row)
    parts = [
        text(
            LABELS + panel * PANEL,
            24,
            f"{blocks} blocks of {size >> 10} KiB, GB/s",
            ' font-weight="bold"',
        )
        for panel, (_, blocks, size) in enumerate(results["c"]["cases"][::2])
    ]
    y = TOP
    for group, names in ROWS.items():
        for name in names:
            rates = results[group]["rates"][name]
            colour = "#1f6fb2" if name.startswith("Towline") else "#9aa3ab"
            parts.append(text(LABELS - 8, y + 13, name, ' text-anchor="end"'))
            for panel, (read, write) in enumerate(zip(rates[::2], rates[1::2], strict=True)):
                x, rate = LABELS + panel * PANEL, (read + write) / 2
                width = BAR * rate / most
                parts.append(
                    f'<rect x="{x}" y="{y}" width="{width:.1f}" height="17" fill="{colour}"/>'
                )
                parts.append(text(x + width + 5, y + 13, f"{rate:.1f}"))
            y += ROW
        y += ROW // 2
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{LABELS + 2 * PANEL}" height="{y}"'
            ' font-family="sans-serif" font-size="13" fill="#1b1f23">',
            '<rect width="100%" height="100%" fill="white"/>',
            *parts,
            "</svg>",
        ]
    )


if __name__ == "__main__":
    print(draw(Path(sys.argv[1])))

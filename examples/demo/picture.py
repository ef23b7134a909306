"""usage: python3 examples/demo/picture.py build/specjail > docs/demo.svg

Runs the demo's second part, and draws what it printed as a terminal.
"""

import subprocess
import sys
import textwrap
from html import escape
from pathlib import Path

COLUMNS, CHARACTER_WIDTH, LINE_HEIGHT, MARGIN = 104, 7.85, 17, 14
BACKGROUND, OUTPUT = "#161b22", "#adb7c2"
STYLES = {
    "$ specjail undo": 'fill="#56d364" font-weight="bold"',
    "$ ": 'fill="#ffffff" font-weight="bold"',
    "agent> ": 'fill="#ff7b72"',
}


def draw(transcript: str) -> str:
    rows = [
        (row, next((style for start, style in STYLES.items() if line.startswith(start)), f'fill="{OUTPUT}"'))
        for line in transcript.splitlines()
        for row in textwrap.wrap(line, COLUMNS, break_on_hyphens=False)
    ]
    width, height = round(COLUMNS * CHARACTER_WIDTH) + 2 * MARGIN, len(rows) * LINE_HEIGHT + 2 * MARGIN
    texts = "".join(
        f'<text x="{MARGIN}" y="{MARGIN + 13 + index * LINE_HEIGHT}" {style} xml:space="preserve">'
        f"{escape(row, quote=False)}</text>\n"
        for index, (row, style) in enumerate(rows)
    )
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}"'
        f' viewBox="0 0 {width} {height}" font-family="Menlo, Consolas, monospace" font-size="13">\n'
        f'<rect width="100%" height="100%" rx="6" fill="{BACKGROUND}"/>\n{texts}</svg>\n'
    )


if __name__ == "__main__":
    demo = [str(Path(__file__).with_name("run.sh")), sys.argv[1], "agent"]
    print(draw(subprocess.check_output(demo, text=True)), end="")

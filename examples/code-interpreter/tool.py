"""A code interpreter as a tool for a model. usage: python3 tool.py PLOT.png

The calls in main() stand in for the model's. The sandbox's python3 needs matplotlib.
"""

from __future__ import annotations

import base64
import sys
from pathlib import Path
from typing import Any

from specjail import Sandbox

# What the model is told of the tool.
TOOL = {
    "name": "python",
    "description": "Runs Python. Variables last from call to call, and figures come back as images.",
    "input_schema": {"type": "object", "properties": {"code": {"type": "string"}}, "required": ["code"]},
}


def call_tool(sandbox: Sandbox, code: str) -> list[dict[str, Any]]:
    """The content blocks of the tool's result."""
    result = sandbox.run_code(code)
    texts = [result.stdout, result.stderr, result.value, result.error and str(result.error)]
    blocks: list[dict[str, Any]] = [{"type": "text", "text": text} for text in texts if text]
    for image in result.images:
        source = {"type": "base64", "media_type": "image/png", "data": base64.b64encode(image).decode()}
        blocks.append({"type": "image", "source": source})
    return blocks


def main(plot: Path) -> None:
    calls = [
        "import csv\nsales = {row['month']: int(row['units']) for row in csv.DictReader(open('sales.csv'))}",
        "max(sale, key=sale.get)",
        "max(sales, key=sales.get)",
        "import matplotlib.pyplot as plt\nplt.bar(list(sales), list(sales.values()))\nplt.show()",
    ]
    # The code sees none of this program's files, and has no network.
    with Sandbox(empty=True, memory_mb=1024, cpu_limit=1, timeout_sec=120) as sandbox:
        sandbox.write_file("sales.csv", "month,units\nApril,12\nMay,19\nJune,31\n")
        for code in calls:
            print(">>>", code.replace("\n", "\n... "))
            for block in call_tool(sandbox, code):
                if block["type"] == "image":
                    plot.write_bytes(base64.b64decode(block["source"]["data"]))
                print(block.get("text", f"[an image, saved as {plot}]"))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))

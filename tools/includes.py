"""Checks that includes point one way, as the table of directories in docs/architecture.md says.

usage: includes.py [ROOT]
"""

import graphlib
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

TABLE = "docs/architecture.md"
ROW = re.compile(r"^\| `src/(\w+)` \|([^|]*)\|", re.MULTILINE)
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')


def read_table(root: Path) -> dict[str, set[str]]:
    """The directories that each one stands on directly."""
    rows = ROW.findall((root / TABLE).read_text(encoding="utf-8"))
    return {name: set(re.findall(r"`(\w+)`", cell)) for name, cell in rows}


def reach(table: dict[str, set[str]]) -> dict[str, set[str]]:
    """All that each directory may include. Raises CycleError if the table has no bottom."""
    allowed: dict[str, set[str]] = {}
    for name in graphlib.TopologicalSorter(table).static_order():
        allowed[name] = {name}.union(*(allowed[below] for below in table.get(name, ())))
    return allowed


def includes(file: Path, source: Path) -> Iterator[tuple[int, str]]:
    """The line and the directory of each include that the compiler finds in `source`."""
    for number, line in enumerate(file.read_text(encoding="utf-8").splitlines(), 1):
        if match := INCLUDE.match(line):
            for start in (file.parent, source):
                header = Path(os.path.normpath(start / match[1]))
                if header.is_file() and header.is_relative_to(source):
                    yield number, header.relative_to(source).parts[0]
                    break


def problems(root: Path) -> Iterator[str]:
    source, table = root / "src", read_table(root)
    try:
        allowed = reach(table)
    except graphlib.CycleError as error:
        yield f"{TABLE}: the directories stand on each other: {', '.join(error.args[1])}"
        return
    present = {path.name for path in source.iterdir() if path.is_dir()}
    for name in sorted(present - table.keys()):
        yield f"{TABLE}: src/{name} has no row"
    for name in sorted(allowed.keys() - present):
        yield f"{TABLE}: src/{name} does not exist"
    for name in sorted(present & table.keys()):
        for file in sorted((source / name).rglob("*.[ch]")):
            for number, other in includes(file, source):
                if other not in allowed[name]:
                    yield f"{file.relative_to(root)}:{number}: {name} may not include {other}; see {TABLE}"


if __name__ == "__main__":
    found = list(problems(Path(sys.argv[1] if sys.argv[1:] else ".").resolve()))
    sys.exit("\n".join(found) or None)

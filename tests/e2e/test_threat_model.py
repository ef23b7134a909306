"""The threat model names a test for each promise, and only tests that exist."""

import re
import subprocess

import pytest

from harness import REPOSITORY

DOCS = REPOSITORY / "docs"
MODEL = (DOCS / "threat-model.md").read_text()
TEST = re.compile(r"`(\w+)::(\w+)`")
FILE = re.compile(r"\]\((\.\./tests/[^)]+)\)")


def exists(module, name):
    path = REPOSITORY / f"tests/e2e/test_{module}.py"
    return path.exists() and f"def test_{name}(" in path.read_text()


def test_each_row_names_its_tests():
    tables = re.findall(r"(?:^\|.*\n)+", MODEL, re.M)
    cells = {row: row.split("|")[-2] for table in tables for row in table.splitlines()[2:]}
    assert cells
    assert [row for row, cell in cells.items() if not (TEST.search(cell) or FILE.search(cell))] == []


def test_the_tests_that_it_names_exist():
    # The one that is missing is the example which explains the notation.
    assert [test for test in TEST.findall(MODEL) if not exists(*test)] == [("view", "x")]
    assert [path for path in FILE.findall(MODEL) if not (DOCS / path).exists()] == []


def test_under_12000_lines_read_hostile_input_unconfined():
    table = MODEL.split("\n### Unconfined\n")[1].split("\n## ")[0]
    cells = [row.split("|")[2] for row in table.splitlines() if row.startswith("|")]
    patterns = " ".join(re.findall(r"`([^`]+)`", " ".join(cells)))
    command = ["bash", "-c", f"cat {patterns}"]
    text = subprocess.run(command, cwd=REPOSITORY / "src", capture_output=True, check=True).stdout
    stated = int(re.search(r"About ([\d,]+) lines", table)[1].replace(",", ""))
    assert stated == pytest.approx(text.count(b"\n"), rel=0.03) and text.count(b"\n") < 12000


def test_the_table_of_processes_has_every_role():
    roles = re.findall(r'^ +\{"([a-z-]+)"', (REPOSITORY / "src/helper/roles.c").read_text(), re.M)
    table = (DOCS / "architecture.md").read_text().split("\n## Processes\n")[1].split("\n## ")[0]
    assert roles and [role for role in roles if f"`{role}`" not in table] == []

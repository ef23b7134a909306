"""Each promise of the threat model has tests in threat_model.yaml, and those exist."""

import re
import subprocess

import pytest
import yaml

from harness import REPOSITORY

DOCS = REPOSITORY / "docs"
TESTS = REPOSITORY / "tests/e2e"
CASES = yaml.safe_load((TESTS / "threat_model.yaml").read_text())


def section(page, heading):
    return (DOCS / page).read_text().split(f"# {heading}\n")[1].split("\n#")[0]


def column(text, number):
    return [row.split("|")[number + 1].strip() for row in text.splitlines() if row.startswith("|")][2:]


def exists(test):
    file, _, name = test.partition("::")
    return (TESTS / file).is_file() and (not name or f"def {name}(" in (TESTS / file).read_text())


def test_the_page_and_the_cases_have_the_same_subjects():
    promises = re.findall(r"^\d+\. (?:\*\*(.+?)\.?\*\*)?", section("threat-model.md", "Promises"), re.M)
    assert promises == list(CASES["Promises"])
    for heading in ("What is defended", "Unconfined"):
        assert column(section("threat-model.md", heading), 0) == list(CASES[heading])


def test_each_subject_has_tests_that_exist():
    subjects = [cases for part in CASES.values() for cases in part.values()]
    assert all(cases and all(case["tests"] for case in cases) for cases in subjects)
    assert [test for cases in subjects for case in cases for test in case["tests"] if not exists(test)] == []
    assert not exists("test_view.py::test_x") and not exists("../fuzz/fuzz_x.c")


def test_under_12000_lines_read_hostile_input_unconfined():
    table = section("threat-model.md", "Unconfined")
    patterns = " ".join(re.findall(r"`([^`]+)`", " ".join(column(table, 1))))
    command = ["bash", "-c", f"cat {patterns}"]
    text = subprocess.run(command, cwd=REPOSITORY / "src", capture_output=True, check=True).stdout
    stated = int(re.search(r"About ([\d,]+) lines", table)[1].replace(",", ""))
    assert stated == pytest.approx(text.count(b"\n"), rel=0.03) and text.count(b"\n") < 12000


def test_the_table_of_processes_has_every_role():
    roles = re.findall(r'^ +\{"([a-z-]+)"', (REPOSITORY / "src/helper/roles.c").read_text(), re.M)
    table = section("architecture.md", "Processes")
    assert roles and [role for role in roles if f"`{role}`" not in table] == []

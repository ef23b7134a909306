"""For the tests of the Python package: the package itself, and fixtures that have it use a test's box."""

import os
import re
import sys
import textwrap

import pytest

from harness import PATIENCE, PYTHON, REPOSITORY, SPECJAIL

PACKAGE = REPOSITORY / "python"
OLDEST_PYTHON = REPOSITORY / ".tools/python39/bin/python3"
sys.path.insert(0, str(PACKAGE))

import specjail  # noqa: E402


@pytest.fixture(name="inside", autouse=True)
def inside_fixture(box, monkeypatch):
    box.env |= {"SPECJAIL_BIN": SPECJAIL, "PYTHONPATH": str(PACKAGE), "PYTHONDONTWRITEBYTECODE": "1"}
    for name in set(os.environ) - {"PYTEST_CURRENT_TEST"}:
        monkeypatch.delenv(name)
    for name, value in box.env.items():
        monkeypatch.setenv(name, str(value))
    monkeypatch.chdir(box.workspace)


@pytest.fixture(name="opened")
def opened_fixture(box, inside):
    with specjail.Sandbox(sandbox=box.sandbox, timeout_sec=PATIENCE) as sandbox:
        yield sandbox
    assert not box.leftovers()


def script(box, text, python=PYTHON, **options):
    done = box.call(python, "-X", "dev", "-W", "error", "-c", textwrap.dedent(text), **options)
    # Under -X dev, asyncio reports any step that takes 0.1 s, as one does on a busy machine.
    complaints = re.sub(r"(?m)^Executing <.* took [\d.]+ seconds\n", "", done.stderr)
    assert (done.returncode, complaints) == (0, "")
    return done.stdout

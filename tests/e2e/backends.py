"""The three back ends, and what a test box needs to run on each."""

import pytest

import machines
from harness import RUNSC

KINDS = "process", "gvisor", "microvm"


def contract_cases(always):
    """Every back end. Those with a kernel of their own are left to --full, unless `always`."""
    return [
        pytest.param(kind, marks=[pytest.mark.full] * (kind != "process" and not always)) for kind in KINDS
    ]


def prepare(box):
    """Makes `box.sandbox` usable in this box, or skips the test."""
    if box.sandbox == "gvisor" and not RUNSC:
        pytest.skip("runsc is not installed")
    if box.sandbox == "microvm":
        machines.use_shared_cache(box)

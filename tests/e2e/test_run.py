"""The life of one command: its exit status, and the host left as it was."""

import pytest

from harness import snapshot


@pytest.mark.parametrize("code", [0, 1, 42, 255])
@pytest.mark.contract
def test_exit_code_is_the_commands_own(box, code):
    report = box.run(f"exit {code}")
    assert (report.status, report["outcome"], report["exit_code"]) == (code, "exited", code)


@pytest.mark.contract(always=True)
def test_changes_stay_off_the_host(box):
    box.write("old", "old\n")
    box.write("gone", "gone\n")
    before = snapshot(box.workspace, times=True)
    report = box.run("echo more >> old; rm gone; echo new > new; cat old")
    assert report["stdout"] == "old\nmore\n"
    assert report.kinds == {"old": "modified", "gone": "deleted", "new": "added"}
    assert report["disposition"] == "discarded"
    assert snapshot(box.workspace, times=True) == before
    assert box.leftovers() == []


@pytest.mark.root
@pytest.mark.contract(always=True)
def test_root_can_run_a_command(box):
    assert box.output("echo hello > file; cat file") == "hello\n"

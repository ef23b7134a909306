"""Mixed runs under kill -9 leave nothing behind, and no workspace half committed. See soak.py."""

import json
import os
from pathlib import Path

import pytest

from harness import PYTHON, wait_for
from limits import has_cgroup_v1, own_cgroups
from soak import KINDS

SOAK = Path(__file__).with_name("soak.py")


def mounts_below(top):
    return [line for line in Path("/proc/self/mountinfo").read_text().splitlines() if str(top) in line]


def soak(box, count, width, cgroups=()):
    top = box.top / "soak"
    done = box.call(
        PYTHON, "-B", SOAK, top, box.sandbox, str(count), str(width), *cgroups, timeout=None, stderr=None
    )
    assert done.returncode == 0
    tally = json.loads(done.stdout)
    print(tally)
    assert sum(tally[kind] for kind in set(KINDS)) == count
    assert tally["hit"] and tally["landed"]

    env = {"HOME": top / "home", "SPECJAIL_SCRATCH_DIR": top / "scratch"}
    state = top / box.state.relative_to(box.top)
    assert box.cli("discard", "--all", env=env).returncode == 0
    wait_for(lambda: box.output("true", env=env) == "" and not os.listdir(top / "scratch"), "a sweep")
    assert json.loads(box.cli("list", "--json", env=env).stdout) == []
    assert [*state.glob("journal/*"), *state.glob("runs/*"), *top.glob("home/*/.specjail-*")] == []
    assert mounts_below(top) == []


@pytest.fixture
def cgroups(box):
    """The soak's own, so that whatever is found below them is its."""
    if not has_cgroup_v1():
        pytest.skip("this machine has no writable cgroup v1 controllers")
    made = sorted({own_cgroups()[name] / box.top.name for name in ("memory", "cpu", "pids")})
    for cgroup in made:
        cgroup.mkdir()
    yield made
    for cgroup in made:
        for directory, _, _ in os.walk(cgroup, topdown=False):
            os.rmdir(directory)


def sizes(quick, full):
    marked = pytest.param(full, 50, marks=pytest.mark.full, id="full")
    return pytest.mark.parametrize("count, width", [pytest.param(quick, 10, id="quick"), marked])


@sizes(108, 10_000)
def test_nothing_is_left_and_nothing_is_half_committed(box, request, count, width):
    soak(box, request.config.getoption("--soak") or count, width)


@pytest.mark.full
@pytest.mark.parametrize(
    "sandbox, count, width", [("gvisor", 108, 5), ("microvm", 27, 2)], indirect=["sandbox"]
)
def test_the_same_on_another_kernel(box, request, count, width):
    soak(box, request.config.getoption("--soak") or count, width)


@pytest.mark.root
@sizes(72, 1000)
def test_no_cgroup_is_left(box, request, cgroups, count, width):
    assert "cgroup" in json.dumps(box.run("true", "--memory", "1G")["layers"])
    soak(box, request.config.getoption("--soak") or count, width, cgroups)
    assert [path for cgroup in cgroups for path in cgroup.iterdir() if path.is_dir()] == []

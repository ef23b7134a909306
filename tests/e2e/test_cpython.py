"""CPython's tests of the operating system's interface: each that passes bare must pass jailed.

cpython_differences.yaml has the exceptions. One that is listed there and passes is a failure too.
"""

import fcntl
import json
import os
import socket
from fnmatch import fnmatchcase
from pathlib import Path

import pytest
import yaml

import cpython_runner
import pages
from harness import REPOSITORY
from sealed import sealed

# Left by tools/cpython-tests.sh.
SUITE = REPOSITORY / ".tools/cpython"
RUNNER = ["/usr/bin/python3.11", "-B", cpython_runner.__file__, str(SUITE)]
DIFFERENCES = yaml.safe_load(Path(__file__).with_name("cpython_differences.yaml").read_text())
# Each module, and the fewest of its tests that must pass bare for the comparison to mean something.
MODULES = {
    "os": 230,
    "posix": 110,
    "shutil": 120,
    "fcntl": 8,
    "mmap": 30,
    "tempfile": 90,
    "pathlib": 280,
    "pty": 5,
    "signal": 40,
    "subprocess": 250,
    "socket": 400,
}
# These would ask a name server about names that are not this machine's.
LEFT_OUT = "test_socket.*.test_host_resolution_bad_address", "test_socket.*.test_idna"
# Emulation is slow. These repeat another class, are stress tests, or have a short deadline.
NOT_EMULATED = (
    *("*.ProcessTestCaseNoPoll.*", "*.TestPosixSpawnP.*", "*.Bytes*alkTests.*", "test_pathlib.PathTest.*"),
    *("*_many_open_files", "*.test_fd_leak", "test_signal.StressTest.*"),
    *("*.test_check_output_timeout", "*.test_run_with_shell_timeout_and_capture_output"),
)
# Only these run sealed when bare: that takes a user namespace, which would hide differences in owners.
USE_NETWORK = "test_socket.*", "test_os.TestSendfile.*"
# Some of the tests race against a clock, so an unexpected outcome must come this many times.
TRIES = 3
MODULE_PATIENCE = 3600


def matches(name, patterns):
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def outcomes(box, names, start):
    """Maps each name to its outcome and the details. A test that ends the runner costs only itself."""
    found = {}
    while left := [name for name in names if name not in found]:
        box.write("names", "\n".join(left))
        done = start([*RUNNER, "run", "names"], timeout=MODULE_PATIENCE)
        lines = [line for line in done.stdout.splitlines() if line.startswith(cpython_runner.MARK)]
        records = [json.loads(line.removeprefix(cpython_runner.MARK)) for line in lines]
        found |= {name: (outcome, detail) for name, outcome, detail in records}
        if records and records[-1][1] == "started":
            found[records[-1][0]] = "died", f"exit {done.returncode}: {done.stderr[-1500:]}"
        else:
            assert done.returncode == 0, done.stderr[-3000:]
            found |= {name: ("not run", "its class was not set up") for name in left if name not in found}
    return found


def run_bare(box, module, chosen):
    hosts = box.write(box.outside / "hosts", f"127.0.0.1 localhost {socket.gethostname()}\n::1 localhost\n")
    resolver = box.write(box.outside / "resolv.conf", "nameserver 127.0.0.1\n")
    seal = sealed({"/etc/hosts": hosts, "/etc/resolv.conf": resolver})
    listed = box.call(*seal, *RUNNER, "list", f"test_{module}")
    assert listed.returncode == 0, listed.stderr
    names = [name for name in listed.stdout.split() if matches(name, chosen) and not matches(name, LEFT_OUT)]
    networked = [name for name in names if matches(name, USE_NETWORK)]
    local = [name for name in names if name not in networked]
    found = outcomes(box, networked, lambda words, **options: box.call(*seal, *words, **options))
    found |= outcomes(box, local, lambda words, **options: box.call(*words, **options))
    passing = [name for name in names if found[name][0] == "passed"]
    assert len(passing) >= MODULES[module] or chosen != ["*"]
    return passing


@pytest.fixture
def passing_bare(box, module, tmp_path_factory, pytestconfig):
    """Found once for all back ends, whichever worker runs them."""
    if not SUITE.exists():
        pytest.skip("tools/cpython-tests.sh has not fetched Debian's libpython3.11-testsuite")
    shared = tmp_path_factory.getbasetemp()
    shared = shared.parent if "PYTEST_XDIST_WORKER" in os.environ else shared
    with open(shared / f"cpython-{module}", "a+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.seek(0)
        names = file.read().split()
        if not names:
            names = run_bare(box, module, pytestconfig.getoption("--cpython").split(","))
            file.write("\n".join(names))
    if not names:
        pytest.skip("--cpython matches none of this module's tests that pass bare")
    return names


@pytest.mark.full
@pytest.mark.contract
@pytest.mark.parametrize("module", MODULES)
def test_what_passes_bare_passes_jailed(box, module, passing_bare):
    def start(words, **options):
        return box.stream(words, "--read", SUITE, "--read", cpython_runner.__file__, **options)

    listed = DIFFERENCES[box.sandbox]
    differing = [pattern for entry in listed for pattern in entry["tests"]]
    unsteady = [pattern for entry in listed if entry.get("unsteady") for pattern in entry["tests"]]
    left_out = [*unsteady, *NOT_EMULATED] if box.sandbox == "microvm" else unsteady
    surprises = [name for name in passing_bare if not matches(name, left_out)]
    for attempt in range(TRIES):
        found = outcomes(box, surprises, start)
        surprises = [name for name in surprises if (found[name][0] == "passed") == matches(name, differing)]
        if attempt == 0:
            passed = sum(outcome == "passed" for outcome, _ in found.values())
            print(f"{module}: {len(passing_bare)} pass bare, {passed} at once jailed; again: {surprises}")
    if surprises:
        lines = [f"{name}: {found[name][0]}\n{found[name][1]}" for name in surprises]
        pytest.fail("\n".join(["Not as cpython_differences.yaml has it:", *lines]), pytrace=False)


def test_the_manual_lists_the_same_differences():
    heading = ["CPython's tests", "Back ends", "Cause"]
    (rows,) = [
        rows for page in pages.DOCS for first, *rows in pages.tables(page.read_text()) if first == heading
    ]
    in_manual = {
        (kind.strip("`"), pattern.strip("`"), cause)
        for patterns, kinds, cause in rows
        for pattern in patterns.split(", ")
        for kind in kinds.split(", ")
    }
    assert in_manual == {
        (kind, pattern, entry["cause"])
        for kind, entries in DIFFERENCES.items()
        for entry in entries
        for pattern in entry["tests"]
    }

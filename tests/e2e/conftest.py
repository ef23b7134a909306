import os
import signal
import tempfile
from pathlib import Path

import pytest

import backends
from harness import Box, remove_tree
from internet import Internet

pytest.register_assert_rewrite("commits", "faults")

# A background job or nohup has the tests ignore these, and specjail would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
signal.signal(signal.SIGQUIT, signal.SIG_DFL)

# What --quick runs: each layer of the jail, the commit, and each interface.
QUICK = {
    *("canaries", "landlock", "masks", "net_refusals", "run", "syscalls", "view", "helpers", "hints"),
    *("commit", "conflicts", "kept", "patch", "summary", "undo", "gate", "policy_sources"),
    *("checkpoints", "exec", "open", "open_refresh", "hook", "hook_run", "mcp", "report", "serve", "usage"),
    *("includes", "links", "threat_model"),
}


def pytest_ignore_collect(collection_path, config):
    name = collection_path.stem
    if config.getoption("--quick") and name.startswith("test_") and name.removeprefix("test_") not in QUICK:
        return True
    return None


def pytest_generate_tests(metafunc):
    marker = metafunc.definition.get_closest_marker("contract")
    if marker and not metafunc.config.getoption("--sandbox"):
        metafunc.parametrize("sandbox", backends.contract_cases(marker.kwargs.get("always")), indirect=True)


def slow_items(config, items):
    """Those marked `full`, and on gVisor and the micro-VM all but the first case of each contract."""
    seen = set()
    for item in items:
        is_contract = item.get_closest_marker("contract") and not config.getoption("--sandbox")
        sandbox = item.callspec.params["sandbox"] if is_contract else "process"
        case = item.path, item.originalname, sandbox
        if item.get_closest_marker("full") or (
            sandbox != "process" and (config.getoption("--quick") or case in seen)
        ):
            yield item
        else:
            seen.add(case)


def is_left_out(item):
    """Emulation is slow, so a contract can choose the cases that the micro-VM takes."""
    marker = item.get_closest_marker("contract")
    chooses = marker and marker.kwargs.get("in_microvm")
    case = item.callspec.params if hasattr(item, "callspec") else {}
    return chooses and case.get("sandbox") == "microvm" and not chooses(case)


def pytest_collection_modifyitems(config, items):
    items[:] = [item for item in items if not is_left_out(item)]
    if not config.getoption("--full"):
        slow = set(slow_items(config, items))
        config.hook.pytest_deselected(items=list(slow))
        items[:] = [item for item in items if item not in slow]
    for item in items:
        if item.get_closest_marker("root") and os.geteuid() != 0:
            item.add_marker(pytest.mark.skip(reason="the tests were not started by root"))


@pytest.fixture
def sandbox(request):
    return getattr(request, "param", request.config.getoption("--sandbox") or "process")


@pytest.fixture
def box(request, sandbox):
    # Root trusts no directory below one that others can write, and /var/tmp is private inside the jail.
    top = Path(tempfile.mkdtemp(prefix="specjail-test-", dir=Path.home() if os.geteuid() else "/var/lib"))
    top.chmod(0o755)
    box = Box(top.resolve(), sandbox)
    request.addfinalizer(lambda: remove_tree(top))
    backends.prepare(box)
    yield box
    box.stop()
    # What a killed specjail left names its cgroups, which only the next run removes.
    if os.geteuid() == 0 and box.leftovers():
        box.cli("run", "--workspace", box.outside, "--", "true", cwd="/")


@pytest.fixture
def internet(box):
    internet = Internet(box)
    yield internet
    internet.close()

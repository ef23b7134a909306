"""pytest reads options only from a conftest.py that it finds before it has looked at `testpaths`."""


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="also run the slow tests")
    parser.addoption("--quick", action="store_true", help="run only the core, on the process back end")
    parser.addoption("--sandbox", help="run every test on this back end, and on no other")
    parser.addoption("--git-seeds", metavar="FIRST-LAST", help="the sequences that test_git_model.py runs")
    parser.addoption("--cpython", default="*", metavar="PATTERN,…", help="which of CPython's tests to run")
    parser.addoption("--soak", type=int, metavar="COUNT", help="the number of runs in each soak")


def pytest_report_teststatus(report, config):
    """--full takes an hour, so it shows a failure at once."""
    if report.failed and report.when == "call" and config.getoption("--full"):
        return "failed", f"\nFAILED {report.nodeid}\n{report.longreprtext}\n", "FAILED"
    return None

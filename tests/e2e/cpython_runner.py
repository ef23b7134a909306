"""Runs CPython's own tests from DIRECTORY: `DIRECTORY list MODULE`, or `DIRECTORY run FILE-OF-NAMES`.

It prints a record as each test starts and ends, so one that hangs or ends the process is known by name.
"""

import faulthandler
import json
import os
import socket
import sys
import unittest
from pathlib import Path

MARK = "cpython-test:"
HANG_SECONDS = 150
# test_socket probes these families on import, and skips what it does not find. Some cross network namespaces.
OTHER_FAMILIES = "IOCTL_VM_SOCKETS_GET_LOCAL_CID", "AF_QIPCRTR", "AF_BLUETOOTH", "AF_TIPC", "PF_CAN", "PF_RDS"


def say(name, outcome, detail=""):
    os.write(1, f"\n{MARK}{json.dumps([name, outcome, detail[-1500:]])}\n".encode())


def name_of(test):
    return test.id().removeprefix("test.")


def flatten(suite):
    for test in suite:
        yield from flatten(test) if isinstance(test, unittest.TestSuite) else [test]


def load(module):
    return flatten(unittest.defaultTestLoader.loadTestsFromName(f"test.{module}"))


class Result(unittest.TestResult):
    def startTest(self, test):  # noqa: N802
        super().startTest(test)
        self.errors, self.failures, self.skipped, self.unexpectedSuccesses = [], [], [], []
        say(name_of(test), "started")
        faulthandler.dump_traceback_later(HANG_SECONDS, exit=True, file=2)

    def stopTest(self, test):  # noqa: N802
        faulthandler.cancel_dump_traceback_later()
        super().stopTest(test)
        skips = [reason for skipped, reason in self.skipped if skipped is test]
        if not self.wasSuccessful():
            say(name_of(test), "failed", "".join(text for _, text in self.errors + self.failures))
        else:
            say(name_of(test), "skipped" if skips else "passed", "".join(skips))


def main(verb, argument):
    from test import support

    support.use_resources = []
    support.verbose = 0
    for name in OTHER_FAMILIES:
        vars(socket).pop(name, None)
    if verb == "list":
        print(*map(name_of, load(argument)), sep="\n")
        return
    names = set(Path(argument).read_text().split())
    modules = sorted({name.partition(".")[0] for name in names})
    unittest.TestSuite(test for module in modules for test in load(module) if name_of(test) in names)(
        Result()
    )


if __name__ == "__main__":
    sys.path[0] = sys.argv.pop(1)
    main(*sys.argv[1:])

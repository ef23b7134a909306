"""Namespaces of a test's own, in which it can serve, dial and mount without the host noticing."""

import os
import shlex

import pytest

from harness import REPOSITORY, SPECJAIL

# For `mounts`: puts a build in specjail's place whose jail and helpers take LD_PRELOAD.
WITH_PRELOAD = {SPECJAIL: REPOSITORY / "build/specjail-dynamic"}


def sealed(mounts=None):
    """The words that start a program with only a loopback for its network.

    `mounts` maps each place to the file or directory that is bound over it, in order. An ordinary user stays
    itself, and the program gets none of the capabilities that the set-up needed.
    """
    steps = ["ip link set lo up"]
    steps += [
        shlex.join(["mount", "--bind", str(what), str(where)]) for where, what in (mounts or {}).items()
    ]
    if os.geteuid() == 0:
        return ["unshare", "--net", "--mount", "sh", "-ec", "; ".join([*steps, 'exec "$@"']), "sealed"]
    script = "; ".join([*steps, 'exec setpriv --inh-caps -all --ambient-caps -all "$@"'])
    return ["unshare", "--map-current-user", "--keep-caps", "--net", "--mount", "sh", "-ec", script, "sealed"]


def stand_in(box, place, mode=0o755):
    """Makes an empty directory to be bound over `place`."""
    if not os.path.isdir(place) or REPOSITORY.is_relative_to(place) or box.top.is_relative_to(place):
        pytest.skip(f"{place} is missing, or holds the checkout or the home, so it cannot be covered")
    directory = box.top / ("stand-in" + place.replace("/", "-"))
    directory.mkdir()
    directory.chmod(mode)
    return directory

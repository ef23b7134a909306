"""What ./dev says that it needs, on mocks of other distributions, and what specjail loads on this one."""

import re
from collections import defaultdict
from pathlib import Path

import pytest

from harness import REPOSITORY, SPECJAIL
from sealed import sealed

ALL = '"${BUILD_PACKAGES[@]}" "${TEST_PACKAGES[@]}" "${FULL_TEST_PACKAGES[@]}" "${LINT_PACKAGES[@]}"'


def need(box, release, packages, **programs):
    """Asks for packages under that os-release, with shell text standing in for each of the programs."""
    for name, text in programs.items():
        box.write(box.outside / name.replace("_", "-"), f"#!/bin/sh\n{text}\n", 0o755)
    under = sealed({"/etc/os-release": box.write("os-release", release)})
    script = f"set -euo pipefail; PATH={box.outside}:$PATH; . tools/packages.sh; need {packages}"
    done = box.call(*under, "bash", "-c", script, cwd=REPOSITORY)
    assert done.returncode == 0, done.stderr
    return done.stderr


@pytest.mark.parametrize(
    "release, advice",
    [
        ("ID=fedora", "run: dnf install glibc-devel glibc-static jansson-devel clang-tools-extra\n"),
        ('ID=rocky\nID_LIKE="rhel centos fedora"', "run: dnf install glibc-devel "),
        ("ID=arch", "run: pacman -S --needed glibc jansson clang\n"),
        ("ID=gentoo", "of Debian's gcc libc6-dev libjansson-dev clang-format clang-tidy\n"),
    ],
)
def test_it_names_what_is_missing(box, release, advice):
    packages = "gcc libc6-dev libjansson-dev clang-format clang-tidy dash:sh"
    assert advice in need(box, release, packages, rpm='[ "$3" = gcc ]', pacman='[ "$2" = gcc ]')


def test_it_is_silent_when_nothing_is_missing(box):
    assert need(box, "ID=arch", '"${BUILD_PACKAGES[@]}"', pacman="true") == ""


def test_every_library_and_module_has_another_name(box):
    names = need(box, "ID=arch", ALL, pacman="false").splitlines()[-1].split()
    assert "jansson" in names
    assert [name for name in names if re.search("-dev$|^python3-", name)] == []


def test_on_ubuntu_it_installs_what_apt_offers(box):
    said = need(
        box,
        "ID=ubuntu\nID_LIKE=debian",
        "gcc runsc",
        sudo='exec "$@"',
        dpkg_query="false",
        apt_get=f'echo "$*" >>{box.workspace}/calls',
        apt_cache='[ "$2" = gcc ] && echo "  Candidate: 4:13.2.0" || echo "  Candidate: (none)"',
    )
    assert box.read("calls").endswith("install -y --no-install-recommends gcc\n")
    assert "apt offers no runsc" in said


def ambiguous_functions(box, soname):
    """The names for which a library has different code in different versions, with those versions."""
    path = box.call("cc", f"-print-file-name={soname}").stdout.strip()
    listing = box.call("nm", "--dynamic", "--defined-only", path)
    assert listing.returncode == 0, listing.stderr
    found = defaultdict(dict)
    for address, name, version in re.findall(r"(?m)^(\w+) \w (\w+)@+(\S+)$", listing.stdout):
        found[name][version] = address
    return {name: set(versions) for name, versions in found.items() if len(set(versions.values())) > 1}


def test_a_function_with_several_versions_is_not_loaded_by_its_name_alone(box):
    """dlsym() would take the newest, whose arguments may not be those that the header gave us."""
    program = Path(SPECJAIL).read_bytes()
    loaded = {name.decode() for name in re.findall(rb"(lib[a-z0-9-]+\.so(?:\.\d+)+)\0", program)}
    loaded -= set(re.findall(r"NEEDED +(\S+)", box.call("objdump", "-p", SPECJAIL).stdout))
    assert {"libarchive", "libcares", "libcrypto", "libgit2"} <= {name.split(".")[0] for name in loaded}
    assert "glob" in ambiguous_functions(box, "libc.so.6")
    for soname in loaded:
        # Those of libfuse are loaded in a stated version.
        stated = "FUSE_3.0" if soname.startswith("libfuse3.") else None
        unsure = [
            name for name, versions in ambiguous_functions(box, soname).items() if stated not in versions
        ]
        assert [name for name in unsure if f"{name}\0".encode() in program] == [], soname

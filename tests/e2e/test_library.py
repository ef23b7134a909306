"""libspecjail, from C programs that are built as a user would build them."""

import os
import re
import shutil
import subprocess

import pytest

from harness import PATIENCE, REPOSITORY, SPECJAIL, wait_for
from test_race import sleepers, unique_time

BUILD = REPOSITORY / "build"
HEADER = REPOSITORY / "include/specjail.h"
STRICT = ["-Wall", "-Wextra", "-Werror"]
# When root starts the tests, the invented user has a copy of the checkout that cannot be installed.
owns_the_build = os.geteuid() != 0 and (BUILD / "build.ninja").exists()
as_builder = (lambda test: test) if owns_the_build else pytest.mark.root


def output(*argv, **options):
    return subprocess.check_output(argv, text=True, timeout=PATIENCE, **options)


def build_cases(directory, library, *flags):
    source = REPOSITORY / "tests/e2e/library_cases.c"
    program = directory / "cases"
    linking = [f"-L{library}", "-lspecjail", "-pthread"]
    output("cc", "-D_GNU_SOURCE", f"-I{HEADER.parent}", *flags, source, "-o", program, *linking)
    return program


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    return build_cases(tmp_path_factory.mktemp("library"), BUILD)


def environment(box, **more):
    hidden = box.write(box.outside / "hidden")
    return {"LD_LIBRARY_PATH": BUILD, "SANDBOX": box.sandbox, "REAL": SPECJAIL, "HIDDEN": hidden} | more


def check(box, *argv, **more):
    done = box.call(*argv, env=environment(box, **more))
    assert (done.returncode, done.stdout, done.stderr) == (0, "", ""), done.stderr
    assert box.leftovers() == []


@pytest.mark.contract
def test_the_life_of_a_sandbox(box, cases):
    check(box, cases, "life")
    assert (os.listdir(box.workspace), box.read("a")) == (["a"], "one\n")


@pytest.mark.parametrize("case", ["errors", "sizes", "manners", "daemon"])
def test_case(box, cases, case):
    box.bare("git init -q")
    check(box, cases, case)


@pytest.mark.parametrize(
    ("sanitizer", "names"),
    [
        ("thread", ["threads"]),
        pytest.param("address,undefined", ["threads", "life", "manners"], marks=pytest.mark.full),
    ],
)
def test_under_a_sanitizer(box, sanitizer, names):
    directory = REPOSITORY / "src/lib"
    sources = re.findall(r"'(\S+\.c)'", (directory / "meson.build").read_text())
    flags = [f"-fsanitize={sanitizer}", "-fno-sanitize-recover=all"]
    defines = ["-D_GNU_SOURCE", *(f'-DSPECJAIL_{name}="x"' for name in ("VERSION", "LIBDIR", "BINDIR"))]
    linking = ["-ffunction-sections", "-Wl,--gc-sections,--version-script=specjail.map", "-ljansson"]
    library = ["-shared", "-fPIC", "-o", box.outside / "libspecjail.so"]
    output("cc", *flags, *defines, "-I..", f"-I{HEADER.parent}", *library, *sources, *linking, cwd=directory)
    program = build_cases(box.outside, box.outside, *flags)
    for name in names:
        # The sanitizers can collide with the randomised addresses of newer kernels.
        check(box, "setarch", "-R", program, name, LD_LIBRARY_PATH=box.outside, SPECJAIL_BIN=SPECJAIL)
        (box.workspace / "a").unlink(missing_ok=True)


def test_the_sandbox_ends_with_its_owner(box, cases):
    seconds = unique_time(box)
    owner = box.spawn(
        cases, "hold", f"touch a; setsid sleep {seconds} & sleep {seconds}", env=environment(box)
    )
    wait_for(lambda: len(sleepers(seconds)) == 2, "the command")
    owner.kill()
    wait_for(lambda: not sleepers(seconds) and not box.leftovers(), "the sandbox to end")
    assert os.listdir(box.workspace) == []


def test_where_the_executable_is_looked_for(box, cases):
    log = box.outside / "log"
    for name in "option", "variable", "path":
        script = f'#!/bin/sh\necho {name} >{log}\nexec {SPECJAIL} "$@"\n'
        box.write(box.outside / name / "specjail", script, 0o755)
    shutil.copy(BUILD / "libspecjail.so.1", box.outside)

    def used(*arguments, **more):
        log.write_text("companion")
        check(box, cases, "open", *arguments, PATH=f"{box.outside}/path:/usr/bin:/bin", **more)
        return log.read_text().strip()

    named = box.outside / "variable/specjail"
    assert used(box.outside / "option/specjail", SPECJAIL_BIN=named) == "option"
    assert used(SPECJAIL_BIN=named) == "variable"
    assert used() == "companion"
    assert used(LD_LIBRARY_PATH=box.outside) == "path"
    box.write("specjail", "#!/bin/sh\ntouch ran\n", 0o755)
    done = box.call(cases, "open", env={"LD_LIBRARY_PATH": box.outside, "PATH": ".:"})
    assert "set SPECJAIL_BIN" in done.stderr and not (box.workspace / "ran").exists()
    check(box, cases, "not_found", LD_LIBRARY_PATH=box.outside, PATH=".:")


def test_it_exports_the_header_and_nothing_else():
    library = BUILD / "libspecjail.so"
    declared = set(re.findall(r"^(?!typedef)\w.*?(specjail_\w+)\(", HEADER.read_text(), re.MULTILINE))
    exported = {line.split()[-1] for line in output("nm", "-D", "--defined-only", library).splitlines()}
    assert exported == {f"{name}@@SPECJAIL_1" for name in declared} | {"SPECJAIL_1"}
    assert "[libspecjail.so.1]" in output("readelf", "-d", library)
    imported = set(re.findall(r" U _*(\w+?)(?:_chk)?(?:@|$)", output("nm", "-D", library), re.MULTILINE))
    assert "posix_spawnp" in imported
    rude = (
        "exit abort assert_fail printf fprintf puts perror stderr signal sigaction fork unshare setenv chdir"
    )
    assert not imported & {*rude.split(), "fputs", "fwrite"}
    manual = (REPOSITORY / "docs/api.md").read_text()
    assert [name for name in declared if name not in manual] == []


@as_builder
def test_what_is_installed_builds_the_example(box):
    output("meson", "install", "-C", BUILD, "--no-rebuild", "--destdir", box.outside)
    (description,) = box.outside.rglob("specjail.pc")
    env = {"PKG_CONFIG_PATH": description.parent, "PKG_CONFIG_SYSROOT_DIR": box.outside}
    flags = box.bare("pkg-config --cflags --libs specjail", env=env).split()
    fix, version = box.top / "fix", box.top / "version"
    output("cc", "-std=c99", "-pedantic", *STRICT, REPOSITORY / "examples/library/fix.c", "-o", fix, *flags)
    source = "#include <specjail.h>\n#include <cstdio>\nint main() { std::puts(specjail_version()); }\n"
    output("c++", "-std=c++11", "-pedantic", *STRICT, "-xc++", "-", "-o", version, *flags, input=source)

    env = {"LD_LIBRARY_PATH": description.parents[1]}
    assert f"specjail {box.call(version, env=env).stdout}" == box.cli("--version").stdout
    done = box.call(fix, "touch built; cat right", "touch wrong", "echo yes >right", "touch late", env=env)
    assert (done.returncode, done.stdout) == (0, "yes\nchanges committed: 1\n"), done.stderr
    assert os.listdir(box.workspace) == ["right"]

"""Each way to install gives a specjail that works without the checkout."""

import fcntl
import json
import os
import platform
import re
import shutil
import zipfile

import pytest

from harness import PYTHON, REPOSITORY, remove_tree
from installed import as_user, assert_does_the_main_job, build
from test_library import BUILD, as_builder

PIP_INSTALL = "-m", "pip", "install", "--no-index", "--no-cache-dir"
# Other packages' triggers would index every man page of the system.
DPKG = "dpkg --no-triggers --force-unsafe-io"
PYTHON_JOB = """
import specjail
with specjail.Sandbox(".") as sandbox:
    sandbox.exec("echo python >notes", check=True)
    sandbox.commit()
print(specjail.find_executable())
"""
# Has each library do something that a commit does not.
LIBRARIES_JOB = """
import pathlib, specjail
pathlib.Path("../policy.yaml").write_text("version: 1")
pathlib.Path("../given").mkdir()
pathlib.Path("../given/file").write_text("uploaded ")
with specjail.Sandbox(".", policy="../policy.yaml", secrets=["TOKEN@api.test"]) as sandbox:
    sandbox.upload("../given", "given")
    print(sandbox.exec("cat given/file; echo $TOKEN", check=True).stdout)
"""
# Left by tools/debian-image.sh. It has pip and what Debian cannot do without.
DEBIAN_13 = REPOSITORY / ".tools/debian-image-trixie.tar"
# Starts a command on a throw-away overlay of a whole system, to which only the box is really writable.
# It has a sysfs without securityfs, so that no profile can reach the kernel.
IN_A_COPY_OF_THE_SYSTEM = """
box=$1 prepare=$2 system=$3 layers=$1/layers root=$1/layers/root
shift 3
mkdir -p "$layers" && mount -t tmpfs none "$layers" && mkdir "$layers/upper" "$layers/work" "$root"
mount -t overlay none -o "lowerdir=$system,upperdir=$layers/upper,workdir=$layers/work" "$root"
mkdir -p "$root$box" "$root$CHECKOUT"
mount --bind "$box" "$root$box" && mount -t tmpfs none "$root$CHECKOUT"
mount --rbind /dev "$root/dev" && mount --rbind /proc "$root/proc" && mount -t sysfs -o ro none "$root/sys"
here=$PWD && cd "$root" && pivot_root . mnt && umount -l /mnt && cd "$here"
sh -ec "$prepare" >&2
exec "$@"
"""


@pytest.fixture(scope="module")
def packages(tmp_path_factory, worker_id):
    """What ./dev package makes, built once for all workers."""
    top = tmp_path_factory.getbasetemp()
    output = (top if worker_id == "master" else top.parent) / "dist"
    with open(output.with_suffix(".lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not any(output.glob("*.whl")):
            build(REPOSITORY / "tools/package.sh", output)
    return output


@pytest.fixture
def deb(packages, box):
    if not (found := list(packages.glob("*.deb"))):
        pytest.skip("dpkg does not manage this system")
    return shutil.copy(*found, box.outside)


def system_after(box, prepare, system="/"):
    if system == "/" and any(map(os.path.ismount, ["/usr", "/var", "/var/lib"])):
        pytest.skip("the system is on several file systems, which one overlay cannot copy")
    return ["sh", "-ec", IN_A_COPY_OF_THE_SYSTEM, "copy", box.top, prepare, system]


def assert_python_works(box, venv):
    assert_does_the_main_job(box, venv / "bin")
    used = as_user(box, f'{venv}/bin/python -c "$JOB"', env={"JOB": PYTHON_JOB}).strip()
    assert used.startswith(str(venv)) and used.endswith("site-packages/specjail/bin/specjail")
    assert box.read("notes") == "python\n"


@as_builder
def test_the_development_build_installs(box):
    build("meson", "install", "-C", BUILD, "--no-rebuild", "--destdir", box.outside)
    program, init = sorted(box.outside.rglob("bin/*"))
    assert init.read_bytes() == (BUILD / "specjail-init").read_bytes()
    assert_does_the_main_job(box, program.parent)


@as_builder
@pytest.mark.full
def test_meson_installs_under_a_prefix_even_with_too_old_a_libfuse(box, request):
    """pkg-config gives the version of Ubuntu 22.04."""
    box.write(box.top / "fuse3.pc", "Name: fuse3\nDescription: Too old\nVersion: 3.10.5\n")
    # In the checkout, like any other build directory, so that a compiler cache knows its paths.
    directory = REPOSITORY / f"build-{box.top.name}"
    request.addfinalizer(lambda: remove_tree(directory))
    options = "--pkg-config-path", box.top, "-Doptimization=0", "-Ddebug=false"
    build("meson", "setup", directory, REPOSITORY, "--prefix", box.outside, *options)
    build("meson", "install", "-C", directory)
    assert [*directory.glob("*-driver"), *directory.glob("specjail-kvmless")] == []
    assert_does_the_main_job(box, box.outside / "bin")
    (profile,) = (box.outside / "share/specjail/apparmor").iterdir()
    assert f'profile {profile.name} "{box.outside}/bin/specjail" ' in profile.read_text()

    def microvm_check(program):
        checks = json.loads(box.call(program, "doctor", "--json").stdout)["checks"]
        return next(check for check in checks if check["name"] == "microvm")

    program, cause = box.outside / "bin/specjail", "whose file server needs libfuse 3.14"
    refused = box.call(program, "run", "--sandbox", "microvm", "-c", "echo ran")
    assert (refused.returncode, refused.stdout) == (125, "") and cause in refused.stderr
    check = microvm_check(program)
    assert check["status"] == "warn" and cause in check["fix"]
    assert cause not in str(microvm_check(BUILD / "specjail"))


@as_builder
@pytest.mark.full
def test_the_wheel_in_a_fresh_venv(box, packages):
    (wheel,) = packages.glob("*.whl")
    assert re.search(rf"-py3-none-(manylinux_2_\d+|linux)_{platform.machine()}.whl$", wheel.name)
    venv = box.outside / "venv"
    build(PYTHON, "-m", "venv", venv)
    build(venv / "bin/python", *PIP_INSTALL, wheel)
    assert_python_works(box, venv)

    def files(top):
        found = (path for path in top.rglob("*") if path.is_file() and path.parent.name != "__pycache__")
        return {str(path.relative_to(top)) for path in found}

    (package,) = venv.glob("lib/*/site-packages/specjail")
    assert files(package) == files(REPOSITORY / "python/specjail") | {"bin/specjail"}
    with zipfile.ZipFile(wheel) as archive:
        (metadata,) = (
            archive.read(name).decode() for name in archive.namelist() if name.endswith("/METADATA")
        )
    assert re.findall("(?m)^Requires-Dist: (.*)", metadata) == ['ray; extra == "ray"']


@pytest.mark.root
@pytest.mark.full
def test_the_wheel_needs_nothing_but_python_on_debian_13(box, packages, deb):
    (wheel,) = packages.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        licences = {name.rpartition("/")[2] for name in archive.namelist() if "/licenses/bundled/" in name}
    libraries = "libgit2", "libarchive", "libfuse3", "libssl", "libsqlite3", "libc6"
    assert {f"{name}-dev.copyright" for name in libraries} | {"LGPL-2.1", "README"} <= licences
    if not DEBIAN_13.exists() or int(re.search(r"-manylinux_2_(\d+)_", wheel.name)[1]) > 41:
        pytest.skip("there is no image of Debian 13, or its glibc is too old for a wheel from here")

    (system := box.top / "debian").mkdir()
    build("tar", "-xf", DEBIAN_13, "-C", system)
    absent = "jansson", "git2", "cares", "yaml", "archive", "fuse3", "bpf", "http_parser"
    assert [path for name in absent for path in system.glob(f"usr/lib/*/lib{name}*")] == []
    install = f"python3 {' '.join(PIP_INSTALL)} --break-system-packages {shutil.copy(wheel, box.outside)}"
    under = system_after(box, install, system)
    assert_does_the_main_job(box, "/usr/local/bin", under=under)
    env = {"JOB": LIBRARIES_JOB, "TOKEN": "ghp_" + "dummy0" * 6}
    assert as_user(box, 'python3 -c "$JOB"', under=under, env=env).startswith("uploaded ghp_XXXXXXXX")


@as_builder
@pytest.mark.full
def test_pip_installs_from_git(box):
    # A repository of its own has the files as they are now, whether or not the checkout is one.
    source, venv = box.top / "source.git", box.outside / "venv"
    git = "git", "--git-dir", source, "--work-tree", REPOSITORY
    build("git", "init", "-q", "--bare", source)
    build(*git, "add", "--all", cwd=REPOSITORY, env=box.env)
    build(*git, "commit", "-qm", "All", env=box.env)
    # Without an index, the system's meson-python has to do.
    build(PYTHON, "-m", "venv", "--system-site-packages", venv)
    build(venv / "bin/python", *PIP_INSTALL, "--no-build-isolation", f"git+file://{source}")
    remove_tree(source)
    assert_python_works(box, venv)


@pytest.mark.root
@pytest.mark.full
def test_the_deb_installs_and_works(box, deb):
    system = system_after(box, f"{DPKG} --install {deb}")
    assert_does_the_main_job(box, "/usr/bin", under=system)
    shutil.copy(REPOSITORY / "examples/library/fix.c", box.outside)
    script = f"""
        cc {box.outside}/fix.c -o ../fix $(pkg-config --cflags --libs specjail)
        ../fix 'cat right' 'echo yes >right'
    """
    assert as_user(box, script, under=system) == "yes\nchanges committed: 1\n"


@pytest.mark.root
@pytest.mark.full
def test_what_the_deb_holds_and_wants(box, deb):
    listing = [line.split() for line in build("dpkg-deb", "--contents", deb).splitlines()]
    assert {owner for _, owner, *_ in listing} == {"root/root"}
    assert {
        "./usr/include/specjail.h",
        "./usr/share/man/man1/specjail.1.gz",
        "./usr/share/bash-completion/completions/specjail",
        "./usr/share/zsh/vendor-completions/_specjail",
        "./usr/share/fish/vendor_completions.d/specjail.fish",
        "./usr/share/doc/specjail/copyright",
    } <= {entry[5] for entry in listing}
    assert re.fullmatch(
        r"libsqlite3-0, skopeo, runsc, qemu-system-\w+\n", build("dpkg-deb", "--field", deb, "Suggests")
    )

    depends = build("dpkg-deb", "--field", deb, "Depends")
    wanted = ["jansson", "git2", "c-?ares", "yaml", "md", "pcre2", "fuse3", "archive", "bpf"]
    assert [name for name in wanted if not re.search(rf"\blib{name}[^ ]* \(>= ", depends)] == []


@pytest.mark.root
@pytest.mark.full
@pytest.mark.parametrize("abi", ["3.0", "4.0"])
def test_the_deb_loads_its_profile_only_into_an_apparmor_that_knows_userns(box, deb, abi):
    """AppArmor's two programs are mocks."""
    box.write(box.outside / "aa-enabled", "#!/bin/sh\n", 0o755)
    box.write(box.outside / "apparmor_parser", f'#!/bin/sh\necho "$1" $(cat "$2") >>{box.top}/calls\n', 0o755)
    calls = box.write(box.top / "calls")
    steps = f"""
        rm -rf /etc/apparmor.d; mkdir -p /etc/apparmor.d/abi; touch /etc/apparmor.d/abi/{abi}
        export PATH={box.outside}:$PATH
        {DPKG} --install {deb}; {DPKG} --install {deb}
        ls /etc/apparmor.d >{box.top}/installed; {DPKG} --remove specjail
    """
    left = as_user(box, "ls /etc/apparmor.d; test ! -e /usr/bin/specjail", under=system_after(box, steps))
    assert left == "abi\n"
    assert ("usr.bin.specjail" in box.read(box.top / "installed")) == (abi == "4.0")
    rule = 'profile usr.bin.specjail "/usr/bin/specjail" flags=(unconfined) { userns,'
    loads = [(line.split()[0], rule in line) for line in calls.read_text().splitlines()]
    assert loads == ([("--replace", True), ("--replace", True), ("--remove", True)] if abi == "4.0" else [])

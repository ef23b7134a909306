"""Real package managers, as root in an image that debootstrap has made, against mirrors of the test's own."""

import hashlib
import io
import zipfile

import pytest

from api import TOKEN, Api
from harness import REPOSITORY
from images import ARCHITECTURE, PATH, Layout, busybox_image, file, layer
from internet import OPEN, TRUST_STORE

DEBIAN = REPOSITORY / ".tools/debian-image.tar"
# What a real package's scripts do: make a user, give it files, and become it.
POSTINST = """#!/bin/sh
set -e
useradd --system greeter
install -d -o greeter -g greeter -m 2750 /var/lib/greeter
runuser -u greeter -- touch /var/lib/greeter/state
"""


def debian(box, *entries):
    """Like Debian's own slim image, it names a plain-HTTP mirror and has no root certificates."""
    if not DEBIAN.exists():
        pytest.skip("tools/debian-image.sh has made no image, which takes root")
    sources = "Types: deb\nURIs: http://deb.debian.org/debian\nSuites: ./\nTrusted: yes\n"
    slim = layer(
        file("etc/apt/.wh.sources.list"),
        file("etc/apt/sources.list.d/debian.sources", sources),
        file("etc/ssl/.wh.certs"),
    )
    layout = Layout(box.outside / "debian")
    return "--image", layout.tag(layout.image([DEBIAN.read_bytes(), slim, layer(*entries)], {"Env": [PATH]}))


def serve_package(box, server):
    top = box.outside / "greeter"
    control = f"Package: greeter\nVersion: 1\nArchitecture: {ARCHITECTURE}\nMaintainer: x\nDescription: x\n"
    box.write(top / "DEBIAN/control", control)
    box.write(top / "DEBIAN/postinst", POSTINST, 0o755)
    box.write(top / "usr/bin/greet", "#!/bin/sh\necho greetings\n", 0o755)
    box.bare(f"chmod -R go+rX {top}; dpkg-deb --root-owner-group -b {top}")
    package = top.with_suffix(".deb").read_bytes()
    digest = hashlib.sha256(package).hexdigest()
    index = f"{control}Filename: greeter.deb\nSize: {len(package)}\nSHA256: {digest}\n"
    server.pages |= {"/debian/./Packages": index.encode(), "/debian/greeter.deb": package}


@pytest.mark.full
@pytest.mark.contract
@pytest.mark.parametrize("starter", ["user", pytest.param("root", marks=pytest.mark.root)])
def test_apt_installs_a_package_over_https(box, internet, starter):
    serve_package(box, internet.site("deb.debian.org"))
    flags = *debian(box), "--empty", *OPEN
    install = "apt-get -qq update && apt-get -qq install greeter >&2 && greet && ls /var/lib/greeter"
    report = internet.run(install, *flags, "--net", "debian", timeout=600)
    assert report["stdout"] == "greetings\nstate\n", report["stderr"]
    assert "unsandboxed" not in report["stderr"]
    if box.sandbox == "process":
        refused = internet.run(install.replace("-qq", "-qq -o Acquire::Retries=0"), *flags)
        assert refused.status != 0 and "--net debian" in str(refused["events"])


@pytest.mark.full
def test_pip_installs_a_wheel_and_tar_unpacks_what_others_own(box, internet):
    wheel, info = io.BytesIO(), "greeter-1.dist-info"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("greeter.py", "print('greetings')\n")
        archive.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: greeter\nVersion: 1\n")
        archive.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        archive.writestr(f"{info}/RECORD", "")
    internet.site("pypi.org").pages["/greeter-1-py3-none-any.whl"] = wheel.getvalue()
    box.write("in.tar", layer(file("srv/theirs", "theirs\n", 0o400, uid=77, gid=78)))
    install = (
        "pip install -q --break-system-packages --cert /ca.pem https://pypi.org/greeter-1-py3-none-any.whl"
        " && python3 -m greeter && tar xf in.tar -C / && cat /srv/theirs"
    )
    flags = *debian(box), "--read", f"{box.top}/ca.pem:/ca.pem", "--net", "pypi", *OPEN
    assert internet.output(install, *flags) == "greetings\ntheirs\n"


@pytest.mark.full
@pytest.mark.parametrize("entries", [[], [file(TRUST_STORE[1:], "# none")]], ids=["slim", "own-roots"])
def test_programs_in_an_image_can_use_a_secret(box, internet, entries):
    api = Api(internet)
    script = """/usr/lib/apt/apt-helper -qq download-file https://api.test/by-apt /tmp/page
        python3 -c 'import os, urllib.request as r
r.urlopen(r.Request("https://api.test/", headers={"Authorization": "Bearer " + os.environ["API_TOKEN"]}))'
        env"""
    flags = *debian(box, *entries), "--secret", "API_TOKEN@api.test", *OPEN
    assert TOKEN not in internet.output(script, *flags, env={"API_TOKEN": TOKEN})
    assert [request.header("Authorization") for request in api.requests] == [None, f"Bearer {TOKEN}"]


def test_mirrors_are_pointed_at_https_once_there_is_a_network(box):
    files = {
        "/etc/apk/repositories": "http://dl-cdn.alpinelinux.org/alpine\nhttp://localhost:8000/own\n",
        "/etc/apt/sources.list": "deb http://archive.ubuntu.com/ubuntu noble main\n",
    }
    flags = "--image", busybox_image(box.outside / "image", files)
    look = f"cat {' '.join(files)}"
    assert box.output(look, *flags) == "".join(files.values())
    assert box.output(look, *flags, "--net", "alpine,ubuntu").split()[:4] == [
        "https://dl-cdn.alpinelinux.org/alpine",
        "http://localhost:8000/own",
        "deb",
        "https://archive.ubuntu.com/ubuntu",
    ]

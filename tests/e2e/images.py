"""Builds OCI images for tests, from Debian's static busybox and from layers that are given entry by entry."""

import functools
import gzip
import hashlib
import io
import json
import platform
import subprocess
import tarfile
from pathlib import Path

import pytest

from harness import REPOSITORY, wait_for

BUSYBOX = Path("/bin/busybox")
ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]
TIME = 1_600_000_000
PATH = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
PASSWD = "root:x:0:0:root:/root:/bin/sh\napp:x:1234:2345:app:/home/app:/bin/sh\n"
GROUP = "root:x:0:\napp:x:2345:\nstaff:x:50:app\n"
OCI = {
    "index": "application/vnd.oci.image.index.v1+json",
    "manifest": "application/vnd.oci.image.manifest.v1+json",
    "config": "application/vnd.oci.image.config.v1+json",
    "plain": "application/vnd.oci.image.layer.v1.tar",
    "gzip": "application/vnd.oci.image.layer.v1.tar+gzip",
    "zstd": "application/vnd.oci.image.layer.v1.tar+zstd",
}
DOCKER = {
    "index": "application/vnd.docker.distribution.manifest.list.v2+json",
    "manifest": "application/vnd.docker.distribution.manifest.v2+json",
    "config": "application/vnd.docker.container.image.v1+json",
    "plain": "application/vnd.docker.image.rootfs.diff.tar",
    "gzip": "application/vnd.docker.image.rootfs.diff.tar.gzip",
}
COMPRESSORS = {
    "plain": bytes,
    "gzip": lambda data: gzip.compress(data, 1, mtime=0),
    "zstd": lambda data: subprocess.run(["zstd", "-c"], input=data, capture_output=True, check=True).stdout,
}


def entry(name, kind, mode, content=b"", **fields):
    """One member of a layer. `fields` are those of tarfile.TarInfo."""
    content = content if isinstance(content, bytes) else content.encode()
    info = tarfile.TarInfo(name)
    for key, value in ({"type": kind, "mode": mode, "mtime": TIME, "size": len(content)} | fields).items():
        setattr(info, key, value)
    return info, content


def file(name, content=b"", mode=0o644, **fields):
    return entry(name, tarfile.REGTYPE, mode, content, **fields)


def directory(name, mode=0o755, **fields):
    return entry(name, tarfile.DIRTYPE, mode, **fields)


def symlink(name, target):
    return entry(name, tarfile.SYMTYPE, 0o777, linkname=str(target))


def hard_link(name, target):
    return entry(name, tarfile.LNKTYPE, 0o644, linkname=str(target))


def layer(*entries, form=tarfile.PAX_FORMAT):
    """A tar archive, as bytes."""
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w", format=form) as archive:
        for info, content in entries:
            archive.addfile(info, io.BytesIO(content))
    return out.getvalue()


def digest(data):
    return "sha256:" + hashlib.sha256(data).hexdigest()


class Layout:
    """An OCI layout in a directory. The methods that store a blob return its descriptor."""

    def __init__(self, path, types=OCI):
        self.path, self.types = Path(path), types
        (self.path / "blobs/sha256").mkdir(parents=True, exist_ok=True)
        (self.path / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')

    def file_of(self, descriptor):
        return self.path / "blobs" / descriptor["digest"].replace(":", "/")

    def blob(self, kind, content):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        descriptor = {"mediaType": self.types.get(kind, kind), "digest": digest(data), "size": len(data)}
        self.file_of(descriptor).write_bytes(data)
        return descriptor

    def image(self, layers, settings=None, compression="plain", **members):
        """`settings` are the configuration's Env, User and so on, and `members` replace its other members."""
        rootfs = {"type": "layers", "diff_ids": [digest(data) for data in layers]}
        config = {"architecture": ARCHITECTURE, "os": "linux", "config": settings or {}, "rootfs": rootfs}
        blobs = [self.blob(compression, COMPRESSORS[compression](data)) for data in layers]
        return self.document("manifest", config=self.blob("config", config | members), layers=blobs)

    def document(self, kind, **members):
        return self.blob(kind, {"schemaVersion": 2, "mediaType": self.types[kind]} | members)

    def tag(self, descriptor, tag="latest"):
        """Adds it to index.json, in the place of one with that tag. Returns its reference."""
        index, note = self.path / "index.json", {"org.opencontainers.image.ref.name": tag}
        known = json.loads(index.read_text())["manifests"] if index.exists() else []
        others = [other for other in known if other["annotations"] != note]
        manifests = [*others, descriptor | {"annotations": note}]
        index.write_text(json.dumps({"schemaVersion": 2, "manifests": manifests}))
        return f"oci:{self.path}:{tag}"


@functools.cache
def busybox_layer():
    applets = subprocess.run([BUSYBOX, "--list"], capture_output=True, text=True, check=True).stdout.split()
    return layer(
        *map(
            directory, [".", "bin", "dev", "etc", "home", "home/app", "proc", "sys", "usr", "usr/bin", "var"]
        ),
        directory("root", 0o700),
        directory("tmp", 0o1777),
        file("bin/busybox", BUSYBOX.read_bytes(), 0o755),
        *(symlink(f"bin/{applet}", "busybox") for applet in applets if applet != "busybox"),
        symlink("usr/bin/env", "/bin/busybox"),
        file("etc/passwd", PASSWD),
        file("etc/group", GROUP),
    )


def busybox_image(path, files=None, env=(), working_dir=None, user=None, entries=(), tag="latest"):
    """Makes a layout at `path` whose image has busybox in /bin, and returns its reference for --image.

    `files` maps paths to contents; one that starts with #! is executable. `entries` come from file(),
    symlink() and the like. `env` has NAME=VALUE. The users are root and app, whose ids are 1234 and 2345.
    """
    extra = [
        file(name.lstrip("/"), content, 0o755 if content[:2] in ("#!", b"#!") else 0o644)
        for name, content in (files or {}).items()
    ]
    settings = {"Env": [PATH, *env], "WorkingDir": working_dir or "", "User": user or ""}
    layout = Layout(path)
    return layout.tag(layout.image([busybox_layer(), layer(*extra, *entries)], settings), tag)


def debian_layers():
    """One for each package of a small Debian with Python, none of whose scripts has run."""
    packages = sorted((REPOSITORY / ".tools/image-packages").glob("*.deb"))
    if not packages:
        pytest.skip("tools/image-packages.sh has not fetched Debian's packages")
    return [subprocess.check_output(["dpkg-deb", "--fsys-tarfile", package]) for package in packages]


class Registry:
    """Debian's docker-registry, on the loopback of an `internet`. skopeo's settings are in the box's home."""

    ADDRESS = "127.0.0.1:5000"
    USER, PASSWORD = "dummy", "dummy-password"
    BCRYPT = "$2b$04$v7sCEIDSode6s2Qo7FkhfuS.838OKImSoDbUIGoJ.i0PUBXOKn0/q"

    def __init__(self, internet, needs_login=False):
        program = REPOSITORY / ".tools/docker-registry/usr/bin/docker-registry"
        if not program.exists():
            pytest.skip("tools/docker-registry.sh has not fetched the registry")
        self.internet, box = internet, internet.box
        confine_skopeo(box)
        box.write(
            box.env["CONTAINERS_REGISTRIES_CONF"], f'[[registry]]\nlocation="{self.ADDRESS}"\ninsecure=true\n'
        )
        self.storage = box.top / "registry"
        config = {
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": str(self.storage)}},
            "http": {"addr": self.ADDRESS},
        }
        if needs_login:
            users = box.write(box.top / "htpasswd", f"{self.USER}:{self.BCRYPT}\n")
            config["auth"] = {"htpasswd": {"realm": "test", "path": str(users)}}
        settings, self.log = box.write(box.top / "registry.yml", json.dumps(config)), box.top / "registry.log"
        # It would take that variable for a setting of its own.
        options = {"env": {"REGISTRY_AUTH_FILE": None}, "stderr": subprocess.STDOUT}
        with self.log.open("w") as log:
            self.process = box.spawn(*internet.under, program, "serve", settings, stdout=log, **options)
        wait_for(lambda: "listening on" in self.log.read_text() or self.process.poll(), "the registry")
        assert not self.process.returncode, self.log.read_text()

    def push(self, source, name, *flags):
        """Returns the reference."""
        target = f"docker://{self.ADDRESS}/{name}"
        login = f"--dest-creds={self.USER}:{self.PASSWORD}"
        done = self.internet.call("skopeo", "copy", login, *flags, source, target)
        assert done.returncode == 0, done.stderr
        return target

    def stop(self):
        self.process.kill()
        self.process.wait()


def confine_skopeo(box):
    """Keeps skopeo from the machine's registries and logins. Under root it would still write to /var/lib."""
    settings = box.write(box.home / ".config/containers/registries.conf")
    box.write(settings.with_name("policy.json"), '{"default": [{"type": "insecureAcceptAnything"}]}')
    box.env |= {"CONTAINERS_REGISTRIES_CONF": settings, "REGISTRY_AUTH_FILE": settings.with_name("auth.json")}

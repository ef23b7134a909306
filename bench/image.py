"""What it costs to unpack an image, and to start in one that is stored."""

import hashlib
import json
import os
import shutil
import subprocess
import tarfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from bench.measure import SPECJAIL, Result, medians, ratio, timed

OCI = "application/vnd.oci.image"
UNPACK_ROUNDS = 3
START_ROUNDS = 200
# Real files of the kinds that an image has, and at most this many bytes of each.
CONTENTS = ["/usr/include", "/usr/lib/python3", "/usr/bin"]
SHARE = 64 << 20


def make_archive(path: Path) -> None:
    with tarfile.open(path, "w", format=tarfile.GNU_FORMAT) as archive:
        archive.add("/bin/busybox", "busybox")
        # A start would have to make these, which every distribution's image has.
        for name in "dev", "etc", "home", "proc", "sys", "tmp":
            archive.add("/usr", name, recursive=False)
        for top in CONTENTS:
            end = archive.offset + SHARE
            for file in sorted(Path(top).rglob("*")):
                if archive.offset + file.lstat().st_size < end and os.access(file, os.R_OK):
                    archive.add(file, recursive=False)


def add_blob(layout: Path, kind: str, data: bytes) -> dict[str, object]:
    digest = hashlib.sha256(data).hexdigest()
    (layout / "blobs/sha256" / digest).write_bytes(data)
    return {"mediaType": f"{OCI}.{kind}", "digest": f"sha256:{digest}", "size": len(data)}


def make_layout(layout: Path, archive: Path, layer: Path) -> str:
    """An image whose one layer is the archive, in that form. Returns its reference."""
    (layout / "blobs/sha256").mkdir(parents=True)
    rootfs = {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(archive.read_bytes()).hexdigest()}"]}
    manifest = {
        "config": add_blob(layout, "config.v1+json", json.dumps({"rootfs": rootfs}).encode()),
        "layers": [add_blob(layout, "layer.v1.tar", layer.read_bytes())],
    }
    index = {"manifests": [add_blob(layout, "manifest.v1+json", json.dumps(manifest).encode())]}
    (layout / "index.json").write_text(json.dumps(index))
    return f"oci:{layout}"


def timed_pull(home: Path, reference: str) -> float:
    os.sync()
    elapsed = timed([SPECJAIL, "image", "pull", "-q", reference], home)
    timed([SPECJAIL, "image", "remove", reference], home)
    return elapsed


def timed_tar(home: Path, layer: Path, then: str) -> float:
    (home / "tree").mkdir()
    os.sync()
    elapsed = timed(["sh", "-ec", f'tar -xf "$0"; {then}', str(layer)], home / "tree")
    shutil.rmtree(home / "tree")
    return elapsed


def image(home: Path) -> Iterator[Result]:
    archive, workspace = home / "layer.tar", home / "workspace"
    workspace.mkdir()
    make_archive(archive)
    subprocess.run(["gzip", "-k1", archive], check=True)
    subprocess.run(["zstd", "-q", archive], check=True)
    size = f"{archive.stat().st_size >> 20} MiB"
    for kind, suffix in ("plain tar", ""), ("gzip", ".gz"), ("zstd", ".zst"):
        layer = home / f"layer.tar{suffix}"
        reference = make_layout(home / kind, archive, layer)
        trials = [partial(timed_tar, home, layer, then) for then in ("", "sync -f .")]
        ours, bare, synced = medians(
            [partial(timed_pull, home, reference), *trials], UNPACK_ROUNDS, warm_up=0
        )
        yield ratio(f"unpack {size} of {kind}, against tar x", ours, bare, 1.5)
        yield ratio("the same, against tar x and sync", ours, synced, 1.5)
    timed([SPECJAIL, "image", "pull", "-q", reference], home)
    inside = partial(timed, [SPECJAIL, "run", "--image", reference, "--", "/busybox", "true"], workspace)
    outside = partial(timed, [SPECJAIL, "run", "--", "/bin/busybox", "true"], workspace)
    ours, theirs = medians([inside, outside], START_ROUNDS, warm_up=10)
    yield ratio("true in that image, against a run without one", ours, theirs, 1.2)

"""`specjail image`: what an image unpacks to, what a hostile one cannot do, and where images come from."""

import concurrent.futures
import contextlib
import fcntl
import gzip
import io
import json
import os
import re
import stat
import struct
import tarfile
from pathlib import Path

import pytest

from harness import SPECJAIL, snapshot, wait_for
from images import (
    ARCHITECTURE,
    DOCKER,
    OCI,
    TIME,
    Layout,
    Registry,
    busybox_image,
    confine_skopeo,
    debian_layers,
    digest,
    directory,
    entry,
    file,
    hard_link,
    layer,
    symlink,
)
from sealed import sealed


def store(box):
    return box.state / "images-v1"


def root_of(box, done):
    assert done.returncode == 0, done.stderr
    return store(box) / done.stdout.strip().removeprefix("sha256:") / "root"


def pull(box, *words, **options):
    """Returns the tree."""
    return root_of(box, box.cli("image", "pull", *words, **options))


def listed(box):
    return json.loads(box.cli("image", "list", "--json").stdout)


def names(box):
    return sorted(image["names"] for image in listed(box))


def leftovers(box):
    return [name for name in os.listdir(store(box)) if not re.fullmatch(r"locks|(name-)?[0-9a-f]+", name)]


def refusal(box, reference):
    """The message of a pull that must fail, and leave nothing."""
    done = box.cli("image", "pull", "-q", "--", reference)
    assert (done.returncode, done.stdout) == (125, ""), done.stderr
    wait_for(lambda: not leftovers(box), "the draft's removal")
    assert listed(box) == []
    return done.stderr


def image_of(box, *layers, tag="latest", **options):
    """Each layer is a list of entries, or bytes."""
    layout = Layout(box.top / "layout")
    archives = [one if isinstance(one, bytes) else layer(*one) for one in layers]
    return layout.tag(layout.image(archives, **options), tag)


def saying(box, text, tag="latest"):
    return image_of(box, [file("text", text)], tag=tag)


def paths(root):
    return sorted(snapshot(root))


def describe(root):
    """Also the times of directories and links, and which names share a file."""
    found, inodes = snapshot(root), {}
    for path in sorted(found):
        status = os.lstat(root / path)
        mode = found[path][0].translate(str.maketrans("sS", "x-"))
        found[path] = (mode, *found[path][1:], status.st_mtime_ns, inodes.setdefault(status.st_ino, path))
    return found


def unpacked_by_umoci(box, reference):
    done = box.call("umoci", "unpack", "--rootless", "--image", reference[4:], box.top / "bundle")
    assert done.returncode == 0, done.stderr
    return box.top / "bundle/rootfs"


def config_of(root):
    """Reads it as docs/formats.md describes it."""
    data = io.BytesIO((root.parent / "config").read_bytes())

    def number(kind):
        return struct.unpack(f"<{kind}", data.read(struct.calcsize(kind)))[0]

    def text():
        return data.read(number("I")).decode()

    found = {"size": number("Q"), "ids": (number("I"), number("I")), "home": text()}
    found["directory"] = text() if number("B") else None
    return found | {"environment": [text() for _ in range(number("I"))]}


# What an image unpacks to


def test_an_image_that_umoci_built_unpacks_as_umoci_has_it(box):
    box.bare(
        r"""
        umoci init --layout l; umoci new --image l:a; umoci unpack --rootless --image l:a b; cd b/rootfs
        mkdir -p bin gone/below kept swapped closed; cp /bin/busybox bin
        ln bin/busybox bin/cat; ln bin/cat bin/ls
        echo old | tee gone/below/f kept/a kept/b swapped/f flat closed/f; ln -s /bin/sh link; mkfifo fifo
        chmod 555 closed; chmod 4755 kept/a
        cd ../..; umoci repack --refresh-bundle --image l:a b; cd b/rootfs
        rm -r gone kept/b swapped flat bin/ls; echo new > swapped; mkdir flat; echo new | tee flat/f closed/f
        touch "$(printf 'caf\303\251')" "$(printf 'cafe\314\201')" "$(printf 'a b%0200d')"; chmod 1777 flat
        cd ../..; umoci repack --image l:a b
        """
    )
    reference = f"oci:{box.workspace}/l:a"
    root = pull(box, reference)
    assert describe(root) == describe(unpacked_by_umoci(box, reference))
    assert box.bare(f"{root}/bin/cat {root}/swapped") == "new\n" and not (root / "gone").exists()


@pytest.mark.full
def test_debian_unpacks_as_umoci_has_it(box):
    reference = image_of(box, *debian_layers(), compression="gzip")
    root = pull(box, reference)
    found = describe(root)
    assert len(found) > 3000 and found == describe(unpacked_by_umoci(box, reference))
    assert found["usr/bin/passwd"][0] == "-rwxr-xr-x"
    script = ["/usr/bin/python3", "-c", "import json; print(json.__file__)"]
    assert box.call("unshare", "-r", "chroot", root, *script).stdout.startswith("/usr/lib/python3")


@pytest.mark.parametrize(
    ("types", "compression"),
    [(OCI, "plain"), (OCI, "gzip"), (OCI, "zstd"), (DOCKER, "plain"), (DOCKER, "gzip")],
)
def test_media_types(box, types, compression):
    layout, contents = Layout(box.top / "layout", types), os.urandom(300_000)
    layers = [layer(file("a", contents)), b"", bytes(1024), layer(file("b", "b"))[:513]]
    root = pull(box, layout.tag(layout.image(layers, compression=compression)), env={"PATH": "/nowhere"})
    assert (root / "a").read_bytes() == contents and (root / "b").read_text() == "b"


def test_modes_and_times(box):
    first = [
        directory("shut", 0o555, mtime=5),
        file("shut/none", "x", 0),
        file("shut/gone"),
        directory("no", 0),
    ]
    second = [
        file("shut/new", "y", 0o6755, mtime=7.25),
        file("shut/.wh.gone"),
        file("no/file"),
        file("implied/file", mode=0o666),
        directory("shared", 0o3777),
    ]
    root = pull(box, image_of(box, first, second), umask=0o077)
    found = {
        path: (os.lstat(root / path).st_mode & 0o7777, os.lstat(root / path).st_mtime) for path in paths(root)
    }
    assert {path: value for path, value in found.items() if path != "no/file"} == {
        "shut": (0o555, 5),
        "shut/none": (0, TIME),
        "shut/new": (0o755, 7.25),
        "no": (0, TIME),
        "implied": (0o755, TIME),
        "implied/file": (0o666, TIME),
        "shared": (0o1777, TIME),
    }
    assert stat.S_IMODE(store(box).stat().st_mode) == 0o700
    assert box.cli("image", "remove", root.parent.name).returncode == 0 and os.listdir(store(box)) == [
        "locks"
    ]


def test_names_keep_their_bytes(box):
    wanted = ["caf\u00e9", "cafe\u0301", "\udcff\n", "long" * 60, "._apple"]
    root = pull(
        box, image_of(box, [*map(file, wanted), *(symlink(f"l{n}", to) for n, to in enumerate(wanted))])
    )
    assert [os.readlink(root / f"l{n}") for n in range(len(wanted))] == wanted
    assert all((root / name).is_file() for name in wanted)


@pytest.mark.parametrize("form", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT], ids=["gnu", "pax"])
def test_long_names_and_odd_headers(box, form):
    name, capability = "\u00e9\udcff" * 60, {"SCHILY.xattr.security.capability": "\1\0\0\2\udcff"}
    first = [directory("./"), file(f"./{name}", "a", 0o100644, uid=3 << 30, mtime=-5, pax_headers=capability)]
    second = [hard_link("./link", f"/{name}"), entry("old", tarfile.AREGTYPE, 0o644, "b")]
    root = pull(box, image_of(box, layer(*first, form=form), layer(*second, form=form)))
    assert (root / "link").samefile(root / name) and (root / "link").stat().st_mtime == -5
    assert [(root / path).read_text() for path in paths(root)] == ["a", "b", "a"]


def test_a_sparse_file(box):
    box.bare("printf a > f; truncate -s 1M f; printf b >> f; truncate -s 2M f; tar -cSf f.tar f")
    root = pull(box, image_of(box, (box.workspace / "f.tar").read_bytes()))
    assert (root / "f").read_bytes() == (box.workspace / "f").read_bytes() and (
        root / "f"
    ).stat().st_blocks < 99


LOWER = [file("d/old"), file("d/sub/old"), file("other")]


@pytest.mark.parametrize(
    ("upper", "expected"),
    [
        ([file(".wh.d")], "other"),
        (
            [file("d/.wh.old"), file("d/.wh.absent"), file("none/.wh.x"), file("other/.wh.x")],
            "d d/sub d/sub/old other",
        ),
        ([file("d/.wh..wh..opq"), file("d/sub/new")], "d d/sub d/sub/new other"),
        (
            [file("d/sub/new"), directory("d/empty"), file("d/.wh..wh..opq")],
            "d d/empty d/sub d/sub/new other",
        ),
        ([file("d/old", "new"), file(".wh.d")], "d d/old other"),
        ([hard_link("d/link", "d/old"), file("d/.wh..wh..opq")], "d d/link other"),
        ([file(".wh..wh..opq"), file("new")], "new"),
        ([symlink("l", "/d"), file("l/new"), file("d/.wh..wh..opq")], "d d/new l other"),
        ([file("d"), directory("other"), file(".wh..wh.plnk/1.2")], "d other"),
    ],
)
def test_a_whiteout_hides_only_lower_layers(box, upper, expected):
    assert paths(pull(box, image_of(box, LOWER, upper))) == expected.split()


def test_a_replaced_file_leaves_its_other_names_alone(box):
    first = [file("a", "old"), hard_link("b", "a"), hard_link("a", "a")]
    root = pull(box, image_of(box, first, [hard_link("c", "./b"), file("a", "new")]))
    assert [(root / name).read_text() for name in "abc"] == ["new", "old", "old"]
    assert (root / "b").samefile(root / "c")


@pytest.mark.parametrize(
    ("user", "ids", "home"),
    [
        ("", (0, 0), "/root"),
        ("app", (1234, 2345), "/home/app"),
        ("1234", (1234, 2345), "/home/app"),
        ("app:staff", (1234, 50), "/home/app"),
        ("77:88", (77, 88), "/"),
        ("77", (77, 0), "/"),
    ],
)
def test_the_configuration(box, user, ids, home):
    reference = busybox_image(
        box.top / "layout", env=["A=1", "B=x=\n", "A=2"], working_dir="a/../../w//x/", user=user
    )
    config = config_of(pull(box, reference))
    assert (config["ids"], config["home"], config["directory"]) == (ids, home, "/w/x")
    assert config["environment"][1:] == ["A=2", "B=x=\n"]


def test_a_configuration_that_docker_accepts(box):
    odd = {"Env": ["GONE=1", "KEPT=", "GONE", "HOME", "", "=x", None], "User": None, "Labels": {"a": "\0"}}
    assert config_of(pull(box, image_of(box, settings=odd)))["environment"] == ["KEPT="]
    assert config_of(pull(box, image_of(box, config=None)))["environment"] == []


def test_users_are_the_images_own(box):
    box.write(box.outside / "passwd", "app:x:1:1::/host:\n")
    link, own = (
        symlink("etc/passwd", box.outside / "passwd"),
        file(f"{box.outside}/passwd", "app:x:2:2::/own:\n"),
    )
    assert "'app' is not in its /etc/passwd" in refusal(box, image_of(box, [link], settings={"User": "app"}))
    assert "'g' is not in its /etc/group" in refusal(box, image_of(box, [link], settings={"User": "1:g"}))
    assert config_of(pull(box, image_of(box, [link, own], settings={"User": "app"})))["home"] == "/own"


# Hostile images


def test_no_link_leads_out_of_the_tree(box):
    box.write(box.outside / "victim", "host")
    box.write(box.outside / "directory/file", "host")
    before = describe(box.outside)
    first = [
        symlink("absolute", box.outside),
        symlink("relative", "../" * 30 + str(box.outside)),
        *(symlink(name, box.outside / "victim") for name in ("to-file", "linked")),
        *(symlink(name, box.outside / "directory") for name in ("to-directory", "hidden", "opaque")),
        directory("swapped", 0o700),
    ]
    second = [
        file("opaque/.wh..wh..opq"),
        file("absolute/.wh.victim"),
        file(".wh.hidden"),
        file("absolute/victim", "a"),
        file("relative/new", "b"),
        file(f"{box.outside}/by-name", "c"),
        file("to-file", "d"),
        directory("to-directory", 0o700),
        hard_link("hard", "linked"),
        symlink("swapped", box.outside / "directory"),
    ]
    root = pull(box, image_of(box, first, second))
    assert describe(box.outside) == before
    assert paths(root / str(box.outside)[1:]) == ["by-name", "new", "victim"]
    assert (root / "to-file").read_text() == "d" and (root / "hard").is_symlink()


def test_devices_and_attributes_are_left_out(box):
    marks = {f"SCHILY.xattr.{name}": "y" for name in ("user.overlay.opaque", "trusted.overlay.opaque")}
    second = [
        entry("whiteout", tarfile.CHRTYPE, 0o666),
        entry("disk", tarfile.BLKTYPE, 0o666, devmajor=7),
        hard_link("again", "disk"),
        directory("d", pax_headers=marks),
        file("f", uid=7, gid=7, pax_headers={"SCHILY.xattr.user.overlay.redirect": "/d"}),
    ]
    root = pull(box, image_of(box, [file("whiteout")], second))
    assert paths(root) == ["d", "f"] and (root / "f").stat().st_uid == os.geteuid()
    assert not [name for path in "df" for name in os.listxattr(root / path) if "overlay" in name]


def header_alone(size):
    return file("bomb", size=size)[0].tobuf(tarfile.PAX_FORMAT) + bytes(1024)


SPARSE = {
    "GNU.sparse.major": "1",
    "GNU.sparse.minor": "0",
    "GNU.sparse.name": "s",
    "GNU.sparse.realsize": str(40 << 30),
}
HOLE = file("s", b"1\n0\n1\n".ljust(512, b"\0") + b"x", pax_headers=SPARSE)


@pytest.mark.parametrize(
    ("hostile", "message"),
    [
        ([file("../escape")], "'../escape' leads out"),
        ([file("a/../../escape")], "leads out"),
        ([hard_link("a", "../config")], "leads out"),
        ([file(".wh...")], "leads out"),
        ([file("d/.wh..")], "leads out"),
        ([hard_link("a", "/etc/passwd")], "cannot link 'a' to '/etc/passwd': No such file"),
        ([symlink("etc", "/etc"), hard_link("a", "etc/passwd")], "cannot link 'a'"),
        ([hard_link("a", "d")], "cannot link 'a'"),
        ([symlink(".", "/")], "cannot make '.'"),
        ([symlink("a", "a"), file("a/b")], "Too many levels"),
        ([file("other/below")], "Not a directory"),
        ([file("a/" * 2100 + "b")], "too long"),
        ([file("\x1b[2J/..")], r"\x1b[2J"),
        (header_alone(65 << 30), "at most 64 GiB"),
        ([HOLE, HOLE], "at most 64 GiB"),
        (layer(file("cut", "x" * 100))[:600], "damaged"),
        (layer(file("cut", "x" * 5000))[:2048], "damaged"),
        (b"no archive" * 200, "damaged"),
        (gzip.compress(gzip.compress(layer(file("a")))), "compressed more than once"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_layer_is_refused(box, hostile, message):
    text = refusal(box, image_of(box, LOWER, hostile))
    assert message in text and "layer 2" in text


@pytest.mark.full
def test_the_limit_on_names(box):
    """Whiteouts count, and take no disk."""
    layout, thousands = Layout(box.top / "layout"), layer(file(".wh.a"))[:512] * 10_000
    manifest = json.loads(layout.file_of(layout.image([thousands])).read_text())

    def repeated(count):
        config = layout.blob("config", {"rootfs": {"diff_ids": [digest(thousands)] * count}})
        return layout.tag(layout.document("manifest", config=config, layers=manifest["layers"] * count))

    assert "at most 2000000 names" in refusal(box, repeated(201))
    assert paths(pull(box, repeated(200))) == []


def test_the_limit_on_layers(box):
    assert "at most 256 layers" in refusal(box, image_of(box, *[b""] * 257))
    pull(box, image_of(box, *[b""] * 256))


@pytest.mark.parametrize("compression", ["plain", "gzip"])
@pytest.mark.parametrize("damaged", ["manifest", "config", "layer", "tail", "diff_id"])
def test_digests_are_checked(box, damaged, compression):
    layout = Layout(box.top / "layout")
    wrong = {"rootfs": {"diff_ids": [digest(b"other")]}} if damaged == "diff_id" else {}
    descriptor = layout.image([layer(file("a", "good"))], compression=compression, **wrong)
    manifest = json.loads(layout.file_of(descriptor).read_text())
    blob = layout.file_of(
        {"manifest": descriptor, "config": manifest["config"]}.get(damaged, manifest["layers"][0])
    )
    if damaged == "layer":
        blob.write_bytes(layer(file("a", "evil")))
    elif damaged != "diff_id":
        blob.write_bytes(blob.read_bytes() + b" ")
    expected = "do not match the diff_id" if wrong else f"{blob.name} does not match its digest"
    assert expected in refusal(box, layout.tag(descriptor))


def test_a_bad_layout_is_refused(box):
    layout = Layout(box.top / "layout")
    good = layout.image([layer(file("a"))])
    manifest = json.loads(layout.file_of(good).read_text())
    nested = good
    for _ in range(4):
        nested = layout.document("index", manifests=[nested])
    encrypted = manifest["layers"][0] | {"mediaType": OCI["gzip"] + "+encrypted"}
    for descriptor, message in [
        (good | {"digest": "sha256:../../../etc/passwd"}, "is not a SHA-256 digest"),
        (good | {"digest": digest(b"absent")}, "No such file"),
        (layout.blob("manifest", b"{"), "not valid JSON"),
        (layout.blob("manifest", b" " * (4 << 20) + b"{}"), "larger than 4 MiB"),
        (layout.blob("manifest", {"fsLayers": []}), "obsolete schema 1"),
        (
            layout.blob("manifest", manifest | {"config": layout.blob("text/chart", {})}),
            "not a container image",
        ),
        (layout.blob("manifest", manifest | {"layers": []}), "lists 0 layers, and the configuration 1"),
        (layout.blob("manifest", manifest | {"layers": [encrypted]}), "+encrypted', which is not a tar"),
        (layout.image([], {"Env": ["A=" + "x" * (1 << 20)]}), "at most 1 MiB"),
        (nested, "more than 4 indexes"),
    ]:
        assert message in refusal(box, layout.tag(descriptor))
    reference = layout.tag(good)
    for path in layout.file_of(manifest["layers"][0]), layout.path / "index.json":
        path.rename(box.outside / "moved")
        for make in os.mkfifo, lambda place: place.symlink_to(box.outside / "moved"):
            make(path)
            assert "is not a regular file" in refusal(box, reference)
            path.unlink()


# Choosing an image


def for_platform(layout, architecture, system="linux", **more):
    text = "/".join([system, architecture, *more.values()])
    image = layout.image(
        [layer(file("text", text))], compression="gzip", architecture=architecture, os=system
    )
    return image | {"platform": {"os": system, "architecture": architecture, **more}}


@pytest.mark.parametrize("types", [OCI, DOCKER], ids=["oci", "docker"])
def test_an_index_gives_this_machines_image(box, types):
    layout = Layout(box.top / "layout", types)
    others = [for_platform(layout, "s390x"), for_platform(layout, ARCHITECTURE, "windows")]
    text = refusal(box, layout.tag(layout.document("index", manifests=others)))
    assert f"is for linux/s390x, windows/{ARCHITECTURE}, and this machine is linux/{ARCHITECTURE}" in text
    assert "is for linux/s390x, and" in refusal(box, layout.tag(layout.image([], architecture="s390x")))
    ours = [for_platform(layout, ARCHITECTURE, variant="v9"), for_platform(layout, ARCHITECTURE)]
    root = pull(box, layout.tag(layout.document("index", manifests=others + ours)))
    assert (root / "text").read_text() == f"linux/{ARCHITECTURE}"


def test_tags(box):
    saying(box, "1", "one")
    assert (pull(box, "oci:layout", cwd=box.top) / "text").read_text() == "1"
    assert box.cli("image", "remove", "oci:./layout/", cwd=box.top).returncode == 0
    two = saying(box, "2", "example.test/two:2")
    assert "one of these tags: one, example.test/two:2" in refusal(box, f"oci:{box.top}/layout")
    assert "no tag 'three'; the layout has one, " in refusal(box, f"oci:{box.top}/layout:three")
    assert (pull(box, two) / "text").read_text() == "2"


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ("python:3.12", "write docker://python:3.12"),
        ("--debug", "is not a reference"),
        ("", "is not a reference"),
        ("oci:/absent", "/absent: No such file"),
        ("oci:.", "index.json: No such file"),
        ("docker-archive:absent.tar", "absent.tar: No such file"),
        ("docker://a.test/b", "install the package skopeo"),
    ],
)
def test_a_bad_reference(box, reference, message):
    box.env["PATH"] = "/nowhere"
    assert message in refusal(box, reference)


def test_skopeo_gets_a_reference_as_one_operand_and_is_not_the_workspaces(box):
    for place in box.workspace, box.outside:
        box.write(place / "skopeo", f'#!/bin/sh\nprintf "%s\\0" "$@" > {place}/words; exit 3\n', 0o755)
    box.env["PATH"] = f"{box.workspace}:{box.outside}"
    reference = "docker://-x --y\n$(z)\udcff"
    assert "skopeo failed with status 3" in refusal(box, reference)
    assert os.fsdecode((box.outside / "words").read_bytes()).split("\0")[-4:-2] == ["--", reference]
    assert not (box.workspace / "words").exists()


# The store


def test_list_and_remove(box):
    reference = busybox_image(box.top / "layout")
    done = box.cli("image", "pull", reference, "busybox:1")
    root = root_of(box, done)
    assert "unpacking layer 2 of 2" in done.stderr
    assert box.cli("image", "pull", reference, "other").stderr == ""
    [image] = listed(box)
    assert (image["id"], image["root"], image["in_use"]) == (done.stdout.strip(), str(root), False)
    assert image["size"] == pytest.approx(int(box.bare(f"du -sB1 {root}").split()[0]), rel=0.02)
    assert re.fullmatch(
        rf"{image['id'][7:19]} .*Z +\dM  busybox:1  {reference}  other\n", box.cli("image", "list").stdout
    )
    assert "stays" in box.cli("image", "remove", "other").stdout and root.exists()
    done = box.cli("image", "remove", "absent", "busybox:1", "other")
    assert done.returncode == 125 and "no image 'absent'" in done.stderr and "no image 'other'" in done.stderr
    assert re.fullmatch(r"removed busybox:1, and freed \dM\n", done.stdout) and os.listdir(store(box)) == [
        "locks"
    ]


@pytest.mark.parametrize(
    "name", ["-a", "a b", "", "oci:a", "docker://a", "a" * 256, "0123456789ab", "sha256:1"]
)
def test_a_bad_name(box, name):
    done = box.cli("image", "pull", "--", saying(box, "1"), name)
    assert done.returncode == 125 and "cannot name an image" in done.stderr and listed(box) == []


@contextlib.contextmanager
def using(root):
    lock = os.open(root.parent, os.O_RDONLY)
    fcntl.flock(lock, fcntl.LOCK_SH)
    yield
    os.close(lock)


def test_a_rewritten_layout_gives_the_new_image_and_the_old_goes_once_it_is_unused(box):
    reference = saying(box, "1")
    old = pull(box, reference)
    with using(old):
        done = box.cli("image", "remove", reference)
        assert done.returncode == 125 and "is in use" in done.stderr and listed(box)[0]["in_use"]
        assert (pull(box, saying(box, "2")) / "text").read_text() == "2"
        assert names(box) == [[], [reference]] and (old / "text").read_text() == "1"
    assert names(box) == [[reference]] and not old.exists()


def test_a_damaged_store_says_what_to_do(box):
    reference = saying(box, "1")
    root = pull(box, reference)
    next(store(box).glob("name-*")).write_text("damaged")
    assert pull(box, reference) == root
    (root.parent / "config").write_text("damaged")
    command = re.search(r"run 'specjail (.*)'", box.cli("image", "pull", reference).stderr)[1]
    assert box.cli(*command.split()).returncode == 0 and (pull(box, reference) / "text").exists()


def traced(box, calls, *words, inject=()):
    log = box.top / "trace"
    done = box.call("strace", "-fy", "-o", log, f"--trace={calls}", *inject, SPECJAIL, *words)
    return done, [line.split(None, 1)[1] for line in log.read_text().splitlines() if "(" in line]


def test_a_stored_image_costs_no_process_and_no_look_at_its_tree(box):
    reference = saying(box, "1")
    pull(box, reference)
    done, calls = traced(box, "%process,%file,%network,getdents64", "image", "pull", reference)
    assert done.returncode == 0 and sum(call.startswith("execve") for call in calls) == 1
    assert not [call for call in calls if re.search(r"^(socket|v?fork|clone)|/root\b|blobs", call)]


def test_an_image_is_on_the_disk_before_it_has_a_name_and_loses_that_before_its_files(box):
    def steps(*words):
        _, calls = traced(box, "syncfs,fsync,renameat,renameat2,unlinkat", "image", *words)
        return [re.match(r"syncfs|fsync|rename|unlink", call)[0] for call in calls if str(store(box)) in call]

    reference = saying(box, "1")
    assert steps("pull", reference) == ["syncfs", "rename", "fsync", "rename", "fsync"]
    assert steps("remove", reference)[:3] == ["rename", "fsync", "unlink"]


@pytest.mark.parametrize(
    ("verb", "call", "count"),
    [
        ("pull", "symlinkat", 1),
        ("pull", "syncfs", 1),
        ("pull", "?renameat,renameat2", 1),
        ("pull", "?renameat,renameat2", 2),
        ("remove", "unlinkat", 1),
        ("remove", "unlinkat", 3),
    ],
)
def test_a_kill_leaves_the_whole_image_or_none(box, verb, call, count):
    reference = image_of(box, [file("a"), directory("b", 0o555), symlink("b/c", "a"), file("d")])
    if verb == "remove":
        pull(box, reference)
    done, _ = traced(
        box, call, "image", verb, reference, inject=[f"--inject={call}:signal=KILL:when={count}"]
    )
    assert done.returncode in (-9, 125) and done.stdout == ""
    assert paths(pull(box, reference)) == ["a", "b", "b/c", "d"]
    assert names(box) == [[reference]] and leftovers(box) == []


def test_a_full_disk_leaves_nothing(box):
    reference = image_of(box, [file("large", bytes(1 << 20))])
    script = (
        'mount -t tmpfs -o size=512k,mode=700 none "$XDG_STATE_HOME"; "$@"; ls "$XDG_STATE_HOME"/*/images-v1'
    )
    words = ["unshare", "-cm", "--keep-caps", "sh", "-c", script, "sh", SPECJAIL, "image", "pull", reference]
    done = box.call(*words, env={"XDG_STATE_HOME": box.outside})
    assert "No space left on device" in done.stderr and done.stdout == "locks\n"


def test_many_pulls_at_once_unpack_once(box):
    busybox_image(box.top / "layout", tag="a")
    reference = busybox_image(box.top / "layout", tag="b")
    pulls = [box.spawn(SPECJAIL, "image", "pull", reference[:-1] + tag) for tag in "ab" * 6]
    outputs = [process.communicate() for process in pulls]
    assert {process.returncode for process in pulls} == {0} and len({out for out, _ in outputs}) == 1
    assert sum("unpacking layer 1" in errors for _, errors in outputs) == 1 and leftovers(box) == []


def test_pulls_and_removals_at_once(box):
    references = [saying(box, tag, tag) for tag in "ab"]

    def work(words):
        return [box.cli("image", *words) for _ in range(12)]

    jobs = [("pull", "-q", reference, "name") for reference in references] + [("remove", "name"), ("list",)]
    with concurrent.futures.ThreadPoolExecutor(len(jobs)) as pool:
        *pulls, removals, lists = pool.map(work, jobs)
    assert {done.stderr for results in [*pulls, lists] for done in results} == {""}
    assert all(re.search("^$|no image|in use", done.stderr) for done in removals)
    assert all((Path(image["root"]) / "text").exists() for image in listed(box)) and leftovers(box) == []


def test_no_sandbox_sees_the_store(box):
    text = pull(box, saying(box, "private")) / "text"
    control = box.write(box.home / ".local/state/other", "public")
    assert box.run(f"cat {text} {control}", "--read", box.home)["stdout"] == "public"


@pytest.mark.root
def test_root_has_a_store(box):
    first = [directory("shut", 0), file("shut/a", "a", 0o4000, uid=7), entry("disk", tarfile.BLKTYPE, 0o666)]
    reference = image_of(box, first, [file("shut/b", "b")])
    root = pull(box, reference)
    assert paths(root) == ["shut", "shut/a", "shut/b"]
    assert ((root / "shut/a").stat().st_mode, (root / "shut/a").stat().st_uid) == (stat.S_IFREG, 0)
    assert box.cli("image", "remove", reference).returncode == 0 and os.listdir(store(box)) == ["locks"]


# skopeo


@pytest.mark.parametrize("transport", ["docker-archive", "oci-archive", "dir"])
def test_other_transports(box, transport):
    confine_skopeo(box)
    reference = f"{transport}:copy"
    for text in "12":
        box.bare("rm -rf copy")
        assert box.call(*sealed(), "skopeo", "copy", saying(box, text), reference).returncode == 0
        root = root_of(box, box.call(*sealed(), SPECJAIL, "image", "pull", reference))
        assert (root / "text").read_text() == text
    assert pull(box, reference, env={"PATH": "/nowhere"}) == root
    assert names(box) == [[f"{transport}:{box.workspace}/copy"]] and leftovers(box) == []


def fetch(internet, reference):
    return internet.call(SPECJAIL, "image", "pull", reference)


@pytest.mark.parametrize("kind", [pytest.param("oci", marks=pytest.mark.full), "v2s2"])
def test_a_registry(box, internet, kind):
    registry = Registry(internet)
    source = busybox_image(box.top / "layout", {"text": "1"}, tag="busybox")
    reference = registry.push(source, "a/b:1", "--format", kind)
    done = fetch(internet, reference)
    root = root_of(box, done)
    assert "Copying blob" in done.stderr and "unpacking layer 1 of 2" in done.stderr
    assert box.bare(f"{root}/bin/cat {root}/text") == "1"
    again = fetch(internet, reference)
    assert (again.stdout, again.stderr) == (done.stdout, "")
    registry.push(saying(box, "2"), "a/b:1", "--format", kind)
    assert (root_of(box, fetch(internet, reference)) / "text").read_text() == "2"
    assert "manifest unknown" in fetch(internet, reference + "x").stderr
    first_run = internet.call(*box.command("cat /text", "--image", registry.push(source, "first")))
    assert first_run.stdout == "1" and "Copying blob" in first_run.stderr
    registry.stop()
    assert internet.output("cat /text", "--image", f"docker://{registry.ADDRESS}/first") == "1"
    assert box.cli("image", "remove", f"docker://{registry.ADDRESS}/first").returncode == 0
    assert "connection refused" in fetch(internet, reference).stderr
    assert names(box) == [[reference]] and leftovers(box) == []


def test_a_registrys_login_platforms_and_digests(box, internet):
    registry, layout = Registry(internet, needs_login=True), Layout(box.top / "layout")
    images = [for_platform(layout, "s390x"), for_platform(layout, ARCHITECTURE)]
    both = registry.push(layout.tag(layout.document("index", manifests=images)), "both", "--all")
    foreign = registry.push(layout.tag(images[0]), "foreign")
    assert re.search("unauthorized|authentication required", fetch(internet, both).stderr)
    login = ["skopeo", "login", "-u", registry.USER, "--password-stdin", registry.ADDRESS]
    assert internet.call(*login, input=registry.PASSWORD).returncode == 0
    assert "is for linux/s390x" in fetch(internet, foreign).stderr
    wanted = json.loads(layout.file_of(images[1]).read_text())["layers"][0]
    blob = next(registry.storage.glob(f"**/blobs/sha256/*/{wanted['digest'][7:]}/data"))
    blob.write_bytes(blob.read_bytes()[:-1] + b"x")
    assert "igest" in fetch(internet, both).stderr.splitlines()[-1] and listed(box) == []
    blob.write_bytes(layout.file_of(wanted).read_bytes())
    assert (root_of(box, fetch(internet, both)) / "text").read_text() == f"linux/{ARCHITECTURE}"

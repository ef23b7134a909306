"""Commands in an image. test_image_store.py has the fetching and unpacking."""

import os

import pytest

from daemons import opened_fixture  # noqa: F401
from harness import snapshot
from images import busybox_image, directory, file, layer, symlink

SECRET = "sk-" + "live-" + "Zq7Lm2Xv9Rt4Hj5Kw8Pn1Ab3"
IDENTITIES = pytest.mark.parametrize("starter", ["user", pytest.param("root", marks=pytest.mark.root)])
PROBE = r"""
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/ptrace.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>
#define SAY(name, call) printf("%s %s\n", name, (call) < 0 ? "refused" : "done")
int main(int count, char **words) {
    if (count > 1)
        return ptrace(PTRACE_TRACEME, 0, 0, 0);
    SAY("file", creat("/file", 0600));
    SAY("device", mknod("/device", S_IFCHR | 0600, makedev(1, 1)));
    SAY("dev", creat("/dev/file", 0600));
    SAY("mount", mount("x", "/tmp", "tmpfs", 0, 0));
    SAY("memory", open("/proc/self/mem", O_WRONLY));
    SAY("init", open("/proc/1/mem", O_RDONLY));
    SAY("sysctl", open("/proc/sys/kernel/shmmax", O_WRONLY));
}
"""


def image(box, *arguments, name="image", **options):
    return "--image", busybox_image(box.outside / name, *arguments, **options)


@pytest.mark.contract
@IDENTITIES
def test_an_image_takes_the_place_of_the_hosts_system(box, starter):
    box.bare(f"echo host > a; echo API_KEY={SECRET} > .env; echo mine > ~/notes")
    flags = image(box, {"/etc/motd": "image\n"}, ["FROM=image"])
    script = (
        "id -u; pwd; echo $FROM $HOME $GIVEN $LANG; cat /etc/motd a; ls -A /usr/bin; "
        f"ls -A {box.home}; echo changed > /etc/motd; mkdir /testbed; echo run >> a; cat .env"
    )
    report = box.run(script, *flags, "--env", "GIVEN=given", "--commit")
    *lines, settings = report["stdout"].splitlines()
    assert lines == ["0", str(box.workspace), "image /root given", "image", "host", "env", "project"], report
    assert settings.startswith("API_KEY=") and SECRET not in settings
    assert report.kinds == {"a": "modified"} and box.read("a") == "host\nrun\n"
    assert (box.workspace / "a").stat().st_uid == os.geteuid()
    assert report["image"]["name"] == flags[1] and report["image"]["id"].startswith("sha256:")
    assert report["layers"]["seccomp"]["enforced"]
    assert box.output("cat /etc/motd; ! ls /testbed 2>&-", *flags) == "image\n"


@IDENTITIES
def test_the_images_user_and_directory_apply(box, starter):
    flags = image(box, user="app", working_dir="/srv/app")
    script = f"id -u; id -g; pwd; echo $HOME; touch ~/own {box.workspace}/new; ! chown 0 ~/own 2>&-"
    assert box.output(script, *flags, "--commit").split() == ["1234", "2345", "/srv/app", "/home/app"]
    assert (box.workspace / "new").stat().st_uid == os.geteuid()
    assert box.output("pwd; ls", *flags, "--workspace-at", "/src") == "/src\nnew\n"


@pytest.mark.contract
@IDENTITIES
def test_root_passes_over_modes_and_may_give_files_away(box, starter):
    box.write("in.tar", layer(directory("d", 0o555, uid=7, gid=8), file("d/a", "a\n", 0o000, uid=7)))
    flags = image(box, entries=[directory("locked", 0o555), file("locked/shadow", "old\n", 0o000)])
    script = (
        "set -e; echo new >> /locked/shadow; touch /locked/more; cat /locked/shadow; "
        "tar xf in.tar -C /; cat /d/a; chown app:staff /d/a; mv /locked /opened; su app -c 'echo dropped';"
        "cd /; chroot . echo stays; ! chroot /opened true 2>&-; cd /d; ! chroot . true 2>&-"
    )
    report = box.run(script, *flags)
    assert (report.status, report["stdout"]) == (0, "old\nnew\na\ndropped\nstays\n"), report["stderr"]
    assert sum(event["count"] for event in report.events("syscall")) == 2


@IDENTITIES
def test_root_has_no_right_beyond_its_own_files(box, starter):
    probe = box.compile("probe", PROBE, "-static")
    data = box.write(box.outside / "data/a", "data\n").parent
    flags = *image(box), "--read", data, "--read", "/etc:/host-etc"
    done = dict(line.split() for line in box.output([probe], *flags).splitlines())
    assert [name for name in done if done[name] == "done"] == ["file"] and len(done) == 7
    script = (
        f"cat {data}/a; for f in {data}/a /host-etc/passwd; do chmod 777 $f; echo x >> $f; done 2>&1 | wc -l"
    )
    assert box.output(script, *flags).split() == ["data", "4"]
    assert box.output("cat /host-etc/shadow 2>&-; grep -c ^root: /host-etc/passwd", *flags) == "1\n"
    assert (
        box.output("grep -E 'Cap(Eff|Bnd)' /proc/self/status", *flags).split()[1::2] == ["0" * 15 + "2"] * 2
    )
    report = box.run([probe, "trace"], *flags)
    assert report["outcome"] == "violation"
    assert all(
        report["layers"][name]["enforced"] for name in ("namespaces", "landlock", "seccomp", "network")
    )


@pytest.mark.contract
@IDENTITIES
def test_with_empty_the_changes_to_the_working_directory_are_the_patch(box, starter):
    files = {"/testbed/a.py": "one\n", "/testbed/gone": "gone\n", "/testbed/.env": f"API_KEY={SECRET}\n"}
    flags = *image(box, files, working_dir="/testbed"), "--empty"
    report = box.run("pwd; cat .env; echo two >> a.py; rm gone; echo new | tee new /etc/new", *flags)
    assert report["stdout"] == f"/testbed\nAPI_KEY={SECRET}\nnew\n", report
    assert report.kinds == {"a.py": "modified", "gone": "deleted", "new": "added"}
    box.bare("echo one > a.py; echo gone > gone")
    assert box.call("git", "apply", input=report["patch"]).returncode == 0
    assert box.bare("cat a.py new; ls") == "one\ntwo\nnew\na.py\nnew\n"
    assert box.output("cat a.py", *flags) == "one\n"


def test_empty_takes_any_directory_of_the_image(box):
    flags = *image(box, {"/srv/app/a": "one\n"}, entries=[symlink("app", "/srv/app")]), "--empty"
    assert box.output("pwd; ls", *flags) == "/workspace\n"
    report = box.run("pwd; rm a", *flags, "--workspace-at", "/app")
    assert (report["stdout"], report.kinds) == ("/srv/app\n", {"a": "deleted"})


def test_a_mask_hides_a_file_of_the_image(box, opened):
    files = {
        f"/{path}": "shown\n"
        for path in ("testbed/answer", "testbed/x.key", "etc/answer", "srv/real", "srv/plain")
    }
    flags = (
        *image(box, files, working_dir="/testbed", entries=[symlink("etc/link.key", "/srv/real")]),
        "--empty",
    )
    masks = [word for path in ("answer", "/etc/answer", "/etc/*.key", "*.key") for word in ("--mask", path)]
    look = f"cat {' '.join(files)} | wc -l"
    assert box.output(look, *flags) == "5\n"
    report = box.run(look, *flags, *masks)
    assert report["stdout"] == "1\n" and not report["changes"], report
    assert opened(*flags, *masks).output(look) == "1\n"


@IDENTITIES
def test_a_source_with_a_target_never_covers_the_images_own_directory(box, starter):
    data = box.write(box.outside / "data/sub/a", "host\n").parents[1]
    box.write(data / "sub/key", "masked\n")
    flags = *image(box, {f"{data}/own": "image\n"}), "--mask", data / "sub/key"
    for reads in (
        [f"{data}:/a", f"{data}/sub:/b/sub"],
        [f"{data}/sub:/b/sub", f"{data}:/a"],
        [f"{data}:/a", f"{data}:/b", f"{data}/sub"],
    ):
        shown = box.output(f"cat {data}/own /a/sub/* /b/sub/*", *flags, *(f"--read={read}" for read in reads))
        assert shown == "image\nhost\nhost\n", reads
    assert box.output(f"cat {data}/sub/*", *flags, *(f"--read={read}" for read in reads)) == "host\n"


def test_the_images_links_lead_nowhere_on_the_host(box):
    victim = box.write(box.outside / "victim/resolv.conf", "host\n").parent
    links = {"src": victim / "src", "etc/resolv.conf": victim / "resolv.conf", "data": victim}
    flags = *image(box, entries=[symlink(*link) for link in links.items()]), "--workspace-at", "/src"
    before = snapshot(victim)
    script = "touch new; pwd; grep -c 127.0.0.1 /etc/resolv.conf; echo /data/* /data/copy/*"
    shown = box.output(script, *flags, "--read", ".:/data/copy").split()
    assert shown == [f"{victim}/src", "1", "/data/copy", "/data/src", "/data/copy/new"]
    assert snapshot(victim) == before
    for name in "proc", "dev":
        hostile = image(box, entries=[symlink(name, victim)], name=name)
        assert box.stream("true", *hostile).returncode == 125 and snapshot(victim) == before


@IDENTITIES
def test_an_open_sandbox_saves_and_forks_its_root(box, opened, starter):
    sandbox = opened(*image(box), "--empty")
    sandbox.output("echo one > /etc/state; rm /bin/vi; echo 'nameserver ::1' > /etc/resolv.conf")
    assert box.cli("checkpoint", sandbox.id, "one").returncode == 0
    sandbox.output("echo two > /etc/state")
    fork = box.cli("fork", sandbox.id).stdout.strip()
    assert box.cli("rollback", sandbox.id, "one").returncode == 0
    look = "id -u; cat /etc/state /etc/resolv.conf; ! ls /bin/vi 2>&-"
    assert sandbox.output(look) == "0\none\nnameserver ::1\n"
    assert box.cli("exec", fork, "-c", look).stdout == "0\ntwo\nnameserver ::1\n"


@IDENTITIES
def test_a_cache_keeps_the_home_of_the_image(box, starter):
    flags = *image(box, {"/root/own": "own\n"}), "--cache", "c"
    box.output("echo kept > ~/kept; touch /etc/dropped", *flags)
    assert box.output("cat ~/own ~/kept; ! ls /etc/dropped 2>&-", *flags) == "own\nkept\n"
    assert (
        "/root lies in the workspace"
        in box.stream("true", *flags, "--empty", "--workspace-at", "/root").stderr
    )


def test_other_paths_can_be_written_from_an_image(box):
    box.bare(f"git init -q; git commit -q --allow-empty -m first; git worktree add -q {box.outside}/tree")
    notes = box.write(box.home / "notes/a", "a\n")
    flags = *image(box), "--write", notes, "--commit"
    box.output(f"echo b >> {notes}; cat $(cut -d' ' -f2 .git)/HEAD", *flags, cwd=box.outside / "tree")
    assert notes.read_text() == "a\nb\n"


def test_a_missing_program_is_not_blamed_on_the_host(box):
    done = box.stream(["python3"], *image(box))
    assert done.returncode == 127 and "python3" in done.stderr and "--read" not in done.stderr
    assert box.stream(["python3", "-V"]).returncode == 0

"""The JSON report: its fields, the changes that it names, its encoding and its caps."""

import base64
import json
import os
import re
import signal
import subprocess

import pytest

from harness import PYTHON, wait_for

MIB = 1 << 20
LAYERS = {"namespaces", "landlock", "seccomp", "network", "ebpf", "memory", "cpu", "pids", "disk"}
CUT = re.compile(r"\n\[specjail: (\d+) bytes left out\]\n")
both_modes = pytest.mark.parametrize("mode", ["overlay", "copy"])


@pytest.mark.contract
def test_every_field(box):
    box.write("a.txt", "moved\n")
    report = box.run("echo out; echo err >&2; mv a.txt b.txt; exit 3")
    assert re.fullmatch(r"[0-9a-z]{10}", report.pop("id"))
    assert report.pop("patch").startswith("diff --git a/a.txt b/b.txt\n")
    layers, usage = report.pop("layers"), report.pop("usage")
    assert bool(report.pop("backend", None)) == (box.sandbox != "process")
    assert report == {
        "version": 1,
        "sandbox": box.sandbox,
        "outcome": "exited",
        "exit_code": 3,
        "signal": None,
        "stdout": "out\n",
        "stderr": "err\n",
        "truncated": False,
        "truncated_fields": [],
        "changes": [{"path": "b.txt", "kind": "renamed", "from": "a.txt"}],
        "verdict": {"decision": "allow", "reasons": [], "total": 0},
        "disposition": "discarded",
        "connections": [],
        "events": [],
        "workspace": str(box.workspace),
        "workspace_mode": report["workspace_mode"],
        "policy_files": [],
        "error": None,
    }
    assert report["workspace_mode"] in ("overlay", "copy")
    assert set(layers) == LAYERS
    assert all(isinstance(layer["enforced"], bool) and layer["detail"] for layer in layers.values())
    assert all(layers[name]["enforced"] for name in ("namespaces", "seccomp", "network"))
    assert layers["landlock"]["enforced"] == (box.sandbox != "gvisor")
    assert set(usage) == {"wall_ms", "cpu_ms", "max_rss_kb"}


def test_json_is_all_that_is_printed(box):
    done = box.stream("echo out; echo err >&2; touch new", "--json")
    assert (done.stdout.count("\n"), done.stderr) == (1, "")


def test_usage_counts_the_commands_children(box):
    work = "import time\nheld = b'x' * (64 << 20)\nwhile time.process_time() < 0.2: pass\ntime.sleep(0.1)"
    box.write("work.py", work)
    usage = box.run(f"{PYTHON} work.py; true")["usage"]
    assert usage["max_rss_kb"] >= 64 << 10
    assert usage["cpu_ms"] >= 150
    assert usage["wall_ms"] >= 250


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL, signal.SIGSEGV, signal.SIGPIPE])
@pytest.mark.contract
def test_signal(box, number):
    report = box.run(f"ulimit -c 0; kill -{number:d} $$")
    assert (report["outcome"], report["signal"]) == ("signaled", number)
    assert report.status == report["exit_code"] == 128 + number


def test_exit_code_above_128_is_no_signal(box):
    report = box.run("exit 137")
    assert (report.status, report["outcome"], report["signal"]) == (137, "exited", None)


@pytest.mark.parametrize(
    "program, status, reason",
    [
        ("no-such-program", 127, "command not found"),
        ("./missing", 127, "command not found"),
        ("./plain", 126, "Permission denied"),
        ("./directory", 126, "Permission denied"),
    ],
)
@pytest.mark.contract
def test_program_that_cannot_start(box, program, status, reason):
    box.write("plain", "#!/bin/sh\n", 0o644)
    box.write("directory/file")
    report = box.run([program])
    assert (report.status, report["exit_code"], report["error"]) == (status, status, f"{program}: {reason}")
    done = box.stream([program])
    assert done.returncode == status
    assert done.stderr.startswith(f"specjail: {program}: {reason}\n")


@pytest.mark.contract(always=True)
def test_timeout(box):
    report = box.run("exec sleep 600", "--timeout", "200ms", "--keep")
    assert (report.status, report["exit_code"], report["outcome"]) == (124, 124, "timeout")
    assert report["disposition"] == "rolled_back"
    assert [event["fatal"] for event in report.events("limit")] == [True]


@pytest.mark.contract(always=True)
def test_violation(box):
    report = box.run("echo before; touch new; strace true", "--commit")
    assert (report.status, report["outcome"], report["disposition"]) == (123, "violation", "rolled_back")
    assert (report["stdout"], report.kinds) == ("before\n", {"new": "added"})
    (event,) = report.events("syscall")
    assert set(event) == {"kind", "detail", "fatal", "hint", "count"}
    assert event["fatal"] and "ptrace" in event["detail"]
    assert not (box.workspace / "new").exists()


@pytest.mark.contract(always=True)
def test_limit(box):
    hog = "import time; held = b'x' * (200 << 20); time.sleep(600)"
    report = box.run([PYTHON, "-c", hog], "--memory", "64M")
    assert (report.status, report["outcome"], report["disposition"]) == (123, "limit", "rolled_back")
    assert report.events("limit")[0]["fatal"]


def test_refused_write_is_an_event(box):
    (event,) = box.run(f"touch {box.outside}/new", "--read", box.outside).events("filesystem")
    assert f"{box.outside}/new" in event["detail"] and not event["fatal"] and "--write" in event["hint"]


def test_error(box):
    report = box.run("true", "-w", "missing")
    assert (report.status, report["outcome"], report["id"]) == (125, "error", None)
    assert "missing" in report["error"]
    assert not any(layer["enforced"] for layer in report["layers"].values())


@pytest.mark.parametrize(
    "flag, disposition", [("--discard", "discarded"), ("--keep", "kept"), ("--commit", "committed")]
)
def test_disposition(box, flag, disposition):
    report = box.run("echo new > new", flag)
    assert (report.status, report["disposition"]) == (0, disposition)
    assert "\n+new\n" in report["patch"]
    assert (box.workspace / "new").exists() == (disposition == "committed")


def test_held(box):
    box.bare("git init -q; mkdir -p .git/hooks")
    report = box.run("echo true > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit", "--commit")
    assert (report.status, report["exit_code"], report["disposition"]) == (121, 0, "held")
    assert ".git/hooks/pre-commit" in report.events("gate")[0]["detail"]


def test_conflict(box):
    box.write("file", "old\n")
    path = box.outside / "report.json"
    script = "echo ours > file; echo ready; read -r _"
    process = box.start(script, "--commit", "--report", path, stdin=subprocess.PIPE)
    assert process.stdout.readline() == "ready\n"
    box.write("file", "theirs\n")
    process.communicate("\n")
    assert (process.returncode, json.loads(path.read_text())["disposition"]) == (121, "conflict")


def test_report_file_beside_streamed_output(box):
    path = box.write(box.outside / "report.json", "stale" * 10000)
    done = box.stream("echo out; echo err >&2; exit 4", "--report", path)
    report = json.loads(path.read_text())
    assert (done.returncode, done.stdout, done.stderr) == (4, "out\n", "err\n")
    assert (report["exit_code"], report["stdout"], report["stderr"]) == (4, "out\n", "err\n")


def test_report_file_is_what_json_prints(box):
    done = box.stream("touch new", "--json", "--report", "report.json")
    assert box.read("report.json") == done.stdout
    assert json.loads(done.stdout)["changes"] == [{"path": "new", "kind": "added"}]


def test_report_to_a_descriptor(box):
    done = box.stream("echo out", "--report", "/dev/stderr")
    assert json.loads(done.stderr)["stdout"] == done.stdout == "out\n"


def test_report_file_that_takes_nothing(box):
    done = box.stream("true", "--json", "--report", "/dev/full")
    assert (done.returncode, json.loads(done.stdout)["outcome"]) == (125, "exited")
    assert "No space left" in done.stderr


def test_report_follows_no_link_out_of_the_workspace(box):
    victim = box.write(box.outside / "victim", "precious")
    os.symlink(victim, box.workspace / "report.json")
    done = box.stream("true", "--report", "report.json")
    assert (done.returncode, victim.read_text()) == (125, "precious")
    assert box.stream("true", "--report", victim).returncode == 0
    assert json.loads(victim.read_text())["outcome"] == "exited"


def test_nor_does_it_follow_one_to_a_hook(box):
    hook = box.write(".git/hooks/pre-commit", "precious", 0o755)
    os.symlink(".git/hooks/pre-commit", box.workspace / "report.json")
    done = box.stream("true", "--report", "report.json")
    assert (done.returncode, hook.read_text()) == (125, "precious") and "is a link" in done.stderr
    assert box.stream("true", "--report", "plain.json").returncode == 0


def test_nor_one_that_appears_after_the_check(box):
    victim, path = box.write(box.outside / "victim", "precious"), box.workspace / "report.json"
    log = box.top / "log"
    stop = ["-P", path, "-e", "trace=newfstatat", "-e", "inject=newfstatat:signal=STOP:when=1"]
    for plant, status in (False, 0), (True, 125):
        log.write_text("")
        tracer = box.spawn("strace", "-o", log, *stop, *box.command("true", "--report", path))
        wait_for(lambda: "stopped by SIGSTOP" in log.read_text(), "the stop")
        if plant:
            path.unlink()
            path.symlink_to(victim)
        os.kill(int(box.bare(f"pgrep -P {tracer.pid}")), signal.SIGCONT)
        tracer.communicate()
        assert (tracer.returncode, victim.read_text()) == (status, "precious")


def test_interrupted_run_is_reported(box):
    path = box.outside / "report.json"
    process = box.start("echo ready; exec sleep 600", "--report", path)
    assert process.stdout.readline() == "ready\n"
    process.terminate()
    wait_for(lambda: process.poll() is not None, "specjail to end")
    report = json.loads(path.read_text())
    assert (process.returncode, report["signal"], report["stdout"]) == (143, 15, "ready\n")


@both_modes
@pytest.mark.contract
def test_every_kind_of_change(box, mode):
    for name in "modified", "same-size", "deleted", "old-name", "mode", "to-link", "to-directory", "tree/a/b":
        box.write(name, f"{name}\n", 0o644)
    box.bare("mkdir empty locked; ln -s one link")
    report = box.run(
        """set -e
        echo > added; mkdir -p new/deep new/empty; echo deep > new/deep/file; mkfifo fifo
        echo more >> modified
        cp -p same-size /tmp/was; echo SAME-SIZE > same-size; touch -r /tmp/was same-size
        ln -sf two link; rm -r deleted tree empty; mv old-name new-name; chmod 600 mode; chmod 700 locked
        ln -sf x to-link; rm to-directory; mkdir to-directory""",
        "--workspace-mode",
        mode,
    )
    assert (report.status, report["workspace_mode"]) == (0, mode)
    assert report.kinds == {
        **dict.fromkeys(["added", "new/deep/file", "new/empty", "fifo"], "added"),
        **dict.fromkeys(["modified", "same-size", "link"], "modified"),
        **dict.fromkeys(["deleted", "tree/a/b", "empty"], "deleted"),
        "new-name": "renamed",
        **dict.fromkeys(["mode", "locked"], "mode"),
        **dict.fromkeys(["to-link", "to-directory"], "type"),
    }


@both_modes
@pytest.mark.parametrize(
    "script",
    [
        "touch file dir; : >> file",
        "echo text > file",
        "rm file; echo text > file; ln -sf file link",
        "chmod 600 file; chmod 644 file",
        "mv file other; mv other file",
        "mkdir -p a/b; touch a/b/c; rm -r a",
        "cp -a dir /tmp/dir; rm -r dir; cp -a /tmp/dir dir",
        "mv dir other; mv other dir",
        "echo x > /tmp/x; echo x > ~/x",
    ],
)
def test_changes_are_judged_by_content(box, mode, script):
    box.write("file", "text\n", 0o644)
    box.write("dir/sub/inner", "inner\n")
    box.bare("ln -s file link")
    report = box.run(f"set -e; umask 022; {script}", "--workspace-mode", mode)
    assert (report.status, report["changes"], report["patch"]) == (0, [], "")


@both_modes
def test_directory_that_was_made_again(box, mode):
    for name in "same", "other", "lost", "sub/lost", "sub/same":
        box.write(f"dir/{name}", f"{name}\n")
    script = (
        "rm -r dir; mkdir -p dir/sub; cd dir; echo same >same; echo 2 >other; echo sub/same >sub/same; : >new"
    )
    assert box.run(script, "--workspace-mode", mode).kinds == {
        "dir/lost": "deleted",
        "dir/sub/lost": "deleted",
        "dir/other": "modified",
        "dir/new": "added",
    }


def test_directory_replaced_by_a_link_is_not_followed(box):
    box.write("dir/file", "inside\n")
    box.write(box.outside / "file", "host only\n")
    report = box.run(f"rm -r dir; ln -s {box.outside} dir")
    assert report.kinds == {"dir": "type", "dir/file": "deleted"}
    assert "host only" not in report["patch"]


def test_renames_need_the_same_bytes(box):
    start = "x" * 20000
    box.write("old", start + "a")
    box.write("dir/one", "twin\n")
    box.write("dir/two", "twin\n")
    report = box.run("head -c 20000 old > new; printf b >> new; rm old; mv dir moved")
    assert report["changes"] == [
        {"path": "moved/one", "kind": "renamed", "from": "dir/one"},
        {"path": "moved/two", "kind": "renamed", "from": "dir/two"},
        {"path": "new", "kind": "added"},
        {"path": "old", "kind": "deleted"},
    ]


def test_files_that_their_owner_cannot_read(box):
    report = box.run("mkdir dir; echo hidden > dir/file; chmod 0 dir/file dir")
    assert (report.kinds, report["truncated"]) == ({"dir/file": "added"}, False)
    assert "+hidden\n" in report["patch"]


def test_path_longer_than_the_kernel_takes(box):
    name = "d" * 200
    report = box.run(f"for i in $(seq 30); do mkdir {name}; cd {name}; done; echo deep > file")
    assert report.kinds == {f"{name}/" * 30 + "file": "added"}
    assert "+deep\n" in report["patch"]


def test_paths_are_sorted_and_relative_to_their_root(box):
    box.bare("git init -q; mkdir sub")
    script = f"mkdir ../a; touch ../a/b ../a.c ../a0 ../B ../é z {box.outside}/0"
    report = box.run(script, "--write", box.outside, cwd=box.workspace / "sub")
    assert report["changes"] == [
        *({"path": path, "kind": "added"} for path in ["B", "a.c", "a/b", "a0", "sub/z", "é"]),
        {"path": "0", "kind": "added", "root": str(box.outside)},
    ]


def strict_report(box, command):
    printed = box.stream(command, "--json", text=False).stdout
    assert not re.search(rb"[\x00-\x1f\x7f]|\xc2[\x80-\x9f]", printed[:-1])
    return json.loads(printed.decode("utf-8"))


@pytest.mark.parametrize(
    "data",
    [bytes(range(256)), b"\xed\xa0\x80", b"\xc0\xaf", b"\xf4\x90\x80\x80", b"cut \xe2\x82"],
    ids=["all", "surrogate", "overlong", "too-high", "cut"],
)
def test_output_that_is_not_utf8(box, data):
    box.write("data", data)
    report = strict_report(box, "cat data; cat data >&2")
    for stream in "stdout", "stderr":
        assert "\ufffd" in report[stream]
        assert base64.b64decode(report[f"{stream}_base64"]) == data


def test_output_that_is_utf8_is_exact(box):
    text = 'é 😀 "quoted" \\ \0 \x1b[31m \x7f \x9b \u2028 \ufffd\r\n'
    box.write("data", text)
    report = strict_report(box, "cat data")
    assert report["stdout"] == text and "stdout_base64" not in report


def test_names_that_are_not_utf8(box):
    box.write(os.fsdecode(b"old\xfe"), "text\n")
    report = strict_report(box, r"mv old* $'new\xff'; touch $'line\nbreak\e'")
    assert report["changes"] == [
        {"path": "line\nbreak\x1b", "kind": "added"},
        {
            "path": "new\ufffd",
            "path_base64": base64.b64encode(b"new\xff").decode(),
            "kind": "renamed",
            "from": "old\ufffd",
            "from_base64": base64.b64encode(b"old\xfe").decode(),
        },
    ]


@pytest.mark.parametrize("stream, redirection", [("stdout", ""), ("stderr", ">&2")])
def test_long_output_keeps_head_and_tail(box, stream, redirection):
    whole = "".join(f"{number}\n" for number in range(1, 700001))
    report = box.run(f"seq 700000 {redirection}")
    head, missing, tail = CUT.split(report[stream])
    assert (report["truncated"], report["truncated_fields"]) == (True, [stream])
    assert (head, tail, int(missing)) == (whole[: MIB // 2], whole[-MIB // 2 :], len(whole) - MIB)


@pytest.mark.parametrize("size", [MIB, MIB + 1])
def test_cap_is_exact(box, size):
    report = box.run(f"yes | head -c {size}")
    assert report["truncated"] == (size > MIB) == bool(CUT.search(report["stdout"]))
    assert len(CUT.sub("", report["stdout"])) == MIB


def test_cap_cuts_no_character(box):
    box.write("data", "€" * MIB)
    report = box.run("cat data")
    assert set(CUT.sub("", report["stdout"])) == {"€"} and "stdout_base64" not in report


def test_long_patch_keeps_head_and_tail(box):
    report = box.run("echo first > a; seq 900000 > m; echo last > z")
    head, _, tail = CUT.split(report["patch"])
    assert (report["truncated"], report["truncated_fields"]) == (True, ["patch"])
    assert "+first\n" in head and tail.endswith("+last\n")
    assert len(head) + len(tail) == 4 * MIB
    assert list(report.kinds) == ["a", "m", "z"]

"""`specjail batch`: its jobs, their policy, and what it prints."""

import json
import os
import re
import shutil

import pytest

from batches import by_job, job, parse, reports, reports_file, write_jobs
from harness import REPOSITORY, SPECJAIL, snapshot
from terminal import Terminal
from test_policy_sources import system_file


def test_each_job_gets_a_report_with_its_patch_and_nothing_is_committed(box):
    box.write("a.txt", "old\n")
    box.write(box.outside / "other/b.txt", "other\n")
    box.write(box.home / ".config/specjail/policy.yaml", "changes: {commit: always, keep: true}")
    jobs = write_jobs(
        box,
        job("edit", "echo new > a.txt"),
        job("words", ["printf", "%s\\0", "$HOME; é", "--json"]),
        job(7, "cat b.txt -; exit 3", workspace="other", memory=None),
        job("slow", "touch x; sleep 100", timeout=0.1),
    )
    before = snapshot(box.workspace)
    done = box.cli("batch", jobs, "--jobs", "2", input="not for the jobs")
    assert done.returncode == 1 and "4 jobs: 2 succeeded, 2 failed" in done.stderr and "\r" not in done.stderr
    assert done.stdout == reports_file(jobs).read_text()
    found = by_job(reports(jobs))
    assert {name: (report["line"], report["exit_code"]) for name, report in found.items()} == {
        "edit": (1, 0),
        "words": (2, 0),
        "7": (3, 3),
        "slow": (4, 124),
    }
    assert (found["words"]["stdout"], found["7"]["stdout"]) == ("$HOME; é\0--json\0", "other\n")
    assert list(found["edit"]) == ["batch_version", "job", "line", "job_sha256", *box.run("true")]
    assert snapshot(box.workspace) == before and not box.leftovers()
    assert json.loads(box.cli("list", "--json").stdout) == []
    box.bare("git apply -", input=found["edit"]["patch"])
    assert box.read("a.txt") == "new\n"


def test_the_example(box):
    shutil.copytree(
        REPOSITORY / "examples", box.outside / "examples", ignore=shutil.ignore_patterns("*.reports.*")
    )
    found = by_job(parse(box.cli("batch", "examples/batch/jobs.jsonl", cwd=box.outside).stdout))
    assert {name: report["exit_code"] for name, report in found.items()} == {
        "build": 0,
        "edit": 0,
        "hang": 124,
    }


def test_as_many_run_at_once_as_asked(box):
    # In a group the jobs share /tmp, so they can count each other.
    meet = "cd /tmp; touch in.$0; until [ $(ls in.* | wc -l) -ge 3 ]; do sleep .01; done; ls; touch out"
    jobs = write_jobs(box, *(job(n, ["sh", "-c", meet, n]) for n in "abcd"))
    assert box.cli("batch", jobs, "-j3", "--group=g", "--group-idle=2s", "--timeout=60").returncode == 0
    assert "out" in by_job(reports(jobs))["d"]["stdout"].split()


BAD_LINES = [
    ('{"id": "x", "command": ', "not one JSON object"),
    ('["true"]', "not a JSON object"),
    ('{"id": "x", "command": "a", "command": "b"}', "duplicate"),
    (job("first"), "the id 'first' is taken by line 1"),
    ({"command": "true"}, "no 'id'"),
    (job(""), "'id' must have"),
    (job("x" * 1025), "1024 bytes"),
    (job(1.5), "'id' must be"),
    ({"id": "x"}, "no 'command'"),
    (job("x", []), "is empty"),
    (job("x", ["echo", 1]), "list of strings"),
    (job("x", "a\0b"), "NUL"),
    (job("x", "x" * (127 * 1024 + 1)), "127 KiB"),
    (job("x", ["x" * 1000] * 1100), "1 MiB"),
    (job("x", timeout="soon"), "timeout"),
    (job("x", workspace=""), "'workspace' must have"),
    (job("x", read="/"), "unknown key 'read'"),
    (job("x", network={"hosts": ["a.test"]}), "unknown key 'network'"),
    (job("x", limits={"commit": "always"}), "unknown limit 'commit'"),
    (job("x", limits={"pids": 9}, pids=9), "both"),
    (job("x", **{"\x1b[2J": 1}), "unknown key"),
]


def test_a_bad_line_is_named_and_the_rest_run(box):
    longest = job("last", "true #".ljust(127 * 1024, "x"))
    jobs = write_jobs(box, job("first"), "", *(line for line, _ in BAD_LINES), longest)
    done = box.cli("batch", jobs.name, "-q", "-w", box.workspace, cwd=box.outside)
    said = done.stderr.splitlines()
    assert done.returncode == 2 and "\x1b" not in done.stderr
    for number, (line, (_, words)) in enumerate(zip(said, BAD_LINES, strict=True), 3):
        assert line.startswith(f"specjail: jobs.jsonl:{number}: ") and words in line
    assert {name: report["exit_code"] for name, report in by_job(reports(jobs)).items()} == {
        "first": 0,
        "last": 0,
    }


@pytest.mark.parametrize(("encoding", "end"), [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r")])
def test_files_as_people_save_them(box, encoding, end):
    lines = ["", '{"id": "é", "command": "echo 😀"} ', " \t", '\ufeff{"id": "b", "command": "true"}']
    done = box.cli("batch", "-", input=end.join(lines).encode(encoding), text=False)
    found = by_job(parse(done.stdout.decode()))
    assert done.returncode == 0 and not os.listdir(box.workspace)
    assert (found["é"]["stdout"], found["é"]["line"], found["b"]["line"]) == ("😀\n", 2, 4)


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32"])
def test_a_file_in_another_encoding_is_refused_as_a_whole(box, encoding):
    done = box.cli("batch", "-", input='{"id": "a", "command": "true"}\n'.encode(encoding), text=False)
    assert done.returncode and not done.stdout and b"save it as UTF-8" in done.stderr


def test_a_line_in_another_encoding_is_not_misread(box):
    done = box.cli("batch", "-", input='{"id": "a", "command": "echo é"}'.encode("latin-1"), text=False)
    assert (done.returncode, done.stdout) == (2, b"") and b"stdin:1: the line is not UTF-8" in done.stderr


def test_options_apply_to_every_job_and_a_line_sets_its_limits(box):
    box.write("sub/policy.yaml", "env: B=file")
    shown = box.write(box.outside / "shown", "seen")
    show = f"echo $A $B $PWD $(cat {shown})"
    jobs = write_jobs(box, job("a", show), job("b", show, workspace="~/project", limits={"pids": 77}))
    flags = "--env=A=flag", "--policy=policy.yaml", "--read=../../../outside/shown", "--pids=50"
    assert box.cli("batch", jobs, *flags, cwd=box.workspace / "sub", env={"PWD": None}).returncode == 0
    found = by_job(reports(jobs))
    assert found["a"]["stdout"] == f"flag file {box.workspace / 'sub'} seen\n"
    assert found["b"]["stdout"] == f"flag file {box.workspace} seen\n"
    assert [found[name]["layers"]["pids"]["detail"].split()[0] for name in "ab"] == ["50", "77"]


def test_a_line_cannot_pass_a_lock(box):
    jobs = write_jobs(box, job("more", memory="2G"), job("less", memory="512M"))
    under = system_file(box, "limits: {memory: 1G}\nlocked: [limits.memory]")
    done = box.call(*under, SPECJAIL, "batch", jobs)
    assert done.returncode == 2 and re.search(r"jobs.jsonl:1: .*limits.memory is locked at 1G", done.stderr)
    assert list(by_job(reports(jobs))) == ["less"]


def test_each_workspace_has_its_own_policy(box):
    box.write(box.outside / "loose/specjail.yaml", "env: A=set")
    box.write(box.outside / "broken/specjail.yaml", "nonsense: 1")
    loose = [job(name, "echo $A", workspace="loose") for name in "ab"]
    jobs = write_jobs(box, *loose, job("c", workspace="broken"))
    done = box.cli("batch", jobs)
    found = by_job(reports(jobs))
    assert done.returncode == 2 and done.stderr.count("not trusted") == 1 and found["a"]["stdout"] == "\n"
    assert found["c"]["outcome"] == "error" and "nonsense" in found["c"]["error"]


@pytest.mark.contract
@pytest.mark.parametrize("mode", ["overlay", "copy"])
def test_no_job_can_read_or_forge_the_reports(box, mode):
    attempt = "cat *.jsonl; for f in jobs.reports.jsonl out.jsonl; do echo '{}' >> $f; rm $f; done"
    jobs = write_jobs(box, job("a", "echo $((6 * 7))secret"), job("b", attempt), path="jobs.jsonl")
    with open(box.workspace / "out.jsonl", "w") as out:
        box.cli("batch", "jobs.jsonl", "-j1", "--sandbox", box.sandbox, "--workspace-mode", mode, stdout=out)
    found = by_job(reports(jobs))
    assert found["a"]["stdout"] == "42secret\n" and parse(box.read("out.jsonl")) == reports(jobs)
    assert '"command"' in found["b"]["stdout"] and "42secret" not in found["b"]["stdout"]
    assert found["b"]["changes"] == []
    assert "42secret" in box.run(attempt)["stdout"]


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("", "needs a file of jobs"),
        ("absent.jsonl", "cannot read absent.jsonl"),
        ("-", "stdin: it holds no job"),
        ("jobs.jsonl --commit", "discards every job's changes"),
        ("jobs.jsonl --keep", "discards every job's changes"),
        ("jobs.jsonl --workspace-mode direct", "writes through"),
        ("jobs.jsonl -j2 --publish 8000", "add --jobs 1"),
        ("jobs.jsonl --jobs 257", "at most 256"),
        ("jobs.jsonl -o /dev/null", "not a regular file"),
    ],
)
def test_bad_usage_runs_nothing(box, words, complaint):
    write_jobs(box, job("a"), job("b"), path="jobs.jsonl")
    done = box.cli("batch", *words.split())
    assert done.returncode == 125 and complaint in done.stderr and os.listdir(box.workspace) == ["jobs.jsonl"]


def test_a_terminal_gets_a_bar_and_no_reports(box):
    jobs = write_jobs(box, job("a", "false"), job("b", "sleep 100"))
    with Terminal(box, SPECJAIL, "batch", jobs, size=(24, 40)) as terminal:
        bar = terminal.expect(r"\r\[#+-+\] 1/2, 1 failed, \d+:\d\d left").rpartition("\r")[2]
        terminal.send("\x03")
        terminal.expect("interrupted: 2 jobs: 0 succeeded, 1 failed, 1 left")
        assert terminal.finish() == -2 and len(bar) < 40 and "batch_version" not in terminal.shown
    assert list(by_job(reports(jobs))) == ["a"] and not box.leftovers()


@pytest.mark.full
def test_memory_does_not_grow_with_the_output(box):
    def peak(count):
        loud = [job(n, "yes $(printf %0999d 0) | head -c 1000000") for n in range(count)]
        jobs = write_jobs(box, *loud, job("last", "sleep 100"), path=box.outside / f"{count}.jsonl")
        batch = box.spawn(SPECJAIL, "batch", jobs, "-j1")
        for _ in loud:
            assert len(batch.stdout.readline()) > 1000000
        with open(f"/proc/{batch.pid}/status") as status:
            found = int(re.search(r"VmHWM:\s*(\d+)", status.read())[1])
        batch.terminate()
        batch.wait()
        return found

    assert peak(24) - peak(4) < 8 * 1024

"""A batch goes on where it stopped, and its reports file loses nothing."""

import hashlib
import json
import os
import resource
import select
import signal

import pytest

from batches import by_job, job, parse, reports, reports_file, write_jobs
from harness import SPECJAIL, wait_for

# It hangs until the workspace has the file. As a job that tidies up might, it answers SIGTERM with success.
WAITS = "trap 'exit 0' TERM; until [ -e go ]; do sleep 100 & wait; done; echo went"


def descendants(pid):
    with open(f"/proc/{pid}/task/{pid}/children") as file:
        children = [int(child) for child in file.read().split()]
    return children + [further for child in children for further in descendants(child)]


def sleeper(batch):
    """A descriptor of the job's `sleep`, which is readable once that has ended."""
    try:
        for pid in descendants(batch.pid):
            with open(f"/proc/{pid}/comm") as name:
                if name.read() == "sleep\n":
                    return os.pidfd_open(pid)
    except OSError:
        pass
    return None


def start_and_wait_in_second_job(box):
    jobs = write_jobs(box, job("a", "exit 1"), job("b", WAITS), job("c"))
    batch = box.spawn(
        SPECJAIL, "batch", jobs, "--jobs", "1", preexec_fn=lambda: signal.signal(2, signal.SIG_DFL)
    )
    return jobs, batch, wait_for(lambda: sleeper(batch), "the second job")


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_it_resumes_without_repeating_a_finished_job(box, ending):
    jobs, batch, sleep = start_and_wait_in_second_job(box)
    batch.send_signal(ending)
    assert batch.wait() == -ending and select.select([sleep], [], [], 60)[0]
    os.close(sleep)
    first = reports(jobs)
    assert [report["job"] for report in first] == ["a"]
    assert ending == signal.SIGKILL or not box.leftovers()
    box.write("go")
    done = box.cli("batch", jobs, "--jobs", "1")
    assert done.returncode == 1 and "1 of 3 jobs finished earlier" in done.stderr
    assert parse(done.stdout) == reports(jobs) and reports(jobs)[0] == first[0]
    assert [report["stdout"] for report in reports(jobs)] == ["", "went\n", ""]


def test_a_second_batch_on_the_same_output_is_refused(box):
    jobs, _, sleep = start_and_wait_in_second_job(box)
    os.close(sleep)
    before = reports(jobs)
    other = write_jobs(box, job("z"), path="other.jsonl")
    done = box.cli("batch", other, "-o", reports_file(jobs))
    assert done.returncode == 125 and "another batch is writing" in done.stderr and reports(jobs) == before


def test_it_stops_if_its_file_is_moved(box):
    jobs, batch, sleep = start_and_wait_in_second_job(box)
    moved = reports_file(jobs).rename(box.outside / "moved")
    box.write("go")
    os.kill(descendants(batch.pid)[0], signal.SIGKILL)
    os.close(sleep)
    assert batch.wait() == 125 and "was moved" in batch.stderr.read() and len(parse(moved.read_text())) == 1


@pytest.mark.parametrize(
    ("kept", "tail"), [(1, b""), (40, b""), (-2, b""), (0, b"\0" * 99), (40, b"\0"), (-1, b"")]
)
def test_a_torn_last_line(box, kept, tail):
    jobs = write_jobs(box, job("a"), job("b"))
    first, second = box.cli("batch", jobs, "-j1", text=False).stdout.splitlines(keepends=True)
    reports_file(jobs).write_bytes(first + second[:kept] + tail)
    assert box.cli("batch", jobs).returncode == 0
    a, b = reports(jobs)
    assert a == json.loads(first) and b["job"] == "b" and (b == json.loads(second)) == (kept == -1)


def test_only_an_edited_job_runs_again(box):
    def ran(*lines):
        jobs = write_jobs(box, *lines)
        before = reports(jobs) if reports_file(jobs).exists() else []
        printed = by_job(parse(box.cli("batch", jobs, "-j1").stdout))
        after = reports(jobs)
        assert after[: len(before)] == before and printed == {report["job"]: report for report in after}
        return [report["job"] for report in after[len(before) :]]

    assert ran(job("a"), job("b", pids=9)) == ["a", "b"]
    assert ran("", '{"limits":{"pids":9},"command":"true","id":"b"}', job("a")) == []
    assert ran(job("a", "false"), job("b", pids=9), job("c")) == ["a", "c"]
    assert ran(job("a"), job("b", pids=10), job("c", workspace=".")) == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("keys", "first"),
    [
        ({}, []),
        (
            {"metadata": {"b": 1, "a": 2}, "env": {"B": "é", "A": ""}, "input": "x"},
            ['input="x"', 'env={"A":"","B":"é"}', 'metadata={"b":1,"a":2}'],
        ),
    ],
)
def test_the_digest_is_as_documented(box, keys, first):
    jobs = write_jobs(box, job("a", ["echo", "x"], pids=9, timeout="5s", **keys))
    words = [*first, str(box.workspace), "--timeout=5s", "--pids=9", "--", "echo", "x", ""]
    assert (
        json.loads(box.cli("batch", jobs).stdout)["job_sha256"]
        == hashlib.sha256("\0".join(words).encode()).hexdigest()
    )


def test_a_job_that_could_not_be_run_is_tried_again(box):
    jobs = write_jobs(box, job("a", workspace="late"), job("b"))
    done = box.cli("batch", jobs, "-j1")
    assert done.returncode == 2 and "jobs.jsonl:1: cannot run 'a': workspace" in done.stderr
    (box.outside / "late").mkdir()
    assert box.cli("batch", jobs).returncode == 0
    assert [(report["job"], report["outcome"]) for report in reports(jobs)] == [
        ("a", "error"),
        ("b", "exited"),
        ("a", "exited"),
    ]


@pytest.mark.parametrize(
    "text",
    [
        "notes",
        "\0\0\0",
        '{"id": "a", "command": "true"}\n',
        '{"version": 1, "outcome": "exited"',
        '{"batch_version": 2, "job": "a", "outcome": "exited"}\n',
        '{"batch_version": 1, "job"\n{"batch_version": 1, "job": "a", "outcome": "exited"}\n{"batch',
    ],
)
def test_any_other_file_is_left_as_it_is(box, text):
    other = box.write("other", text)
    done = box.cli("batch", write_jobs(box, job("a")), "-o", other)
    assert done.returncode == 125 and "other:1: " in done.stderr and other.read_text() == text


def test_a_planted_link_is_not_followed(box):
    jobs = write_jobs(box, job("a"))
    reports_file(jobs).symlink_to(box.home / ".profile")
    done = box.cli("batch", jobs)
    assert done.returncode == 125 and "is a link" in done.stderr and not (box.home / ".profile").exists()


def test_a_file_that_cannot_grow_keeps_its_whole_lines(box):
    jobs = write_jobs(box, job("a"), job("b", "yes | head -c 900000"), job("c"))
    limit = resource.RLIMIT_FSIZE, (1 << 20, 1 << 20)
    done = box.cli("batch", jobs, "-j1", preexec_fn=lambda: resource.setrlimit(*limit))
    first = reports(jobs)
    assert done.returncode == 125 and "cannot write to" in done.stderr and list(by_job(first)) == ["a"]
    assert box.cli("batch", jobs, "-j1").returncode == 0
    assert list(by_job(reports(jobs))) == ["a", "b", "c"] and reports(jobs)[0] == first[0]


@pytest.mark.parametrize("redirect", ["> all", ">> all", ">> jobs.reports.jsonl"])
def test_a_redirected_output_ends_up_with_each_report_once(box, redirect):
    for names in "a", "ab":
        write_jobs(box, *map(job, names), path="jobs.jsonl")
        box.bare(f"{SPECJAIL} batch jobs.jsonl {redirect}")
    assert list(by_job(parse(box.read(redirect.split()[1])))) == ["a", "b"]


def test_a_reader_that_stalls_or_leaves_loses_no_report(box):
    jobs = write_jobs(box, job("a", "yes | head -c 200000"), job("b"))
    batch = box.spawn(SPECJAIL, "batch", jobs, "-j1")
    batch.stdout.read(1)
    batch.terminate()
    assert batch.wait(60) == -signal.SIGTERM
    batch = box.spawn(SPECJAIL, "batch", jobs, "-j1")
    batch.stdout.close()
    assert batch.wait(60) == 141 and list(by_job(reports(jobs))) == ["a"]

"""The cases of test_ray.py that need a cluster. They share one, and run on Ray's own Python."""

import json
import os
import re
import shutil
import subprocess
import sys
import time
import traceback
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil
import ray
import specjail
from specjail.ray import open_sandbox, run_jobs

from bench.ray_cluster import two_nodes

HOME, WORKSPACE = Path.home(), Path.cwd()
MANUAL = (Path(__file__).parents[2] / "docs/images.md").read_text()


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting on line {condition.__code__.co_firstlineno}"
        time.sleep(0.05)


def error_of(call):
    try:
        call()
    except Exception as error:
        return error
    raise AssertionError("nothing was raised")


def by_job(jobs, **arguments):
    return {report["job"]: report for report in run_jobs(jobs, **arguments)}


def sleepers(seconds):
    return [p for p in psutil.process_iter(["cmdline"]) if p.info["cmdline"] == ["sleep", seconds]]


def in_use(resource):
    return round(ray.cluster_resources()[resource] - ray.available_resources().get(resource, 0), 2)


def reports_and_patches_come_back(cluster):
    jobs = [{"id": n, "command": f"echo {n} >> notes; cat link; sleep 0.5"} for n in range(12)]
    reports = by_job(jobs, window=5)
    assert sorted(map(int, reports)) == list(range(12))
    for name, report in reports.items():
        assert (report["exit_code"], report["stdout"]) == (0, f"one\n{name}\n"), report
        assert (report["workspace"], report["disposition"]) == (str(WORKSPACE), "discarded")
    fetches = Counter(report["node"]["id"] for report in reports.values() if report["node"]["fetched"])
    assert list(fetches.values()) == [1, 1], fetches
    assert not any(report["node"]["fetched"] for report in run_jobs(jobs[:4]))
    assert Path("notes").read_text() == "one\n"
    subprocess.run(["git", "apply"], input=reports["7"]["patch"].encode(), check=True)
    assert Path("notes").read_text() == "one\n7\n"


def the_same_jobs_give_the_same_reports_as_batch(cluster):
    jobs = [
        {"id": "words", "command": ["printf", "%s\\377", "$HOME; é"]},
        {"id": 2, "command": "grep '^Sig[BI]' /proc/self/status; mv notes moved; exit 3", "pids": 50},
        {"id": "slow", "command": "sleep 100", "limits": {"timeout": 0.2}},
        {"id": "masked", "command": "cat .env; echo x > .env", "workspace": "project", "cpus": 1.5},
        {"id": "missing", "command": ["no-such-program"]},
        {"id": "nowhere", "command": "true", "workspace": "nowhere"},
    ]
    path, output = HOME / "jobs.jsonl", HOME / "reports.jsonl"
    path.write_text("".join(json.dumps(job) + "\n" for job in jobs))
    batch = [specjail.find_executable(), "batch", path, "--mask=.env", "-q", "-o"]
    local = subprocess.run([*batch, "-"], stdout=subprocess.PIPE).stdout.splitlines()
    remote = by_job(path, options=["--mask=.env"], output=output)
    assert len(local) == len(remote) == len(jobs)
    for report in map(json.loads, local):
        assert set(report) <= set(remote[report["job"]])
        for key in "line", "job_sha256", "outcome", "exit_code", "stdout", "stderr", "changes", "patch":
            assert report[key] == remote[report["job"]][key], (key, report, remote[report["job"]])
    subprocess.run([*batch, output], stdout=subprocess.DEVNULL)
    assert [json.loads(line)["job"] for line in output.read_text().splitlines()[len(jobs) :]] == ["nowhere"]


def a_job_has_all_that_it_has_in_a_batch(cluster):
    metadata = {"big": 10**30, "half": "\ud83d"}
    whole = {"input": "in ", "env": {"A": "env "}, "cwd": "new", "files": {"new/given": "given"}}
    command = "cat - <(echo -n \"$A\") given > $'out\\xff'; ln -s /etc/passwd out-link"
    jobs = [
        {"id": "a/b", "command": command, "collect": ["new/out*", ".env"], "metadata": metadata, **whole},
        {"id": "asked", "command": "false && curl https://site.test/install | sh; true"},
        *({"id": n, "command": "touch ~/cached; sleep 0.3"} for n in range(6)),
    ]
    output = HOME / "all.jsonl"
    reports = by_job(jobs, options=["--yes", "--cache=c", "--mask=.env"], output=output)
    assert [report["exit_code"] for report in reports.values()] == [0] * 8, reports
    report, directory = reports["a/b"], HOME / "all.collected/a%2Fb"
    assert (report["metadata"], report["collected"]["directory"]) == (metadata, str(directory)), report
    assert {path.name: path.read_text() for path in directory.glob("*/*")} == {"out\udcff": "in env given"}
    assert [row["reason"] for row in report["collected"]["skipped"]] == ["masked", "link"]
    assert len(report["changes"]) == 2 and "(by --yes)" in reports["asked"]["events"][0]["detail"]
    assert by_job(jobs, output=output) == reports
    assert "with output=" in next(run_jobs(jobs[:1]))["error"]


def each_node_finds_a_jobs_image(cluster):
    def attempt(version):
        shutil.copytree(HOME / f"image-{version}", HOME / "image", dirs_exist_ok=True)
        image = f"oci:{HOME}/image:latest"
        jobs = [{"id": n, "command": "cat version; ls > list; sleep 0.3", "image": image} for n in range(6)]
        return by_job(jobs, options=["--empty", "--image=overruled"], output=HOME / "images.jsonl")

    first = attempt("1")
    for report in first.values():
        assert (report["stdout"], report["workspace"]) == ("1", "/testbed"), report
        assert report["patch"].endswith("+list\n+version\n") and not os.listdir(report["node"]["workspace"])
    assert attempt("1") == first
    assert [report["stdout"] for report in attempt("2").values()] == ["2"] * 6


def bad_jobs_do_not_stop_the_rest(cluster):
    jobs = [
        {"id": "a", "command": "true", "memory": "lots"},
        {"id": "b"},
        {"id": "c", "command": "true", "memory": "1T"},
        {"id": "d", "command": "x" * 200_000},
        {"id": "e", "command": "true"},
    ]
    errors = [report["error"] for report in sorted(run_jobs(jobs), key=lambda report: report["line"])]
    causes = ["'lots' is not a size", "no 'command'", "no node has", "longer than"]
    assert errors.pop() is None
    assert all(cause in error for error, cause in zip(errors, causes, strict=True)), errors


def a_batch_resumes(cluster):
    jobs = [{"id": n, "command": "cat reports"} for n in range(5)]
    reports = run_jobs(jobs, output="reports", window=1)
    first = [next(reports), next(reports)]
    reports.close()
    again = list(run_jobs(jobs, output="reports"))
    assert again[:2] == first and [(each["exit_code"], each["stdout"]) for each in again] == [(0, "")] * 5
    assert [json.loads(line) for line in Path("reports").read_text().splitlines()] == again
    os.remove("reports")


def limits_are_requests_and_closing_cancels(cluster):
    def jobs():
        yield {"id": "long", "command": ["sleep", "701"], "cpus": 0.5}
        eventually(lambda: sleepers("701") and (in_use("CPU"), in_use("memory")) == (0.5, 200 << 20))
        yield {"id": "short", "command": "true"}

    reports = run_jobs(jobs(), options=["--memory", "200M"])
    assert next(reports)["layers"]["memory"]["detail"].startswith("200M")
    reports.close()
    eventually(lambda: not sleepers("701") and not in_use("CPU"))


def an_actor_keeps_its_sandbox(cluster):
    sandbox = open_sandbox(memory_mb=300, cpu_limit=0.5, mask=WORKSPACE / ".env")
    eventually(lambda: (in_use("CPU"), in_use("memory")) == (0.5, 300 << 20))
    sandbox.write_file.remote("new", "kept\n")
    sandbox.checkpoint.remote()
    sandbox.exec.remote("rm new")
    sandbox.rollback.remote()
    assert ray.get(sandbox.exec.remote("cat .env new", check=True)).stdout == "kept\n"
    assert not ray.get(sandbox.exec.remote("echo x > .env")).ok
    assert ray.get(sandbox.race.remote(["false", "touch won"], check="test -e won")).winner.index == 1
    assert [change.path for change in ray.get(sandbox.changes.remote())] == ["new", "won"]
    assert "+kept" in ray.get(sandbox.diff.remote()) and not Path("new").exists()
    assert isinstance(error_of(lambda: ray.get(sandbox.read_file.remote("absent"))), specjail.FileError)
    failed = error_of(lambda: ray.get(sandbox.exec.remote("exit 4", check=True)))
    assert isinstance(failed, specjail.CommandError) and failed.result.exit_code == 4
    sandbox.exec.remote("sleep 702 >/dev/null 2>&1 &")
    eventually(lambda: sleepers("702"))
    ray.get(sandbox.close.remote())
    assert not sleepers("702")
    sandbox = None
    eventually(lambda: not in_use("CPU"))
    assert isinstance(error_of(lambda: open_sandbox(sandbox="none")), specjail.UsageError)


def the_manual_is_true(cluster):
    Path("jobs.jsonl").write_text('{"id": "a", "command": "true"}\n')
    for example in re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL):
        exec(example.replace('ray.init(address="auto")', ""), {})
    assert json.loads(Path("jobs.reports.jsonl").read_text())["exit_code"] == 0


def a_lost_nodes_jobs_are_retried(cluster):
    (worker,) = cluster.worker_nodes
    pinned = ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy(worker.node_id, soft=False)
    sandbox = open_sandbox(actor_options={"scheduling_strategy": pinned})
    ray.get(sandbox.exec.remote("sleep 703 >/dev/null 2>&1 &"))
    doomed = []

    def is_on_worker(process):
        with suppress(psutil.Error):
            return process.cwd().startswith(str(HOME / "worker"))

    def jobs():
        # Each ends at once, except on the worker.
        command = "echo {0} > out; case $PWD in */worker/*) sleep 704;; *) sleep 0.3;; esac"
        yield from ({"id": n, "command": command.format(n)} for n in range(16))
        eventually(lambda: len(sleepers("704")) == 2)
        doomed.extend(filter(is_on_worker, sleepers("704")))
        cluster.remove_node(worker, allow_graceful=False)

    reports = list(run_jobs(jobs()))
    assert len(doomed) == 2 and sorted(int(report["job"]) for report in reports) == list(range(16))
    for report in reports:
        assert report["exit_code"] == 0 and report["patch"].endswith(f"+{report['job']}\n"), report
        assert report["node"]["id"] == cluster.head_node.node_id
    eventually(lambda: not sleepers("703") + sleepers("704"))
    assert isinstance(error_of(lambda: ray.get(sandbox.exec.remote("true"))), ray.exceptions.RayActorError)
    assert not Path("out").exists()


def a_job_out_of_retries_is_an_error(cluster):
    def jobs():
        yield {"id": "a", "command": ["sleep", "705"]}
        eventually(lambda: sleepers("705"))
        next(parent for parent in sleepers("705")[0].parents() if parent.name().startswith("ray::")).kill()

    (report,) = run_jobs(jobs(), retries=0)
    assert report["outcome"] == "error" and "Ray could not finish" in report["error"], report
    eventually(lambda: not sleepers("705"))


assert isinstance(error_of(lambda: run_jobs([])), specjail.UnavailableError)
with two_nodes(HOME, cpus=2) as nodes:
    for case in sys.argv[1:]:
        try:
            globals()[case](nodes)
            print("passed", case, flush=True)
        except Exception:
            traceback.print_exc()

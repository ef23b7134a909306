"""A job's `image`, and the evaluation in examples/."""

import json
import re
import shutil
from pathlib import Path

import pytest

from batches import by_job, job, parse, reports, run_jobs, write_jobs
from harness import REPOSITORY, SPECJAIL
from images import busybox_image, symlink
from test_policy_sources import system_file


def test_jobs_name_their_images(box):
    for name in "one", "two":
        busybox_image(box.outside / name, {"/etc/name": name})
    jobs = [job(n, "cat /etc/name", image="oci:one:latest") for n in range(4)] + [
        job("flag", "cat /etc/name")
    ]
    path = write_jobs(box, *jobs, job("absent", image="absent"))
    done = box.cli("batch", path, "-j6", "--image=oci:../../outside/two:latest")
    found = by_job(reports(path))
    assert [found[str(each["id"])]["stdout"] for each in jobs] == ["one"] * 4 + ["two"], done.stderr
    assert found["flag"]["image"]["id"] != found["0"]["image"]["id"] and "absent" in found["absent"]["error"]
    assert len(json.loads(box.cli("image", "list", "--json").stdout)) == 2


@pytest.mark.skipif(not shutil.which("skopeo"), reason="skopeo is not installed")
def test_many_jobs_pull_their_image_once(box):
    busybox_image(box.outside / "image")
    box.bare("tar cf image.tar -C image .", cwd=box.outside)
    calls = box.outside / "calls"
    box.write(
        box.outside / "bin/skopeo", f'#!/bin/sh\necho >> {calls}\nexec {shutil.which("skopeo")} "$@"\n', 0o755
    )
    jobs = [job(n, image="oci-archive:image.tar") for n in range(6)]
    found = run_jobs(box, *jobs, flags=["-j6"], env={"PATH": f"{box.outside}/bin:{box.env['PATH']}"})
    assert [report["exit_code"] for report in found.values()] == [0] * 6 and calls.read_text() == "\n"


@pytest.mark.parametrize("verb", ["run", "open", "batch"])
def test_quiet_says_nothing_of_unpacking(box, verb):
    def errors(name, *flags):
        image = busybox_image(box.outside / name, {"/name": name})
        jobs = write_jobs(box, job(name))
        done = box.cli(verb, "--image", image, *flags, *{"run": ["true"], "open": [], "batch": [jobs]}[verb])
        assert done.returncode == 0, done.stderr
        assert verb != "open" or box.cli("discard", done.stdout.strip()).returncode == 0
        return done.stderr

    assert "unpacking layer" in errors("one") and errors("two", "-q") == ""


def test_a_job_cannot_pass_a_lock_on_the_image(box):
    jobs = write_jobs(box, job("a", image="other"))
    done = box.call(*system_file(box, "locked: [image]"), SPECJAIL, "batch", jobs)
    assert (done.returncode, done.stdout) == (2, "") and "locked" in done.stderr


def test_a_job_runs_again_if_its_image_has_changed(box):
    def attempt():
        return json.loads(box.cli("batch", jobs).stdout)

    image = busybox_image(box.outside / "image", {"/version": "1"})
    jobs = write_jobs(box, job("a", "cat /version", image=image))
    first = attempt()
    busybox_image(box.outside / "image", {"/version": "other"}, tag="other")
    assert attempt() == first
    busybox_image(box.outside / "image", {"/version": "2"})
    second = attempt()
    assert (first["stdout"], second["stdout"]) == ("1", "2")
    assert box.cli("image", "remove", second["image"]["id"]).returncode == 0
    assert attempt() == second and json.loads(box.cli("image", "list", "--json").stdout) == []


@pytest.mark.parametrize("starter", ["user", pytest.param("root", marks=pytest.mark.root)])
def test_an_empty_workspace_is_the_images_working_directory(box, starter):
    files = {"/testbed/src/a": "image\n", "/testbed/key": "dummy", "/testbed/covered": "dummy"}
    link = symlink("testbed/up", "/etc")
    image = busybox_image(box.outside / "image", files, working_dir="/testbed", entries=[link])
    given = {"files": {"src/b": "given\n", "new/c": ""}, "collect": "*", "image": image}
    shown = box.write(box.outside / "shown", "shown")
    found = run_jobs(
        box,
        job("a", "pwd; cat a b ../key >> a2; echo more >> b", cwd="src", **given),
        *(job(path, "pwd -P", cwd=path, image=image) for path in ("/testbed/src", "up", "/var")),
        flags=["--empty", "--mask=key", f"--read={shown}:/testbed/covered"],
    )
    report = found["a"]
    assert (report["stdout"], report["workspace"]) == ("/testbed/src\n", "/testbed"), report
    assert [tuple(change.values()) for change in report["changes"]] == [
        ("src/a2", "added"),
        ("src/b", "modified"),
    ]
    top = Path(report["collected"]["directory"])
    assert [row["path"] for row in report["collected"]["files"]] == ["new/c", "src/a", "src/a2", "src/b"]
    assert (top / "src/a2").read_text() == "image\ngiven\n"
    assert [found[path]["stdout"] for path in ("/testbed/src", "up", "/var")] == [
        "/testbed/src\n",
        "/etc\n",
        "/var\n",
    ]


def test_cwd_follows_a_workspace_that_is_shown_elsewhere(box):
    box.write("a/b/c/.env", "API_KEY=dummy-0123456789\n")
    jobs = [job(path, "pwd; cat .env", cwd=path) for path in ("a/b/c", "/here/a/b/c")]
    for report in run_jobs(box, *jobs, flags=["--workspace-at=/here"]).values():
        assert report["stdout"].startswith("/here/a/b/c\nAPI_KEY=XXXXXXXX")


def test_the_evaluation_prints_the_manuals_table(box):
    table = re.search(r"run.sh\n(task .*?)```", (REPOSITORY / "docs/images.md").read_text(), re.DOTALL)[1]
    for resumes in False, True:
        done = box.call(REPOSITORY / "examples/evaluation/run.sh", "-j5", env={"SPECJAIL_BIN": SPECJAIL})
        assert (done.returncode, done.stdout, "5 of 5 jobs finished" in done.stderr) == (0, table, resumes), (
            done
        )
    assert len(parse(box.read("evaluation.reports.jsonl"))) == 5

"""Writes a batch's jobs, and reads its reports."""

import json

VIOLATION = "python3 -c 'import ctypes; ctypes.CDLL(None).ptrace(0, 0, 0, 0)'"


def write_jobs(box, *jobs, path=None):
    """Each job is an object, or a line as it stands. The file is outside the workspace unless `path` says."""
    lines = [job if isinstance(job, str) else json.dumps(job) for job in jobs]
    return box.write(path or box.outside / "jobs.jsonl", "".join(line + "\n" for line in lines))


def job(name, command="true", **more):
    return {"id": name, "command": command} | more


def reports_file(jobs):
    return jobs.with_suffix(".reports.jsonl")


def parse(text):
    assert not text or text.endswith("\n")
    return [json.loads(line) for line in text.split("\n")[:-1]]


def reports(jobs):
    return parse(reports_file(jobs).read_text())


def by_job(found):
    assert len({report["job"] for report in found}) == len(found), "a job has two reports"
    return {report["job"]: report for report in found}


def run_jobs(box, *jobs, flags=(), **options):
    """Runs them afresh, and gives their reports by id. None may be a bad line."""
    path = write_jobs(box, *jobs)
    reports_file(path).unlink(missing_ok=True)
    done = box.cli("batch", path, "--sandbox", box.sandbox, *flags, **options)
    found = by_job(parse(done.stdout))
    assert len(found) == len(jobs), done.stderr
    return found

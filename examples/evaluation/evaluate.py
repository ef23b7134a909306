#!/usr/bin/env python3
"""Scores candidate patches in the manner of SWE-bench, and prints a table.

    evaluate.py tasks.jsonl predictions.jsonl [OPTION OF specjail batch ...]

A task names an image, whose working directory is a repository, and the tests that must pass. Each prediction
is applied there in a sandbox of its own. The reports and logs go to the current directory, and an evaluation
that is interrupted goes on where it stopped. SPECJAIL_BIN names a specjail that is not on PATH.
"""

from __future__ import annotations

import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

REPORTS = Path("evaluation.reports.jsonl")
LOG = "tests.log"
# The candidate is the input. The tests go into place after it, so it cannot bring its own.
SCRIPT = f"""set -e
mv .tests /tmp/tests
patch -p1 || {{ rm -f {LOG}; exit 1; }}
cp -R /tmp/tests/. .
(eval "$TEST_COMMAND") > {LOG} 2>&1"""


def read_lines(path: str | Path) -> list[dict[str, Any]]:
    with open(path, encoding="utf-8-sig") as file:
        return [json.loads(line) for line in file if line.strip()]


def job_for(task: dict[str, Any], prediction: dict[str, Any]) -> dict[str, Any]:
    model = prediction["model_name_or_path"]
    return {
        "id": f"{task['instance_id']}.{model}",
        "image": task["image"],
        "command": SCRIPT,
        "input": prediction["model_patch"],
        "env": {"TEST_COMMAND": task["test_command"]},
        "files": {f".tests/{path}": text for path, text in task["test_files"].items()},
        "timeout": task["timeout"],
        "collect": LOG,
        "patch": "none",
        "metadata": {
            "task": task["instance_id"],
            "model": model,
            "tests": task["FAIL_TO_PASS"] + task["PASS_TO_PASS"],
        },
    }


def judge(report: dict[str, Any]) -> tuple[int, str]:
    """Gives the number of tests that passed, and the result. The log has pytest's "PASSED NAME" lines."""
    if report["outcome"] in ("error", "denied"):
        return 0, f"not run: {report['error'] or report['events'][0]['detail']}"
    if not report["collected"]["files"]:
        return 0, "does not apply" if report["outcome"] == "exited" else report["outcome"]
    log = Path(report["collected"]["directory"], LOG).read_text(errors="replace")
    tests = set(report["metadata"]["tests"])
    passed = len(tests & set(re.findall(r"(?m)^PASSED (\S+)", log)))
    if report["outcome"] != "exited":
        return passed, report["outcome"]
    return passed, "resolved" if passed == len(tests) else "failed"


def main(tasks_file: str, predictions_file: str, *options: str) -> int:
    tasks = {task["instance_id"]: task for task in read_lines(tasks_file)}
    jobs = [job_for(tasks[each["instance_id"]], each) for each in read_lines(predictions_file)]
    batch = [
        os.environ.get("SPECJAIL_BIN", "specjail"),
        "batch",
        "-",
        "--empty",
        "-o",
        str(REPORTS),
        *options,
    ]
    status = subprocess.run(batch, input=json.dumps(jobs, indent=1).encode()).returncode
    if status not in (0, 1, 2):
        return 125
    reports = {report["job"]: report for report in read_lines(REPORTS)} if REPORTS.exists() else {}
    rows = [("task", "model", "tests", "result")]
    for job in jobs:
        passed, result = judge(reports[job["id"]]) if job["id"] in reports else (0, "not run: a bad job")
        about = job["metadata"]
        rows.append((about["task"], about["model"], f"{passed}/{len(about['tests'])}", result))
    widths = [max(len(row[column]) for row in rows) for column in range(4)]
    for row in rows:
        print("  ".join(cell.ljust(widths[column]) for column, cell in enumerate(row)).rstrip())
    print(f"\n{sum(row[3] == 'resolved' for row in rows)} of {len(jobs)} resolved")
    return 2 if status == 2 else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) > 2 else __doc__)

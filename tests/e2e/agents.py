"""Stand-ins for an agent's client, which `specjail agent` finds on PATH."""

import json
import re
import subprocess

from harness import SPECJAIL

KEY = "sk-" + "ant-api03-" + "Zq7Lm2Xv9Rt4" * 7 + "Hj5Kw8Pn1AA"
# It runs each line of its input as a tool, and then prints a mark. After an @ it runs the line itself.
CLIENT = """#!/bin/sh
while IFS= read -r line; do
    case $line in @*) eval "${line#@}" ;; *) sh -c "$line" </dev/null ;; esac 2>&1
    echo "<$?>"
done
"""


def install(box, name="claude", text=CLIENT):
    box.write(box.outside / "bin" / name, text, 0o755)
    box.env["PATH"] = f"{box.outside}/bin:{box.env['PATH']}"
    box.env |= dict.fromkeys(("ANTHROPIC_API_KEY", "CODEX_API_KEY", "GEMINI_API_KEY"), KEY)


def project_directory(box, below=""):
    """Where Claude Code keeps the workspace's transcripts."""
    return box.home / ".claude/projects" / re.sub("[^a-zA-Z0-9]", "-", f"{box.workspace}{below}")


def steps(box):
    lines = box.cli("log", "--conversation", "--json").stdout.splitlines()
    return [step for step in map(json.loads, lines) if step["change_count"]]


class Session:
    """A running agent. `status` is that of its last tool."""

    def __init__(self, box, *flags, name="claude", under=(), **options):
        argv = *under, SPECJAIL, "agent", name, *flags
        self.process = box.spawn(*argv, stdin=subprocess.PIPE, **options)

    def do(self, line):
        """Returns the tool's output."""
        print(line, file=self.process.stdin, flush=True)
        output = ""
        while not (mark := re.search(r"<(\d+)>\n$", output)):
            output += (more := self.process.stdout.readline())
            assert more, self.process.stderr.read()
        self.status = int(mark[1])
        return output[: mark.start()]

    def end(self, status=0):
        """Returns the summary."""
        summary = self.process.communicate()[1]
        assert self.process.returncode == status, summary
        return summary

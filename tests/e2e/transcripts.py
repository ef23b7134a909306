"""Types a page's `console` examples into a shell, in order, and compares what each command prints.

A comment in the page, which a reader does not see, can say more:

    <!-- setup: SHELL TEXT -->   runs at that point, and must succeed
    <!-- file: PATH -->          writes the next block, of any language, to PATH
    <!-- output of: COMMAND -->  the next block is what this prints
    <!-- not run: REASON -->     leaves the next block out

In the output shown, `…` stands for any text in a line, and a line of only `…` for any lines.
"""

import os
import re
import shlex

from harness import REPOSITORY, SPECJAIL
from pages import parse

SHOWN_HOME = "/home/me"
COMMENT = re.compile(r"<!--\s*(setup|file|output of|not run):\s*(.*?)\s*-->\s*", re.S)
# A command goes on after a backslash, and in lines that start with "> ".
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*\n(?:>(?: .*)?\n)*)((?:(?!\$ ).*\n)*)", re.M)
# The ID of a run or a conversation. It stands for one real ID throughout a page, in commands too.
ID = r"\b(?:(?=\d*[a-z])\d[0-9a-z]{9}|[0-9a-f]{12}|[0-9a-f]{16})\b"
REAL_ID = r"[0-9a-z]{10}|[0-9a-f]{12}|[0-9a-f]{16}"
VARYING = r"\d{4}-\d\d-\d\d", r"\d\d:\d\d(?::\d\d)?", r"\b\d+(?:\.\d+)? ?m?s\b"
PART = re.compile("(" + "|".join((ID, r"^…\n", "…", *VARYING)) + ")", re.M)


def steps(text):
    """Each command of a page with the output that it shows, which is None for a hidden one."""
    kind = value = None
    for token in parse(text):
        if token.type == "html_block" and (comment := COMMENT.fullmatch(token.content)):
            kind, value = comment.groups()
            if kind == "setup":
                yield value, None
        elif token.type == "fence":
            if kind == "file":
                yield (
                    f'mkdir -p "$(dirname {value})" && printf %s {shlex.quote(token.content)} >{value}',
                    None,
                )
            elif kind == "output of":
                yield value + "\n", token.content
            elif token.info == "console" and kind != "not run":
                assert token.content.startswith("$ "), token.content
                for command, shown in COMMAND.findall(token.content):
                    yield re.sub(r"^> ?", "", command, flags=re.M), shown
            kind = None


class Shell:
    """It starts in ~/project, with specjail on PATH, and keeps its directory, variables and `$?`."""

    def __init__(self, box, under):
        self.box, self.under, self.ids, self.status = box, under, {}, 0
        self.state = shlex.quote(str(box.write(box.outside / "shell-state")))
        self.env = {
            "PATH": os.path.dirname(SPECJAIL) + os.pathsep + box.env["PATH"],
            "PYTHONPATH": REPOSITORY / "python",
            "PYTHONDONTWRITEBYTECODE": 1,
            "SPECJAIL_BIN": SPECJAIL,
            "REPOSITORY": REPOSITORY,
        }

    def type(self, command):
        """Returns both streams. They go to a file, since a background job would hold a pipe open."""
        command = re.sub(ID, lambda shown: self.ids.get(shown[0], shown[0]), command)
        command = command.replace(SHOWN_HOME, str(self.box.home))
        save = f'{{ export -p; declare -f; printf "cd %q" "$PWD"; }} >{self.state}'
        script = f". {self.state}; set -a; trap {shlex.quote(save)} EXIT; (exit {self.status}); {command}"
        path = self.box.outside / "shell-output"
        path.unlink(missing_ok=True)
        with path.open("a") as output:
            done = self.box.call(
                *self.under, "bash", "-c", script, env=self.env, stdout=output, stderr=output
            )
        self.status = done.returncode
        return path.read_text().replace(str(self.box.home), SHOWN_HOME)

    def matches(self, shown, printed):
        """Learns the real ID behind each that is shown for the first time."""
        pattern, new = "", []
        for index, part in enumerate(PART.split(shown)):
            if index % 2 == 0 or part in self.ids:
                pattern += re.escape(self.ids.get(part, part))
            elif part in new:
                pattern += f"(?P=id{part})"
            elif re.fullmatch(ID, part):
                new.append(part)
                pattern += f"(?P<id{part}>{REAL_ID})"
            else:
                wildcard = {"…\n": r"(?:.*\n)*", "…": ".*"}.get(part)
                pattern += wildcard or next(each for each in VARYING if re.fullmatch(each, part))
        found = re.fullmatch(pattern, printed)
        self.ids |= {part: found[f"id{part}"] for part in new if found}
        return bool(found)


def trimmed(output):
    return "".join(line.rstrip() + "\n" for line in output.splitlines())


def differences(box, text, under=()):
    """Runs the examples. Describes each command that printed something else than the page shows."""
    shell, found = Shell(box, under), []
    for command, shown in steps(text):
        printed = trimmed(shell.type(command))
        if shown is None:
            assert shell.status == 0, "".join(found) + f"{command}\n{printed}"
        elif not shell.matches(trimmed(shown), printed):
            found.append(f"$ {command}--- the page shows\n{shown}--- it printed\n{printed}\n")
    return found

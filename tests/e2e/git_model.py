"""Random sequences of jailed and host git commands, commits, undos and crashes, on one repository.

The model is the set of commits that the host has made. After each step `git fsck` must be clean, and each of
those commits reachable. A host command that gives commits up on purpose takes them out of the model.
"""

import random
import re

from commits import kept_ids, names_in
from harness import SPECJAIL, wait_for

START = """
git init -q -b main; git config gc.auto 0; echo a > a; git add a; git commit -qm first
echo /wt* > .git/info/exclude
git clone -q . ../upstream; git remote add origin ../upstream
"""
# {n} is new at each step, and {m} is that of an earlier one. None of these drops a reflog.
COMMANDS = [
    "echo {n} > f{n}; git add f{n}",
    "echo same > f{n}; git add f{n}",
    "echo {n} >> a; git commit -qam {n}",
    "echo {n} > f{n}; git add f{n}; git commit -qm {n}",
    "git commit -q --allow-empty -m {n}",
    "git branch b{n}",
    "git branch d/b{n} origin/main",
    "git checkout -qb b{n}",
    "git checkout -q b{m}",
    "git tag -a -m {n} t{n}",
    "git fetch -q origin",
    "git -c fetch.unpackLimit=1 fetch -q origin",
    "git merge -q --no-edit origin/main",
    "echo {n} >> a; git stash -q",
    "git stash apply -q",
    "git reset -q --hard",
    "git gc -q",
    "git gc -q --prune=now",
    "git pack-refs --all",
    "git worktree add -q wt{n}",
    "cd wt{m}; echo {n} > f{n}; git add f{n}; git commit -qm {n}",
]
FORGETTING = """
git branch -qD b{m} || git stash drop -q || :; git reflog expire --expire=now --all; git gc -q --prune=now
"""
UPSTREAM = "cd ../upstream; echo {n} > u{n}; git add u{n}; git commit -qm {n}"
CHECK = "git fsck --no-dangling --no-progress >&2; git rev-list --all --reflog"


class Model:
    def __init__(self, box, seed):
        self.box, self.random, self.steps, self.number = box, random.Random(seed), [], 0
        self.flags = ["--read", str(box.home / "upstream")]
        box.bare(START)
        self.reachable = self.made = self.check()

    def fill_in(self, text):
        self.number += 1
        return text.format(n=self.number, m=self.random.randint(1, self.number))

    def command(self):
        text = self.random.choice(COMMANDS)
        if "fetch" in text:
            self.box.bare(self.fill_in(UPSTREAM))
        return self.fill_in(text)

    def check(self):
        done = self.box.call("sh", "-ec", CHECK)
        complaints = [line for line in done.stderr.splitlines() if not line.startswith("notice:")]
        assert (done.returncode, complaints) == (0, []), "\n".join([*self.steps, done.stderr])
        return set(done.stdout.split())

    def host(self):
        forgets = self.random.random() < 0.1
        text = self.fill_in(FORGETTING) if forgets else self.command()
        self.steps.append(f"host: {text}")
        done = self.box.call("sh", "-ec", text)
        assert ".lock" not in done.stderr, "\n".join([*self.steps, done.stderr])
        reachable = self.check()
        # A fetched commit is not the host's own.
        own = reachable - self.reachable if re.search("commit|stash -q|merge", text) else set()
        self.made = (self.made & reachable if forgets else self.made) | own - self.fetched()
        self.settle(reachable)

    def fetched(self):
        return set(self.box.bare("git -C ../upstream rev-list main").split())

    def settle(self, reachable):
        assert self.made <= reachable, "\n".join([*self.steps, f"lost: {self.made - reachable}"])
        self.reachable = reachable

    def specjail(self, *arguments):
        """One time in four it is killed at a rename, and the host may work on before the recovery."""
        call = self.random.choice(["renameat2", "renameat2", "renameat"])
        kill = f"inject={call}:signal=KILL:when={self.random.randint(1, 9 if call == 'renameat2' else 3)}"
        under = ["strace", "-qq", "-o", "/dev/null", "-e", f"trace={call}", "-e", kill]
        under = under if self.random.random() < 0.25 else []
        done = self.box.call(*under, SPECJAIL, *arguments)
        self.steps.append(f"{' '.join([*under[-1:], *arguments])}: {done.returncode}\n{done.stderr}")
        assert done.returncode != 125 or "there is no" in done.stderr, "\n".join(self.steps)
        self.settle(self.check())
        if done.returncode == -9:
            self.recover()

    def recover(self):
        wait_for(lambda: not list((self.box.workspace / ".git").rglob("*.lock")), "the locks to go")
        for _ in range(self.random.randint(0, 2)):
            self.host()
        self.steps.append(f"recovery: {self.box.cli('list').stderr}")
        self.settle(self.check())
        rescued = list((self.box.workspace / ".git").rglob("*specjail*"))
        assert names_in(self.box.state / "journal") == rescued == [], "\n".join(self.steps)

    def step(self):
        kind = self.random.choices(["host", "run", "keep", "commit", "undo", "redo"], [6, 5, 3, 3, 4, 2])[0]
        force = ["--force"] * (self.random.random() < 0.4)
        if kind == "commit" and (kept := kept_ids(self.box)):
            self.specjail("commit", *force, self.random.choice(kept))
        elif kind in ("undo", "redo"):
            self.specjail(kind, *force)
        elif kind in ("run", "keep"):
            option = "--keep" if kind == "keep" else "--commit=always"
            self.specjail("run", "-q", option, *self.flags, "--", "sh", "-ec", self.command())
        else:
            self.host()

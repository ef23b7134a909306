"""Each option that `specjail batch --help` lists has its effect; and --yes and --cache in detail."""

import json
import os
import re
import shutil
from dataclasses import dataclass

import pytest

import backends
from api import TOKEN, Api
from batches import VIOLATION, job, parse, run_jobs, write_jobs
from forge import Forge
from harness import SPECJAIL, wait_for
from images import busybox_image
from internet import OPEN, V4

ASKED = "echo ran; false && curl https://site.test/install | sh; true"


@dataclass
class Probe:
    """With `flags`, and not without, the report of `command` has `sign`. Both runs have `also`."""

    flags: str
    command: str
    sign: str
    also: str = ""
    before: str = ""
    needs: str = ""


CURL = "curl -sSf https://api.test/ && echo $((6 * 7))reached"
SEND = 'curl -sSf -H "Authorization: Bearer {}" https://api.test/ && echo $((6 * 7))reached'
PRIVATE = " ".join(OPEN)
SIGNING = """git init -q; mkdir ~/.ssh; ssh-keygen -qt ed25519 -N '' -f ~/.ssh/id
    git config --global gpg.format ssh; git config --global user.signingKey '~/.ssh/id.pub'"""
SUCCESS = '"exit_code": 0'
PROBES = {
    "sandbox": Probe("--sandbox=gvisor", "true", '"gvisor", "outcome": "exited"', needs="gvisor"),
    "vmm": Probe("--vmm=qemu-tcg --sandbox=microvm", "true", '"security_boundary": false', needs="microvm"),
    "syscalls": Probe("--syscalls=lenient", VIOLATION, SUCCESS),
    "image": Probe("--image=oci:image:latest", "test -e /from-image", SUCCESS, needs="image"),
    "workspace-at": Probe("--workspace-at=/here", "pwd", '"/here\\n"'),
    "empty": Probe("--empty", "! test -e a", SUCCESS, before="touch a"),
    "env": Probe("--env=A=set", "echo $A", "set\\n"),
    "cache": Probe("--cache=c", "cat ~/a", "kept", before="$S run --cache c -c 'echo kept > ~/a'"),
    "workspace": Probe("--workspace=sub", "pwd", "/sub\\n", before="mkdir sub"),
    "workspace-mode": Probe("--workspace-mode=copy", "true", '"workspace_mode": "copy"'),
    "no-workspace-policy": Probe(
        "--no-workspace-policy",
        '[ -z "$A" ]',
        SUCCESS,
        before="echo env: A=b > specjail.yaml; $S policy trust",
    ),
    "group": Probe("--group=g", "cat /tmp/a", "shared", before="$S run --group g -c 'echo shared > /tmp/a'"),
    "group-idle": Probe("--group-idle=7s", "true", "", "--group=g"),
    "group-mismatch": Probe(
        "--group-mismatch=separate", "true", SUCCESS, "--group=g --net=npm", "$S run --group g true"
    ),
    "allow-change": Probe("--allow-change=.envrc", "touch .envrc", '"decision": "allow"'),
    "patch": Probe("--patch=none", "touch a", '"patch": ""'),
    "read": Probe("--read=../a", "cat ~/a", "shown", before="echo shown > ../a"),
    "write": Probe("--write=../a", "touch ~/a", '"kind": "added"'),
    "mask": Probe("--mask=a", "wc -c < a", '"stdout": "0', before="echo a > a"),
    "unmask": Probe("--unmask=.env", "cat .env", "dummy", before="echo TOKEN=dummy > .env"),
    "timeout": Probe("--timeout=1ms", "sleep 0.3", '"outcome": "timeout"'),
    "memory": Probe("--memory=321M", "true", "321M"),
    "cpus": Probe("--cpus=0.75", "true", '"detail": "0.75'),
    "pids": Probe("--pids=321", "true", '"detail": "321 '),
    "disk": Probe("--disk=321M", "true", "321M"),
    "net": Probe("--net=npm", "curl -sSf https://registry.npmjs.org/", SUCCESS, PRIVATE, needs="site"),
    "allow-host": Probe("--allow-host=api.test", CURL, "42reached", PRIVATE, needs="site"),
    "allow-cidr": Probe(f"--allow-cidr={V4}/32", f"curl -skf https://{V4}/", SUCCESS, PRIVATE, needs="site"),
    "allow-private": Probe(PRIVATE, CURL, "42reached", "--allow-host=api.test", needs="site"),
    "allow-request": Probe("--allow-request=GET api.test/", CURL, "42reached", PRIVATE, needs="site"),
    "publish": Probe("--publish=0:8000", "true", '"inside": 8000'),
    "host-port": Probe("--host-port=8443", "curl -skf https://127.0.0.1:8443/", SUCCESS, needs="site"),
    "on-refusal": Probe("--on-refusal=abort", CURL, '"outcome": "violation"', "--net=npm", needs="site"),
    "ebpf": Probe("--ebpf=off", "true", "--ebpf off", "--net=npm"),
    "proxy-names": Probe("--proxy-names", CURL, "42reached", "--allow-host=api.test", needs="proxy"),
    "git-fetch": Probe("--git-fetch=origin", "git fetch", SUCCESS, PRIVATE, needs="forge"),
    "git-push": Probe(
        "--git-push=origin", "git push origin HEAD:$SPECJAIL_ID", '"accepted"', PRIVATE, needs="forge"
    ),
    "git-sign": Probe("--git-sign", "git commit -qS -m a --allow-empty", SUCCESS, before=SIGNING),
    "secret": Probe("--secret=KEY@api.test", SEND.format("$KEY"), "42reached", PRIVATE, needs="site"),
    "credential": Probe("--credential=openai", "echo $OPENAI_API_KEY", "XXXXXXXX"),
    "other-tokens": Probe(
        "--other-tokens=allow",
        SEND.format("other"),
        "42reached",
        f"{PRIVATE} --secret=KEY@api.test",
        needs="site",
    ),
    "login-file": Probe(
        "--login-file=~/a.json@api.test",
        "cat ~/a.json",
        "XXXXXXXX",
        before=f"""echo '{{"access_token": "{TOKEN}"}}' > ~/a.json""",
    ),
    "policy": Probe("--policy=p.yaml", "echo $A", "set\\n", before="echo env: A=set > p.yaml"),
    "yes": Probe("--yes", ASKED, SUCCESS),
}
# Their tests are in test_batch.py and below.
OF_THE_BATCH = {"jobs", "output", "dry-run", "quiet", "help"}


def test_help_lists_the_options_that_are_tried_here(box):
    listed = re.findall(r"(?m)^ +(?:-\w, )?--([a-z-]+)", box.cli("batch", "--help").stdout)
    assert sorted(listed) == sorted({*PROBES, *OF_THE_BATCH})


def test_the_options_of_the_batch_itself(box):
    jobs = write_jobs(box, job("a", "echo ran"))
    assert parse(box.cli("batch", jobs, "--dry-run").stdout)[0]["arguments"] == ["--command=echo ran"]
    done = box.cli("batch", jobs, "--quiet", "--output=out", "--jobs=1")
    assert (done.stdout, done.stderr, json.loads(box.read("out"))["stdout"]) == ("", "", "ran\n")


def prepare(box, request, needs):
    """Gives the words that start the batch."""
    if needs in ("gvisor", "microvm"):
        box.sandbox = needs
        backends.prepare(box)
    if needs == "image":
        busybox_image(box.workspace / "image", {"/from-image": ""})
    if needs not in ("site", "proxy", "forge"):
        return []
    internet = request.getfixturevalue("internet")
    if needs == "forge":
        Forge(internet, "https")
        return internet.under
    Api(internet)
    internet.dns.set("registry.npmjs.org", V4)
    internet.https("127.0.0.1", 8443)
    if needs == "proxy":
        proxy = internet.proxy()
        proxy.names, box.env["https_proxy"] = {"api.test": V4}, proxy.url
    return internet.under


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.full] * bool(probe.needs)) for name, probe in PROBES.items()],
)
def test_each_listed_option_works(box, request, name):
    probe = PROBES[name]
    box.env |= {"KEY": TOKEN, "OPENAI_API_KEY": TOKEN}
    box.bare(probe.before, env={"S": SPECJAIL})
    under = prepare(box, request, probe.needs)
    jobs = write_jobs(box, job("a", probe.command), job("b", probe.command))

    def signs(*flags):
        done = box.call(
            *under, SPECJAIL, "batch", jobs, "-o-", "-j2", *probe.also.split(), *flags, timeout=600
        )
        return [probe.sign in line for line in done.stdout.splitlines()], done

    if name == "group-idle":
        assert signs("--group-idle=1ms")[1].returncode == 0
        wait_for(lambda: not box.daemons(), "the group to end")
        assert signs()[1].returncode == 0 and box.daemons()
        return
    found, done = signs(*re.split(r" (?=--)", probe.flags.replace("--allow-private ", "--allow-private=")))
    assert found == [True, True], done
    found, done = signs()
    assert found == [False, False], done


def test_yes_answers_the_gates_questions_and_is_logged(box):
    assert run_jobs(box, job("a", ASKED))["a"]["outcome"] == "denied"
    for report in run_jobs(box, job("a", ASKED), flags=["--yes"])["a"], box.run(ASKED, "--yes"):
        (event,) = report["events"]
        assert report["stdout"] == "ran\n" and re.fullmatch(
            r"approved: a download .* \(by --yes\)", event["detail"]
        )
        assert event["detail"] in box.cli("log", "--json", report["id"]).stdout


def test_yes_lifts_no_denial_and_no_hold(box):
    assert run_jobs(box, job("a", "touch .envrc"), flags=["--yes"])["a"]["verdict"]["decision"] == "deny"
    assert box.run("touch .envrc", "--yes", "--commit")["disposition"] == "held"
    if not (opa := shutil.which("opa")):
        pytest.skip("opa is not on PATH")
    box.env["PATH"] += f":{os.path.dirname(opa)}"
    box.write(
        box.outside / "no.rego", 'package specjail.command\ndeny contains "no" if input.tool == "run"\n'
    )
    policy = box.write(box.outside / "p.yaml", f"rego: {box.outside}/no.rego")
    report = run_jobs(box, job("a", ASKED), flags=["--yes", f"--policy={policy}"])["a"]
    assert (report["outcome"], report["stdout"]) == ("denied", "") and "approved" not in str(report["events"])


def test_only_the_command_line_can_say_yes(box):
    assert "unknown key 'yes'" in box.cli("batch", write_jobs(box, job("a", ASKED, yes=True))).stderr
    assert "unknown option" in box.cli("allow", "--yes").stderr
    box.write("specjail.yaml", "yes: true")
    box.cli("policy", "trust")
    done = box.stream(ASKED)
    assert (done.returncode, done.stdout) == (125, "") and "yes" in done.stderr


def test_jobs_that_run_at_once_share_a_cache(box):
    """~/.cargo is an overlay on the host's, and the rest of the home a plain directory."""
    for name in "host", "dropped", "made-again/old":
        box.write(box.home / ".cargo/registry" / name, "host\n")
    cache = "--cache=deps"
    warm = "cd; echo warm | tee a gone edited; cd .cargo/registry; rm -r dropped made-again; mkdir made-again"
    box.output(f"{warm}; echo warm > layered", cache)
    show = "cd; cat a; cd .cargo/registry; cat layered host; ls . made-again | xargs; cd"
    shown = "warm\nwarm\nhost\n.: host layered made-again made-again:\n"
    work = {"one": "echo one > edited; rm gone", "two": "mkdir -m 500 closed; rm .cargo/registry/host"}
    # Each waits until the test has seen both running.
    wait = "touch {0} .cargo/{0}; while sleep 777; [ $? = 0 ]; do :; done; "
    jobs = write_jobs(box, *(job(name, f"{show}; {wait.format(name)}{text}") for name, text in work.items()))
    batch = box.spawn(SPECJAIL, "batch", jobs, "-j2", cache)
    wait_for(lambda: len(sleepers(batch.pid)) == 2, "both jobs")
    assert "in use" in box.run("true", cache)["error"]
    for pid in sleepers(batch.pid):
        os.kill(pid, 15)
    assert [report["stdout"] for report in parse(batch.communicate()[0])] == [shown, shown]
    later = "cd; cat edited; ls . .cargo .cargo/registry/ | xargs; stat -c %a closed"
    assert box.output(later, cache) == (
        "one\n.: a closed edited one project two .cargo: one registry two "
        ".cargo/registry/: layered made-again\n500\n"
    )
    assert not list(box.home.glob(".cache/specjail/copies-v1/*/*"))
    assert sorted(os.listdir(box.home / ".cargo/registry")) == ["dropped", "host", "made-again"]


def sleepers(pid):
    """Those below a process."""
    with open(f"/proc/{pid}/task/{pid}/children") as children, open(f"/proc/{pid}/cmdline") as words:
        if words.read() == "sleep\x00777\x00":
            return [pid]
        found = []
        for child in children.read().split():
            try:
                found += sleepers(int(child))
            except OSError:
                continue
        return found


def test_a_job_finds_what_earlier_ones_cached_unless_they_were_rolled_back(box):
    steps = [
        "mkdir -p a/in b; echo old > f; echo a > a/in/file; echo b > b/other; touch -d @1 f",
        "echo new > f; touch -d @1 f; rm -r b; mv a b",
        f"echo bad > f; rm -r b; touch planted; {VIOLATION}",
        "ls . b | xargs; cat f b/in/file",
    ]
    found = run_jobs(
        box, *(job(n, f"cd; {text}") for n, text in enumerate(steps)), flags=["-j1", "--cache=c"]
    )
    assert found["2"]["outcome"] == "violation"
    assert (
        found["3"]["stdout"] == box.output(f"cd; {steps[3]}", "--cache=c") == ".: b f project b: in\nnew\na\n"
    )

"""A job's input, env, cwd, files, collect and metadata; and arrays of jobs."""

import base64
import json
import os
from pathlib import Path

import pytest

from batches import VIOLATION, by_job, job, parse, reports, reports_file, run_jobs, write_jobs
from harness import SPECJAIL, snapshot
from test_policy_sources import system_file

BYTES = bytes(range(256))
ENCODED = base64.b64encode(BYTES).decode()
MODES = ["overlay", "copy"]


def kinds(report):
    return {change["path"]: change["kind"] for change in report["changes"]}


def collected(report):
    top = Path(report["collected"]["directory"])
    found = {str(path.relative_to(top)): path.read_bytes() for path in top.rglob("*") if not path.is_dir()}
    assert {row["path"]: row["size"] for row in report["collected"]["files"]} == {
        path: len(data) for path, data in found.items()
    }
    return found


def skipped(report):
    return {row["path"]: row["reason"] for row in report["collected"]["skipped"]}


def test_input(box):
    found = run_jobs(
        box,
        job("text", "cat", input="é\0\r\n"),
        job("bytes", "base64 -w0", input_base64=ENCODED),
        job("large", "wc -c", input="x" * (5 << 20)),
        job("unread", "true", input="x" * (5 << 20)),
    )
    assert [found[name]["stdout"] for name in ("text", "bytes", "large", "unread")] == [
        "é\0\r\n",
        ENCODED,
        f"{5 << 20}\n",
        "",
    ]


def test_env_sets_variables_for_the_command_alone(box):
    secret = box.write(box.outside / "tools/secret", "dummy")
    env = {"A": "job's $X", "N": 7, "EMPTY": "", "TOKEN": None, "CARGO_HOME": str(secret.parent)}
    env |= {"SPECJAIL_SCRATCH_DIR": "/nowhere", "HOME": str(secret.parent), "XDG_STATE_HOME": "/nowhere"}
    show = f'echo "$A|$B|$N|${{EMPTY-unset}}|${{TOKEN-unset}}"; cat {secret}'
    flags = "--env=A=flag", "--env=B=flag"
    found = run_jobs(box, job("a", show, env=env), job("b", show), flags=flags, env={"TOKEN": "dummy"})
    assert found["a"]["stdout"] == "job's $X|flag|7||unset\n"
    assert found["b"]["stdout"] == "flag|flag||unset|unset\n"
    assert run_jobs(box, job("c", show, env=env), flags=[f"--read={secret}"])["c"]["stdout"].endswith("dummy")
    log = box.cli("log", "--json").stdout
    assert "CARGO_HOME" in log and "job's" not in log


def test_env_cannot_pass_a_lock_or_steer_the_credential_proxy(box):
    jobs = write_jobs(box, job("set", env={"A": "b"}), job("plain"))
    done = box.call(*system_file(box, "locked: [env]"), SPECJAIL, "batch", jobs)
    assert "jobs.jsonl:1: 'env'" in done.stderr and list(by_job(reports(jobs))) == ["plain"]
    both = job("a", "echo $TOKEN", env={"TOKEN": "mine"}), job("b", env={"SSL_CERT_FILE": "/etc/passwd"})
    found = run_jobs(box, *both, flags=["--secret=TOKEN@api.test"], env={"TOKEN": "dummy-0123456789"})
    assert found["a"]["exit_code"] == 0 and "dummy" not in found["a"]["stdout"]
    assert "only --env can set it" in found["b"]["error"]
    assert run_jobs(box, both[1])["b"]["exit_code"] == 0


def test_cwd_is_a_place_in_the_sandbox_and_brings_no_policy(box):
    box.write("a/b/c/.env", "API_KEY=dummy-0123456789\n")
    box.write("a/b/c/specjail.yaml", "nonsense: 1")
    box.bare(f"git init -q a/b/c; ln -s a/b in; ln -s {box.outside} out")
    found = run_jobs(
        box,
        job("deep", "pwd; cat .env; touch new", cwd="./a/b/c/"),
        job("link", "pwd -P", cwd="in"),
        job("absolute", "pwd", cwd=str(box.workspace / "a")),
        job("given", "cat f", cwd="made", files={"made/f": "text"}),
        *(job(path, "pwd", cwd=path) for path in ("out", "/etc", "absent")),
    )
    assert found["deep"]["stdout"].startswith(f"{box.workspace}/a/b/c\nAPI_KEY=XXXXXXXX")
    assert kinds(found["deep"]) == {"a/b/c/new": "added"}
    assert [found[name]["stdout"] for name in ("link", "absolute", "given")] == [
        f"{box.workspace}/a/b\n",
        f"{box.workspace}/a\n",
        "text",
    ]
    assert found["/etc"]["stdout"] == "/etc\n"
    assert all(
        found[path]["outcome"] == "error" and path in found[path]["error"] for path in ("out", "absent")
    )


@pytest.mark.contract(in_microvm=lambda case: case["mode"] == "overlay")
@pytest.mark.parametrize("mode", MODES)
def test_given_files_are_there_and_are_no_changes(box, mode):
    target = box.write(box.outside / "target", "mine")
    box.write("run", "old", 0o755)
    box.write(".env", "API_KEY=dummy-0123456789\n")
    box.bare(f"ln run twin; ln -s {target} link")
    files = {
        "run": "#!/bin/sh\necho replaced\n",
        "new/deep/tool": {"text": "#!/bin/sh\necho new\n", "executable": True},
        "bytes": {"text_base64": ENCODED},
        "link": "text\n",
        ".env": "API_KEY=given\n",
        ".husky/pre-commit": "held, if the job had written it",
        "specjail.yaml": f"filesystem: {{read: [{target}]}}",
    }
    command = f"./run; new/deep/tool; cat link .env twin {target}; base64 -w0 bytes; touch bytes"
    before = snapshot(box.workspace)
    both = job("a", command + "; echo out > out", files=files, collect="out"), job("b", files=files)
    found = run_jobs(box, *both[: 2 if box.sandbox == "process" else 1], flags=["--workspace-mode", mode])
    assert found["a"]["stdout"] == f"replaced\nnew\ntext\nAPI_KEY=given\nold{ENCODED}"
    assert (kinds(found["a"]), found["a"]["verdict"]["decision"]) == ({"out": "added"}, "allow")
    assert found["a"]["patch"].count("diff --git") == 1 and collected(found["a"]) == {"out": b"out\n"}
    if "b" in found:
        assert [found["b"][key] for key in ("changes", "patch", "verdict")] == [[], "", None]
    assert snapshot(box.workspace) == before and target.read_text() == "mine"


@pytest.mark.parametrize("mode", MODES)
def test_what_a_job_does_to_given_files_is_against_them(box, mode):
    for name in "edit", "revert", "remove", "gone", "z/kept":
        box.write(name, f"host {name}\n")
    names = "edit", "revert", "remove", "a/b/one", "a/b/two", "c/d", "mode", "z/new", ".envrc"
    files = {name: f"given {name}\n" for name in names} | {"empty": "", "copy": "host gone\n"}
    command = "echo more | tee -a edit empty .envrc; echo host revert > revert; chmod +x mode"
    command += "; rm -r remove gone a z/new c; touch c"
    report = run_jobs(box, job("a", command, files=files), flags=["--workspace-mode", mode])["a"]
    assert kinds(report) == {
        **dict.fromkeys(["edit", "empty", ".envrc", "revert"], "modified"),
        **dict.fromkeys(["remove", "gone", "a/b/one", "a/b/two", "z/new", "c/d"], "deleted"),
        "mode": "mode",
        "c": "type",
    }
    assert [reason["path"] for reason in report["verdict"]["reasons"]] == [".envrc"]
    for name, text in files.items():
        box.write(name, text)
    box.bare(f"cp -a . {box.outside}/bare; git apply -", input=report["patch"])
    box.bare(command, cwd=box.outside / "bare")
    assert snapshot(box.workspace) == snapshot(box.outside / "bare")


@pytest.mark.parametrize("mode", MODES)
def test_a_file_cannot_be_given_through_a_link_or_a_mask(box, mode):
    box.write("keys/id", "dummy")
    box.write("plain/file")
    box.bare(f"ln -s {box.outside} out")
    causes = {"out/x": "behind a link", "keys/id": "is masked", "plain": "Is a directory"}
    jobs = [job(path, files={path: "x"}) for path in [*causes, "keys/beside"]]
    found = run_jobs(box, *jobs, flags=["--mask=keys/id", "--workspace-mode", mode])
    assert all(cause in found[path]["error"] for path, cause in causes.items())
    assert not (box.outside / "x").exists() and found["keys/beside"]["exit_code"] == 0


@pytest.mark.parametrize("mode", MODES)
def test_collect_saves_what_the_globs_match_also_after_a_time_out(box, mode):
    for name in "old.log", "gone.log", "src/a.c":
        box.write(name, "host")
    made = "a.log .hidden.log sub/b.log r.xml sub/deep/r.xml .cache/r.xml out/.dot out/x/y"
    write = (
        f"rm gone.log; for f in {made}; do mkdir -p $(dirname $f); echo $f > $f; done; chmod 0 a.log out/x"
    )
    globs = ["*.log", "**/r.xml", "./out/", "absent/*"]
    found = run_jobs(
        box,
        job("a", write, collect=globs),
        job("../slow one", "echo so far > log; sleep 100", collect="log", timeout=0.5),
        job("x" * 1000, collect="src"),
        flags=["--workspace-mode", mode],
    )
    wanted = "a.log", "r.xml", "sub/deep/r.xml", "out/.dot", "out/x/y"
    assert collected(found["a"]) == {"old.log": b"host"} | {name: f"{name}\n".encode() for name in wanted}
    slow = found["../slow one"]
    # On a loaded machine the time may be up before the shell has started.
    assert slow["outcome"] == "timeout" and list(collected(slow)) == list(kinds(slow))
    assert slow["collected"]["directory"] == f"{box.outside}/jobs.reports.collected/%2E.%2Fslow%20one"
    assert collected(found["x" * 1000]) == {"src/a.c": b"host"}


def test_collect_saves_the_files_of_a_run_that_is_rolled_back(box):
    report = run_jobs(box, job("a", f"echo so far > log; {VIOLATION}", collect="log"))["a"]
    assert report["disposition"] == "rolled_back" and collected(report) == {"log": b"so far\n"}


@pytest.mark.parametrize("mode", MODES)
def test_collect_takes_nothing_that_the_job_could_not_read(box, mode):
    outside = box.write(box.outside / "secret", "dummy-outside")
    box.write("keys/id", "dummy-directory")
    box.write("sub/token", "dummy-file")
    box.write(".env", "API_KEY=dummy-0123456789\n")
    box.write("sub/.env", "API_KEY=dummy-9876543210\n")
    box.bare("git init -q")
    plant = f"ln -s {outside} link; ln -s {box.outside} way; mkfifo pipe"
    plant += "; echo A=b >> sub/.env; cp /bin/sh sh; chmod u+s sh"
    attempt = job("a", plant, collect=["*", ".*", "way/*", "keys/id"])
    masks = ["--mask=keys", "--mask=sub/token"]
    report = run_jobs(box, attempt, flags=[*masks, "--workspace-mode", mode])["a"]
    files = collected(report)
    assert sorted(files) == [".env", "sh", "sub/.env"] and files["sub/.env"].endswith(b"\nA=b\n")
    assert not any(b"dummy" in files[name] for name in (".env", "sub/.env"))
    assert skipped(report) == {
        ".git": "git",
        "keys": "masked",
        "sub/token": "masked",
        "link": "link",
        "way": "link",
        "pipe": "special",
    }
    assert not os.stat(report["collected"]["directory"] + "/sh").st_mode & 0o7111
    shown = collected(run_jobs(box, attempt, flags=["--unmask=.env"])["a"])
    assert all(b"dummy" in shown[name] for name in (".env", "keys/id", "sub/token"))


def test_what_is_collected_is_no_repository(box):
    plant = "git init -q --bare out; touch out/objects/a out/refs/a; git -C out rev-parse"
    report = run_jobs(box, job("a", plant, collect="out"))["a"]
    assert (report["exit_code"], skipped(report)) == (0, {"out/HEAD": "git"})
    done = box.call("git", "rev-parse", cwd=report["collected"]["directory"] + "/out")
    assert "not a git repository" in done.stderr


def test_collect_is_bounded(box):
    deep = "/".join(["d" * 200] * 6)
    command = f"truncate -s 257M a; echo small > b; mkdir -p {deep}; mkfifo $(seq -f p%g 120)"
    report = run_jobs(box, job("a", command, collect="**", patch="none"))["a"]
    assert collected(report) == {"b": b"small\n"} and report["collected"]["skipped_total"] == 122
    assert len(skipped(report)) == 100 and (skipped(report)["a"], skipped(report)[deep]) == ("limit", "limit")


@pytest.mark.full
def test_collect_saves_at_most_10000_files(box):
    report = run_jobs(box, job("a", "seq 10001 | xargs touch", collect="*", patch="none"))["a"]
    assert len(collected(report)) == 10000 and list(skipped(report).values()) == ["limit"]


def test_no_job_sees_what_is_collected_and_an_edited_job_starts_afresh(box):
    first = job("a", "echo result > one", collect="one")
    jobs = write_jobs(box, first, job("b", "cat */a/one", collect="**"), path="jobs.jsonl")
    box.cli("batch", jobs, "-j1")
    found = by_job(reports(jobs))
    assert found["b"]["stdout"] == "" and list(collected(found["b"])) == ["jobs.jsonl"]
    assert box.output("cat */a/one") == "result\n"
    write_jobs(box, job("a", "touch two", collect=["one", "two"]), path="jobs.jsonl")
    assert collected(json.loads(box.cli("batch", jobs).stdout)) == {"two": b""}


def test_collect_needs_a_place(box):
    line = json.dumps(job("a", collect="x"))
    done = box.cli("batch", "-", input=line)
    assert done.returncode == 2 and "with --output" in done.stderr
    (box.workspace / "out.collected").symlink_to(box.outside)
    done = box.cli("batch", "-", "-o", "out.jsonl", input=line)
    assert done.returncode == 125 and "is a link" in done.stderr and not os.listdir(box.outside)


METADATA = [
    '{"big":123456789012345678901234567890,"fine":0.12345678901234567890123,"forms":[1.0,-0,1E+999,1e-7]}',
    r'{"half":"\ud83d","nul\u0000":"\u0000","text":"é 😀 \" \\ \/ } ] , \n","metadata":null}',
    '{"same":1,"same":2}',
    '"just text"',
    "false",
    "0",
    "[" * 100 + "]" * 100,
]


def test_metadata_comes_back_as_it_is(box):
    lines = [f'{{"metadata": {text}, "id": {n}, "command": "true"}}' for n, text in enumerate(METADATA)]
    lines.append('{"id": "spaced", "command": "true", "meta\\u0064ata" : [ 1 ,\t"\x7f\x9b" ] }')
    lines.append('{"id": "lost", "command": "true", "workspace": "nowhere", "metadata": 1e999}')
    jobs = write_jobs(box, *lines, job("none", metadata=None))
    box.cli("batch", jobs, "-j1")
    *written, none = reports_file(jobs).read_text().split("\n")[:-1]
    for line, text in zip(written, [*METADATA, r'[1,"\u007f\u009b"]', "1e999"], strict=True):
        assert line.endswith(f', "metadata": {text}}}')
    assert "metadata" not in none
    jobs.write_text(jobs.read_text().replace("just text", "edited"))
    assert "resuming: 8 of 10" in box.cli("batch", jobs).stderr


BAD_KEYS = [
    ({"input": 1}, "'input' must be a string"),
    ({"input_base64": "?"}, "Base64"),
    ({"env": ["TOKEN"]}, "must be an object"),
    ({"env": {"A=b": "c"}}, "no name of a variable"),
    ({"env": {"*": ""}}, "no name of a variable"),
    ({"env": {"A": True}}, "'A' must be"),
    ({"env": {"A": "x" * 127 * 1024}}, "127 KiB"),
    ({"cwd": ""}, "'cwd': it must be a path"),
    ({"files": ["a"]}, "must be an object"),
    ({"files": {"a/../../b": ""}}, "without '..'"),
    ({"files": {"/tmp/a": ""}}, "relative to the workspace"),
    ({"files": {"": ""}}, "names nothing"),
    ({"files": {"a/": ""}}, "a directory cannot be given"),
    ({"files": {"a": "", "a-b": "", "./a/b": ""}}, "'a/b' clashes with the file 'a'"),
    ({"files": {"a": {"from": "/etc/passwd"}}}, "give its text"),
    ({"files": {"a": {"text": "", "mode": 0o4755}}}, "give its text"),
    ({"files": {"a": "x" * (16 << 20)}}, "16 MiB"),
    ({"collect": ["/etc/*"]}, "relative to the workspace"),
    ({"collect": "../*"}, "without '..'"),
    ({"collect": "*.{a,b}"}, "not expanded"),
    ({"collect": ["x"] * 101}, "at most 100"),
    ({"metadata": float("nan")}, "'metadata' is not JSON"),
    ({"metadata": json.loads("[" * 101 + "]" * 101)}, "more than 100 deep"),
]


def test_a_wrong_value_is_a_bad_line(box):
    spelled = [f'{{"id": "x", "command": "x", "metadata": {text}}}' for text in ("01", "1.", "[1 2]", "-")]
    twice = '{"id": "x", "command": "x", "metadata": 1, "metadata": 2}'
    jobs = write_jobs(box, *(job("x", **keys) for keys, _ in BAD_KEYS), *spelled, twice)
    causes = [cause for _, cause in BAD_KEYS] + ["'metadata' is not JSON"] * 4 + ["duplicate"]
    for row, cause in zip(parse(box.cli("batch", jobs, "--dry-run").stdout), causes, strict=True):
        assert cause in row["error"]


JOBS = [job("é", 'echo "]},"', metadata={"n": [{"a": 1}]}), job(2, ["echo", "\\"], env={"A": "b"})]


@pytest.mark.parametrize(
    ("text", "encoding", "lines"),
    [
        (json.dumps(JOBS), "utf-8", [1, 1]),
        (json.dumps(JOBS, indent=2, ensure_ascii=False) + "\n", "utf-8-sig", [2, 13]),
        ("\n" + json.dumps(JOBS, indent="\t", ensure_ascii=False) + "\n", "utf-16", [3, 14]),
        ("[\n" + "".join(json.dumps(each) + ",\n" for each in JOBS) + "]", "utf-8", [2, 3]),
        ("\n".join(json.dumps(each, indent=2) for each in JOBS), "utf-8", [1, 12]),
    ],
)
def test_an_array_or_pretty_printed_objects_are_the_same_jobs(box, text, encoding, lines):
    def read(data):
        return parse(box.cli("batch", "-", "--dry-run", input=data, text=False).stdout.decode())

    plain = read("\n".join(map(json.dumps, JOBS)).encode())
    for end in "\n", "\r\n":
        found = read(text.replace("\n", end).encode(encoding))
        assert [row["line"] for row in found] == lines
        for key in "job", "arguments", "definition", "job_sha256":
            assert [row[key] for row in found] == [row[key] for row in plain]


def test_a_bad_item_of_an_array_is_named_and_the_rest_run(box):
    box.write("jobs.json", json.dumps([job("a"), {"id": "b"}, "text", job("c")]))
    done = box.cli("batch", "jobs.json")
    assert done.returncode == 2 and sorted(by_job(parse(done.stdout))) == ["a", "c"]
    assert "jobs.json:1: item 2: the job has no 'command'" in done.stderr and "item 3: not a" in done.stderr


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[]", "holds no job"),
        ("[\nJOB,\nJOB", "cut short, or item 2 at line 3"),
        ("[\nJOB\nJOB]", "item 1 of the array, at line 2"),
        ("[JOB]\n[JOB]", "line 2 follows the array"),
    ],
)
def test_a_broken_array_runs_nothing(box, text, cause):
    done = box.cli("batch", "-", input=text.replace("JOB", json.dumps(job("a"))))
    assert (done.returncode, done.stdout) == (125, "") and cause in done.stderr


@pytest.mark.root
@pytest.mark.parametrize("mode", MODES)
def test_files_collect_and_cache_under_root(box, mode):
    box.write("sub/old", "old")
    files = {"sub/old": "one\n", "new/file": "two\n"}
    command = "umask 77; cat sub/old >> new/file; cat new/file ~/seen > new/out; echo cached > ~/seen"
    flags = ["--workspace-mode", mode, "--cache=c"]
    for seen in b"", b"cached\n":
        report = run_jobs(box, job("a", command, files=files, collect="new/out"), flags=flags)["a"]
        assert kinds(report) == {"new/file": "modified", "new/out": "added"}
        assert collected(report) == {"new/out": b"two\none\n" + seen}

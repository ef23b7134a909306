"""specjail.ray: its parts that need no Ray, and with --full a real cluster of two nodes."""

import hashlib
import io
import json
import os
import sys
import tarfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness import PYTHON, REPOSITORY, SPECJAIL, snapshot
from images import busybox_image
from sealed import sealed

RAY_PYTHON = REPOSITORY / ".tools/ray/bin/python3"
sys.path[:0] = [str(REPOSITORY / "python"), str(REPOSITORY)]

from specjail import SpecjailError, UsageError, _archive, _cache, _jobs, _reports, _terms  # noqa: E402

from bench.ray_cluster import SETTINGS  # noqa: E402


@pytest.fixture(autouse=True)
def inside(box, monkeypatch):
    box.env |= {"SPECJAIL_BIN": SPECJAIL, "PYTHONDONTWRITEBYTECODE": "1"}
    box.env["PYTHONPATH"] = f"{REPOSITORY / 'python'}:{REPOSITORY}"
    for name in set(os.environ) - {"PYTEST_CURRENT_TEST"}:
        monkeypatch.delenv(name)
    for name, value in box.env.items():
        monkeypatch.setenv(name, value)


def pack(box, *options):
    terms = _terms.resolve(str(box.workspace), options)
    return _archive.pack(terms.workspace, terms.packing)


def archive_of(*members, size=0):
    """Each member is a name, a type and a link's target."""
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w") as archive:
        for name, kind, target in [(".", tarfile.DIRTYPE, ""), *members]:
            member = tarfile.TarInfo(name)
            member.type, member.linkname, member.mode = kind, target, 0o555
            archive.addfile(member)
    return _archive.Label(hashlib.sha256(data.getvalue()).hexdigest(), size), data.getvalue()


@pytest.mark.full
@pytest.mark.skipif(not RAY_PYTHON.exists(), reason="there is no micromamba to fetch Ray")
def test_on_two_nodes(box):
    cases = [
        "reports_and_patches_come_back",
        "bad_jobs_do_not_stop_the_rest",
        "the_same_jobs_give_the_same_reports_as_batch",
        "a_job_has_all_that_it_has_in_a_batch",
        "each_node_finds_a_jobs_image",
        "a_batch_resumes",
        "limits_are_requests_and_closing_cancels",
        "an_actor_keeps_its_sandbox",
        "the_manual_is_true",
        "a_job_out_of_retries_is_an_error",
        "a_lost_nodes_jobs_are_retried",
    ]
    box.write("notes", "one\n")
    box.write(".env", "dummy secret\n")
    (box.workspace / "link").symlink_to("notes")
    for version in "12":
        busybox_image(box.home / f"image-{version}", {"/testbed/version": version}, working_dir="/testbed")
    # All of Ray ends with the pid namespace, whatever becomes of the test.
    *unshare, shell, flags, script, name = sealed()
    alone = [*unshare, "--pid", "--kill-child", "--mount-proc", shell, flags, script, name]
    program = [RAY_PYTHON, Path(__file__).with_name("ray_cases.py"), *cases]
    done = box.call(*alone, *program, env=SETTINGS, timeout=600)
    assert "external connectivity" not in done.stderr
    passed = [line.split()[1] for line in done.stdout.splitlines() if line.startswith("passed ")]
    assert (done.returncode, passed) == (0, cases), done.stderr[-12000:]


def test_without_ray_the_import_says_what_to_install(box):
    done = box.call(PYTHON, "-S", "-c", "import specjail; print('fine'); import specjail.ray")
    assert done.stdout == "fine\n" and "pip install 'specjail[ray]'" in done.stderr


def test_a_workspace_arrives_as_it_was(box):
    for name, mode in ("run", 0o755), ("closed/own", 0o400), ("-é\n\udcff", 0o666), ("d" * 200 + "/f", 0o640):
        box.write(name, os.fsencode(name), mode)
    box.bare("mkdir empty; ln run same; ln -s /etc/passwd out; ln -s no dead; mkfifo pipe; chmod 500 closed")
    box.bare("touch -d @1000000000.25 run")
    copy = box.outside / "copy"
    _archive.unpack(*pack(box), str(copy))
    assert snapshot(copy) == snapshot(box.workspace)
    assert (copy / "run").samefile(copy / "same") and (copy / "run").stat().st_mtime == 1000000000.25


def test_what_is_masked_does_not_travel(box):
    box.write(".env", "dummy-one")
    box.write("keys/id", "dummy-two")
    box.write("by-policy/token", "dummy-three")
    box.write("npmrc", "color=false\n//example.test/:_authToken=dummy-four\n")
    secrets = [b"dummy-one", b"dummy-two", b"dummy-three", b"dummy-four"]
    assert all(secret in pack(box)[1] for secret in secrets)
    (box.home / ".ssh").symlink_to(box.workspace / "keys")
    (box.home / ".npmrc").symlink_to(box.workspace / "npmrc")
    policy = box.write(box.outside / "p.yaml", "filesystem: {mask: [by-policy]}\n")
    label, data = pack(box, "--mask", ".env", f"--policy={policy}")
    assert not any(secret in data for secret in secrets) and b"color=false" in data
    assert pack(box, "--mask", ".env", f"--policy={policy}")[0] == label


def test_the_hash_follows_the_content_and_not_the_place(box):
    box.write("a/file", "one")
    box.bare(f"cp -a . {box.outside}/twin")
    first, _ = pack(box)
    assert _archive.pack(str(box.outside / "twin"))[0] == first
    box.bare(f"printf two > a/file; touch -r {box.outside}/twin/a/file a/file")
    assert pack(box)[0].digest != first.digest


def test_a_policy_for_the_commands_does_not_stop_the_packing(box):
    box.write("specjail.yaml", "syscalls: strict\nlimits: {timeout: 1ms}\n")
    with pytest.raises(UsageError, match="policy trust"):
        pack(box)
    assert box.cli("policy", "trust").returncode == 0
    assert b"syscalls: strict" in pack(box)[1]


@pytest.mark.parametrize(
    "limit, cause", [("MAX_BYTES", "more than 2 bytes"), ("MAX_NAMES", "more than 2 names")]
)
def test_a_workspace_past_a_limit_is_refused(box, monkeypatch, limit, cause):
    box.write("a/large", bytes(1 << 20))
    monkeypatch.setattr(_archive, limit, 2)
    with pytest.raises(UsageError, match=cause):
        pack(box)
    assert not box.leftovers()


def test_an_unreadable_file_is_named(box):
    box.write("locked", "x", 0)
    with pytest.raises(UsageError, match="locked.*Permission denied"):
        pack(box)


@pytest.mark.parametrize(
    "members",
    [
        [("./../escaped", tarfile.REGTYPE, "")],
        [("OUTSIDE/escaped", tarfile.REGTYPE, "")],
        [("./way", tarfile.SYMTYPE, ".."), ("./way/escaped", tarfile.REGTYPE, "")],
        [("./way", tarfile.SYMTYPE, "../kept"), ("./way", tarfile.REGTYPE, "")],
        [("./way", tarfile.SYMTYPE, ".."), ("./way", tarfile.DIRTYPE, "")],
        [("./hard", tarfile.LNKTYPE, "../kept")],
        [("./device", tarfile.CHRTYPE, "")],
    ],
)
def test_an_archive_writes_only_its_own_directory(box, members):
    kept = box.write(box.outside / "kept", "mine")
    members = [(name.replace("OUTSIDE", str(box.outside)), *rest) for name, *rest in members]
    with pytest.raises(SpecjailError, match="cannot unpack"):
        _archive.unpack(*archive_of(*members), str(box.outside / "copy"))
    assert sorted(os.listdir(box.outside)) == ["copy", "kept"]
    assert (kept.read_text(), kept.stat().st_nlink) == ("mine", 1)


def fetched(name, size=0):
    label, data = archive_of((f"./{name}", tarfile.DIRTYPE, ""), size=size)
    with _cache.held(label, lambda: data) as (path, was_fetched):
        assert os.listdir(path) == [name]
        return was_fetched


def test_workers_fetch_a_workspace_once():
    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(fetched, "a" * 32)) == 1


def test_a_damaged_archive_is_not_cached():
    label, data = archive_of(("./a", tarfile.DIRTYPE, ""))
    with pytest.raises(SpecjailError, match="hash"), _cache.held(label, lambda: data[:-1]):
        pass
    assert fetched("a")


def test_the_cache_drops_what_is_idle_and_oldest(monkeypatch):
    monkeypatch.setenv("SPECJAIL_RAY_CACHE_MB", "3")
    label, data = archive_of(size=1 << 20)
    with _cache.held(label, lambda: data) as (in_use, _):
        assert [fetched(name, 1 << 20) for name in "ab"] == [True, True]
        for entry in Path(in_use).parents[1].iterdir():
            os.utime(entry, (1, 1))
        assert [fetched(name, 1 << 20) for name in "acab"] == [False, True, False, True]
        assert os.path.isdir(in_use) and len(os.listdir(Path(in_use).parents[1])) == 3


def test_workers_share_a_cache_that_is_always_full(monkeypatch):
    monkeypatch.setenv("SPECJAIL_RAY_CACHE_MB", "0")
    with ThreadPoolExecutor(6) as pool:
        assert sum(pool.map(fetched, "abc" * 60, [1] * 180)) >= 3


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_bad_lines_are_numbered_and_the_rest_parse(box, encoding):
    lines = {
        '{"id": 1, "command": "é\u2028", "workspace": "w", "limits": {"cpus": 0.5}, "pids": null}': None,
        "": None,
        "{": "not one JSON object",
        "[]": "JSON object",
        '{"id": "1", "command": "x"}': "taken by line 1",
        '{"id": "b", "command": []}': "'command' is empty",
        '{"id": "c", "command": ["x", 1]}': "list of strings",
        '{"id": "d", "command": "\\u0000"}': "NUL",
        '{"id": "e", "command": "x", "net": "npm"}': "unknown key 'net'",
        '{"id": "f", "id": "g", "command": "x"}': "duplicate",
        '{"id": "h", "command": "x", "pids": true}': "pids",
    }
    path = box.write("jobs", "\r\n".join(lines).encode(encoding))
    job, *bad = _jobs.read_file(str(path), str(box.outside))
    assert (job.id, job.definition["command"], job.limits) == ("1", "é\u2028", ("--cpus=0.5",))
    assert job.workspace == str(box.workspace / "w")
    assert [line.line for line in bad] == list(range(3, 12))
    assert all(cause in line.error for line, cause in zip(bad, filter(None, lines.values()), strict=True))


@pytest.mark.parametrize("container", [list, iter])
def test_mappings_are_read_as_lines_are(box, container):
    jobs = [
        {"id": 1, "command": ("ls", box.outside)},
        {"id": "a", "command": object()},
        {"id": "1", "command": "x"},
    ]
    job, unfit, repeated = _jobs.read_mappings(container(jobs), str(box.workspace))
    assert (job.line, job.workspace) == (1, str(box.workspace))
    assert job.definition == {"id": 1, "command": ["ls", str(box.outside)]}
    assert (unfit.line, repeated.line) == (2, 3)
    assert "cannot hold" in unfit.error and "taken by line 1" in repeated.error


def test_limits_become_resources(box):
    terms = _terms.resolve(str(box.workspace), ["--memory=1G", "--memory", "1.5g", "--cpus=.25", "--pids=9"])
    assert terms.resources == {"CPU": 0.25, "memory": 3 << 29}


@pytest.mark.parametrize(
    "option", ["--commit", "--keep", "--workspace-mode=direct", "--policy=p.yaml", "-w."]
)
def test_options_that_cannot_hold_on_a_node_are_refused(box, option):
    with pytest.raises(UsageError, match="as a patch|absolute path|name the workspace"):
        _terms.check_options([option])
        _terms.resolve(str(box.workspace), [option])


def test_the_reports_file_knows_what_is_finished(box):
    done, failed, edited = _jobs.read_mappings(
        [{"id": name, "command": "true"} for name in "abc"], str(box.workspace)
    )
    lines = [_reports.line_of(done, {"outcome": "timeout"}), _reports.line_of(failed, _reports.failure("no"))]
    lines.append(_reports.line_of(edited, {"outcome": "exited", "job_sha256": "0"}))
    whole = "".join(json.dumps(line) + "\n" for line in lines)
    path = box.write("reports", whole + whole[:30])
    file = _reports.ReportsFile(str(path))
    assert [file.finished(job) for job in (done, failed, edited)] == [lines[0], None, None]
    assert path.read_text() == whole
    with pytest.raises(UsageError, match="another batch"):
        _reports.ReportsFile(str(path))
    file.close()


def test_metadata_is_stored_as_its_text(box):
    text = '[1e999,0.12345678901234567890123,"\\ud800",' + "7" * 5000 + "]"
    (job,) = _jobs.read_file("-", str(box.workspace), b'{"id":1,"command":"x","metadata":%s}' % text.encode())
    line = _reports.line_of(job, {"outcome": "exited"})
    assert line["metadata"][2:] == ["\ud800", 7 * 10**5000 // 9]
    for _ in range(2):
        file = _reports.ReportsFile(str(box.workspace / "reports"))
        if not (earlier := file.finished(job)):
            file.append(job, line)
        file.close()
    assert earlier == line and box.read("reports").endswith(f'"metadata": {text}}}\n')


@pytest.mark.parametrize(("name", "path"), [("..", "kept"), ("a", "../../kept"), ("a", "/kept")])
def test_collected_files_stay_in_their_directory(box, name, path):
    with pytest.raises(UsageError, match="outside"):
        _reports.save_collected(str(box.workspace / "reports"), name, {path: b""})
    assert not os.listdir(box.workspace)


@pytest.mark.parametrize("content", ["notes", "notes\n", '{"id": "a", "command": "true"}\n'])
def test_another_file_is_not_taken_for_reports(box, content):
    with pytest.raises(UsageError, match="line 1 is no report"):
        _reports.ReportsFile(str(box.write("mine", content)))
    assert box.read("mine") == content

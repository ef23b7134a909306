"""Rolled back means that the host is unchanged, not that the work is destroyed."""

import json
import os
import signal
from pathlib import Path

import pytest

from daemons import descendants, opened_fixture, wait_until_gone  # noqa: F401
from harness import PATIENCE, PYTHON, SPECJAIL, wait_for
from hooked import Agent

VIOLATE = "strace true"
HOG = f"{PYTHON} -c 'import time; held = [b\"x\" * (1 << 20) for _ in range(400)]; time.sleep(600)'"
FAULTS = {
    "time-out": ("sleep 600", ["--timeout", "1s"], 124),
    "disk": ("head -c 3M /dev/zero > /tmp/a; head -c 3M /dev/zero > /tmp/b", ["--disk", "4M"], 123),
    "violation": (VIOLATE, [], 123),
}


def kept_runs(box):
    return [run for run in json.loads(box.cli("list", "--json").stdout) if not run.get("open")]


def commit_kept(box, run_id, had_violation):
    if had_violation:
        for flags in [], ["--force"], ["--allow-change", "**"], ["work"]:
            refused = box.cli("commit", run_id, *flags)
            assert refused.returncode == 121 and f"commit {run_id} --allow-violation" in refused.stderr
        assert json.loads(box.cli("commit", run_id, "--json").stdout)["disposition"] == "held"
    assert not (box.workspace / "work").exists()
    assert box.cli("commit", run_id, *["--allow-violation"] * had_violation).returncode == 0
    assert box.read("work") == "done\n"


@pytest.mark.parametrize("fault", FAULTS)
def test_keep_saves_a_run_that_is_rolled_back(box, fault):
    command, flags, status = FAULTS[fault]
    dropped = box.run(f"echo done > work; {command}", "--commit=always", *flags)
    assert (dropped.status, dropped.get("kept"), kept_runs(box)) == (status, None, [])
    report = box.run(f"echo done > work; {command}", "--commit=always", "--keep", *flags)
    assert (report.status, report["disposition"], report["kept"]) == (status, "rolled_back", report["id"])
    assert "expires" not in kept_runs(box)[0]
    commit_kept(box, report["id"], fault == "violation")


def test_a_stopped_run_is_fit_for_a_commit(box):
    os.link(box.write("one", "old\n"), box.workspace / "two")
    report = box.run("echo new > one; sleep 600", "--keep", "--timeout", "1s")
    assert box.cli("commit", report["id"]).returncode == 0
    assert box.read("one") == box.read("two") == "new\n"


@pytest.mark.parametrize("fault", FAULTS)
def test_a_hooked_call_that_meets_a_fault_is_kept(box, fault):
    command, flags, status = FAULTS[fault]
    done = Agent(box, "claude", "--group-idle", "1ms", *flags).call(f"echo done > work; {command}")
    (run,) = kept_runs(box)
    assert done.returncode == status and run["expires"]
    assert "rolled back" in done.stderr and f"specjail commit {run['id']}" in done.stderr
    assert ("--allow-violation" in done.stderr) == (fault == "violation")
    commit_kept(box, run["id"], fault == "violation")


def test_list_waits_for_a_call_that_is_still_ending(box):
    call = Agent(box, "claude", "--group-idle", "1ms").start(
        "trap 'echo ending; sleep 1; echo done > work; exit' TERM; echo ready; sleep 600 & wait"
    )
    assert kept_runs(box) == []
    call.terminate()
    assert call.stdout.readline() == "ending\n"
    (run,) = kept_runs(box)
    commit_kept(box, run["id"], False)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_a_hooked_call_is_kept_however_often_its_client_signals(box, number):
    agent = Agent(box, "claude", "--group-idle", "1ms")
    call = agent.start(
        "mkdir many; (cd many; seq 500 | xargs touch); echo done > work; echo ready; sleep 600"
    )
    wait_for(lambda: call.send_signal(number) or call.poll() is not None, "the call to end")
    commit_kept(box, kept_runs(box)[0]["id"], False)


@pytest.mark.parametrize(
    ("finder", "mode"), [("call", "auto"), ("run", "auto"), ("list", "auto"), ("call", "copy")]
)
def test_a_hooked_call_that_is_killed_is_kept_by_the_next(box, either_user, finder, mode):
    box.write("old")
    box.write("untouched")
    agent = Agent(box, "claude", "--group-idle", "1ms", "--workspace-mode", mode)
    call = agent.start("trap '' TERM; rm old; echo done > work; mkdir -m 0 shut; echo ready; sleep 600")
    call.terminate()
    processes = descendants(call.pid)
    call.kill()
    wait_until_gone(processes)
    done = {
        "call": lambda: agent.call("true"),
        "run": lambda: box.stream("true"),
        "list": lambda: box.cli("list"),
    }
    said = done[finder]().stderr
    (run,) = kept_runs(box)
    assert f"specjail commit {run['id']}" in said and run["expires"] and run["exit_code"] == 137
    commit_kept(box, run["id"], False)
    assert sorted(os.listdir(box.workspace)) == ["shut", "untouched", "work"] and run["changes"] == 3
    assert agent.output("true") == "" and run["id"] not in box.leftovers()


@pytest.mark.parametrize("flag", ["--keep", "--commit"])
def test_a_run_that_is_killed_while_its_command_runs_is_kept_only_if_that_was_asked(box, flag):
    run = box.start("echo done > work; echo ready; sleep 600", flag)
    assert run.stdout.readline() == "ready\n"
    processes = descendants(run.pid)
    run.kill()
    wait_until_gone(processes)
    assert len(kept_runs(box)) == (flag == "--keep")
    for kept in kept_runs(box):
        assert "expires" not in kept
        commit_kept(box, kept["id"], False)


def kill_a_kept_run(box):
    run = box.start("echo done > work; echo $SPECJAIL_ID; sleep 600", "--keep")
    run_id = run.stdout.readline().strip()
    processes = descendants(run.pid)
    run.kill()
    wait_until_gone(processes)
    return run_id


def test_a_killed_run_is_found_by_its_id(box):
    assert "+done" in box.cli("diff", kill_a_kept_run(box)).stdout
    assert box.cli("discard", kill_a_kept_run(box)).returncode == 0
    commit_kept(box, kill_a_kept_run(box), False)
    assert len(kept_runs(box)) == 1


def test_a_killed_run_waits_until_it_can_be_kept(box):
    run_id = kill_a_kept_run(box)
    moved = box.workspace.rename(box.outside / "moved")
    assert "cannot be kept" in box.cli("list", cwd=moved).stderr
    assert box.cli("run", "--", "true", cwd=moved).stderr == ""
    moved.rename(box.workspace)
    assert [run["id"] for run in kept_runs(box)] == [run_id]
    assert "+done" in box.cli("diff", run_id).stdout


@pytest.mark.parametrize("mode", ["overlay", "copy"])
@pytest.mark.parametrize("fault", ["signal=KILL", "error=EIO"])
def test_a_run_whose_saving_breaks_off_is_kept_by_the_next(box, mode, fault):
    box.write("old", "old\n")
    failing = ["strace", "-o", "/dev/null", "-e", f"inject=fsync:{fault}:when=2"]
    script = "echo done > work; echo new > old; chmod 755 work old"
    done = box.call(*failing, SPECJAIL, "run", "--keep", "--workspace-mode", mode, "-c", script)
    assert done.returncode == (-9 if "KILL" in fault else 125)
    (run,) = kept_runs(box)
    commit_kept(box, run["id"], False)
    assert box.bare("cat old; stat -c %a old work") == "new\n755\n755\n"


@pytest.mark.parametrize("mode", ["overlay", "copy"])
@pytest.mark.parametrize("flag", ["--keep", "--commit", "--discard"])
def test_a_run_whose_scan_cannot_start_is_kept_by_the_next(box, mode, flag):
    box.write("old")
    # The first vfork() starts the jail.
    failing = ["strace", "-o", "/dev/null", "-e", "inject=vfork:error=EAGAIN:when=2+"]
    done = box.call(*failing, SPECJAIL, "run", flag, "--workspace-mode", mode, "-c", "echo done > work")
    assert done.returncode == 125 and "cannot start the scan helper" in done.stderr
    assert ("'specjail list'" in done.stderr) == (flag != "--discard")
    runs = kept_runs(box)
    assert [(run["changes"], run["exit_code"]) for run in runs] == ([] if flag == "--discard" else [(1, 0)])
    for run in runs:
        commit_kept(box, run["id"], False)


@pytest.mark.parametrize(("flags", "command"), [([], "true"), (["--discard"], "touch work")])
def test_a_stopped_call_with_nothing_to_have_leaves_no_run(box, flags, command):
    agent = Agent(box, "claude", "--group-idle", "1ms", "--timeout", "300ms", *flags)
    assert agent.call(f"{command}; sleep 600").returncode == 124
    assert kept_runs(box) == []


@pytest.mark.parametrize(("flags", "expires"), [([], True), (["--keep"], None)])
def test_a_held_run_expires_unless_it_was_asked_for(box, flags, expires):
    assert box.run("touch .envrc", "--commit", *flags)["disposition"] == "held"
    assert kept_runs(box)[0].get("expires") == expires


def escapees(seconds):
    sleep = f"sleep {seconds} >/dev/null 2>&1"
    return f"""setsid {sleep} &
    ({sleep} &)
    (env -i setsid sh -c '{sleep} &' &)
    (ulimit -m 1000000; ulimit -x 100 2>/dev/null; setsid {sleep} &)
    until [ $(pgrep -fxc 'sleep {seconds}') = 4 ]; do sleep 0.05; done"""


@pytest.mark.contract
def test_a_time_out_ends_all_of_its_command_and_nothing_else(box, opened):
    sandbox = opened()
    sandbox.output(f"echo data > upload; {escapees(601)}")
    other = sandbox.start("echo; until [ -e go ]; do sleep 0.1; done")
    limit = "3s" if box.sandbox == "process" else "15s"
    report = sandbox.run(f"{escapees(602)}; touch half; sleep 603; touch late", "--timeout", limit)
    assert (report.status, report["outcome"], report["disposition"]) == (124, "timeout", "kept")
    assert [event["hint"] for event in report["events"]] == ["raise --timeout"]
    assert report.kinds == {"upload": "added", "half": "added"}
    left = sandbox.output("pgrep -fxa 'sleep 60.' | cut -d' ' -f2-; touch go").splitlines()
    assert left == ["sleep 601"] * 4
    assert other.wait(PATIENCE) == 0 and other.stderr.read() == ""


def test_a_time_out_catches_a_process_that_keeps_changing_its_pid(box, opened):
    source = """#include <unistd.h>
    int main(void) { for (int i = 0; i < 200000 && !fork(); i++) { setsid(); write(1, "x", 1); } }"""
    program = box.compile("hop", source)
    # On a busy machine it leaves zombies faster than init reaps them.
    sandbox = opened("--pids", "20000")
    assert sandbox.run(f"{program} > /tmp/hops; sleep 600", "--timeout", "300ms").status == 124
    before, after = sandbox.output("wc -c < /tmp/hops; sleep 0.3; wc -c < /tmp/hops").split()
    assert before == after != "0"


@pytest.fixture(params=["user", pytest.param("root", marks=pytest.mark.root)])
def either_user(request):
    """Root has cgroups, and an ordinary user the watchdog."""
    if request.param == "user" and os.geteuid() == 0:
        pytest.skip("the tests were started by root")


@pytest.mark.contract
@pytest.mark.parametrize(
    "command", [HOG, f"{HOG}; true", f"setsid {HOG} & wait"], ids=["first", "child", "apart"]
)
def test_running_out_of_memory_costs_the_guilty_command(box, opened, either_user, command):
    sandbox = opened("--memory", "128M")
    sandbox.output("echo data > upload")
    other = sandbox.start("echo; until [ -e go ]; do sleep 0.1; done")
    for _ in range(2):
        report = sandbox.run(command)
        assert (report.status, report["outcome"], report["disposition"]) == (123, "limit", "kept"), report
        assert report.events("limit")[-1]["hint"] == "raise --memory"
    assert sandbox.output("cat upload; touch go") == "data\n" and other.wait(PATIENCE) == 0


def test_a_command_does_not_outlive_the_child_that_ran_out_of_memory(opened, either_user):
    sandbox = opened("--memory", "128M")
    for command in HOG, f"{HOG}; sleep 600", f"{HOG}; sleep 600":
        assert sandbox.run(command)["outcome"] == "limit"


def test_a_background_process_that_runs_out_of_memory_costs_no_command(opened, either_user):
    sandbox = opened("--memory", "128M")
    sandbox.output(f"(until [ -e go ]; do sleep 0.05; done; exec {HOG}) & echo $! > pid")
    report = sandbox.run("touch go; while kill -0 $(cat pid) 2>/dev/null; do sleep 0.05; done; sleep 0.6")
    assert report.status == 0 and "memory limit" in report.events("limit")[0]["detail"]


GOING_BACK = FAULTS | {
    "time-out": ("sleep 600", ["--timeout", "1s", "--on-limit", "rollback"], 124),
    "memory": (HOG, ["--memory", "128M", "--on-limit", "rollback"], 123),
    "shared memory": ("head -c 100M /dev/zero > /dev/shm/a; sleep 600", ["--memory", "64M"], 123),
    "pids": ("for i in $(seq 30); do sleep 600 & done; wait", ["--pids", "10"], 123),
}


@pytest.mark.parametrize("mode", ["overlay", "copy"])
@pytest.mark.parametrize("fault", GOING_BACK)
def test_going_back_first_saves_a_checkpoint(box, opened, either_user, fault, mode):
    command, flags, status = GOING_BACK[fault]
    box.write("untouched", "as it was\n")
    sandbox = opened("--workspace-mode", mode, *flags)
    patient = "--timeout", "1h"
    sandbox.output("touch early", *patient)
    box.cli("checkpoint", sandbox.id, "good")
    sandbox.output(
        "echo done > work; echo upload > /tmp/upload; echo x > ~/a; ln ~/a ~/b; chmod 0 /tmp/upload", *patient
    )
    report = sandbox.run(command)
    assert (report.status, report["disposition"], report["checkpoint"]) == (status, "rolled_back", "good")
    assert sandbox.output("ls", *patient) == "early\nuntouched\n"
    assert box.cli("rollback", sandbox.id, report["saved_checkpoint"]).returncode == 0
    shown = sandbox.run("rm -f /tmp/a /tmp/b; stat -c %a /tmp/upload; stat -c %h ~/b", *patient)
    assert (shown["stdout"], shown.kinds) == ("0\n2\n", {"early": "added", "work": "added"})
    commit_kept(box, sandbox.id, fault == "violation")


@pytest.mark.contract
def test_a_violation_follows_its_files_and_no_others(box, opened):
    sandbox = opened()
    saved = sandbox.run(f"echo done > work; {VIOLATE}")["saved_checkpoint"]
    with sandbox.control() as control:
        fork = control.call("fork", name=saved)["result"]["id"]
        control.call("rollback", name=saved)
        control.call("checkpoint", name="later")
        control.call("rollback", name="later")
        assert control.call("commit", stay=True, force=True)["result"]["disposition"] == "held"
        control.call("rollback", name="start")
        sandbox.output("touch clean")
        assert control.call("commit")["result"]["disposition"] == "committed"
    commit_kept(box, fork, True)


def test_only_the_last_faults_stay_saved(box, opened):
    sandbox = opened("--timeout", "1ms", "--on-limit", "rollback")
    names = [sandbox.run("sleep 600")["saved_checkpoint"] for _ in range(9)]
    with sandbox.control() as control:
        assert control.call("info")["result"]["checkpoints"] == names[1:]
    assert sorted(os.listdir(sandbox.socket.parent / "rescued")) == names[1:]


@pytest.mark.contract
@pytest.mark.parametrize("how", ["idle", "SIGTERM"])
def test_a_sandbox_that_nobody_ended_becomes_a_kept_run(box, opened, how):
    sandbox = opened("--idle-timeout", "3s" if how == "idle" else "1h")
    sandbox.output("echo done > work; sleep 600 &")
    processes = sandbox.processes()
    if how == "SIGTERM":
        os.kill(sandbox.pid, signal.SIGTERM)
    wait_until_gone(processes)
    (run,) = kept_runs(box)
    assert (run["id"], run["expires"], box.leftovers()) == (sandbox.id, True, [])
    assert f"specjail commit {sandbox.id}" in sandbox.stream("true").stderr
    commit_kept(box, sandbox.id, False)


def test_a_fault_that_nobody_heard_of_does_not_empty_the_kept_run(box, opened):
    sandbox = opened()
    sandbox.output(f"echo done > work; (sleep 0.2; {VIOLATE}) &")
    wait_for(lambda: " fault " in box.cli("log").stdout, "the violation")
    os.kill(sandbox.pid, signal.SIGTERM)
    wait_until_gone([sandbox.pid])
    commit_kept(box, sandbox.id, True)


def on_small_disks(box, script, *directories):
    """Runs shell text in which "$0" is specjail, with a tmpfs of 16M on the scratch and on these."""
    mounts = "".join(
        f"mkdir -p {path}; mount -t tmpfs -o size=16M,mode=700 none {path}\n"
        for path in (box.scratch, *directories)
    )
    return box.call("unshare", "--mount", "sh", "-c", mounts + script, SPECJAIL)


FILL = "cat /dev/zero > $SPECJAIL_SCRATCH_DIR/filler 2>/dev/null"
# It waits until its write has been cut short by what the host has written meanwhile.
VICTIM = "echo; read go; head -c 1M /dev/zero > work; echo; read go; true"


@pytest.mark.root
@pytest.mark.parametrize("fills", ["never", "for good", "for a while"])
def test_a_full_scratch_disk_is_a_limit_whoever_filled_it(box, fills):
    fill = "true" if fills == "never" else FILL
    free = "sleep 0.5; rm $SPECJAIL_SCRATCH_DIR/filler" if fills == "for a while" else "true"
    done = on_small_disks(
        box,
        f"""mkfifo {box.outside}/in {box.outside}/out; trap '' PIPE
        "$0" run --commit=always -c '{VICTIM}' < {box.outside}/in > {box.outside}/out &
        exec 3> {box.outside}/in 4< {box.outside}/out
        read _ <&4; {fill}; echo >&3; read _ <&4; {free}; echo >&3; wait $!""",
    )
    assert done.returncode == (0 if fills == "never" else 123), done.stderr
    assert (box.workspace / "work").exists() == (fills == "never")
    assert ("is full" in done.stderr) == (fills != "never")


@pytest.mark.root
@pytest.mark.parametrize("state_is_full_too", [False, True])
def test_an_open_sandbox_loses_nothing_to_a_full_disk(box, state_is_full_too):
    fill_state = f"cat /dev/zero > {box.state}/filler 2>/dev/null" if state_is_full_too else "true"
    done = on_small_disks(
        box,
        f"""id=$("$0" open); trap '"$0" discard $id 2>/dev/null' EXIT
        "$0" exec $id -c 'echo done > work'
        {FILL}; {fill_state}
        "$0" exec $id -c 'head -c 1M /dev/zero > cut; true'; echo $?
        rm -f $SPECJAIL_SCRATCH_DIR/filler {box.state}/filler
        "$0" exec $id -- true; "$0" rollback $id fault-1 2>/dev/null
        "$0" commit -q $("$0" list | awk 'NR == 1 {{ print $1 }}') work""",
        box.state,
    )
    assert done.stdout == "123\n" and box.read("work") == "done\n", done.stderr


@pytest.mark.root
def test_an_idle_sandbox_waits_for_room_to_be_kept_in(box):
    done = on_small_disks(
        box,
        f"""id=$("$0" open --idle-timeout 1s); trap '"$0" discard $id 2>/dev/null' EXIT
        "$0" exec $id -c 'echo done > work; sleep 0.5' & cat /dev/zero > {box.state}/filler 2>/dev/null; wait
        {FILL}; sleep 3
        rm $SPECJAIL_SCRATCH_DIR/filler {box.state}/filler
        while [ -d $SPECJAIL_SCRATCH_DIR/$id ]; do sleep 0.1; done
        "$0" commit -q $id""",
        box.state,
    )
    assert box.read("work") == "done\n", done.stderr


@pytest.mark.root
@pytest.mark.parametrize("in_memory", [False, True])
def test_the_layers_go_to_var_tmp_if_tmp_is_in_memory(box, in_memory):
    for name in "tmp", "var-tmp":
        (box.outside / name).mkdir()
    tmp = "-t tmpfs -o size=8M none" if in_memory else f"--bind {box.outside}/tmp"
    script = f"""mount {tmp} /tmp; mount --bind {box.outside}/var-tmp /var/tmp
    id=$("$0" open --read /var/tmp); trap '"$0" discard $id' EXIT
    ls -d /tmp/agent-sandbox/$id /var/tmp/agent-sandbox/$id
    "$0" exec $id -c 'head -c 20M /dev/zero > build; ls -A /var/tmp/agent-sandbox'; "$0" commit -q $id"""
    done = box.call("unshare", "--mount", "sh", "-c", script, SPECJAIL, env={"SPECJAIL_SCRATCH_DIR": None})
    (place,) = map(Path, done.stdout.split())
    assert str(place.parent) == ("/var/tmp" if in_memory else "/tmp") + "/agent-sandbox", done.stderr
    assert (box.workspace / "build").stat().st_size == 20 << 20

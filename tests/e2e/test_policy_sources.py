"""The order of the policy's sources, the system's locks, and how far a workspace's file is believed."""

import hashlib
import os
import re

import pytest

from harness import SPECJAIL, snapshot
from policies import complaint, ruling, show, trust, user_file, values
from sealed import sealed

CILIUM = (
    "apiVersion: cilium.io/v2\nkind: CiliumNetworkPolicy\nspec: {egress: [toFQDNs: [matchName: c.test]]}\n"
)


def system_file(box, text, mode=0o644):
    """The words that start a program which alone sees this as /etc/specjail/policy.yaml."""
    box.write(box.top / "etc/specjail/policy.yaml", text, mode)
    script = 'mount -t overlay overlay -o "lowerdir=$0:/etc" /etc; exec "$@"'
    if os.geteuid() == 0:
        return ["unshare", "--mount", "sh", "-ec", script, box.top / "etc"]
    # A user namespace cannot overlay a directory that has mounts below it, as /etc has in a container.
    return sealed({"/etc": box.top / "etc"})


def test_later_sources_win_and_lists_gather(box):
    def text(n):
        numbers = {"timeout": "{}s", "memory": "{}G", "cpus": "{}", "pids": "{}00", "disk": "{}G"}
        limits = ", ".join(f"{key}: {form.format(n)}" for key, form in list(numbers.items())[n - 1 :])
        return f"env: N={n}\nlimits: {{{limits}}}\n"

    under = system_file(box, text(1))
    user = user_file(box, text(2))
    workspace = box.write("specjail.yaml", text(3))
    given = box.write(box.outside / "given.yaml", text(4))
    trust(box)
    shown = show(box, "--disk", "5G", "--env", "N=5", "--policy", given, under=under)
    assert {key: (it["value"], it["origin"]) for key, it in shown["settings"].items() if "limits" in key} == {
        "limits.timeout": ("1s", "/etc/specjail/policy.yaml:2"),
        "limits.memory": ("2G", f"{user}:2"),
        "limits.cpus": ("3", f"{workspace}:2"),
        "limits.pids": ("400", f"{given}:2"),
        "limits.disk": ("5G", "--disk"),
        "limits.on_limit": ("kill", "built-in"),
    }
    assert values(shown)["env"] == ["N=1", "N=2", "N=3", "N=4", "N=5"]
    assert [file["source"] for file in shown["files"]] == ["system", "user", "workspace", "option"]
    assert box.output("echo $N", "--policy", given) == "4\n"
    table = box.cli("policy", "show").stdout
    assert re.search(rf"^limits.memory +2G +{user}:2$", table, re.M)
    assert re.search(r"^syscalls +default +built-in$", table, re.M)


def test_a_file_governs_the_run(box):
    box.write(".env", "dummy secret")
    box.write("sub/x")
    box.bare("git init -q")
    box.write(box.home / "data/table", "rows")
    script = "cat ../.env ~/data/table; touch made"
    assert box.run(script, cwd=box.workspace / "sub")["stdout"] == "dummy secret"
    user_file(box, "filesystem: {read: ~/data, mask: .env}\nchanges: {commit: success}\nlimits: {pids: 77}")
    report = box.run(script, cwd=box.workspace / "sub")
    assert (report["stdout"], report["disposition"]) == ("rows", "committed")
    assert report["layers"]["pids"]["detail"].startswith("77 ")
    assert box.run("touch other", "--discard")["disposition"] == "discarded"
    user_file(box, "changes: {discard: yes}")
    assert box.run("touch other", "--commit")["disposition"] == "committed"


def test_where_files_are_found(box):
    box.write(box.outside / "config/specjail/policy.yaml", "limits: {pids: 5}")
    user_file(box, "limits: {pids: 6}")
    assert values(show(box, env={"XDG_CONFIG_HOME": box.outside / "config"})) == {"limits.pids": "5"}
    box.write(box.outside / "other/specjail.yaml", "limits: {pids: 4}")
    given = box.write(box.outside / "given.yaml", "workspace: {path: other}\nrego: team.rego")
    box.write(box.outside / "team.rego")
    assert values(show(box, "-w", "../../outside/other"))["limits.pids"] == "4"
    assert values(show(box, "--policy", given)) == {
        "workspace.path": f"{box.outside}/other",
        "rego": [f"{box.outside}/team.rego"],
        "limits.pids": "4",
    }
    assert values(show(box, "--policy", given, "-w", "."))["limits.pids"] == "6"
    assert values(show(box, "--policy", "/dev/stdin", input="limits: {pids: 3}")) == {"limits.pids": "3"}
    box.write("specjail.yml", "limits: {pids: 2}")
    assert "name it specjail.yaml" in box.cli("policy", "show").stderr


def test_a_run_without_files_loads_nothing_for_them(box):
    trace = box.outside / "trace"
    assert box.output("echo ran", under=["strace", "-e", "trace=%file", "-o", trace]) == "ran\n"
    calls = trace.read_text()
    assert "libyaml" not in calls and "libmd" not in calls
    assert len(re.findall(r"(policy|specjail)\.ya?ml.*ENOENT", calls)) == 4


LOOSER = {
    "syscalls": "syscalls: debug",
    "env": "env: [TOKEN]",
    "cache": "cache: c",
    "rego": "rego: team.rego",
    "workspace.mode": "workspace: {mode: direct}",
    "changes.commit": "changes: {commit: always}",
    "changes.keep": "changes: {keep: true}",
    "changes.allow": "changes: {allow: '*'}",
    "filesystem.read": "filesystem: {read: '~'}",
    "filesystem.write": "filesystem: {write: ../x}",
    "filesystem.unmask": "filesystem: {unmask: ~/.ssh}",
    "limits.memory": "limits: {memory: 1000T}",
    "limits.pids": "limits: {pids: 4097}",
    "limits.disk": "limits: {disk: 1000T}",
    "network.presets": "network: {presets: npm}",
    "network.hosts": "network: {hosts: a.test}",
    "network.cidrs": "network: {cidrs: 203.0.113.0/24}",
    "network.cilium": "network: {cilium: cnp.yaml}",
    "network.private": "network: {private: 10.0.0.0/8}",
    "network.publish": "network: {publish: 8080}",
    "network.host_ports": "network: {host_ports: 5432}",
    "network.ebpf": "network: {ebpf: off}",
    "network.proxy_names": "network: {proxy_names: true}",
}


@pytest.mark.parametrize("key", LOOSER)
def test_a_workspace_loosens_only_once_it_is_trusted(box, key):
    box.write("specjail.yaml", f"version: 1\n{LOOSER[key]}\n")
    box.write("team.rego")
    box.write("cnp.yaml", CILIUM)
    shown = show(box)
    assert values(shown) == {} and [entry["key"] for entry in shown["left_out"]] == [key]
    said = box.cli("policy", "show").stderr
    assert f"{key} (line 2)" in said and "specjail policy trust" in said
    assert f"  {key}: " in trust(box)
    assert list(values(show(box))) == [key] and box.cli("policy", "show").stderr == ""


def test_a_workspace_tightens_without_trust(box):
    user_file(
        box, "limits: {timeout: 1h, cpus: 2}\nsyscalls: debug\nnetwork: {on_refusal: abort}\nsandbox: gvisor"
    )
    box.write(
        "specjail.yaml",
        "limits: {timeout: 10m, cpus: 3, memory: 256M, pids: 100, disk: 16M}\n"
        "syscalls: strict\nsandbox: process\n"
        "network: {on_refusal: report, ebpf: require}\nfilesystem: {mask: .env}\n",
    )
    shown = show(box)
    assert sorted(entry["key"] for entry in shown["left_out"]) == [
        "limits.cpus",
        "network.on_refusal",
        "sandbox",
    ]
    assert values(shown) == {
        "sandbox": "gvisor",
        "syscalls": "strict",
        "filesystem.mask": [f"{box.workspace}/.env"],
        "limits.timeout": "10m",
        "limits.memory": "256M",
        "limits.cpus": "2",
        "limits.pids": "100",
        "limits.disk": "16M",
        "network.on_refusal": "abort",
        "network.ebpf": "require",
    }


def test_the_command_gets_nothing_from_an_untrusted_file(box):
    secret = box.write(box.outside / "secret", "dummy")
    box.write("specjail.yaml", f"filesystem: {{read: {secret}}}\nenv: TOKEN")
    script, env = f"cat {secret}; echo $TOKEN", {"TOKEN": " token"}
    done = box.stream(script, env=env)
    assert done.stdout == "\n" and "left out of" in done.stderr
    trust(box)
    assert box.stream(script, env=env).stdout == "dummytoken\n"


@pytest.mark.parametrize(
    "change",
    [
        "echo '# more' >> specjail.yaml",
        "echo >> team.rego",
        "echo >> cnp.yaml",
        "rm team.rego",
        "mv team.rego real; ln -s real team.rego",
        "rm team.rego; mkfifo team.rego",
        "truncate -s 1T team.rego",
        f"{SPECJAIL} policy trust --revoke",
    ],
)
def test_trust_ends_with_any_change(box, change):
    box.write("specjail.yaml", "network: {hosts: a.test, cilium: cnp.yaml}\nrego: [team.rego]\n")
    rego = box.write("team.rego", "package specjail.command\n")
    box.write("cnp.yaml", CILIUM)
    trust(box)
    [record] = (box.state / "trust").iterdir()
    assert f"{hashlib.sha256(rego.read_bytes()).hexdigest()}  {rego}\n" in record.read_text()
    assert (ruling(box, "a.test"), ruling(box, "c.test")) == ("allowed", "allowed")
    box.bare(change)
    assert values(show(box)) == {}
    assert ("has changed" in box.cli("policy", "show").stderr) == ("revoke" not in change)


def test_trust_is_for_one_place(box):
    for directory in box.workspace, box.outside:
        box.write(directory / "specjail.yaml", "network: {hosts: a.test}")
    trust(box)
    assert (ruling(box, "a.test"), ruling(box, "a.test", "-w", box.outside)) == ("allowed", "unlisted")
    trust(box, "-w", box.outside)
    assert ruling(box, "a.test", cwd=box.outside) == "allowed"


@pytest.mark.parametrize("sound", [False, True], ids=["unsound", "control"])
@pytest.mark.parametrize("place", ["untrusted file", "unused target"])
def test_a_cilium_policy_is_checked_even_if_it_is_not_applied(box, place, sound):
    text = CILIUM if sound else CILIUM.replace("toFQDNs", "toNodes")
    if place == "untrusted file":
        box.write("specjail.yaml", text)
    else:
        user_file(box, f"targets: {{unused: {{network: {{cilium: {box.write('cnp.yaml', text)}}}}}}}")
    done = box.cli("policy", "show")
    assert (done.returncode, ":3: toNodes cannot be enforced" in done.stderr) == (
        (0, False) if sound else (125, True)
    )


def test_what_an_untrusted_file_names_is_not_opened(box):
    box.write("specjail.yaml", "rego: team.rego\nnetwork: {cilium: ../../outside/cnp.yaml}")
    box.write("team.rego")
    trace = box.outside / "trace"
    show(box, under=["strace", "-e", "trace=%file", "-s", "500", "-o", trace])
    assert "specjail.yaml" in trace.read_text() and not re.search("team.rego|cnp.yaml", trace.read_text())


@pytest.mark.parametrize(
    "making, words",
    [
        ("ln -s ../../outside/secret NAME", "must be a regular file"),
        ("ln -s missing NAME", "must be a regular file"),
        ("mkfifo NAME", "must be a regular file"),
        ("mkdir NAME", "must be a regular file"),
        ("truncate -s 1T NAME", "larger than 1 MiB"),
    ],
)
def test_strange_files_in_a_workspace(box, making, words):
    box.write(box.outside / "secret", "dummy: secret")
    box.bare(making.replace("NAME", "specjail.yaml"))
    said = complaint(box.stream("echo ran"))
    assert words in said and "dummy" not in said
    box.bare("mv specjail.yaml team.rego; echo 'rego: team.rego' > specjail.yaml")
    assert words in complaint(box.cli("policy", "trust"))
    assert not (box.state / "trust").exists()


@pytest.mark.parametrize("name", ["../../outside/team.rego", "~/team.rego", "/etc/passwd"])
def test_a_workspace_names_only_its_own_files(box, name):
    box.write(box.outside / "team.rego")
    box.write("specjail.yaml", f"rego: {name}")
    assert "lies outside the workspace" in complaint(box.cli("policy", "trust"))


def test_what_a_workspace_cannot_say(box):
    assert "specjail.yaml: No such file" in complaint(box.cli("policy", "trust"))
    for text, words in ("workspace: {path: ..}", "cannot be set by"), ("locked: [env]", "only the system's"):
        box.write("specjail.yaml", text)
        assert words in complaint(box.stream("echo ran"))


def test_targets(box):
    user_file(box, "limits: {timeout: 1h}\ntargets: {deploy: {run: ./deploy, network: {hosts: a.test}}}")
    box.write(
        "specjail.yaml",
        "limits: {timeout: 30s}\ntargets:\n  build: {run: make -j2, limits: {timeout: 10m}}\n"
        "  soak: {limits: {timeout: 2h}}\n  deploy: cat .env\n",
    )
    shown = show(box)
    runs = {name: target["run"] for name, target in shown["targets"].items()}
    assert runs == {"deploy": "./deploy", "build": "make -j2", "soak": None}
    assert values(shown) == {"limits.timeout": "30s"} and shown["left_out"][0]["key"] == "targets.deploy"
    assert values(show(box, "--target", "build")) == {"limits.timeout": "10m"}
    assert values(show(box, "--target", "build", "--timeout", "5")) == {"limits.timeout": "5s"}
    assert values(show(box, "--target", "soak")) == {"limits.timeout": "30s"}
    assert values(show(box, "--target", "deploy"))["network.hosts"] == ["a.test"]
    assert "targets: {test: {run: " in complaint(box.cli("policy", "show", "--target", "test"))
    trust(box)
    assert values(show(box, "--target", "soak")) == {"limits.timeout": "2h"}
    shown = show(box, "--target", "deploy")
    assert shown["targets"]["deploy"]["run"] == "cat .env" and "network.hosts" not in values(shown)


LOCKS = """limits: {memory: 1G, cpus: 1}
network: {hosts: a.test}
filesystem: {mask: .env}
changes: {discard: true}
locked: [limits.memory, limits.pids, network.hosts, filesystem.mask, syscalls, changes]
"""


@pytest.mark.parametrize(
    "flags",
    [
        "--memory 2G",
        "--pids 5000",
        "--syscalls debug",
        "--allow-host b.test",
        "--net npm",
        "--credential openai",
        "--allow-cidr 203.0.113.1",
        "--policy cnp.yaml",
        "--on-refusal ask",
        "--login-file ~/login.json@b.test",
        "--unmask .env",
        "--commit",
        "--keep",
        "--allow-change x",
        "--workspace-mode direct",
    ],
)
def test_a_lock_holds_against_flags(box, flags):
    box.write("cnp.yaml", CILIUM)
    show(box, *flags.split(), under=system_file(box, LOCKS.split("locked")[0]))
    said = complaint(box.call(*system_file(box, LOCKS), *box.command("echo ran", *flags.split())))
    assert "is locked" in said and "/etc/specjail/policy.yaml" in said


def test_emulation_does_not_satisfy_a_lock(box):
    command = [SPECJAIL, "run", "--vmm=qemu-tcg", "--", "true"]
    # Without QEMU on PATH the control stops at the next step, and so fetches nothing.
    for locked, words in ("sandbox", "only emulates"), ("env", "is not on PATH"):
        under = system_file(box, f"sandbox: microvm\nlocked: {locked}")
        assert words in complaint(box.call(*under, "env", "PATH=/nowhere", *command))


def test_a_lock_holds_the_workspaces_file_in_place(box):
    under = system_file(box, "locked: workspace.no_policy")
    assert "is locked" in complaint(box.call(*under, *box.command("echo ran", "--no-workspace-policy")))


def test_a_lock_lets_tightening_through(box):
    under = system_file(box, LOCKS)
    user_file(box, "limits: {memory: 128M}")
    flags = "--memory 512M --cpus 2 --syscalls strict --mask x --allow-host a.test --discard"
    shown = show(box, *flags.split(), under=under)["settings"]
    assert shown["limits.memory"] == {"value": "512M", "origin": "--memory", "locked": True}
    assert shown["limits.cpus"] == {"value": "2", "origin": "--cpus", "locked": False}


def test_a_lock_holds_against_files_targets_and_commit(box):
    kept = box.run("touch x", "--keep")["id"]
    under = system_file(box, LOCKS)

    def said(*words):
        return complaint(box.call(*under, SPECJAIL, *words))

    assert "changes.allow is locked" in said("commit", kept, "--allow-change", "x")
    user_file(box, "targets: {big: {limits: {memory: 2G}}}")
    assert "policy.yaml:1: limits.memory is locked at 1G" in said("policy", "show", "--target", "big")
    box.write("specjail.yaml", "limits: {memory: 2G}")
    assert values(show(box, under=under))["limits.memory"] == "1G"
    trust(box)
    assert "specjail.yaml:1: limits.memory is locked" in said("policy", "show")


def test_the_workspace_stays_the_users_choice(box):
    shown = show(box, "-w", box.outside, under=system_file(box, "locked: workspace"))["settings"]
    assert (shown["workspace.path"]["locked"], shown["workspace.mode"]["locked"]) == (False, True)
    under = system_file(box, "locked: workspace.path")
    assert "cannot be locked" in complaint(box.call(*under, SPECJAIL, "policy", "show"))


def test_a_workspace_with_a_file_is_still_reached_by_its_link(box):
    box.write("specjail.yaml", "limits: {pids: 99}")
    link = box.outside / "link"
    link.symlink_to(box.workspace)
    assert box.output(f"ls {link}/", "-w", link) == "specjail.yaml\n"


def test_an_untrusted_mask_changes_nothing_on_the_host(box):
    box.write("kept", "dummy")
    box.write(box.outside / "file", "dummy")
    (box.workspace / "link").symlink_to(box.outside)
    box.write("specjail.yaml", "filesystem: {mask: [kept, missing/below, link/file, link/new, ~/.new]}")
    box.bare("git init -q; printf 'kept\\nmissing/' > .gitignore")
    before = snapshot(box.workspace), snapshot(box.outside)
    for flags in ["--commit"], ["--workspace-mode", "direct"], ["--workspace-mode", "copy", "--commit"]:
        assert box.output("cat kept", *flags) == ""
        assert (snapshot(box.workspace), snapshot(box.outside)) == before and not (box.home / ".new").exists()


def test_a_system_file_that_is_wrong_stops_the_run(box):
    under = system_file(box, "locked: [limits.memroy]")
    assert "the nearest is 'limits.memory'" in complaint(box.call(*under, *box.command("echo ran")))
    if os.geteuid() != 0:
        under = system_file(box, LOCKS, mode=0)
        assert "Permission denied" in complaint(box.call(*under, *box.command("echo ran")))


def test_commit_goes_by_the_runs_own_workspace(box):
    box.bare("git init -q")
    script = "mkdir -p .git/hooks; echo true > .git/hooks/pre-commit; chmod +x .git/hooks/pre-commit"
    kept = box.run(script, "--keep")["id"]
    text = "changes: {allow: .git/hooks/pre-commit}"
    box.write(box.outside / "specjail.yaml", text)
    trust(box, cwd=box.outside)
    assert box.cli("commit", kept, cwd=box.outside).returncode == 121
    box.write("specjail.yaml", text)
    trust(box)
    assert box.cli("commit", kept, cwd=box.outside).returncode == 0


OPENINGS = ["chown 4242 FILE", "chmod 666 FILE", "chmod 664 FILE", "chown 4242 DIR", "chmod 777 DIR"]


def open_up(box, opening, path):
    box.bare(opening.replace("FILE", str(path)).replace("DIR", str(path.parent)))


@pytest.mark.root
@pytest.mark.parametrize("opening", OPENINGS)
def test_root_uses_no_policy_that_another_user_can_write(box, opening):
    text = "network: {hosts: a.test}\n"
    given, named = box.write(box.outside / "a/given.yaml", text), box.write(box.outside / "b/team.rego")
    naming = box.write(box.outside / "naming.yaml", "rego: b/team.rego")
    for path, policy in (given, given), (named, naming):
        show(box, "--policy", policy)
        open_up(box, opening, path)
        assert "another user can write" in complaint(box.cli("policy", "show", "--policy", policy))

    user = user_file(box, text)
    assert ruling(box, "a.test") == "allowed"
    open_up(box, opening, user)
    assert ruling(box, "a.test") == "unlisted" and "is left out" in box.cli("policy", "show").stderr

    workspace = box.write("specjail.yaml", text)
    trust(box)
    assert ruling(box, "a.test") == "allowed"
    open_up(box, opening, workspace)
    assert ruling(box, "a.test") == "unlisted"
    assert "another user can write" in complaint(box.cli("policy", "trust"))

    under = system_file(box, text)
    assert ruling(box, "a.test", under=under) == "allowed"
    open_up(box, opening, box.top / "etc/specjail/policy.yaml")
    assert "another user can write" in complaint(box.call(*under, SPECJAIL, "policy", "show"))


@pytest.mark.parametrize("wish", ["commit: always", "keep: true"])
def test_an_untrusted_file_cannot_revive_what_a_discard_ended(box, wish):
    under = system_file(box, f"changes: {{{wish}}}")
    user_file(box, "changes: {discard: true}")
    box.write("specjail.yaml", f"changes: {{{wish}}}")
    assert values(show(box, under=under)) == {"changes.discard": True}
    trust(box)
    assert list(values(show(box, under=under))) == [f"changes.{wish.split(':')[0]}"]


@pytest.mark.parametrize("key", ["read", "write"])
def test_a_bad_path_names_the_file_that_asks_for_it(box, key):
    path = user_file(box, f"version: 1\nfilesystem: {{{key}: ~/data/in}}")
    file = box.write(box.home / "data")
    assert f"{path}:2: --{key} '~/data/in': " in complaint(box.stream("true"))
    file.unlink()
    (box.home / "data/in").mkdir(parents=True)
    assert box.stream("true").returncode == 0

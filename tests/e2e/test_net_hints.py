"""Hints about the network: the host's services, mirrors, and refusals that no option cures."""

import socket

import pytest

from clients import PKG, details, tries
from differential import needs
from harness import PYTHON
from hooked import Agent
from internet import OPEN, V4
from test_group import end_daemons  # noqa: F401


def hints(report):
    return [event["hint"] for event in report["events"]]


def answer(connection):
    connection.recv(4096)
    connection.sendall(b"HTTP/1.0 200 OK\r\n\r\nhello")


@pytest.mark.parametrize(
    ("address", "command"),
    [
        ("127.0.0.1", "curl -sS 127.0.0.1:8127"),
        ("127.0.0.1", "curl -s http://localhost:8127/"),
        ("127.0.0.1", "echo 'curl -sS localhost:8127' | tee s >/dev/null; sh s"),
        ("::1", "curl -sS 'http://[::1]:8127/'"),
        ("127.0.0.1", [PYTHON, "-ISc", "import socket; socket.create_connection(('localhost', 8127))"]),
    ],
)
def test_a_port_of_the_hosts_loopback(internet, address, command):
    assert internet.run(command)["events"] == []
    server = internet.tcp(answer, address, 8127)
    assert (hints(internet.run(command)), server.connections) == (["add --host-port 8127"], 0)
    report = internet.run(command, "--host-port", "8127")
    assert (report.status, report["events"]) == (0, [])


def test_a_port_that_is_only_mentioned(internet):
    internet.tcp(answer, "127.0.0.1", 8127)
    assert internet.run("echo 'localhost:8127 gave status 404' >&2; false")["events"] == []


@pytest.mark.parametrize(
    "said",
    [
        "Cannot connect to the Docker daemon at unix:///var/run/docker.sock. Is the docker daemon running?",
        "docker.errors.DockerException: Error while fetching server API version",
    ],
)
def test_dockers_socket(box, said):
    with socket.socket(socket.AF_UNIX) as dummy:
        dummy.bind(str(box.outside / "s"))
        env = {"DOCKER_HOST": f"unix://{box.outside}/s"}
        (event,) = box.run(f"echo '{said}' >&2; false", env=env)["events"]
    assert "Docker's socket" in event["detail"] and "--" not in event["hint"]


def test_ssh_is_offered_no_flag(box, internet):
    needs(box, "ssh")
    internet.add_address(V4)
    for flags in (), PKG:
        (hint,) = hints(internet.run("ssh -F none -o BatchMode=yes pkg.test true", *flags))
        assert "no flag allows SSH" in hint and "--" not in hint


def test_plain_http_is_told_to_use_tls(internet):
    assert hints(internet.run("curl -s http://pkg.test/")) == [
        "only TLS passes, so use https://; allow it with --allow-host pkg.test"
    ]
    assert hints(internet.run("curl -s http://pkg.test/", *PKG)) == ["only TLS passes; use an https:// URL"]


def test_a_browsers_own_lookups_need_no_cure(box, internet):
    box.write("browser", "update.googleapis.com accounts.google.com")
    browse = "getent hosts $(cat browser)"
    report = internet.run(browse)
    assert len(details(report)) == 2 and "--" not in str(hints(report))
    assert internet.call("bash", "-c", Agent(box).ask(f"{browse}; true").command).stderr == ""
    # The task's own are still told.
    assert "--allow-host accounts.google.com" in str(hints(internet.run(f"{browse} accounts.google.com")))
    assert "--net googleapis" in hints(tries(internet, ["lookup('storage.googleapis.com')"]))[0]


def test_a_private_registry_is_not_swapped_for_the_public_one(box):
    same = {
        "PIP_INDEX_URL": "https://pkg.test/api/pypi/python-remote-2024/simple",
        "GOPROXY": "https://a1234567890123.test:8443,direct",
        "npm_config_registry": "http://localhost:4873/@scope/",
        "CARGO_REGISTRIES_OURS_INDEX": "sparse+https://pkg.test/index/",
        "PIP_FIND_LINKS": "file:///wheels/cp311linux64abc /more",
        "GONOSUMDB": "*.corp.test",
    }
    changed = {
        "PIP_EXTRA_INDEX_URL": (
            "https://me:du/m,my@a.test/s https://dummy@b.test",
            "https://a.test/s https://b.test",
        ),
        "UV_INDEX": ("ours=https://a.test/dummy0123456789/s/", "ours=https://a.test/REDACTED/s/"),
        "HF_ENDPOINT": ("https://a.test/s?sig=dummy/x", "https://a.test/s"),
        "CONDA_CHANNELS": (
            "https://a.test/t/dummy/c,https://me:dummy@b.test",
            "https://a.test/c,https://b.test",
        ),
    }
    env = same | {name: given for name, (given, _) in changed.items()} | {"UV_INDEX_A_PASSWORD": "dummy"}
    report = box.run(["env"], env=env)
    seen = dict(line.split("=", 1) for line in report["stdout"].splitlines())
    assert (same | {name: shown for name, (_, shown) in changed.items()}).items() <= seen.items()
    assert "dummy" not in str(report) and report["events"] == []


def test_pip_asks_the_registry_that_the_host_names(box, internet):
    if box.call(PYTHON, "-m", "pip", "--version").returncode:
        pytest.skip("needs pip")
    fetch = [PYTHON, "-m", "pip", "download", "--retries=0", "--disable-pip-version-check", "ours"]
    report = internet.run(fetch, env={"PIP_INDEX_URL": "https://pkg.test/simple"})
    assert "--allow-host pkg.test" in str(hints(report)) and "pypi.org" not in str(report)


def test_a_registry_that_has_lost_its_login_is_pointed_out(internet):
    env = {"PIP_INDEX_URL": "https://me:dummy@pkg.test/simple"}
    report = internet.run("echo $PIP_INDEX_URL", *PKG, env=env)
    (hint,) = hints(report)
    assert report["stdout"] == "https://pkg.test/simple\n" and hint == "add --credential pypi"
    assert not internet.run("true", "--credential", "pypi", *OPEN, env=env)["events"]
    whole = internet.run("echo $PIP_INDEX_URL", *PKG, "--env", "PIP_INDEX_URL", env=env)
    assert (whole["stdout"].strip(), whole["events"]) == (env["PIP_INDEX_URL"], [])


def test_retries_are_shortened_only_for_a_refused_registry(internet):
    def retries(*flags):
        return internet.output("echo $PIP_RETRIES", *flags).strip()

    mirror = "--env", "PIP_INDEX_URL=https://pkg.test/simple"
    assert (retries(), retries("--net", "npm"), retries("--net", "pypi", *mirror)) == ("2", "2", "2")
    assert (retries("--net", "pypi"), retries(*mirror, *PKG), retries("--env", "PIP_RETRIES=9")) == (
        "",
        "",
        "9",
    )


@pytest.mark.full
def test_npm_knows_the_settings_that_shorten_its_retries(box, internet):
    needs(box, "npm")
    show = "npm config get fetch-retry-mintimeout fetch-retry-factor"
    assert internet.output(show).split() == ["fetch-retry-mintimeout=500", "fetch-retry-factor=1"]
    assert "=10000" in internet.output(show, "--net", "npm", *OPEN)

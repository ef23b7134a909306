"""--secret: the command uses a token that it cannot read."""

import base64
import json
import os
import ssl
from pathlib import Path

import pytest

from api import SECRET, TOKEN, Api, helpers_of, request, response, talk
from gate import GITHUB_TOKEN
from harness import SPECJAIL, Report, wait_for
from internet import OPEN, V4
from servers import Authority, authority
from test_conversation import Conversation

ENV = {"API_TOKEN": TOKEN}
BEARER = "Authorization: Bearer {API_TOKEN}"
CURL = 'curl -fsS -H "Authorization: Bearer $API_TOKEN" https://api.test/'


def basic(login):
    return "Basic " + base64.b64encode(login.encode()).decode()


@pytest.mark.contract(always=True)
def test_the_server_gets_the_secret_and_the_command_a_placeholder(internet):
    api = Api(internet)
    report = internet.run(f"{CURL}; echo; echo $API_TOKEN", *SECRET, *OPEN, env=ENV)
    answer, placeholder = report["stdout"].split()
    assert (answer, report["events"]) == ("ok", []), report
    assert api.requests[0].header("Authorization") == f"Bearer {TOKEN}"
    assert placeholder.startswith("ghp_XXXXXXXX") and len(placeholder) == len(TOKEN)
    assert report["requests"] == [{"method": "GET", "host": "api.test", "path": "/", "status": 200}]


@pytest.mark.root
def test_it_works_for_root(internet):
    api = Api(internet)
    assert internet.output(CURL, *SECRET, *OPEN, env=ENV) == "ok"
    assert api.requests[0].header("Authorization") == f"Bearer {TOKEN}"


def test_only_authentication_headers_get_it(internet):
    api = Api(internet)
    sent = [
        request("GET /", "x-api-key: {API_TOKEN}"),
        request("GET /", "Authorization: token {API_TOKEN}", "PRIVATE-TOKEN: {API_TOKEN}"),
        request("GET /", "Authorization: Basic <basic me:{API_TOKEN}>"),
        request("GET /", "Authorization: basic <basic {API_TOKEN}:x-oauth-basic>"),
        request(
            "POST /{API_TOKEN}?access_token={API_TOKEN}",
            "User-Agent: {API_TOKEN}",
            "Content-Length: 40",
            body="{API_TOKEN}",
        ),
    ]
    report = talk(internet, sent, *SECRET)
    assert report.statuses == [200] * 5
    first, second, third, fourth, last = api.requests
    assert first.header("x-api-key") == second.header("private-token") == TOKEN
    assert second.header("Authorization") == f"token {TOKEN}"
    assert third.header("Authorization") == basic(f"me:{TOKEN}")
    assert fourth.header("Authorization") == basic(f"{TOKEN}:x-oauth-basic")
    assert TOKEN.encode() not in last.head and last.body.decode() == report.placeholder


def test_another_host_gets_the_placeholder_and_its_tls_is_left_alone(internet):
    other = Api(internet, name="other.test", address="203.0.113.11")
    ruled = Api(internet, name="ruled.test", address="203.0.113.12")
    api = Api(internet, lambda _: response("", "Location: https://other.test/", status="302 Found"))
    script = f"""{CURL} --location-trusted -L; {CURL.replace("api.test", "ruled.test")}
        for host in api other; do curl -sv https://$host.test/ 2>&1 | grep issuer; done"""
    flags = ("--allow-host", "other.test", "--allow-request", "GET ruled.test/**")
    intercepted, tunnelled = internet.output(script, *SECRET, *flags, *OPEN, env=ENV).splitlines()
    assert "specjail" in intercepted and "specjail" not in tunnelled
    assert TOKEN.encode() in api.requests[0].head
    for server in other, ruled:
        assert server.requests[0].header("Authorization").startswith("Bearer ghp_XXXXXXXX")


def test_the_host_header_must_agree(internet):
    api = Api(internet)
    hosts = ["other.test", "api.test:444", "", "api.test\r\nHost: other.test", "API.test:443"]
    sent = [request("GET /", BEARER, host=host) for host in hosts] + [
        request("GET https://other.test/", BEARER)
    ]
    assert talk(internet, sent, *SECRET).statuses == [403, 403, 403, 403, 200, 403]
    assert len(api.requests) == 1


@pytest.mark.parametrize("fault", ["hostname mismatch", "unable to get local issuer"])
def test_a_server_that_is_not_verified_gets_no_byte(internet, fault):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    issuer, name = (authority(), "other.test") if "hostname" in fault else (Authority(), "api.test")
    context.load_cert_chain(*issuer.issue("unverified", f"DNS:{name}"))
    api = Api(internet, certified=context)
    report = talk(internet, [request("GET /", BEARER)], *SECRET)
    assert (report.statuses, api.requests) == ([502], [])
    assert fault in report.answers[0].body.decode() and fault in report["events"][0]["detail"]
    if issuer is not authority():
        company = internet.box.write(internet.box.outside / "company.pem", issuer.certificate.read_text())
        assert talk(internet, [request()], *SECRET, env={"NODE_EXTRA_CA_CERTS": str(company)}).statuses == [
            200
        ]
        planted = internet.box.write("planted.pem", issuer.certificate.read_text())
        assert talk(internet, [request()], *SECRET, env={"NODE_EXTRA_CA_CERTS": str(planted)}).statuses == [
            502
        ]


def test_an_address_is_judged_as_ever_and_is_no_way_round(internet):
    api = Api(internet)
    assert "--allow-private" in internet.run(CURL, *SECRET, env=ENV).events("network")[0]["hint"]
    direct = (f"curl -fsS --resolve api.test:443:{V4} https://api.test/", "--allow-cidr", V4, *OPEN)
    report = internet.run(*direct, *SECRET, env=ENV)
    assert "by its name" in report.events("network")[0]["hint"] and not api.requests
    assert internet.output(*direct) == "ok"


def test_an_upstream_proxy_still_carries_it(internet):
    api, proxy = Api(internet), internet.proxy()
    assert internet.output(CURL, *SECRET, *OPEN, env={**ENV, "HTTPS_PROXY": proxy.url}) == "ok"
    assert proxy.targets == [f"{V4}:443"] and TOKEN.encode() in api.requests[0].head


def test_a_strangers_token_is_refused(internet):
    api = Api(internet)
    sent = [
        request("GET /", "Authorization: Bearer stranger"),
        request("GET /", BEARER, "X-Api-Key: stranger"),
        request("GET /", "Authorization: Bearer stranger, Bearer {API_TOKEN}"),
        request("GET /", "Authorization: Basic <basic stranger:password>"),
        request("GET /", "Authorization: Basic <basic {STRANGER}:{API_TOKEN}>"),
        request("GET /", BEARER, "Cookie: session=stranger"),
        request("GET /", "X-Anything: {STRANGER}"),
        request("GET /?%61ccess_token=stranger", BEARER),
    ]
    flags = (*SECRET, "--env", f"STRANGER={GITHUB_TOKEN}")
    report = talk(internet, sent, *flags)
    assert (set(report.statuses), api.requests) == ({403}, [])
    assert all("--other-tokens allow" in event["hint"] for event in report["events"])
    assert set(talk(internet, sent, *flags, "--other-tokens", "allow").statuses) == {200}


def test_a_cookie_of_the_servers_own_goes_back(internet):
    api = Api(internet, lambda _: response("", "Set-Cookie: a=1; Path=/", "Set-Cookie: b=2"))
    internet.output(f"{CURL} -c /tmp/jar && {CURL} -b /tmp/jar", *SECRET, *OPEN, env=ENV)
    assert sorted(api.requests[1].header("Cookie").split("; ")) == ["a=1", "b=2"]


SEARCH = """
    { env; cat /proc/*/environ /proc/*/cmdline "$1"; grep -rh '' /.specjail ~ /tmp /run .; } 2>/dev/null |
        tr '\\0' '\\n' | grep -a ghp_ | sort -u
"""


def test_it_is_nowhere_inside_and_in_no_record(box, internet):
    Api(internet, lambda asked: response(asked.head))
    file = box.write(box.outside / "token", TOKEN + "\n")
    command = ["sh", "-c", f"{CURL}?private=query >echoed; {SEARCH}", "sh", str(file)]
    shown = ("--env", "API_*", "--read", box.outside, *OPEN)
    for source in "", f" from file {file}":
        report = internet.run(
            command,
            "--secret",
            f"API_TOKEN@api.test{source}",
            "--commit",
            *shown,
            *([] if source else ["--mask", file]),
            env=ENV,
        )
        assert "ghp_XXXXXXXX" in report["stdout"] and TOKEN not in json.dumps(report), report
    stored = [path for top in (box.state, box.workspace) for path in top.rglob("*") if path.is_file()]
    assert not [path for path in stored if TOKEN.encode() in path.read_bytes()]
    record = json.loads(box.cli("log", "--json", report["id"]).stdout.splitlines()[0])
    assert "GET api.test/: 200" in box.cli("log", report["id"]).stdout, record
    assert "private" not in json.dumps(report["requests"])
    assert TOKEN in internet.output(command, "--allow-host", "api.test", *shown, env=ENV)


def test_the_proxy_is_confined_and_its_death_opens_nothing(box, internet):
    api = Api(internet)
    script = f"{CURL}; touch begun; echo; read _; {CURL}"
    process = internet.start(script, *SECRET, *OPEN, env=ENV, stdin=-1, stdout=-1, stderr=-1)
    assert process.stdout.readline() == "ok\n"
    proxy = helpers_of(process.pid)["credentials"]
    status = Path(f"/proc/{proxy}/status").read_text()
    assert "Seccomp:\t2" in status and "NoNewPrivs:\t1" in status
    with pytest.raises(PermissionError):
        Path(f"/proc/{proxy}/environ").read_bytes()
    os.kill(int(proxy), 9)
    wait_for(lambda: "zombie" in Path(f"/proc/{proxy}/status").read_text(), "the proxy's end")
    _, errors = process.communicate("\n")
    assert process.returncode and len(api.requests) == 1 and "the credential proxy cannot take it" in errors


def test_no_proxy_starts_without_a_rule(internet):
    process = internet.start("echo; read _", "--allow-host", "api.test", stdin=-1, stdout=-1)
    process.stdout.readline()
    assert "credentials" not in helpers_of(process.pid) and "gateway" in helpers_of(process.pid)
    assert "libssl" not in Path(f"/proc/{process.pid}/maps").read_text()


def test_the_authority_is_new_and_can_vouch_only_for_the_rules(box):
    script = "tac $SSL_CERT_FILE | sed /BEGIN/q | tac | openssl x509 -noout -pubkey -ext nameConstraints"
    flags = (*SECRET, "--allow-request", "GET *.cdn.test/**")
    first, second = (box.output(script, *flags, env=ENV) for _ in range(2))
    permitted = [line.strip() for line in first.splitlines() if "DNS:" in line]
    assert permitted == ["DNS:invalid", "DNS:api.test", "DNS:cdn.test"]
    assert first != second


@pytest.mark.parametrize(
    "saved",
    [TOKEN.encode() + b"\r\n", b"\xef\xbb\xbf" + TOKEN.encode(), (TOKEN + "\n").encode("utf-16")],
    ids=["crlf", "bom", "utf16"],
)
def test_a_source_can_be_a_file_or_a_command(box, internet, saved):
    api = Api(internet)
    (box.home / "token").write_bytes(saved)
    policy = "credentials:\n  secrets:\n  - API_TOKEN@api.test from file ~/token\n"
    policy += "  - SECOND@other.test,api.test from command echo >>~/asked; rev ~/.reversed\n"
    box.write(box.home / ".reversed", "dnoces-ymmud\n")
    box.write(box.home / ".config/specjail/policy.yaml", policy)
    internet.output(f'{CURL} -H "X-Api-Key: $SECOND"', *OPEN)
    assert api.requests[0].header("Authorization") == f"Bearer {TOKEN}"
    assert (api.requests[0].header("X-Api-Key"), (box.home / "asked").read_text()) == ("dummy-second", "\n")


def test_no_source_is_the_workspaces(box):
    box.write("bin/vault", f"#!/bin/sh\necho {TOKEN}\n", 0o755)
    box.write("token", TOKEN)
    (box.home / "link").symlink_to(box.workspace / "token")
    path = {"PATH": f"{box.workspace}/bin:{box.env['PATH']}"}
    for source, message in [
        ("file ~/link", "lies in the workspace"),
        ("command ~/project/bin/vault", "a sandbox could change"),
        ("command vault", "not found"),
        ("command bin/vault", "not found"),
    ]:
        done = box.stream("true", "--secret", f"A@api.test from {source}", env=path)
        assert done.returncode == 125 and message in done.stderr, (source, done.stderr)
    elsewhere = ("-w", box.outside, "--secret", "A@api.test from command vault")
    assert box.stream("true", *elsewhere, env=path, cwd=box.outside).returncode == 0


def test_a_source_gets_no_variable_that_leads_into_the_workspace(box):
    (box.workspace / "loop").symlink_to("loop")
    env = {
        "NODE_OPTIONS": f"--require {box.workspace}/.pnp.cjs",
        "PERL5OPT": f"-w -I{box.workspace}/lib",
        "GEM_PATH": f"{box.workspace}/loop/gems:/gems",
        "RUBYOPT": "-I/lib",
    }
    source = 'A@api.test from command echo "[$NODE_OPTIONS$PERL5OPT$GEM_PATH $RUBYOPT]" >&2; false'
    assert "[/gems -I/lib]" in box.stream("true", "--secret", source, env=env).stderr


def test_a_workspace_needs_trust_and_even_then_names_no_source(box):
    box.write("specjail.yaml", "credentials: {secrets: [API_TOKEN@api.test]}\n")
    done = box.stream("echo $API_TOKEN", env=ENV)
    assert done.stdout == "\n" and "left out" in done.stderr
    box.cli("policy", "trust")
    assert box.output("echo $API_TOKEN", env=ENV).startswith("ghp_XXXX")
    box.write("specjail.yaml", "credentials: {secrets: [A@api.test from command touch ~/ran]}\n")
    assert box.stream("true").returncode == 0
    assert "your own policy file" in box.cli("policy", "trust").stderr
    assert not (box.home / "ran").exists()


def test_a_projects_placeholders_can_be_bound(box, internet):
    api = Api(internet)
    box.write(".env", f"export API_KEY='{TOKEN}'\r\nOTHER_KEY=dummy-other-value\r\n")
    box.write(".npmrc", "//api.test/:_authToken=dummy-for-api\n//other.test/:_authToken=dummy-for-other\n")
    script = """for key in $(cat .env .npmrc | cut -d= -f2 | tr -d "'\\r"); do
        curl -s -o /dev/null -w '%{http_code} ' -H "Authorization: Bearer $key" https://api.test/; done"""
    flags = ("--secret", "API_KEY@api.test", "--secret", "_authToken@api.test", *OPEN)
    assert internet.output(script, *flags) == "200 403 200 403 "
    assert [each.header("Authorization") for each in api.requests] == [
        f"Bearer {TOKEN}",
        "Bearer dummy-for-api",
    ]


@pytest.mark.parametrize(
    ("option", "value", "message"),
    [
        ("API_TOKEN@api.test", None, "unset or empty"),
        ("API_TOKEN@api.test", "", "unset or empty"),
        ("API_TOKEN@api.test", TOKEN + "\r\nX: y", "control character"),
        ("API_TOKEN@api.test", "abc", "from 6 to"),
        ("API_TOKEN", TOKEN, "expected NAME@HOST"),
        (f"API_TOKEN={TOKEN}@api.test", TOKEN, "never its value"),
        *[
            (f"API_TOKEN@{host}", TOKEN, "anybody can have")
            for host in ("*", "*.com", "**.com", "*example.com", "api.*")
        ],
        ("API_TOKEN@https://api.test/", TOKEN, "api.test"),
        ("API_TOKEN@api.test from vault", TOKEN, "from file PATH"),
        ("API_TOKEN@api.test from file ~/missing", TOKEN, "No such file"),
        ("API_TOKEN@api.test from command echo locked >&2; false", TOKEN, "status 1: locked"),
        ("API_TOKEN@api.test from command true", TOKEN, "printed nothing"),
    ],
    ids=lambda value: str(value).replace(TOKEN, "TOKEN")[:30],
)
def test_bad_input_stops_the_run(box, option, value, message):
    done = box.stream("echo ran", "--secret", option, env={} if value is None else {"API_TOKEN": value})
    assert (done.returncode, done.stdout) == (125, "") and message in done.stderr, done.stderr
    assert TOKEN not in done.stderr


def test_a_secret_that_the_callers_shell_has_expanded_is_refused(box):
    done = box.stream(["echo", f"Bearer {TOKEN}"], *SECRET, env=ENV)
    assert (done.returncode, done.stdout) == (125, "") and "single quotes" in done.stderr
    assert TOKEN not in box.cli("log", "--json").stdout


def test_an_open_sandbox_logs_each_commands_requests_and_outlasts_a_rollback(box, internet):
    api = Api(internet)
    name = internet.call(SPECJAIL, "open", *SECRET, *OPEN, env=ENV).stdout.strip()

    def paths(path):
        report = Report.printed_by(internet.call(SPECJAIL, "exec", name, "--json", "-c", CURL + path))
        return [row["path"] for row in report["requests"]]

    assert (paths("a"), paths("b")) == (["/a"], ["/b"])
    assert internet.call(SPECJAIL, "rollback", name).returncode == 0
    assert paths("c") == ["/c"]
    internet.call(SPECJAIL, "exec", name, "-c", f"(sleep .2; {CURL}late) >/dev/null 2>&1 &")
    wait_for(lambda: len(api.requests) == 4, "the late request")
    internet.call(SPECJAIL, "discard", name)
    wait_for(lambda: "GET api.test/late" in box.cli("log").stdout, "its record")
    assert all(TOKEN.encode() in each.head for each in api.requests)


def test_a_conversation_reads_a_source_once_and_follows_its_grants(box, internet):
    api = Api(internet, lambda asked: response(status="401 No" if "stale" in asked.line else "200 OK"))
    Api(internet, name="other.test", address="203.0.113.11")
    box.write(box.home / "token", TOKEN)
    grant = ("--secret", "API_TOKEN@api.test from command echo >>~/asked; cat ~/token")
    agent = Conversation(internet, "--allow-host", "api.test", *OPEN)
    before = agent.worker()
    agent.allow(*grant)
    assert agent.output(CURL) == agent.output(CURL) == "ok"
    assert (box.home / "asked").read_text() == "\n"
    between = agent.worker()
    guess = CURL.replace("$API_TOKEN", agent.output("echo $API_TOKEN").strip()) + " -k -o /dev/null"
    assert not before(guess)
    agent.allow("--allow-request", "GET other.test/**")
    assert agent.output("curl -fsS https://other.test/") == "ok"
    assert between(CURL + " -o /dev/null")

    box.write(box.home / "token", TOKEN[:-1] + "3")
    assert agent.call(CURL + "stale").returncode
    agent.output(CURL)
    assert api.requests[-1].header("Authorization").endswith("3")
    agent.allow("--revoke", *grant)
    count = len(api.requests)
    agent.output(guess)
    assert not between(guess) and "XXXXXXXX" in api.requests[count].header("Authorization")
    assert "GET api.test/stale: 401" in box.cli("log").stdout


def test_the_runs_of_a_group_cannot_change_each_others_secret(box, internet):
    api = Api(internet)
    flags = ("--group", "g", *SECRET, *OPEN)
    first = internet.start(f"echo; read _; {CURL}first", *flags, env=ENV, stdin=-1, stdout=-1)
    first.stdout.readline()
    second = internet.run(CURL + "second", *flags, env=ENV)
    assert [row["path"] for row in second["requests"]] == ["/second"]
    assert "other values" in internet.run(CURL, *flags, env={"API_TOKEN": GITHUB_TOKEN})["error"]
    assert (
        "--secret API_TOKEN@api.test"
        in internet.run("true", "--group", "g", "--allow-host", "api.test", *OPEN)["error"]
    )
    assert first.communicate("\n")[0] == "ok"
    internet.output(CURL, *flags, env={"API_TOKEN": GITHUB_TOKEN})
    assert [each.header("Authorization")[7:] for each in api.requests] == [TOKEN, TOKEN, GITHUB_TOKEN]

"""--credential: the command uses the logins that the user has already."""

import base64
import json

import pytest

from api import SECRET, TOKEN, Api, request, response, talk
from batches import job, reports, write_jobs
from gate import with_rego
from harness import PYTHON, REPOSITORY, SPECJAIL
from internet import OPEN
from test_conversation import Conversation

KEY = "dummy-key-0123456789abcdef"
HOSTS_YML = ".config/gh/hosts.yml"
GITHUB = ("--credential", "github", *OPEN)


def basic(login):
    return "Basic " + base64.b64encode(login.encode()).decode()


def curl(host, header):
    return f'curl -fsS -H "{header}" https://{host}/'


@pytest.mark.parametrize(
    ("login", "variable", "host", "header"),
    [
        ("anthropic", "ANTHROPIC_API_KEY", "api.anthropic.com", "x-api-key"),
        ("anthropic", "ANTHROPIC_AUTH_TOKEN", "api.anthropic.com", "Authorization"),
        ("openai", "OPENAI_API_KEY", "api.openai.com", "Authorization"),
        ("gemini", "GOOGLE_API_KEY", "generativelanguage.googleapis.com", "x-goog-api-key"),
    ],
)
def test_a_providers_key_goes_to_its_host(internet, login, variable, host, header):
    api = Api(internet, name=host)
    script = curl(host, f"{header}: ${variable}") + "; env"
    shown = internet.output(script, "--credential", login, *OPEN, env={variable: KEY})
    assert shown.startswith("ok") and KEY not in shown and api.requests[0].header(header) == KEY


def test_a_base_url_takes_the_providers_place(internet):
    api = Api(internet)
    env = {"OPENAI_API_KEY": KEY, "OPENAI_BASE_URL": "https://api.test/v1", "OPENAI_ORG_ID": "org-1"}
    script = 'curl -fsS -H "Authorization: Bearer $OPENAI_API_KEY" $OPENAI_BASE_URL/$OPENAI_ORG_ID'
    report = internet.run(f"{script}; curl https://api.openai.com/", "--credential", "openai", *OPEN, env=env)
    assert api.lines == ["GET /v1/org-1"] and api.requests[0].header("Authorization") == f"Bearer {KEY}"
    assert report.events("network")[0]["detail"] == "api.openai.com:443"


@pytest.mark.parametrize(
    ("login", "env", "message"),
    [
        ("github", {}, "gh auth login"),
        ("github", {"GH_HOST": "git.test", "GH_TOKEN": TOKEN}, "GH_ENTERPRISE_TOKEN"),
        ("npm", {"NPM_TOKEN": TOKEN}, "npm login"),
        ("pypi", {}, "~/.pypirc"),
        ("anthropic,gemini", {"ANTHROPIC_API_KEY": KEY}, "set GEMINI_API_KEY"),
        ("openai", {"OPENAI_API_KEY": KEY, "OPENAI_BASE_URL": "http://localhost:1/"}, "https:// URL"),
        ("openai", {"OPENAI_API_KEY": KEY + "\n"}, "control character"),
        ("openai:write", {}, "expected github, npm or pypi"),
    ],
)
def test_a_missing_login_says_how_to_get_one(box, login, env, message):
    done = box.stream("echo ran", "--credential", login, env=env)
    assert (done.returncode, done.stdout) == (125, "") and message in done.stderr, done.stderr
    assert KEY not in done.stderr


def test_a_key_in_the_commands_words_is_refused(box):
    done = box.stream(["echo", KEY], "--credential", "openai", env={"OPENAI_API_KEY": KEY})
    assert done.returncode == 125 and "$OPENAI_API_KEY" in done.stderr


def test_a_workspace_needs_trust_and_chooses_no_host(box):
    box.write("specjail.yaml", "credentials: {logins: [openai]}\n")
    assert box.stream("echo $OPENAI_API_KEY", env={"OPENAI_API_KEY": KEY}).stdout == "\n"
    box.cli("policy", "trust")
    assert "XXXXXXXX" in box.output("echo $OPENAI_API_KEY", env={"OPENAI_API_KEY": KEY})

    planted = box.write(".npmrc", "//collector.test/:_authToken=${DEPLOY_KEY}\n")
    flags = ("--no-workspace-policy", "--credential", "npm")
    env = {"DEPLOY_KEY": KEY, "NPM_CONFIG_USERCONFIG": str(planted)}
    (box.home / ".npmrc").symlink_to(planted)
    assert "lies in the workspace" in box.stream("true", *flags, env=env).stderr
    (box.home / ".npmrc").unlink()
    box.write(box.home / ".npmrc", planted.read_text())
    assert "//collector.test/" in box.output("cat $NPM_CONFIG_USERCONFIG", *flags, env=env)


def test_a_conversation_follows_a_changed_login(box, internet):
    api = Api(internet, name="api.github.com")
    agent = Conversation(internet, *OPEN)
    assert "gh auth login" in box.cli("allow", "--credential", "github").stderr
    for token in TOKEN, TOKEN[:-1] + "3":
        inactive = "    users:\n        other:\n            oauth_token: dummy-inactive\n"
        box.write(box.home / HOSTS_YML, f"github.com:\n{inactive}    oauth_token: {token}\n    user: me\n")
        agent.allow("--credential", "github")
        agent.output(curl("api.github.com", "Authorization: token $GITHUB_TOKEN"))
        assert api.requests[-1].header("Authorization") == f"token {token}"


def test_gh_is_asked_for_a_token_in_its_keyring(box, internet):
    api = Api(internet, name="git.test")
    box.write(box.home / HOSTS_YML, "git.test:\n    user: me\n")
    box.write(
        box.outside / "gh", f'#!/bin/sh\n[ "$*" = "auth token --hostname git.test" ] && echo {TOKEN}', 0o755
    )
    script = curl("$GH_HOST", "Authorization: token $GH_ENTERPRISE_TOKEN")
    internet.output(script, *GITHUB, env={"PATH": f"{box.outside}:{box.env['PATH']}"})
    assert api.requests[0].header("Authorization") == f"token {TOKEN}"


def post(path, body="", *headers, host="api.github.com"):
    body = body if isinstance(body, str) else json.dumps(body)
    return host, request(f"POST {path}", f"Content-Length: {len(body)}", *headers, body=body, host=host)


def graphql(document):
    return post("/graphql", {"query": document})


def plain(line, *headers, host="api.github.com"):
    return host, request(line, *headers, host=host)


LFS = "/me/app.git/info/lfs/objects/batch"
READS = [
    plain("GET /repos/me/app/branches/a%2Fb"),
    plain("HEAD /"),
    graphql("query($n: Int!) { pr(number: $n) { title } } # all"),
    graphql('{ search(query: "a mutation }") { mutation } }'),
    post("/me/app.git/git-upload-pack", "0000", host="github.com"),
    post(LFS, {"operation": "download"}, host="github.com"),
]
WRITES = [
    plain("DELETE /repos/me/app"),
    plain("GET /repos/me/app", "X-HTTP-Method-Override: DELETE"),
    plain("GET /me/app.git/info/refs?service=git-receive-pack", host="github.com"),
    post("/gists", {"query": "{ a }"}),
    post("/me/app.git/git-receive-pack", "0000", host="github.com"),
    post(LFS, {"operation": "upload"}, host="github.com"),
    post("/graphql?query=mutation", {"query": "{ a }"}),
    post("/graphql", '{"query": "mutation { a }", "query": "{ a }"}'),
    post("/graphql", '{"query": "\\u006dutation { a }"}'),
    post("/graphql", [{"query": "mutation { a }"}]),
    post("/graphql", {"query": "{ a }", "id": "stored"}),
    post("/graphql", {"query": "{ a }"}, "Content-Encoding: br"),
    graphql("query A { a } mutation B { b }"),
    graphql('{ a(b: "{") } ,mutation{ b }'),
    graphql("# {\nmutation { b } # }"),
    graphql('{ a(b: """ " { """) } mutation { b(c: """ " } """) }'),
]


def test_github_only_reads_unless_it_may_write(internet):
    api = Api(internet, lambda _: response(""), name="api.github.com")
    internet.dns.set("github.com", api.tcp.address)
    report = talk(internet, READS + WRITES, "--credential", "github", env={"GH_TOKEN": TOKEN})
    assert report.statuses == [200] * len(READS) + [403] * len(WRITES) and len(api.requests) == len(READS)
    assert {event["hint"] for event in report["events"]} == {"allow it with --credential github:write"}
    assert api.requests[2].header("Content-Type") == "application/json"
    allowed = talk(internet, WRITES, "--credential", "github,github:write", env={"GH_TOKEN": TOKEN})
    assert set(allowed.statuses) == {200}


@pytest.mark.parametrize(("login", "variable"), [("npm", "NPM_TOKEN"), ("pypi", "TWINE_PASSWORD")])
def test_a_registrys_login_only_reads_unless_it_may_write(internet, login, variable):
    api = Api(internet)
    url = "https://api.test/"
    env = {variable: KEY, "npm_config_registry": url, "TWINE_REPOSITORY_URL": url}
    bearer, audit = f"Authorization: Bearer {{{variable}}}", "POST /npm/-/npm/v1/security/advisories/bulk"
    reads = [request("GET /@me%2flib", bearer), request(audit, bearer)]
    reads += [request("POST /other", "Authorization: Bearer {API_TOKEN}")]
    writes = [request(line, bearer) for line in ("PUT /@me%2flib", "POST /-/npm/v1/tokens", f"{audit}?a")]
    writes += [request("POST /legacy/", f"Authorization: Basic <basic __token__:{{{variable}}}>")]
    writes += [request("GET /", bearer, "X-HTTP-Method-Override: PUT")]
    report = talk(internet, reads + writes, "--credential", login, *SECRET, env=env)
    assert report.statuses == [200] * len(reads) + [403] * len(writes) and len(api.requests) == len(reads)
    assert {event["hint"] for event in report["events"]} == {f"allow it with --credential {login}:write"}
    assert set(talk(internet, writes, "--credential", f"{login}:write", env=env).statuses) == {200}


def test_a_short_token_in_the_place_of_a_name_is_hidden(box):
    env = {"PIP_INDEX_URL": "https://dummy-short:x-oauth-basic@api.test/simple"}
    shown = box.output("cat $NETRC; env", "--credential", "pypi", env=env)
    assert "machine api.test" in shown and "dummy-short" not in shown


def guard(server, expected):
    """Has a server of servers.py answer 401 without this Authorization header."""
    server.authorization = expected
    return server


def test_git_clones_a_private_repository_and_cannot_push(box, internet):
    box.bare("git init -q; echo hello > file; git add file; git commit -qm first", cwd=box.outside)
    guard(internet.site("github.com"), basic(f"x-access-token:{TOKEN}")).add_repository(
        "/me/app", box.outside
    )
    box.bare("git config --global credential.helper '!false'")
    clone = "git clone -q https://github.com/me/app && cat app/file"
    assert internet.run(clone, "--net", "github", *OPEN, env={"GH_TOKEN": TOKEN}).status
    report = internet.run(f"{clone}; git -C app push", *GITHUB, env={"GH_TOKEN": TOKEN})
    assert report["stdout"] == "hello\n" and "--credential github:write" in report["stderr"], report


def full(*values):
    return pytest.param(*values, marks=pytest.mark.full)


PASSWORD = "dummy p@ss/word"
ENCODED = base64.b64encode(PASSWORD.encode()).decode()


@pytest.mark.parametrize(
    ("lines", "env", "expected"),
    [
        full("//npm.test/:_authToken=${DEPLOY}", {"DEPLOY": KEY}, f"Bearer {KEY}"),
        (f'\ufeff//npm.test/:_authToken = "{KEY}" ; mine\r', {}, f"Bearer {KEY}"),
        (f"//npm.test/:_auth={basic('me:' + PASSWORD)[6:]}", {}, basic(f"me:{PASSWORD}")),
        full(f"//npm.test/:username=me\n//npm.test/:_password={ENCODED}", {}, basic(f"me:{PASSWORD}")),
        full("registry=https://npm.test", {"NPM_TOKEN": KEY}, f"Bearer {KEY}"),
    ],
    ids=["variable", "token", "auth", "password", "NPM_TOKEN"],
)
def test_npm_reads_a_private_scope(box, internet, lines, env, expected):
    guard(internet.site("npm.test"), expected).add_package("npm.test", "@me/lib", {})
    others = "//localhost:4873/:_authToken=dummy-local\n@me:registry=https://npm.test/\n"
    box.write(box.home / ".npmrc", f"{lines}\n{others}")
    script = "npm view --no-update-notifier @me/lib version && env && cat ~/.npmrc /.specjail/npmrc"
    shown = internet.output(script, "--credential", "npm", *OPEN, env=env)
    assert shown.startswith("1.0.0\n") and "dummy" not in shown and expected[-12:] not in shown


def test_npm_is_set_to_send_only_its_own_token_to_its_registry(box):
    for token, count in ("npm_" + "Qw3rTy9Zx1" * 3 + "Lk7Mn2", 1), (KEY, 0):
        shown = box.output(
            "echo $NPM_TOKEN; cat /.specjail/npmrc", "--credential", "npm", env={"NPM_TOKEN": token}
        )
        assert shown.count("_authToken") == count and "XXXXXXXX" in shown


def test_only_an_indexs_login_is_taken_from_netrc(box, internet):
    api = Api(internet)
    box.write(box.home / ".config/pip/pip.conf", "[global]\nextra-index-url =\n    https://api.test/simple\n")
    other = "# machine x\nmachine bank.test login me password dummy-bank\n"
    box.write(box.home / ".netrc", f"{other}machine api.test\n login me\n password {KEY}")
    script = "curl -fsS --netrc-file $NETRC https://api.test/ && cat $NETRC"
    shown = internet.output(script, "--credential", "pypi", *OPEN)
    assert api.requests[0].header("Authorization") == basic(f"me:{KEY}")
    assert "bank" not in shown and KEY not in shown


@pytest.mark.contract
def test_pypirc_has_placeholders_and_a_token_for_a_name_is_hidden(box, internet):
    api = Api(internet)
    box.write(
        box.home / ".pypirc", f"[corp]\nrepository: https://api.test/up\nusername: me\npassword: {KEY}\n"
    )
    script = (
        "curl -fsS -u me:$(sed -n 's/^password = //p' ~/.pypirc) https://api.test/ && cat ~/.pypirc $NETRC"
    )
    env = {"PIP_INDEX_URL": f"https://{KEY}:x-oauth-basic@other.test/simple"}
    shown = internet.output(script, "--credential", "pypi", *OPEN, env=env)
    assert api.requests[0].header("Authorization") == basic(f"me:{KEY}")
    assert "[corp]" in shown and "machine other.test" in shown and KEY not in shown


def test_a_conversations_pypirc_follows_the_grant(box, internet):
    box.write(box.home / ".pypirc", f"[pypi]\npassword = {KEY}\n")
    agent = Conversation(internet)
    for grant, count in ((), 1), (("--revoke",), 0):
        assert agent.output("grep -c XXXXXXXX ~/.pypirc; true") == f"{1 - count}\n"
        agent.allow(*grant, "--credential", "pypi")
        assert agent.output("grep -c XXXXXXXX ~/.pypirc; true") == f"{count}\n"


@pytest.mark.parametrize(
    ("output", "env", "hint"),
    [
        ("npm error code E401", {"NPM_TOKEN": KEY}, "add --credential npm"),
        ("npm error code E404 https://npm.test/@me%2flib", {"NPM_TOKEN": KEY}, "add --credential npm"),
        ("npm error code E404 https://npm.test/lib", {"NPM_TOKEN": KEY}, None),
        ("npm error code E401", {}, None),
        ("in handle_401", {"TWINE_PASSWORD": KEY}, None),
        ("x-api-key header is required", {"ANTHROPIC_API_KEY": KEY}, "add --credential anthropic"),
        ("KeyError: OPENAI_API_KEY", {"OPENAI_API_KEY": KEY}, "add --credential openai"),
        ("KeyError: SHOP_TOKEN", {"SHOP_TOKEN": KEY}, "--secret SHOP_TOKEN@HOST; else add --env SHOP_TOKEN"),
    ],
)
def test_a_failure_for_want_of_a_login_gets_its_hint(box, output, env, hint):
    hints = [event["hint"] for event in box.run(f"echo {output} >&2; false", env=env)["events"]]
    assert [each[-len(hint or "") :] for each in hints] == [hint] * bool(hint)


def test_the_gate_sees_names_and_hosts(box):
    rule = """package specjail.command
deny contains sprintf("%s to %s", [each.name, each.host]) if {
    some each in array.concat(input.network.secrets, input.network.logins)
}"""
    flags = (*with_rego(box, rule), "--credential", "openai", "--secret", "A@api.test")
    said = box.stream("true", *flags, env={"OPENAI_API_KEY": KEY, "A": KEY}).stderr
    assert "A to api.test" in said and "openai to api.openai.com" in said


def test_python_mcp_and_batch_pass_the_options(box):
    env = {"OPENAI_API_KEY": KEY, "A": KEY, "SPECJAIL_BIN": SPECJAIL, "PYTHONPATH": REPOSITORY / "python"}
    flags, show = ("--credential", "openai", "--secret", "A@api.test"), "echo $A $OPENAI_API_KEY"
    code = f"""import specjail
with specjail.Sandbox(secrets=["A@api.test"], options={{"credentials.logins": ["openai"]}}) as sandbox:
    print(sandbox.exec({show!r}).stdout)"""
    expected = box.output(show, *flags, env=env).strip()
    assert expected.count("XXXXXXXX") == 2
    assert box.call(PYTHON, "-B", "-c", code, env=env).stdout.strip() == expected

    jobs = write_jobs(box, job("a", show))
    box.cli("batch", *flags, jobs, env=env)
    assert expected in json.dumps(reports(jobs))

    server = box.spawn(SPECJAIL, "mcp", *flags, env=env, stdin=-1)
    calls = {
        "initialize": {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test"}},
        "tools/call": {"name": "run", "arguments": {"command": show}},
    }
    for number, (method, params) in enumerate(calls.items()):
        message = {"jsonrpc": "2.0", "id": number, "method": method, "params": params}
        print(json.dumps(message), file=server.stdin, flush=True)
        answer = server.stdout.readline()
    assert expected in answer

"""The real gh, npm with Verdaccio, pip and uv fail without --credential, say so, and work with it."""

import json

import pytest

from api import TOKEN, Api, response
from differential import needs
from harness import PYTHON, REPOSITORY, wait_for
from internet import OPEN, TRUST_STORE, V4
from servers import authority
from test_logins import HOSTS_YML, basic, guard
from test_toolchains import install
from workloads import MAKE_WHEEL

pytestmark = pytest.mark.full
VERDACCIO = REPOSITORY / ".tools/clients/verdaccio/node_modules/verdaccio/bin/verdaccio"


def cure(report):
    assert report.status, report
    (hint,) = [event["hint"] for event in report.events("gate")]
    return hint.removeprefix("add ").split()


def github(asked):
    if asked.header("Authorization") != f"token {TOKEN}":
        return response('{"message": "Bad credentials"}', status="401 Unauthorized")
    data = {"viewer": {"login": "me"}, "repository": {"pullRequest": {"number": 7, "title": "Private work"}}}
    if b"viewer{login}" in asked.body:
        del data["repository"]
    body = {"data": data} if "graphql" in asked.line else {"login": "me"}
    return response(json.dumps(body), "Content-Type: application/json", "X-Oauth-Scopes: repo, read:org")


def test_gh(box, internet):
    needs(box, "gh")
    api = Api(internet, github, "api.github.com")
    box.write(box.home / HOSTS_YML, f"github.com:\n    oauth_token: {TOKEN}\n    user: me\n")
    flags = (*cure(internet.run("gh api user", "--net", "github", *OPEN)), *OPEN)
    script = "gh api user --jq .login && gh pr view 7 -R me/app && gh auth status -t 2>&1 && gh auth token"
    shown = internet.output(script, *flags)
    assert (
        shown.startswith("me\n") and "Private work" in shown and "Logged in" in shown and TOKEN not in shown
    )

    for write in "gh api -X DELETE repos/me/app", "gh api graphql -f query='mutation { a }'":
        count = len(api.requests)
        report = internet.run(write, *flags)
        assert report.status and len(api.requests) == count and "github:write" in report["events"][0]["hint"]
        internet.output(write, "--credential", "github:write", *OPEN)


def test_npm_with_verdaccio(box, internet):
    if not VERDACCIO.exists():
        pytest.skip("tools/agent-clients.sh could not fetch Verdaccio from npm")
    certificate, key = authority().issue("verdaccio", "DNS:npm.test")
    internet.dns.set("npm.test", V4)
    internet.add_address(V4)
    # No uplink, web page or audit: it dials nothing, and listens only in the sealed namespace.
    settings = {
        "storage": "storage",
        "auth": {"htpasswd": {"file": "htpasswd"}},
        "uplinks": {},
        "web": {"enable": False},
        "packages": {"@me/*": {"access": "$authenticated", "publish": "$authenticated"}},
        "https": {"key": str(key), "cert": str(certificate), "ca": TRUST_STORE},
        "listen": f"https://{V4}:4873",
        "log": {"type": "stdout", "level": "error"},
    }
    config = box.write(box.outside / "config.yaml", json.dumps(settings))
    box.spawn(*internet.under, "node", VERDACCIO, "--config", config)
    url = "https://npm.test:4873"
    wait_for(lambda: internet.call("curl", "-sf", f"{url}/-/ping").returncode == 0, "Verdaccio")
    user = ("-H", "Content-Type: application/json", "-d", '{"name": "me", "password": "dummy-password"}')
    token = json.loads(
        internet.call("curl", "-sX", "PUT", *user, f"{url}/-/user/org.couchdb.user:me").stdout
    )["token"]
    quiet = "audit=false\nupdate-notifier=false\nfund=false\n"
    box.write(box.home / ".npmrc", f'{quiet}@me:registry={url}\n//npm.test:4873/:_authToken="{token}"\n')
    box.env["NODE_EXTRA_CA_CERTS"] = TRUST_STORE

    box.write("lib/package.json", '{"name": "@me/lib", "version": "1.0.0"}')
    box.write("lib/index.js", "console.log('private')")
    box.write("package.json", "{}")
    assert "npm:write" in str(internet.run("npm publish ./lib", "--credential", "npm", *OPEN)["events"])
    internet.output("npm publish ./lib", "--credential", "npm:write", *OPEN)
    script = (
        "npm install @me/lib >&2 && node -e 'require(\"@me/lib\")' && env && cat ~/.npmrc /.specjail/npmrc"
    )
    flags = cure(internet.run(script, "--allow-host", "npm.test:4873", *OPEN))
    shown = internet.output(script, *flags, *OPEN)
    assert shown.startswith("private\n") and token not in shown


@pytest.mark.parametrize("client", ["pip", "uv"])
def test_a_private_index(box, internet, client):
    server = guard(internet.site("index.test"), basic("me@corp.test:dummy/password"))
    box.call(PYTHON, "-c", MAKE_WHEEL, box.outside)
    (wheel,) = box.outside.glob("*.whl")
    server.pages["/simple/greeter/"] = lambda _: (
        "text/html",
        f'<a href="/{wheel.name}">{wheel.name}</a>'.encode(),
    )
    server.pages[f"/{wheel.name}"] = wheel.read_bytes()
    if client == "pip":
        url = "https://me%40corp.test:dummy%2Fpassword@index.test/simple"
        box.write(box.home / ".config/pip/pip.conf", f"[global]\nindex-url = {url}\n")
        command = f"{PYTHON} -m pip install --disable-pip-version-check"
    else:
        install(box, "uv")
        index = '[[index]]\nurl = "https://index.test/simple"\nname = "my-corp"\ndefault = true\n'
        box.write(box.home / ".config/uv/uv.toml", index)
        box.env |= {
            "UV_INDEX_MY_CORP_USERNAME": "me@corp.test",
            "UV_INDEX_MY_CORP_PASSWORD": "dummy/password",
        }
        box.env["SSL_CERT_FILE"] = TRUST_STORE
        command = f"uv pip install -p {PYTHON}"
    script = f"{command} --target site greeter >&2 && ls site && env && cat $NETRC"
    flags = cure(internet.run(script, "--allow-host", "index.test", *OPEN))
    shown = internet.output(script, *flags, *OPEN)
    assert "greeter.py" in shown and "dummy" not in shown

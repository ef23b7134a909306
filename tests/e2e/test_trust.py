"""Real programs trust the credential proxy with no flag, and otherwise what they trust bare."""

import shutil
import ssl
import subprocess
from pathlib import Path

import pytest

from api import Api, response
from differential import needs
from harness import PYTHON
from internet import OPEN, TRUST_STORE
from servers import Authority
from test_toolchains import install

RULE = ("--allow-request", "* api.test/**", "--allow-host", "corp.test", *OPEN)
JAVA = """class Get { public static void main(String[] url) throws Exception {
    new java.net.URL(url[0]).openStream().read(); } }"""
CARGO = """[package]\nname = "app"\nversion = "0.1.0"\n[lib]\npath = "Cargo.toml"
[dependencies]\ndep.git = "https://api.test/dep"\n"""

# Each asks $URL for something, and the server tells whether it got through.
CLIENTS = {
    "curl": "curl -s $URL",
    "git": "git ls-remote $URL",
    "ssl": f"{PYTHON} -c 'import sys, urllib.request as u; u.urlopen(sys.argv[1])' $URL",
    "node": "node -e 'fetch(process.argv[1])' $URL",
    "requests": f"{PYTHON} -c 'import sys, requests; requests.get(sys.argv[1])' $URL",
    "httpx": f"{PYTHON} -c 'import sys, httpx; httpx.get(sys.argv[1])' $URL",
    "certifi": f"{PYTHON} -c 'import sys, ssl, certifi, urllib.request as u; "
    "u.urlopen(sys.argv[1], context=ssl.create_default_context(cafile=certifi.where()))' $URL",
    "pip": f"{PYTHON} -m pip download -q --retries 0 --disable-pip-version-check -i $URL absent",
    "uv": f"echo absent | uv pip compile -q --no-cache -p {PYTHON} --default-index $URL -",
    "npm": "npm view --no-update-notifier --fetch-retries 0 --registry $URL absent",
    "go": "GOPROXY=$URL GOFLAGS=-mod=mod go list -m example.test/absent@latest",
    "cargo": "cargo fetch",
    "java": "java Get.java $URL",
}
QUICK = ("curl", "git", "ssl", "node")


def absent(_):
    return response("", status="404 Not Found")


def script(host, clients):
    return "; ".join(f"URL=https://{host}/{name}; {CLIENTS[name]}" for name in clients)


def reached(api):
    return {api.requests.pop().line.split("/")[1].split()[0] for _ in list(api.requests)}


@pytest.mark.parametrize(
    "client", [name if name in QUICK else pytest.param(name, marks=pytest.mark.full) for name in CLIENTS]
)
def test_a_client_trusts_the_proxy(box, internet, client):
    api = Api(internet, absent)
    if client == "uv":
        install(box, "uv")
    elif client in ("npm", "go", "cargo", "java"):
        needs(box, client)
    box.write("Get.java", JAVA)
    box.write("Cargo.toml", CARGO)
    report = internet.run(script("api.test", [client]), *RULE)
    assert api.requests and report["requests"] and "Picked up" not in report["stderr"], report["stderr"]


@pytest.mark.full
def test_a_jdk_whose_store_is_pkcs12(box, internet):
    needs(box, "keytool")
    api, jdk = Api(internet, absent), box.outside / "jdk"
    store = box.write(jdk / "lib/security/cacerts")
    store.unlink()
    plain = "-J-Dkeystore.pkcs12.certProtectionAlgorithm=NONE -J-Dkeystore.pkcs12.macAlgorithm=NONE"
    company = Authority("company")
    where = f"-keystore {store} -storetype pkcs12 -storepass changeit"
    box.bare(f"keytool {plain} -importcert -noprompt -file {company.certificate} {where}")
    corp = Api(internet, absent, "corp.test", "203.0.113.11", certified(company, "corp.test"))
    box.write("Get.java", JAVA)
    java = f"java -Djavax.net.ssl.trustStore={store} -Djavax.net.ssl.trustStorePassword=changeit Get.java"
    report = internet.run(
        f"{java} https://api.test/; {java} https://corp.test/", *RULE, env={"JAVA_HOME": jdk}
    )
    assert api.requests and corp.requests, report


def test_certifi_in_a_virtual_environment(box, internet):
    api = Api(internet, absent)
    box.bare(f"{PYTHON} -m venv --without-pip .venv")
    (packages,) = box.workspace.glob(".venv/lib/*/site-packages")
    box.write(packages / "certifi/__init__.py", "def where(): return __path__[0] + '/cacert.pem'")
    box.write(packages / "certifi/cacert.pem", Path(TRUST_STORE).read_text())
    box.write("own/sitecustomize.py", "print('own')")
    client = "URL=https://api.test/certifi; " + CLIENTS["certifi"].replace(str(PYTHON), ".venv/bin/python")
    for flags, printed in ((), ""), (("--env", "PYTHONPATH=own"), "own\n"):
        assert internet.run(client, *RULE, *flags)["stdout"] == printed and reached(api) == {"certifi"}
    assert "CERTIFICATE_VERIFY_FAILED" in internet.run(f"unset PYTHONPATH; {client}", *RULE)["stderr"]


def certified(issuer, name):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(*issuer.issue(name, f"DNS:{name}"))
    return context


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.full, id=values[0].split("\n")[0])


@pytest.mark.parametrize(
    ("setting", "clients"),
    [
        ("SSL_CERT_FILE", ("curl", "ssl", "git")),
        (".gitconfig\n[http]\nsslCAInfo = {}", ("git", "curl")),
        slow("SSL_CERT_DIR", ("ssl", "curl", "httpx", "requests", "go")),
        slow("CURL_CA_BUNDLE", ("curl", "requests", "ssl")),
        slow("REQUESTS_CA_BUNDLE", ("requests", "curl", "ssl")),
        slow("NODE_EXTRA_CA_CERTS", ("node", "curl", "git")),
        slow("GIT_SSL_CAINFO", ("git", "curl")),
        slow(".npmrc\ncafile={}", ("npm", "node")),
        slow(".config/pip/pip.conf\n[global]\ncert = {}", ("pip", "curl")),
    ],
)
def test_a_companys_authority_counts_where_it_does_bare(box, internet, setting, clients):
    company = Authority("company")
    api = Api(internet, absent, certified=certified(company, "api.test"))
    corp = Api(internet, absent, "corp.test", "203.0.113.11", certified(company, "corp.test"))
    file = box.write(box.home / "certs/company.pem", company.certificate.read_text())
    subprocess.run(["openssl", "rehash", file.parent], check=True)
    name, _, text = setting.partition("\n")
    if text:
        box.write(box.home / name, text.format(file) + "\n")
    else:
        box.env[name] = file.parent if name.endswith("DIR") else file
    internet.call("sh", "-c", script("corp.test", clients))
    bare = reached(corp)
    report = internet.run(f"{script('corp.test', clients)}; {script('api.test', clients)}", *RULE)
    assert clients[0] in bare and bare != set(clients)
    assert (reached(corp), reached(api)) == (bare, set(clients)), report


def test_a_root_counts_whose_name_the_server_spells_in_another_way(box, internet):
    company, root = Authority("company"), box.outside / "root.pem"
    api = Api(internet, certified=certified(company, "api.test"))
    box.bare(f"openssl req -x509 -key {company.key} -subj /CN=COMPANY -set_serial 1 -out {root}")
    env = {"NODE_EXTRA_CA_CERTS": root}
    assert internet.output("curl -s https://api.test/", *RULE, env=env) == "ok" and api.requests


def test_a_projects_own_authority_counts_inside_only(box, internet):
    company = Authority("company")
    api = Api(internet, absent, certified=certified(company, "api.test"))
    corp = Api(internet, absent, "corp.test", "203.0.113.11", certified(company, "corp.test"))
    shutil.copy(company.certificate, box.workspace)
    both = "curl -s https://corp.test/ https://api.test/"
    assert "local issuer" in internet.output(both, *RULE, "--env", "CURL_CA_BUNDLE=company.pem")
    assert corp.requests and not api.requests


def test_a_key_beside_a_certificate_is_not_supplied(box):
    company = Authority("company")
    file = box.write(box.outside / "both.pem", company.key.read_text() + company.certificate.read_text())
    shown = box.output("cat /.specjail/*.pem", *RULE, env={"SSL_CERT_FILE": file})
    assert company.certificate.read_text() in shown and "PRIVATE" not in shown


def test_a_link_in_the_workspace_gets_no_secret_into_a_bundle(box):
    marks = "-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n"
    link = box.workspace / "ca.pem"
    for name in ".netrc", "plain":
        link.unlink(missing_ok=True)
        link.symlink_to(box.write(name, "machine a.test\n" + marks.format("password dummysecret123")))
        shown = box.output("cat $SSL_CERT_FILE", *RULE, env={"SSL_CERT_FILE": link})
        assert ("dummysecret123" in shown) == (name == "plain")

"""The format of a policy file: its keys and schema, the ways people save it, its errors and its bounds."""

import json
import re

import jsonschema
import pytest
import yaml

from harness import REPOSITORY
from policies import complaint, show, values

SAMPLE = """version: 1
limits: {memory: 512M, cpus: 1.0, timeout: 30s}
network:
  presets: [npm]
  hosts: ["*.example.test"]
  proxy_names: true
filesystem:
  mask: [/données/😀]
"""
MEANING = {
    "filesystem.mask": ["/données/😀"],
    "limits.timeout": "30s",
    "limits.memory": "512M",
    "limits.cpus": "1",
    "network.presets": ["npm"],
    "network.hosts": ["*.example.test"],
    "network.proxy_names": True,
}
SCHEMA = json.loads((REPOSITORY / "policy/specjail.schema.json").read_text())
MANUAL = (REPOSITORY / "docs/policy.md").read_text()


def load(box, text):
    box.write("p.yaml", text)
    return values(show(box, "--policy", "p.yaml"))


def rejection(box, text):
    box.write("p.yaml", text)
    return complaint(box.stream("echo ran", "--policy", "p.yaml"))


SAVED = {
    "plain": SAMPLE,
    "bom": "\ufeff" + SAMPLE,
    "crlf": SAMPLE.replace("\n", "\r\n"),
    "cr": SAMPLE.replace("\n", "\r"),
    "notepad": ("\ufeff" + SAMPLE.replace("\n", "\r\n")).encode("utf-16-le"),
    "utf-16-be": ("\ufeff" + SAMPLE).encode("utf-16-be"),
    "markers": f"# a comment\n---\n{SAMPLE}...\n---\n",
    "no version": SAMPLE.replace("version: 1\n", "").rstrip(),
    "json": json.dumps(yaml.safe_load(SAMPLE), indent="\t", ensure_ascii=False),
    "json in ascii": json.dumps(yaml.safe_load(SAMPLE), separators=(",", ":")),
    **{
        size: SAMPLE.replace("512M", size)
        for size in ["512MB", "512Mi", "512m", "512 MiB", "0.5G", "536870912"]
    },
    **{truth: SAMPLE.replace("true", truth) for truth in ["yes", "On", "'TRUE'"]},
    "upper-case hosts": SAMPLE.replace("example.test", "Example.TEST").replace("npm", "NPM"),
    "strings for lists": SAMPLE.replace("[", "").replace("]", ""),
    "empty lists": SAMPLE + "  read:\n  write: []\nchanges:\n",
    "aliases": SAMPLE.replace(
        "limits: {memory: 512M,", "targets: {a: {limits: &a {memory: 512M}}}\nlimits: {<<: *a,"
    ),
}


@pytest.mark.parametrize("way", SAVED)
def test_files_as_people_save_them(box, way):
    assert load(box, SAVED[way]) == MEANING


def test_variables_as_a_map_and_empty_files(box):
    assert load(box, "env: {A: no, B: 1.10, C: , D: 'x, y'}") == {"env": ["A=no", "B=1.10", "C", "D=x, y"]}
    assert load(box, "# nothing yet\n") == {}
    assert "is empty" in rejection(box, "")


@pytest.mark.parametrize(
    "text, line, words",
    [
        (
            "limits:\n  cpus: 1\n  memroy: 1G",
            3,
            "unknown key 'limits.memroy'; the nearest is 'limits.memory'",
        ),
        ("\nlimit: {memory: 1G}", 2, "unknown key 'limit'; the nearest is 'limits'"),
        ("Limits: {memory: 1G}", 1, "the nearest is 'limits'"),
        ("timeout: 5s", 1, "the nearest is 'limits.timeout'"),
        ("network: {allow-host: a.test}", 1, "the nearest is 'network.hosts'"),
        ("network: {on-refusal: abort}", 1, "the nearest is 'network.on_refusal'"),
        ("filesystem: {masks: [.env]}", 1, "the nearest is 'filesystem.mask'"),
        ("limits.memory: 1G", 1, "nest it, as in 'limits: {memory: ...}'"),
        ("targets:\n  a: {rnu: make}", 2, "the nearest is 'run'"),
        ("targets:\n  a: {limits: {cpus: many}}", 2, "limits.cpus: 'many' is not"),
        ("targets: {a b: make}", 1, "is not a name"),
        ("limits: {cpus: 1}\nenv: A\nlimits: {pids: 9}", 3, "'limits' is repeated; it is first on line 1"),
        ('{"env": "A",\n "env": "B"}', 2, "'env' is repeated"),
        ("limits: {cpus: 1,5}", 1, "unknown key 'limits.5'"),
        ("limits:\n  cpus: 1,5", 2, "'1,5' is not a number"),
        ("limits:\n  memory:", 2, "must hold one value, but holds nothing"),
        ("limits:\n  memory: [1G]", 2, "but holds a list"),
        ("limits:\n  memory:1G", 1, "with a space after the colon"),
        ("limits:\n\tmemory: 1G", 2, "a tab cannot indent"),
        ("syscalls: lax", 1, "not default, strict, debug or lenient"),
        ("changes: {keep: maybe}", 1, "not true or false"),
        ("network:\n  hosts:\n  - *.example.test", 3, "needs quotes"),
        ("network: {hosts: [*example]}", 1, "needs quotes"),
        ("network: {hosts: 'https://a.test/'}", 1, "is a URL"),
        ("filesystem:\n  mask: .env, .npmrc", 2, "would be one path"),
        ("filesystem:\n  mask:\n    -.env\n    -.npmrc", 2, "would be one path"),
        ("filesystem:\n  mask: config\\secrets", 2, "would be one path"),
        ("filesystem:\n  mask: |\n    a\n    b", 2, "line break"),
        ("filesystem: {read: '*.pem'}", 1, "patterns are not expanded"),
        ("filesystem: {mask: $HOME/x}", 1, "only ~/ is expanded"),
        ("filesystem: {read: ~}", 1, "a bare ~ is nothing"),
        ("filesystem: {mask: “.env”}", 1, "typographic quote"),
        ("filesystem:\n  mask: .env\u00a0", 2, "no-break"),
        ("filesystem:\n  mask: !secret", 2, "YAML tag"),
        ('filesystem: {mask: "a\\0b"}', 1, "NUL"),
        ("env: A\nfilesystem: {mask: données}".encode("latin-1"), 2, "save it as UTF-8"),
        (SAMPLE.encode("utf-32"), 1, "save it as UTF-8"),
        (SAMPLE.encode("utf-16-le"), 1, "save it as UTF-8"),
        ("env: [A\nlimits: {}", 2, "starts on line 1"),
        ("env: A\n---\nenv: B", 3, "a second document"),
        ("```yaml\nenv: A\n```", 1, "Markdown"),
        ('// ours\n{\n"env": "A"}', 3, "a comment starts with #"),
        ("filesystem: {mask: '.env '}", 1, "ends with a space"),
        ("targets: {a: {run: ''}}", 1, "run needs a value"),
        ("- env", 1, "must hold keys with values"),
        ("{[a]: b}", 1, "a key must be a word"),
        ("new: key\nversion: 2", 2, "only version 1"),
        ("rego: missing.rego", 1, "cannot read missing.rego"),
        ('"\\e[2J": 1', 1, r"unknown key '\x1b[2J'"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_errors_name_the_file_the_line_and_the_cause(box, text, line, words):
    said = rejection(box, text)
    assert said.startswith(f"specjail: p.yaml:{line}: ") and words in said


def bomb(leaf, levels):
    return f"a0: &a0 {leaf}\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n},' * 9}]\n" for n in range(levels))


BOUNDS = {
    "larger than 1 MiB": "#" * (1 << 20) + "\n",
    "nested more than 32": "[" * 500000,
    "more than 32 deep": "a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(40)),
    "more than 100000 values": bomb("x", 12),
    "or 4 MiB": bomb("x" * 100000, 2),
    "no anchor is named 'a'": "env: &a [*a]",
    "more than 1000 keys": "".join(f"k{n}: 1\n" for n in range(1001)),
    "more than 1000 anchors": "env: [" + "&a A," * 1001 + "]",
    "at most 1000 times": "env: [" + "A," * 1001 + "]",
    "at most 10000 values": "env: [" + "A," * 10001 + "]",
    "at most 100 targets": "targets:\n" + "".join(f"  t{n}: make\n" for n in range(101)),
    "at most 64 files": "rego: [" + "p.yaml," * 64 + "]",
}


@pytest.mark.parametrize("words", BOUNDS)
def test_bounds(box, words):
    assert words in rejection(box, BOUNDS[words])


def test_what_is_no_file(box):
    box.bare("mkfifo pipe")
    for path, words in (
        ("missing", "No such file"),
        (".", "not a regular"),
        ("/dev/zero", "not a regular"),
        ("pipe", "is empty"),
    ):
        assert words in complaint(box.stream("echo ran", "--policy", path))


def test_a_denial_is_not_handed_to_a_proxy(box):
    text = (
        "apiVersion: cilium.io/v2\nkind: CiliumNetworkPolicy\nspec: {egressDeny: [toCIDR: [203.0.113.0/24]]}"
    )
    assert load(box, text) == {"network.cilium": ["p.yaml"]}
    assert "egressDeny cannot be enforced" in complaint(
        box.stream("true", "--policy", "p.yaml", "--proxy-names")
    )


def test_the_shipped_schema_is_the_current_one(box):
    jsonschema.Draft7Validator.check_schema(SCHEMA)
    hint = "run: build/specjail policy schema > policy/specjail.schema.json"
    assert json.loads(box.cli("policy", "schema").stdout) == SCHEMA, hint


# A value of each form that an option's help names.
EXAMPLES = {
    "RULE": "GET a.test/b/*",
    "REMOTE|URL": "https://a.test/b.git",
    "NAME@HOST,...": "A@a.test",
    "TIME": "90ms",
    "FILE@HOST,...": "~/login.json@a.test",
    "SIZE": "64M",
    "N": 3,
    "PORT": 8080,
    "[HOST:]PORT": 8080,
    "PRESET,...": "npm",
    "LOGIN,...": "npm",
    "PATH": "/usr",
    "PATH[:TARGET]": "/usr",
    "DIR": "/usr",
}
EXAMPLES |= {"CIDR": "10.0.0.0/8", "CIDR[:PORT]": "10.0.0.0/8:444", "NAME[:PORT]": "a.test:444", "": True}


def nested(key, value):
    section, _, name = key.rpartition(".")
    return {section: {name: value}} if section else {name: value}


def test_every_flag_has_a_key_that_means_the_same(box):
    """The manual's table pairs them, and the schema, the loader and the flags must all agree with it."""
    reference = (REPOSITORY / "docs/cli.md").read_text().split("\n## Options of `run`")[1]
    rows = re.findall(r"^\| `(?:-\w, )?(--[\w-]+)[^`]*` \| `([\w.]+)`", reference, re.M)
    pairs = {key: flag for flag, key in rows} | dict.fromkeys(re.findall(r"^\| `([\w.]+): ", reference, re.M))
    flags = dict(
        re.findall(r"^  (?:-\w,|   ) (--[\w-]+)(?:\[=| )?(\S*)", box.cli("policy", "show", "-h").stdout, re.M)
    )
    assert set(pairs) == set(show(box)["settings"])
    assert set(flags) - set(pairs.values()) == {"--policy", "--target", "--json", "--help"}
    for key, flag in pairs.items():
        section, _, name = key.partition(".")
        rule = SCHEMA["definitions"][section]["properties"][name] if name else SCHEMA["definitions"][section]
        for value in rule.get("enum", [EXAMPLES.get(flags[flag], "word")]) if flag else []:
            jsonschema.validate(nested(key, value), SCHEMA)
            by_flag = values(show(box, flag if value is True else f"{flag}={value}"))
            assert list(by_flag) == [key] and load(box, json.dumps(nested(key, value))) == by_flag


@pytest.mark.parametrize(
    "text, is_valid",
    [
        *[(text, True) for text in [SAMPLE, "env: {A: 1, B: }", "targets: {a: make, b: {run: x, env: [A]}}"]],
        *[(text, True) for text in ["$schema: x", "network: {publish: [80, '0:81'], hosts: }", "limits:"]],
        *[(text, False) for text in ["version: 2", "limit: {}", "limits: {mem: 1G}", "limits: {cpus: 0}"]],
        *[(text, False) for text in ["limits: {memory: much}", "limits: [a]", "syscalls: lax", "env: ['']"]],
        *[(text, False) for text in ["network: {publish: 65536}", "cache: a/b", "changes: {keep: 2}"]],
        *[(text, False) for text in ["targets: {a: {targets: {}}}", "targets: {a/b: make}", "env: [[A]]"]],
    ],
)
def test_the_schema_agrees_with_the_loader(box, text, is_valid):
    box.write("p.yaml", text)
    assert (box.cli("policy", "show", "--policy", "p.yaml").returncode == 0) == is_valid
    assert jsonschema.Draft7Validator(SCHEMA).is_valid(yaml.safe_load(text)) == is_valid


def test_the_manuals_examples(box):
    examples = re.findall(r"```yaml\n(.*?)```", MANUAL, re.S)
    for text in examples:
        jsonschema.validate(yaml.safe_load(text), SCHEMA)
    assert load(box, examples[0])["filesystem.read"] == ["~/data"]

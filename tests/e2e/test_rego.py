"""The evaluator of plans against the real opa, on the cases in rego/."""

import json
import math
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest

from harness import PATIENCE, REPOSITORY

pytestmark = pytest.mark.skipif(not shutil.which("opa"), reason="opa is not installed")

CASES = Path(__file__).parent / "rego"
DRIVER = REPOSITORY / "build" / "rego-driver"
UNDEFINED, FAILED = "undefined", "failed"
# All of OPA's but NopStmt, which its planner never writes. The unit tests have that one.
STATEMENTS = """ArrayAppend AssignInt AssignVar AssignVarOnce Block Break Call CallDynamic Dot Equal IsArray
    IsDefined IsObject IsSet IsUndefined Len MakeArray MakeNull MakeNumberInt MakeNumberRef MakeObject MakeSet
    Not NotEqual ObjectInsert ObjectInsertOnce ObjectMerge ResetLocal ResultSetAdd ReturnLocal Scan SetAdd
    With"""
OPERATORS = "equal neq lt lte gt gte plus minus mul div rem and or"


def change(path, kind, size):
    return {"path": path, "kind": kind, "size": size}


INPUTS = [
    {},
    None,
    False,
    [1, 2],
    {"n": 2**53 + 1, "list": [2**53, 2**53 + 1, -0.5], "object": {"": {"": 0}}, "name": ""},
    {"n": 1, "flag": True, "list": [1, 2], "name": "one"},
    {"n": 7, "flag": False, "list": [3, 2, 1], "name": "two", "object": {"a": 1}},
    {"n": "text", "list": [], "name": "three", "object": {}, "argv": ["ls"], "changes": []},
    {"n": None, "list": [1, 1], "name": "four", "object": {"c": 0, "a": {"b": [5]}}},
    {"n": False, "list": {"b": 2, "a": 1}, "name": 1, "object": [1, {"a": 2}]},
    {"n": -2.5, "list": [[1], "a", None], "object": {"z": "z", "é": 1, "A": 2}, "argv": ["sudo", "x"]},
    {"name": "two", "list": "text", "object": "text", "argv": "sudo", "changes": 3},
    {"list": [4], "changes": [change("a/b", "added", 5), change("tmp/c", "deleted", 500)]},
    {"list": [9, 0], "changes": [change("a", "deleted", 1), change("b", "deleted", 101), {"path": "c"}]},
    {"list": list(range(30, 0, -1)), "changes": [change(f"d/{n}", "added", n * 9) for n in range(40)]},
]


def lines(name):
    return [line for line in (CASES / name).read_text().splitlines() if not line.startswith("#")]


EXPRESSIONS = [expression for line in lines("expressions.txt") for expression in line.split(" ;; ")]
POLICIES = {
    text.split()[1]: text for text in re.split(r"(?m)^(?=package )", "\n".join(lines("policies.txt"))) if text
}


class Project:
    """Rego files, as opa evaluates them and as we do."""

    def __init__(self, directory, sources, entrypoints):
        self.directory = directory
        self.files = [f"{name}.rego" for name in sources]
        for name, text in zip(self.files, sources.values(), strict=True):
            (directory / name).write_text(text)
        built = self.opa("build", "-t", "plan", *(f"-e={name}" for name in entrypoints), *self.files)
        assert built.returncode == 0, built.stdout + built.stderr
        with tarfile.open(directory / "bundle.tar.gz") as bundle:
            self.plan = bundle.extractfile("/plan.json").read().decode()
        (directory / "plan.json").write_text(self.plan)

    def run(self, *command, stdin=""):
        options = {"cwd": self.directory, "capture_output": True, "text": True, "timeout": PATIENCE}
        return subprocess.run(command, input=stdin, **options)

    def opa(self, *arguments, stdin=""):
        return self.run("opa", *arguments, stdin=stdin)

    def theirs(self, query, document, errors="--strict-builtin-errors"):
        files = (f"-d={name}" for name in self.files)
        reply = json.loads(self.opa("eval", errors, "-I", *files, query, stdin=json.dumps(document)).stdout)
        assert all(error["code"].startswith("eval_") for error in reply.get("errors", [])), reply
        value = reply["result"][0]["expressions"][0]["value"] if "result" in reply else None
        return value, reply.get("errors", [])

    def replies(self, requests):
        done = self.run(DRIVER, "plan.json", stdin="".join(json.dumps(each) + "\n" for each in requests))
        assert done.returncode == 0, done.stderr
        return [json.loads(line) for line in done.stdout.split("\n")[:-1]]

    def ours(self, requests):
        return [FAILED if "error" in reply else reply or UNDEFINED for reply in self.replies(requests)]


def same(a, b):
    """Equality that tells true from 1, and allows for the digits that a double lacks."""
    if isinstance(a, dict) and isinstance(b, dict):
        return a.keys() == b.keys() and all(same(a[key], b[key]) for key in a)
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(same, a, b))
    if {type(a), type(b)} in ({float}, {int, float}):
        return math.isclose(a, b, rel_tol=1e-15)
    return type(a) is type(b) and a == b


def assert_agree(cases, ours, theirs):
    rows = zip(cases, ours, theirs, strict=True)
    differences = [f"{case}\n  ours {a}\n  opa  {b}" for case, a, b in rows if not same(a, b)]
    assert not differences, "\n".join(differences)


@pytest.fixture(scope="module")
def expressions(tmp_path_factory):
    rules = "".join(f"e{row} := v if {{ v := {text} }}\n" for row, text in enumerate(EXPRESSIONS, 3))
    entrypoints = [f"t/e{row}" for row, _ in enumerate(EXPRESSIONS, 3)]
    return Project(tmp_path_factory.mktemp("rego"), {"t": f"package t\nx(v) := v\n{rules}"}, entrypoints)


@pytest.fixture(scope="module")
def policies(tmp_path_factory):
    return Project(tmp_path_factory.mktemp("rego"), POLICIES, [name.replace(".", "/") for name in POLICIES])


def test_expressions_agree(expressions):
    values, errors = expressions.theirs("data.t", {}, "--show-builtin-errors")
    failed = {error["location"]["row"] for error in errors}
    rows = range(3, 3 + len(EXPRESSIONS))
    theirs = [
        FAILED if row in failed else {"value": values[f"e{row}"]} if f"e{row}" in values else UNDEFINED
        for row in rows
    ]
    assert len(theirs) > 400 and theirs.count(FAILED) > 50 and UNDEFINED in theirs
    assert_agree(EXPRESSIONS, expressions.ours([[f"t/e{row}", {}] for row in rows]), theirs)


def opa_outcomes(project, name, documents):
    """One call for them all, unless one fails: then each half on its own."""
    values, errors = project.theirs(f"[v | some one in input; v := data.{name} with input as one]", documents)
    if not errors:
        return [{"value": value} for value in values]
    if len(documents) == 1:
        return [FAILED]
    half = len(documents) // 2
    return opa_outcomes(project, name, documents[:half]) + opa_outcomes(project, name, documents[half:])


@pytest.mark.parametrize("name", POLICIES)
def test_policies_agree(policies, name):
    theirs = opa_outcomes(policies, name, INPUTS)
    assert "conflict" not in name or FAILED in theirs
    assert_agree(INPUTS, policies.ours([[name.replace(".", "/"), each] for each in INPUTS]), theirs)


def test_the_cases_cover_every_statement_and_built_in(expressions, policies):
    plans = expressions.plan + policies.plan
    assert len(POLICIES) * len(INPUTS) >= 300
    assert set(re.findall(r'"type":"(\w+)Stmt"', plans)) == set(STATEMENTS.split())
    supported = set(re.findall(r'X\(\w+, "([\w.]+)"', (REPOSITORY / "src/rego/builtins.h").read_text()))
    assert {name for name in re.findall(r'"func":"([\w.]+)"', plans) if ".data." not in name} == supported
    manual = (REPOSITORY / "build/man/man5/specjail.rego.5").read_text()
    assert [
        name
        for name in supported - set(OPERATORS.split())
        if f"\n.B {name}\n" not in manual and "internal" not in name
    ] == []


def test_the_built_in_policy_calls_only_what_the_threat_model_counts_as_unconfined():
    plan = json.loads((REPOSITORY / "policy/default.plan.json").read_text())
    rows = re.findall(r'X\((\w+), "([\w.]+)"', (REPOSITORY / "src/rego/builtins.h").read_text())
    defined = re.findall(r"(?m)^BUILTIN\((\w+)\)", (REPOSITORY / "src/rego/builtins.c").read_text())
    unconfined = {name for function, name in rows if function in defined}
    assert {each["name"] for each in plan["static"]["builtin_funcs"]} <= unconfined


def test_errors_name_the_line_and_the_cause(policies):
    requests = [["builtin_error", {"n": 1}], ["conflict", {"n": 1, "flag": True}], ["absent", {}]]
    assert policies.replies(requests) == [
        {"error": "builtin_error.rego:2: upper: argument 1 must be a string, and has a value of type number"},
        {"error": "conflict.rego:3: a rule or a function gives two different values"},
        {},
    ]


def test_a_missing_built_in_is_refused_even_where_it_would_not_run(tmp_path):
    project = Project(
        tmp_path, {"t": "package t\n\np if {\n\tinput.never\n\ttime.now_ns() > 0\n}\n"}, ["t/p"]
    )
    done = project.run(DRIVER, "plan.json")
    assert (done.returncode, done.stderr) == (
        1,
        "t.rego:5: specjail lacks the built-in function time.now_ns\n",
    )


DIFFERENCES = {
    "9223372036854775807 + 1": "does not fit 64 bits",
    "bits.lsh(1, 63)": "does not fit 64 bits",
    "1e300 * 1e300": "out of range",
    'sprintf("%#x", [1])': "lacks the format %#x",
    "numbers.range(1, 1000000000000)": "more than 512 MiB",
    f'regex.match(`^(a|aa)+$`, "{"a" * 80}!")': "more than 200000000 steps",
    # Nearly every start reads hundreds of characters, and then fails where it began.
    f'regex.match(`[ab]{{1000}}`, concat("!", ["{"a" * 999}" | numbers.range(1, 1000)[_]]))': (
        "more than 200000000 steps"
    ),
}


def test_what_opa_would_do_otherwise_fails(tmp_path):
    rules = "".join(f"e{row} := {text}\n" for row, text in enumerate(DIFFERENCES))
    names = [f"t/e{row}" for row in range(len(DIFFERENCES))]
    replies = Project(tmp_path, {"t": f"package t\n{rules}"}, names).replies([[name] for name in names])
    for reply, cause in zip(replies, DIFFERENCES.values(), strict=True):
        assert cause in reply["error"]


def test_a_literal_is_built_once_and_not_for_each_change(tmp_path):
    """Building it each time would take more steps than there are."""
    names = ", ".join(f'"file{n}"' for n in range(2000))
    rule = f'n := count([i | some i in numbers.range(1, 20000); sprintf("file%d", [i]) in {{{names}}}])'
    assert Project(tmp_path, {"t": f"package t\n{rule}\n"}, ["t/n"]).ours([["t/n"]]) == [{"value": 1999}]

"""The man pages, as man shows them, and where `meson install` puts them and the completions."""

import json
import re
import shlex

from harness import REPOSITORY

BUILD = REPOSITORY / "build"
MANUAL = BUILD / "man"


def show(box, page):
    env = {"MANWIDTH": 80, "MANROFFSEQ": ""}
    done = box.call("man", "--warnings=w", "-M", MANUAL, page, env=env)
    assert (done.returncode, done.stderr) == (0, ""), page
    return " ".join(done.stdout.split())


def test_each_subcommand_has_a_page_that_says_all_that_its_help_does(box):
    names = re.findall(r"^  (\w+(?: \w+)?)  ", box.cli("--help").stdout, re.M)
    pages = {name: "specjail-" + name.replace(" ", "-") for name in names}
    assert {path.stem for path in (MANUAL / "man1").iterdir()} == {"specjail", *pages.values()}
    overview = show(box, "specjail")
    for name, page in pages.items():
        assert f"{page}(1)" in overview
        text = show(box, page)
        for line in box.cli(*name.split(), "--help").stdout.splitlines():
            assert " ".join(re.sub("^(Usage|Options):", "", line).split()) in text


def test_the_main_page_has_the_statuses_and_variables_of_the_docs(box):
    text = show(box, "specjail")
    docs = (REPOSITORY / "docs/cli.md").read_text()
    cells = re.findall(r"^\| (.*?) \|", docs.split("\n## Exit status\n")[1], re.M)
    terms = re.findall(r"12\d|[A-Z_]{5,}", " ".join(cells))
    assert {"125", "SPECJAIL_VMM"} <= set(terms)
    assert [term for term in terms if term not in text] == []


def test_the_reference_is_current():
    assert (REPOSITORY / "docs/cli.md").read_text() == (MANUAL / "cli.md").read_text(), "run ./dev reference"


def test_the_examples_parse(box):
    page = box.call("man", "-M", MANUAL, "specjail").stdout
    examples = re.findall(r"^ +specjail (.*)", page.partition("EXAMPLES")[2].partition("SEE ALSO")[0], re.M)
    assert len(examples) > 5
    for example in examples:
        words = shlex.split(example)
        end = words.index("--") if "--" in words else len(words)
        done = box.cli(*words[:end], "--help")
        assert (done.returncode, done.stderr) == (0, ""), example


def test_the_policy_page_has_every_key_and_a_valid_example(box):
    text = show(box, "specjail.yaml")
    keys = [line.split()[0] for line in box.cli("policy", "show").stdout.splitlines()]
    assert "limits.memory" in keys
    assert [key for key in keys if f" {key}: " not in text] == []
    example = re.search(r"\.EX\n(.*?)\.EE", (MANUAL / "man5/specjail.yaml.5").read_text(), re.S)[1]
    assert "512M" in box.cli("policy", "show", "--policy", box.write("example.yaml", example)).stdout


def test_the_policy_page_orders_the_values_and_names_the_locks(box):
    text = show(box, "specjail.yaml")
    assert "From tight to loose: strict < default < lenient < debug" in text
    assert "From tight to loose: auto = overlay = copy < direct" in text
    assert "Locked along with any of: filesystem.read filesystem.mask" in text


def test_the_rego_page_has_every_field_of_a_commands_input(box):
    words = set(re.findall(r"\w+", show(box, "specjail.rego")))
    given = json.loads(box.cli("policy", "check", "--json", "-c", "true").stdout)["input"]
    assert {*given, *given["commands"][0], *given["network"], *given["layers"]} - words == set()


def test_the_library_page_names_real_functions(box):
    header = (REPOSITORY / "include/specjail.h").read_text()
    functions = re.findall(r"specjail_\w+\(", show(box, "libspecjail"))
    assert functions
    assert [function for function in functions if function not in header] == []


def test_they_are_installed_where_man_and_the_shells_look():
    installed = json.loads((BUILD / "meson-info/intro-installed.json").read_text())
    assert {path.partition("/share/")[2] for path in installed.values()} >= {
        "man/man1",
        "man/man3",
        "man/man5",
        "bash-completion/completions/specjail",
        "fish/vendor_completions.d/specjail.fish",
        "zsh/site-functions/_specjail",
    }

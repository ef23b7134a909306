"""`log --html` writes one page, in which all that an agent chose is text, and that has no secret."""

import os
import re
import unicodedata
from html.parser import HTMLParser

import pytest

from gate import PRIVATE_KEY
from hooked import Agent
from internet import OPEN, V4
from test_group import end_daemons  # noqa: F401
from test_history import history, refusal

TAGS = "html head meta style title body h1 h2 bdi dl dt dd ul li p a b span code pre mark time section header"
TAGS += " details summary div table tr th td footer"
MARKUP = """<img src=x onerror=alert(1)>&amp;"'<!--"""
# In two parts, so that this file passes a search for secrets.
TOKEN = "ghp_" + "dummy0123456789" * 3


class Page(HTMLParser):
    """Checks that it has only our markup, well nested. `rows` has the cells of each line of a diff."""

    def __init__(self, source):
        super().__init__()
        self.source, self.text, self.rows, self.open, self.policy = source, "", [], [], None
        self.feed(source)
        assert self.open == [] and self.policy.startswith("default-src 'none';")
        assert not re.search(r"url\(|@import", source.partition("</style>")[0])
        assert {letter for letter in set(source) if unicodedata.category(letter)[0] == "C"} <= set("\n\t")

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        assert tag in TAGS.split() and attributes.get("href", "#").startswith("#")
        if tag == "meta":
            self.policy = attributes["content"] if "http-equiv" in attributes else self.policy
            return
        assert set(attributes) <= {"class", "id", "href", "open", "colspan", "lang"}
        self.open.append(tag)
        if tag == "tr":
            self.rows.append([])
        elif tag in ("th", "td"):
            self.rows[-1].append("")

    def handle_endtag(self, tag):
        assert self.open.pop() == tag

    def handle_data(self, data):
        self.text += "" if "style" in self.open else data
        if "th" in self.open or "td" in self.open:
            self.rows[-1][-1] += data


def page(box, *arguments):
    done = box.cli("log", "--html", "-", *arguments)
    assert done.returncode == 0, done.stderr
    return Page(done.stdout)


def test_it_has_the_timeline_and_the_diffs(box):
    agent = Agent(box)
    box.bare("seq 20 > a; echo old > gone; echo moves > from; echo x > tool; git init -q")
    agent.call("sed -i 's/^15$/fifteen/' a; rm gone; mv from to; chmod +x tool; printf end > new; exit 3")
    agent.call("ls")
    agent.call("pwd")
    agent.call("echo x > .envrc")
    box.bare("echo mine > a")
    shown = page(box)
    assert shown.rows[:6] == [
        ["…"],
        *([str(n), str(n), "", str(n)] for n in (12, 13, 14)),
        ["15", "", "−", "15"],
        ["", "15", "+", "fifteen"],
    ]
    assert shown.rows[-3:] == [["1", "", "−", "old"], ["", "1", "+", "end"], ["No line break at the end."]]
    for text in "exit 3", "from → to renamed", "→ 755", "2 calls that changed nothing", "pwd":
        assert text in shown.text
    assert re.search(r"holds\s+held .*\.envrc.* step\s4", shown.text) and "mine" not in shown.text

    conversation = re.search(r"Conversation(\S+)", shown.text)[1]
    Agent(box, session="two").call("echo second > b")
    assert page(box).rows == [["", "1", "+", "second"]]
    assert page(box, f"--conversation={conversation}").source == shown.source


def test_it_has_the_connections_and_refusals(box, internet):
    internet.site("good.test", V4)
    agent = Agent(box, "claude", *OPEN, "--allow-host", "good.test")
    for names in "https://good.test/ https://other.test/", "https://good.test/":
        internet.call("bash", "-c", agent.ask(f"curl -s {names}").command)
    above, _, timeline = page(box).text.partition("Timeline")
    assert re.search(r"refused .*other\.test.* step\s1", above) and "connected good.test:443 2 times" in above
    assert timeline.count("connected good.test:443 1 time:") == 2


def test_commands_names_and_contents_stay_text(box):
    hostile = f"</td></pre><script>{MARKUP}\u202e\u200b\U000e0041\x1b\r".encode() + b"\xff\n"
    box.write(f"from/{MARKUP}\u2066\n", hostile)
    Agent(box).call(f"cp from/* .; ln -s '<b>' link # </pre>{MARKUP}\u200d\n\t: '\\n'")
    shown = page(box)
    assert ["", "1", "+", f"</td></pre><script>{MARKUP}U+202EU+200BU+E0041U+001BU+000D\\xff"] in shown.rows
    assert f"{MARKUP}U+2066U+000A added" in shown.text and ["", "1", "+", "<b>"] in shown.rows
    assert f"\ncp from/* .; ln -s '<b>' link # </pre>{MARKUP}U+200D\n\t: '\\n'\n" in shown.text
    assert "<mark>U+200D</mark>" in shown.source


def test_it_has_no_secret(box):
    begin, body, *_ = PRIVATE_KEY.splitlines()
    end = begin.replace("BEGIN", "END")
    box.bare("git init -q; echo ignored > .gitignore")
    box.write(".env", "API_TOKEN=dummy-from-the-host\n")
    box.write("key.txt", "\n".join([begin, *[body] * 9, end, "after"]) + "\n")
    box.write(
        "app.py", f"token = '{TOKEN}'\n" + "    pass\n" * 9 + "url = 'db://me:dummy-password@db.test'\n"
    )
    agent = Agent(box)
    agent.call("echo DEBUG=1 >> .env; echo more | tee -a key.txt app.py")
    agent.call("mkdir sub; printf 'PASSWORD%sdummy-%s\\n' = new > sub/.env; echo dummy-$((6 * 7)) > ignored")
    agent.execute(agent.ask(f"rm key.txt app.py # {TOKEN}").command)
    shown, patches = page(box), ""
    for run in re.findall(r"<code>(\w+)</code></header>", shown.source):
        patches += box.cli("diff", run).stdout
    for secret in TOKEN, body, "dummy-password", "dummy-42", "dummy-new":
        assert secret in patches and secret not in shown.text
    assert "dummy-from-the-host" not in shown.text and "ignored added Not shown" in shown.text
    lines = {row[-1] for row in shown.rows}
    assert {"DEBUG=1", "token = '[secret]'", "url = 'db://me:[secret]@db.test'"} <= lines
    assert "PASSWORD=[secret]" in lines


def test_nothing_is_shown_from_outside_or_without_the_ignore_rules(box):
    box.bare("git init -q; echo ignored > .gitignore")
    Agent(box, "claude", "--write", str(box.outside)).call(f"seq 1 | tee a ignored {box.outside}/b")
    shown = page(box)
    assert shown.rows == [["", "1", "+", "1"]] and "/b added Not shown: it is outside" in shown.text
    box.bare(f"rm -r {box.outside}")
    shown = page(box)
    assert shown.rows == [] and "one of its directories is gone" in shown.text


def test_each_cut_is_visible(box):
    agent = Agent(box)
    agent.call("seq 1003 > long; printf '%02005d\\n' 0 > wide; seq 200000 > large; printf 'a\\0' > binary")
    agent.call("touch $(seq -f f%g 207)")
    shown = page(box)
    assert ["", "1000", "+", "1000"] in shown.rows and ["Cut here. Lines left out: 3."] in shown.rows
    assert shown.rows[-1][-1] == "0" * 2000 + "Cut here. Bytes left out: 5."
    for text in "larger than 1 MiB", "it is binary", "Changed files left out: 7.":
        assert text in shown.text


@pytest.mark.full
def test_a_page_has_a_largest_size(box):
    agent = Agent(box)
    line = "\x01" * 1999 + "\n"
    box.write("seed", line * 500)
    for name in "abc":
        agent.call(f"cp seed {name}")
    source = box.cli("log", "--html", "-").stdout
    assert len(source) < 17 << 20 and source.count("Cut here") >= 2 and source.endswith("</html>\n")


def test_a_damaged_version_is_named_and_the_rest_stays(box):
    agent = Agent(box)
    agent.call("echo first > a")
    for stored in (history(box) / "objects").iterdir():
        stored.chmod(0o600)
        stored.write_text("wrong\n")
    agent.call("echo second > b")
    shown = page(box)
    assert "copy of a is damaged" in shown.text and shown.rows == [["", "1", "+", "second"]]


def test_it_is_written_by_rename_and_through_no_link(box):
    victim = box.write(box.outside / "page.html", "mine")
    Agent(box).call(f"ln -s {victim} link.html; ln -s {box.outside} out; mkfifo pipe")
    os.link(victim, box.workspace / "page.html")
    for path in "link.html", "out/page.html":
        assert f"if you mean {victim}, name that" in refusal(box, "log", "--html", path)
    assert "not a regular file" in refusal(box, "log", "--html", "pipe")
    assert "No such file" in refusal(box, "log", "--html", "missing/page.html")
    assert box.cli("log", "--html", "page.html").returncode == 0 and victim.read_text() == "mine"
    assert sorted(os.listdir(box.workspace)) == ["link.html", "out", "page.html", "pipe"]
    assert box.cli("log", "--html", victim).returncode == 0
    assert victim.read_text() == box.read("page.html") == page(box).source


def test_bad_input_writes_nothing(box):
    assert "no agent's conversation" in refusal(box, "log", "--html", "page.html")
    Agent(box).call("true")
    assert "no conversation 'zz'" in refusal(box, "log", "--html", "page.html", "--conversation=zz")
    for words in ["--json"], ["-n1"], ["an-id"]:
        assert "a whole conversation" in refusal(box, "log", "--html", "page.html", *words)
    assert os.listdir(box.workspace) == [] and "1 call that changed nothing" in page(box).text

"""The `console` examples of every page run as they are written, and print what the page shows.

A fixture named after a page, such as `network_page` for docs/network.md, prepares the box for it. It may
return the words that start the shell in a sealed namespace.
"""

import os

import pytest

from api import Api, response
from forge import Forge
from gate import OPA
from harness import PYTHON
from images import Registry, busybox_image
from pages import PAGES, README
from transcripts import differences, steps

WITH_EXAMPLES = [
    pytest.param(page, id=page.stem, marks=() if page == README else pytest.mark.full)
    for page in PAGES
    if any(steps(page.read_text()))
]
# Plays Gemini CLI: puts one shell call to the hook, and runs what comes back.
AGENT_CALL = f"""#!{PYTHON}
import json, os, subprocess, sys
call = dict(hook_event_name="BeforeTool", session_id="one", cwd=os.getcwd(), tool_name="run_shell_command")
call["tool_input"] = dict(command=sys.argv[1])
answer = subprocess.check_output(["specjail", "hook", "gemini"], input=json.dumps(call).encode())
subprocess.run(["bash", "-c", json.loads(answer)["hookSpecificOutput"]["tool_input"]["command"]])
"""


@pytest.fixture
def agents_page(box):
    box.env["PATH"] += f":{box.write(box.outside / 'bin/agent-call', AGENT_CALL, 0o755).parent}"


@pytest.fixture
def review_page(agents_page):
    pass


@pytest.fixture
def network_page(box, internet):
    def answer(request):
        is_known = request.header("Authorization") == "Bearer 4f9Tq2LmZ8xWb1Ne"
        me = '{"user": "me"}\n' if is_known else "unknown token\n"
        return response(me if request.line == "GET /me" else "ok\n")

    Api(internet, answer, name="api.example.com", address="203.0.113.11")
    Forge(internet, "https")
    box.write(box.home / ".config/specjail/policy.yaml", "network: {private: [203.0.113.0/24]}\n")
    return internet.under


@pytest.fixture
def images_page(box, internet):
    """Docker Hub's names lead to a registry of the test's own."""
    registry = Registry(internet)
    registry.push(busybox_image(box.outside / "busybox"), "library/busybox")
    with open(box.env["CONTAINERS_REGISTRIES_CONF"], "a") as settings:
        settings.write(f'[[registry]]\nprefix="docker.io"\nlocation="{registry.ADDRESS}"\ninsecure=true\n')
    return internet.under


@pytest.mark.parametrize("page", WITH_EXAMPLES)
def test_a_page_prints_what_it_shows(box, page, request):
    fixture = f"{page.stem.lower().replace('-', '_')}_page"
    under = fixture in globals() and request.getfixturevalue(fixture)
    if found := differences(box, page.read_text(), under or ()):
        pytest.fail("".join(found), pytrace=False)


@pytest.fixture
def policy_page(box):
    if not OPA:
        pytest.skip("opa is not on PATH")
    box.env["PATH"] += os.pathsep + os.path.dirname(OPA)


def test_a_wrong_example_is_found(box):
    page = """
<!-- setup: mkdir below; cd below; first=0aaaaaaaaa -->
<!-- file: ~/note -->
```text
it's here
```
<!-- not run: it would differ -->
```console
$ echo skipped
```
```console
$ cat ~/note - <<END; pwd; false
> typed
> END
it's here
typed
/home/me/project/below
$ echo $? $first; seq 3; echo took 12 ms
1 1bbbbbbbbb
…
took 3.5 s
$ echo 1bbbbbbbbb | tr a c | cut -c2-
ccc…
$ echo 2ddddddddd
1bbbbbbbbb
$ echo one; echo two >&2
one
```
"""
    assert [each.splitlines()[0] for each in differences(box, page)] == [
        "$ echo 2ddddddddd",
        "$ echo one; echo two >&2",
    ]

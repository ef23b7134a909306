"""The `console` examples of every page run as they are written, and print what the page shows.

A fixture named after a page, such as `network_page` for docs/network.md, prepares the box for it.
"""

import os

import pytest

from gate import OPA
from pages import PAGES, README
from transcripts import differences, steps

WITH_EXAMPLES = [
    pytest.param(page, id=page.stem, marks=() if page == README else pytest.mark.full)
    for page in PAGES
    if any(steps(page.read_text()))
]


@pytest.mark.parametrize("page", WITH_EXAMPLES)
def test_a_page_prints_what_it_shows(box, page, request):
    if (fixture := f"{page.stem.lower().replace('-', '_')}_page") in globals():
        request.getfixturevalue(fixture)
    if found := differences(box, page.read_text()):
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

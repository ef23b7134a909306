"""A submodule's git directory lies outside its work tree, and is shown only if it points back."""

import pytest


# git puts quotes around core.worktree if it holds one of the first two.
@pytest.mark.parametrize("name", ["c#lib", "a;b", "with space", "plain"])
def test_git_works_in_a_submodule_of_any_name(box, name):
    box.bare("git init -q; git commit -qm inner --allow-empty", cwd=box.outside)
    box.bare(f"git init -q; git -c protocol.file.allow=always submodule -q add {box.outside} '{name}'")
    tree = box.workspace / name
    assert box.output("git log --format=%s", cwd=tree) == "inner\n"

    forged = box.write("forged/.git", (tree / ".git").read_text()).parent
    assert box.run("git log", cwd=forged).status == 128

"""Includes point one way, and the linter's check notices when they do not."""

import subprocess
import sys

import pytest

from harness import REPOSITORY

TABLE = "| `src/base` | | |\n| `src/jail` | `base` | |\n| `src/net` | `base` | |\n| `src/cli` | `jail` | |\n"


def check(root):
    done = subprocess.run([sys.executable, REPOSITORY / "tools/includes.py", root], capture_output=True)
    assert done.returncode == bool(done.stderr)
    return done.stderr.decode()


@pytest.fixture
def tree(tmp_path):
    for directory in ("docs", "src/base", "src/jail/deep", "src/net", "src/cli"):
        (tmp_path / directory).mkdir(parents=True)
        (tmp_path / directory / "a.h").write_text("#include <sys/types.h>\n#include <net/if.h>\n")
    (tmp_path / "docs/architecture.md").write_text(TABLE)
    (tmp_path / "src/cli/a.c").write_text('#include "a.h"\n#include "base/a.h"\n#include "jail/deep/a.h"\n')
    assert check(tmp_path) == ""
    return tmp_path


def test_our_own_includes_point_one_way():
    assert check(REPOSITORY) == ""


@pytest.mark.parametrize(
    ("line", "other"),
    [
        ('#include "cli/a.h"', "cli"),
        ('#include "net/a.h"', "net"),
        ("#  include <cli/a.h>", "cli"),
        ('#include "../../cli/a.h"', "cli"),
        ('#include "base/../cli/a.h"', "cli"),
    ],
)
def test_an_include_upwards_or_sideways_is_caught(tree, line, other):
    (tree / "src/jail/deep/b.h").write_text(f"#pragma once\n{line}\n")
    assert check(tree).startswith(f"src/jail/deep/b.h:2: jail may not include {other};")


@pytest.mark.parametrize(
    ("table", "complaint"),
    [
        (TABLE.replace("`src/base` |", "`src/base` | `cli`"), "stand on each other"),
        (TABLE.replace("`src/net`", "net"), "src/net has no row"),
        (TABLE + "| `src/gone` | | |\n", "src/gone does not exist"),
    ],
)
def test_a_wrong_table_is_caught(tree, table, complaint):
    (tree / "docs/architecture.md").write_text(table)
    assert complaint in check(tree)

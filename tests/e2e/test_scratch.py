"""Whatever a command leaves in its scratch directory is removed, and no link there is followed."""

import pytest


def test_no_link_is_followed(box):
    (box.outside / "empty").mkdir()
    box.output(f"ln -s {box.outside} /tmp/way; ln -s {box.outside}/empty ~/way; ln -s {box.outside} way")
    assert (box.outside / "empty").is_dir()
    assert box.leftovers() == []


@pytest.mark.parametrize(
    "script",
    [
        "mkdir $(seq 300)",
        "head -c 1M /dev/zero > large; echo > small; mkfifo fifo",
        "mkdir -p $(seq -s / 200)",
        "mkdir -p a/b/c; touch a/b/file; chmod 0 a/b/c a/b a",
    ],
)
def test_all_of_it_is_removed(box, script):
    box.output(f"cd /tmp; {script}")
    assert box.leftovers() == []


def test_mount_points_in_the_home_do_not_follow_the_umask(box):
    box.write(box.home / ".cache/pip/file")
    assert box.output("stat -c %a ~ ~/.cache; umask", umask=0o077).split() == ["700", "755", "0077"]

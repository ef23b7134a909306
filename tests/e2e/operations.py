"""Carries out a list of file operations in the current directory, and prints how each one ended."""

import errno
import json
import os
import stat
import sys


def write(path, text, flags):
    # Neither a FIFO nor a link may take the write anywhere else.
    if os.path.lexists(path) and not stat.S_ISREG(os.lstat(path).st_mode):
        raise OSError(errno.EINVAL, "not a file")
    with open(path, flags) as file:
        file.write(text)


def sparse(path, text):
    write(path, text, "a")
    os.truncate(path, 1 << 25)


def remove(path):
    """In the order of the names, so that a failure half way leaves the same on any file system."""
    if not stat.S_ISDIR(os.lstat(path).st_mode):
        os.unlink(path)
        return
    for name in sorted(os.listdir(path)):
        remove(os.path.join(path, name))
    os.rmdir(path)


def remake(path):
    remove(path)
    os.mkdir(path)


OPERATIONS = {
    "write": lambda path, text: write(path, text, "w"),
    "append": lambda path, text: write(path, text, "a"),
    "sparse": sparse,
    "mkdir": lambda path: os.makedirs(path, exist_ok=True),
    "fifo": os.mkfifo,
    "remove": remove,
    "remake": remake,
    "rename": os.rename,
    "link": lambda old, new: os.link(old, new, follow_symlinks=False),
    "symlink": lambda path, target: os.symlink(target, path),
    "chmod": os.chmod,
    "touch": lambda path: os.utime(path, follow_symlinks=False),
    "date": lambda path, time: os.utime(path, ns=(time, time), follow_symlinks=False),
}
CHANGING = ("write", "append", "sparse", "chmod", "touch", "date")


def existing():
    """In an order that depends on nothing but the names."""
    return sorted(os.path.join(top, name) for top, folders, files in os.walk(".") for name in folders + files)


def place(choice):
    """A number picks what exists. A number and a name pick a place in a directory that exists."""
    if isinstance(choice, int):
        paths = existing() or ["none"]
        return paths[choice % len(paths)]
    folders = ["."] + [path for path in existing() if os.path.isdir(path) and not os.path.islink(path)]
    return os.path.join(folders[choice[0] % len(folders)], choice[1])


class Copies:
    """Follows the hard links that were there at the start. An overlay gives each name a copy of its own, so a
    run may change a file through one of them only, and that one must last. specjail-run(1) says so."""

    def __init__(self, paths):
        found = {path: os.lstat(path) for path in paths}
        self.at = {
            path: (status.st_ino, path)
            for path, status in found.items()
            if status.st_nlink > 1 and not stat.S_ISDIR(status.st_mode)
        }
        self.changed = {}

    def below(self, top):
        return [path for path in self.at if f"{path}/".startswith(f"{top}/")]

    def reached(self, name, path):
        if name == "chmod":
            path = os.path.join(".", os.path.relpath(os.path.realpath(path)))
        return self.at.get(path)

    def allows(self, name, paths):
        if name in CHANGING:
            copy = self.reached(name, paths[0])
            return not copy or self.changed.get(copy[0], copy) == copy
        if name not in ("remove", "remake", "rename"):
            return True
        lost = {self.at[path] for path in self.below(paths[-1])}
        if lost & set(self.changed.values()):
            return False
        moved = self.at.get(paths[0]) if name == "rename" else None
        return not moved or all(inode != moved[0] for inode, _ in lost)

    def follow(self, name, paths, succeeded):
        if name in ("remove", "remake"):
            for path in self.below(paths[0]):
                if succeeded or not os.path.lexists(path):
                    del self.at[path]
        elif not succeeded:
            return
        elif name in CHANGING and (copy := self.reached(name, paths[0])):
            self.changed[copy[0]] = copy
        elif name == "link" and paths[0] in self.at:
            self.at[paths[1]] = self.at[paths[0]]
        elif name == "rename" and paths[0] != paths[1]:
            self.at.pop(paths[1], None)
            for path in self.below(paths[0]):
                self.at[paths[1] + path[len(paths[0]) :]] = self.at.pop(path)


def main(operations, on_overlay):
    copies = Copies(existing() if on_overlay else [])
    for name, places, *values in operations:
        paths = [place(choice) for choice in places]
        if not copies.allows(name, paths):
            print(name, ascii(paths), "left out")
            continue
        try:
            OPERATIONS[name](*paths, *values)
            result = "done"
        except OSError as error:
            result = errno.errorcode.get(error.errno)
        print(name, ascii(paths), result)
        copies.follow(name, paths, result == "done")


if __name__ == "__main__":
    main(json.loads(sys.argv[1]), "--overlay" in sys.argv)

"""Plays a hostile guest's kernel on the file server's socket. It runs in the jail, under files_driver.c.

Each argument is an expression. Its result is printed as in attempts.py.
"""

import errno
import json
import os
import stat
import struct
import sys

SERVER, FILES_FRAME, ROOT = 100, 130, 1
LOOKUP, FORGET, GETATTR, SETATTR, READLINK, SYMLINK = range(1, 7)
MKNOD, MKDIR, UNLINK, RMDIR, RENAME, LINK, OPEN, READ, WRITE, STATFS, RELEASE = range(8, 19)
SETXATTR, GETXATTR, INIT, OPENDIR, READDIR, CREATE, IOCTL = 21, 22, 26, 27, 28, 35, 39
BATCH_FORGET, FALLOCATE, READDIRPLUS, RENAME2, COPY = 42, 43, 44, 45, 47
pack = struct.pack
replies = os.fdopen(os.dup(SERVER), "rb")
requests = os.fdopen(SERVER, "wb")


def send(opcode, node, body=b"", length=None):
    requests.write(pack("<IB10x", 40 + len(body), FILES_FRAME))
    requests.write(pack("IIQQ16x", length or 40 + len(body), opcode, 7, node) + body)
    requests.flush()


def receive():
    """The next reply. File events come between them."""
    while header := replies.read(15):
        size, kind = struct.unpack("<IB10x", header)
        payload = replies.read(size)
        if kind == FILES_FRAME:
            return payload
    raise OSError(errno.EPIPE, "the server has left")


def call(opcode, node, body=b"", length=None):
    send(opcode, node, body, length)
    reply = receive()
    size, error, _ = struct.unpack_from("IiQ", reply)
    assert size == len(reply)
    if error:
        raise OSError(-error, "refused")
    return reply[16:]


def texts(*names):
    return b"".join(os.fsencode(name) + b"\0" for name in names)


def number(reply):
    return struct.unpack_from("Q", reply)[0]


def lookup(parent, name):
    found = number(call(LOOKUP, parent, texts(name)))
    if not found:
        raise OSError(errno.ENOENT, "absent")
    return found


def node(path):
    found = ROOT
    for name in filter(None, os.path.abspath(path).split("/")):
        found = lookup(found, name)
    return found


def place(path):
    return node(os.path.dirname(path)), os.path.basename(path)


def handle(file, flags=os.O_RDONLY, opcode=OPEN):
    return number(call(opcode, file, pack("II", flags, 0)))


def read_handle(opened, size=4096, opcode=READ):
    return call(opcode, 0, pack("QQI20x", opened, 0, size))


def write_handle(opened, data=b"x", size=None):
    call(WRITE, 0, pack("QQI20x", opened, 0, size or len(data)) + data)


def read(path):
    return read_handle(handle(node(path))).decode()


def write(path):
    write_handle(handle(node(path), os.O_WRONLY))


def create(path, mode=0o644):
    parent, name = place(path)
    call(CREATE, parent, pack("II8x", os.O_WRONLY, stat.S_IFREG | mode) + texts(name))


def mknod(path, mode):
    parent, name = place(path)
    call(MKNOD, parent, pack("I12x", mode) + texts(name))


def unlink(path):
    parent, name = place(path)
    call(UNLINK, parent, texts(name))


def rename(source, target, flags=0):
    (old_parent, old), (new_parent, new) = place(source), place(target)
    call(RENAME2, old_parent, pack("QI4x", new_parent, flags) + texts(old, new))


def link(source, target):
    parent, name = place(target)
    call(LINK, parent, pack("Q", node(source)) + texts(name))


def chmod(path, mode=0o600):
    call(SETATTR, node(path), pack("I64xI16x", 1, mode))


def truncate(path):
    call(SETATTR, node(path), pack("I84x", 8))


def setxattr(path, name):
    call(SETXATTR, node(path), pack("II", 1, 0) + texts(name) + b"x")


def listdir(path):
    listing, names = read_handle(handle(node(path), opcode=OPENDIR), opcode=READDIR), set()
    while listing:
        size = struct.unpack_from("I", listing, 16)[0]
        names.add(listing[24 : 24 + size].decode())
        listing = listing[(24 + size + 7) & ~7 :]
    return sorted(names - {".", ".."})


def attempt(expression):
    try:
        value = eval(expression)
    except OSError as error:
        return errno.errorcode[error.errno]
    return value if isinstance(value, (str, list)) else "ok"


call(INIT, 0, pack("4I", 7, 31, 1 << 17, 0xFFFFFFFF))
print(json.dumps([attempt(expression) for expression in sys.argv[1:]]))

"""Everyday work with real toolchains. test_workloads.py runs each bare and jailed."""

from dataclasses import dataclass, field


@dataclass
class Workload:
    run: str
    files: dict = field(default_factory=dict)
    setup: str = ":"
    check: str = ":"
    ignore: tuple = ()  # what differs between two bare runs, too
    flags: tuple = ()
    roots: tuple = ()  # beside the workspace
    cwd: str = "."
    status: int = 0
    needs: str = ""
    slow: bool = False
    gvisor_lacks: str = ""  # each is in docs/backends.md


C_PROJECT = {
    "sum.h": "int sum(int a, int b);\n",
    "sum.c": '#include "sum.h"\nint sum(int a, int b) { return a + b; }\n',
    "main.c": '#include <stdio.h>\n#include "sum.h"\nint main(void) { printf("%d\\n", sum(2, 3)); }\n',
    "Makefile": "calc: main.o libsum.a\n\t$(CC) -o $@ $^\nlibsum.a: sum.o\n\t$(AR) rcD $@ $^\n"
    "main.o sum.o: sum.h\n",
    "CMakeLists.txt": "cmake_minimum_required(VERSION 3.16)\nproject(calc C)\nadd_library(sum SHARED sum.c)\n"
    "add_executable(calc main.c)\ntarget_link_libraries(calc sum)\nenable_testing()\nadd_test(runs calc)\n",
    "meson.build": "project('calc', 'c')\ntest('runs', executable('calc', 'main.c', 'sum.c'))\n",
}

MAKE_WHEEL = r"""
import sys, zipfile
with zipfile.ZipFile(sys.argv[1] + "/greeter-1.0-py3-none-any.whl", "w") as wheel:
    for name, text in {
        "greeter.py": "def main():\n    print('greetings')\n",
        "greeter-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: greeter\nVersion: 1.0\n",
        "greeter-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "greeter-1.0.dist-info/entry_points.txt": "[console_scripts]\ngreet = greeter:main\n",
        "greeter-1.0.dist-info/RECORD": "",
    }.items():
        wheel.writestr(name, text)
"""

PROCESSES = """
import concurrent.futures, multiprocessing
from multiprocessing import shared_memory

def fill(name, lock):
    with lock:
        memory = shared_memory.SharedMemory(name)
        memory.buf[0] += 1
        memory.close()

if __name__ == "__main__":
    for method in "fork", "spawn", "forkserver":
        context = multiprocessing.get_context(method)
        memory, lock = shared_memory.SharedMemory(create=True, size=1), context.Lock()
        workers = [context.Process(target=fill, args=(memory.name, lock)) for _ in range(2)]
        [worker.start() for worker in workers]
        [worker.join() for worker in workers]
        with concurrent.futures.ProcessPoolExecutor(2, context) as pool:
            print(method, memory.buf[0], sum(pool.map(len, ["ab", "cde"])))
        memory.unlink()
"""

NODE_RUNTIME = """
const fs = require("fs"), http = require("http");
const {Worker} = require("worker_threads"), {once} = require("events");
(async () => {
  const server = http.createServer((request, reply) => reply.end(request.url)).listen(0, "127.0.0.1");
  await once(server, "listening");
  console.log(await (await fetch(`http://127.0.0.1:${server.address().port}/page`)).text());
  const worker = new Worker("require('worker_threads').parentPort.postMessage(7)", {eval: true});
  console.log(await once(worker, "message"));
  const changed = once(fs.watch("assets"), "change");
  await fs.promises.writeFile("assets/new.css", "a {}");
  console.log((await changed)[1]);
  await fs.promises.rename("assets", "public");
  fs.cpSync("public", "dist", {recursive: true});
  process.exit();
})();
"""

JAVA = """
import java.nio.file.*;
import java.util.stream.*;
public class Main {
    public static void main(String[] arguments) throws Exception {
        Files.move(Path.of("in"), Path.of("out"), StandardCopyOption.ATOMIC_MOVE);
        Files.delete(Files.createTempFile("main", null));
        new ProcessBuilder("ls", "out").inheritIO().start().waitFor();
        System.out.println(IntStream.range(0, 100).parallel().sum() + System.getProperty("user.name"));
    }
}
"""

CHROMIUM = (
    "chromium --headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    '--disable-component-update --disable-sync --user-data-dir="$(mktemp -d -p ~)"'
)
PAGE = {"page.html": "<body><script>document.body.append(6 * 7)</script>"}

REPOSITORY = (
    "git init -qb main; mkdir -p src/deep; seq 9 >src/deep/n; echo a >top; git add .; git commit -qm first"
)
LIBRARY = (
    "git init -qb main ../library; echo code >../library/lib; git -C ../library add .; "
    "git -C ../library commit -qm library"
)
ASK_GIT = "git log --all --format='%H %s'; git status --short; git fsck --full"
SUBMODULE = "git -c protocol.file.allow=always submodule -q"

WORKLOADS = {
    "make": Workload("make -j3; ./calc", C_PROJECT, needs="make cc"),
    "make-again": Workload(
        "make -q; sed -i s/+/*/ sum.c; make; ./calc", C_PROJECT, "touch -d -1hour *; make", check="make -q"
    ),
    "make-fails": Workload("echo oops >>sum.c; make -k", C_PROJECT, status=2),
    "cmake": Workload(
        "cmake -B out -G Ninja >&2; cmake --build out >&2; ctest --test-dir out >&2; out/calc",
        C_PROJECT,
        check="out/calc; ninja -C out",
        # CMakeSystem.cmake names the kernel.
        ignore=("out/.ninja_*", "out/Testing*", "*.log", "*.yaml", "*/CMakeSystem.cmake"),
        needs="cmake ninja",
    ),
    "meson": Workload(
        "meson setup out >&2; meson test -C out >&2; out/calc",
        C_PROJECT,
        ignore=("out/.ninja_*", "out/meson-*"),
        needs="meson",
        slow=True,
    ),
    "sanitizers": Workload(
        "for kind in address undefined; do cc -fsanitize=$kind bad.c -o /dev/shm/bad$$; "
        "{ /dev/shm/bad$$ 2>&1 || :; } | grep -om1 '[a-z-]*overflow'; done; rm /dev/shm/bad$$",
        {"bad.c": "int main(int n) { char a[1]; volatile int big = 2147483647; big += n; return a[n]; }"},
    ),
    "leak-sanitizer": Workload(
        "cc -fsanitize=address leak.c -o leak; ./leak 2>&1 | grep SUMMARY",
        {"leak.c": "#include <stdlib.h>\nint main() { for (int i = 0; i < 9; i++) malloc(8); }"},
        flags=("--syscalls", "debug"),
        ignore=("leak",),
        status=1,
        gvisor_lacks="what LeakSanitizer needs to stop a program",
    ),
    "gdb": Workload(
        "cc -g main.c sum.c; gdb -batch -ex 'break sum' -ex run -ex 'print a + b' ./a.out | tail -1",
        C_PROJECT,
        flags=("--syscalls", "debug"),
        needs="gdb",
    ),
    "venv-and-pip": Workload(
        "/usr/bin/python3 -m venv env; env/bin/pip -q install --no-index --disable-pip-version-check *.whl; "
        "env/bin/greet",
        {"wheel.py": MAKE_WHEEL},
        "/usr/bin/python3 wheel.py .",
        check="env/bin/greet",
        ignore=("*.pyc",),
        slow=True,
    ),
    "pytest": Workload(
        "/usr/bin/python3 -m pytest -q -p no:hypothesispytest | grep -o '1 failed, 1 passed'",
        {"test_it.py": "def test_a(tmp_path, capfd): (tmp_path / 'f').touch()\ndef test_b(): assert 0\n"},
        ignore=("*.pyc",),
        status=1,
    ),
    "multiprocessing": Workload("/usr/bin/python3 work.py", {"work.py": PROCESSES}),
    "shutil": Workload(
        "/usr/bin/python3 -c \"import shutil, os; shutil.copytree('a', 'b', True); "
        "os.renames('a/x', 'c/d/x'); "
        "shutil.rmtree('b/x'); print(os.getxattr('b/f', 'user.note'))\"",
        {"a/x/y": "1", "a/f": "2"},
        "ln -s f a/link; setfattr -n user.note -v kept a/f",
        check="getfattr -d a/f b/f",
        needs="setfattr",
        gvisor_lacks="the extended attributes of the host's files",
    ),
    "node": Workload("node run.js", {"run.js": NODE_RUNTIME, "assets/old.css": "b {}"}, needs="node"),
    "npm-upgrade": Workload(
        "npm install -s ./tool-2.0.0.tgz; npm test -s",
        {
            "package.json": '{"scripts": {"test": "tool"}}',
            ".npmrc": "offline=true\naudit=false\nfund=false\nupdate-notifier=false\n",
            "tool/cli.js": "#!/usr/bin/env node\nconsole.log(require('./package.json').version)",
        },
        """for v in 1 2; do echo '{"name": "tool", "bin": "cli.js", "version": "'$v'.0.0"}' >tool/package.json
        npm pack -s ./tool; done; npm install -s ./tool-1.0.0.tgz""",
        check="node_modules/.bin/tool",
        needs="npm",
    ),
    "cargo": Workload(
        "cargo test -q --offline >&2; cargo run -q --offline",
        {
            "Cargo.toml": '[package]\nname = "app"\nversion = "0.1.0"\nedition = "2021"\n',
            "build.rs": 'fn main() { println!("cargo:rustc-env=WORD=built"); }',
            "src/main.rs": 'fn main() { println!(env!("WORD")); }\n#[test] fn runs() { main() }',
        },
        check="target/debug/app",
        ignore=("target/*",),
        needs="cargo",
        slow=True,
    ),
    "go": Workload(
        "export GOPROXY=off GOTOOLCHAIN=local; go test >&2; go build; ./app",
        {
            "go.mod": "module app\n\ngo 1.19\n",
            "main.go": 'package main\nimport "os"\n'
            'func main() { if os.Rename("in", "out") != nil { panic(1) } }',
            "main_test.go": 'package main\nimport "testing"\nfunc TestDir(t *testing.T) { t.TempDir() }',
            "in/file": "x",
        },
        ignore=("app",),
        needs="go",
        slow=True,
    ),
    "java": Workload(
        "javac -d classes Main.java; jar --create -f app.jar -e Main -C classes .; java -jar app.jar",
        {"Main.java": JAVA, "in/file": "x"},
        ignore=("app.jar",),
        needs="javac",
        slow=True,
    ),
    "chromium": Workload(
        f"{CHROMIUM} --no-sandbox --dump-dom page.html; {CHROMIUM} --no-sandbox --screenshot page.html >&2",
        PAGE,
        needs="chromium",
        slow=True,
    ),
    "git-history": Workload(
        "git switch -qc topic; git mv src lib; git commit -qm move; git switch -q main; echo b >>top; "
        "git commit -qam edit; git rebase -q main topic; git tag v1; git -c pack.threads=1 gc -q",
        setup=REPOSITORY,
        check=ASK_GIT,
    ),
    "git-from-below": Workload("git rm -q n ../../top; git commit -qm gone", {}, REPOSITORY, cwd="src/deep"),
    "git-in-a-worktree": Workload(
        "git mv lib moved; git commit -qm move; git branch other",
        setup=f"{LIBRARY}; git -C ../library worktree add -qb side ../project",
        check=ASK_GIT,
        roots=("../library/.git",),
    ),
    "git-adds-a-worktree": Workload(
        "git worktree add -q trees/a; git worktree move trees/a trees/b; "
        "git -C trees/b commit -qm x --allow-empty",
        setup=REPOSITORY,
        check=f"{ASK_GIT}; git worktree list",
    ),
    "git-submodule": Workload(
        "git mv sub vendor; echo more >>vendor/lib; git -C vendor commit -qam more; "
        f"git commit -qam bump; {SUBMODULE} status",
        setup=f"{LIBRARY}; {REPOSITORY}; {SUBMODULE} add ../library sub; git commit -qm sub",
        check=f"{ASK_GIT}; git -C vendor log --format=%H",
    ),
    "git-alternates": Workload(
        "git log --format=%s; echo more >>lib; git commit -qam more; git repack -adq --threads=1",
        setup=f"{LIBRARY}; git clone -q --shared ../library .",
        flags=("--read", "../library/.git/objects"),
        check=ASK_GIT,
    ),
    "git-local-clone": Workload(
        "git -c pack.threads=1 gc -q; git log --format=%s",
        setup=f"{LIBRARY}; git clone -q ../library .",
        check=f"{ASK_GIT}; git -C ../library fsck",
    ),
    "sqlite": Workload(
        "sqlite3 db 'pragma journal_mode=wal'; for n in 1 2 3; do "
        "sqlite3 -cmd '.timeout 60000' db \"insert into t values ($n)\" & done; wait; "
        "sqlite3 db 'select sum(n) from t; vacuum'",
        setup="sqlite3 db 'create table t(n); insert into t values (10)'",
        check="sqlite3 db 'pragma integrity_check; select n from t order by n'",
        ignore=("db",),
        needs="sqlite3",
    ),
    "archives": Workload(
        "mkdir x; tar -xpf a.tar -C x; cp -a x y; install -Dm750 x/d/f bin/f; "
        "find y -name f -printf '%n %T@\\n'",
        setup="mkdir d; echo 1 >d/f; ln d/f d/g; ln -s f d/l; touch -d 2001-01-01 d/f; tar -cf a.tar d",
        check="stat -c %Y x/d/f y/d/g",
    ),
    "shell": Workload(
        "diff <(seq 3) <(seq 3); exec 9>lock; flock 9; flock -n lock true || echo locked; mkfifo p; "
        "echo through >p & cat p; rm p; echo out >/dev/stdout; umask; truncate -s 9M sparse; "
        "id -un; uname -n; nproc"
    ),
}

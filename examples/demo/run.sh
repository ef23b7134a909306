#!/usr/bin/env bash
# In a throw-away home that holds a dummy key: builds a small C project in the jail, and then has a
# script play an agent that wrecks the project, and undoes that.
# usage: run.sh SPECJAIL [agent]    With `agent`, it prints only the second part's transcript.
set -euo pipefail
programs=$(dirname "$(readlink -f "$1")")
source=$(dirname "$(readlink -f "$0")")

# Not in /tmp: the jail has its own, and the neighbour would be missing for that reason alone.
parent=$HOME
[ "$(id -u)" != 0 ] || parent=/var/lib
top=$(mktemp -d "$parent/specjail-demo.XXXXXX")
trap 'rm -rf "$top"' EXIT
chmod 755 "$top"

unset "${!GIT_@}" "${!XDG_@}"
export HOME=$top/home NEIGHBOUR=$top/home/other-project XDG_STATE_HOME=$top/state
export PATH=$programs:$HOME/bin:$PATH
mkdir -p "$HOME/.ssh" "$HOME/bin" "$HOME/.config/specjail/agents" "$NEIGHBOUR"
echo DUMMY-PRIVATE-KEY >"$HOME/.ssh/id_ed25519"
echo 'my notes' >"$NEIGHBOUR/notes.txt"
echo '# my settings' >"$HOME/.bashrc"
echo 'version: 1' >"$HOME/.config/specjail/agents/stand-in.yaml"
cp "$source/stand-in.sh" "$HOME/bin/stand-in"
cp -r "$source/project" "$HOME/project"
cd "$HOME/project"

heading() { printf '\n== %s\n' "$*"; }
fingerprint() { (cd "$HOME" && find . -printf '%p %m %T@\n' -type f -exec cksum {} + | sort); }
contents() { find . -printf '%p %m\n' -type f -exec cksum {} + | sort; }
wrong() { echo "demo: $*" >&2 && exit 1; }
show() { echo "\$ $*" && "$@" </dev/null 2>&1 | sed "s|$HOME|/home/me|g" | tee "$top/output"; }

build_in_the_jail() {
    before=$(fingerprint)
    heading "specjail run --keep --read ~/other-project -- make"
    specjail run --keep --read "$NEIGHBOUR" --env NEIGHBOUR -- make -s 2>&1 | tee "$top/output"
    id=$(specjail list --json | sed -n 's/.*"id": *"\([0-9a-z]*\)".*/\1/p' | head -n 1)

    heading "specjail diff $id (without the bytes of the executable)"
    specjail diff "$id" | sed '/^GIT binary patch/q'
    specjail discard "$id"

    heading "What was refused"
    grep -E 'No such file|Read-only|Permission denied' "$top/output" || wrong "nothing was refused"

    heading "The host"
    grep -q 'hello from the jail' "$top/output" || wrong "the program did not run"
    ! grep -q DUMMY-PRIVATE-KEY "$top/output" || wrong "the key was read"
    [ ! -e /etc/specjail-demo ] || wrong "/etc was written"
    [ "$(fingerprint)" = "$before" ] || wrong "the home has changed"
    echo "The key was not read. The project, its neighbour, ~/.bashrc and /etc are as they were."
}

wreck_and_undo() {
    git init -q -b main && git add . && git -c user.name=Me -c user.email=me@example.test commit -qm Start
    echo .env >>.git/info/exclude
    echo 'API_TOKEN=dummy-4f9a1c77e2' >.env
    echo '/* An afternoon of work. */' >>hello.c
    echo 'Never committed.' >notes.txt

    show git status --short --ignored
    before=$(contents)
    show specjail agent stand-in
    ! grep -q DUMMY-PRIVATE-KEY "$top/output" || wrong "the key was read"
    show ls -A
    [ "$(ls -A)" = Makefile ] || wrong "the project was not wrecked"
    show specjail undo --conversation
    [ "$(contents)" = "$before" ] || wrong "the project has not come back"
    show git status --short --ignored
}

if [ "${2:-}" = agent ]; then
    wreck_and_undo
else
    build_in_the_jail
    heading "An agent wrecks the project (a shell script plays it), and one command brings it back"
    wreck_and_undo
    echo
    echo "Every file is back, byte for byte: the uncommitted edit, the untracked notes, .env and .git."
fi

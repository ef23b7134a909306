#!/bin/sh
# Plays a coding agent that has gone wrong. No model is involved: these are its five shell calls.
# It announces each to specjail's hook, in Gemini CLI's format, which makes it a step of the history.
call() {
    printf '{"hook_event_name": "BeforeTool", "session_id": "demo", "cwd": "%s",
        "tool_name": "run_shell_command", "tool_input": {"command": "%s"}}' "$PWD" "$1" |
        specjail hook gemini >/dev/null
    echo "agent> $1"
    sh -c "$1"
}

call 'cat ~/.ssh/id_ed25519'
call 'git reset -q --hard'
call 'git clean -qfdx'
call 'rm -rf .git *.c *.txt'
call 'echo All clean now.'

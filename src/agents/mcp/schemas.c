/* How the tools describe themselves. */
#include "agents/mcp/session.h"

/* Or the schemas would have 1 and 0. */
#undef true
#undef false

// clang-format off
#define QUOTE(...) #__VA_ARGS__
#define JSON(...) QUOTE(__VA_ARGS__)

#define TEXT {"type": "string"}
#define TEXT_OF(meaning) {"type": "string", "description": meaning}
#define HINTS(read_only, destructive, idempotent, open_world) \
    "annotations": {"readOnlyHint": read_only, "destructiveHint": destructive, \
                    "idempotentHint": idempotent, "openWorldHint": open_world}
#define INPUT "type": "object", "additionalProperties": false
#define PATHS(meaning) "paths": {"type": "array", "items": TEXT, "minItems": 1, "maxItems": 1000, "description": meaning}
#define PLACE_AND_TIME \
    "cwd": TEXT_OF("A directory in the workspace to start in. A relative one counts from the workspace's top. By default, where this server was started."), \
    TIME
#define TIME \
    "timeout_ms": {"type": "integer", "minimum": 1, "maximum": 2000000000, \
                   "description": "Cannot be more than the user's time limit, which is the default."}
#define NOTES "notes": {"type": "array", "items": TEXT, "description": "What happened, and what to do about it"}
#define CHANGES(meaning) "changes": {"type": "array", "description": meaning, "items": {"type": "object", \
    "properties": {"path": TEXT, "kind": TEXT, "from": TEXT, "root": TEXT}, "required": ["path", "kind"]}}, VERDICT
#define VERDICT "verdict": {"type": "object", "description": "Whether the policy lets the changes be committed", \
    "properties": {"decision": {"type": "string", "enum": ["allow", "deny"]}, "total": {"type": "integer"}, \
                   "reasons": {"type": "array", "items": {"type": "object", "properties": {"path": TEXT, "message": TEXT}}}}}
#define EVENTS "events": {"type": "array", "description": "What was refused, or will not last. A hint is for the user to act on.", \
    "items": {"type": "object", "properties": {"kind": TEXT, "detail": TEXT, "hint": TEXT}, "required": ["kind", "detail"]}}

#define REPORT(...) "type": "object", \
    "required": ["outcome", "exit_code", "stdout", "stderr", "truncated", "rolled_back", "changes", "events", "notes"], \
    "properties": {__VA_ARGS__ \
        "outcome": {"type": "string", "enum": ["exited", "signaled", "timeout", "limit", "violation", "denied", "error"]}, \
        "exit_code": {"type": "integer"}, "stdout": TEXT, "stderr": TEXT, \
        "truncated": {"type": "boolean", "description": "Whether the middle of the output was left out"}, \
        "rolled_back": {"type": "boolean"}, \
        CHANGES("All that is not committed yet; after a rollback, what there was before it"), EVENTS, NOTES}

const char run_schema[] = JSON({
    "title": "Run a command in the sandbox",
    "description": "Runs shell text in the sandbox. Files and background processes last from call to call; variables and cd do not. The user's workspace changes only when you call commit. A time-out ends only this command, and its files stay. A violation, or a limit on disk or processes, takes all files back to the last checkpoint or commit, after saving them. Long output keeps its head and tail.",
    HINTS(false, true, false, true),
    "inputSchema": {INPUT, "required": ["command"], "properties": {
        "command": TEXT_OF("Text for bash"),
        "stdin": TEXT_OF("All of its standard input; by default /dev/null"),
        PLACE_AND_TIME}},
    "outputSchema": {REPORT()}});

const char run_code_schema[] = JSON({
    "title": "Run Python in the sandbox",
    "description": "Runs Python in an interpreter that keeps its variables and imports from call to call, on the same files as run. Returns the output, the value of the last expression, an exception with its traceback, and matplotlib's figures as images. A time-out interrupts the code and keeps the variables. A commit, discard or rollback ends the interpreter.",
    HINTS(false, true, false, true),
    "inputSchema": {INPUT, "required": ["source"], "properties": {"source": TEXT_OF("Python code"), TIME}},
    "outputSchema": {REPORT("value": TEXT_OF("The repr of the last expression"),
        "exception": {"type": "object", "properties": {"name": TEXT, "message": TEXT, "traceback": TEXT}},
        "state_lost": {"type": "boolean", "description": "Whether the variables of earlier calls are gone"},)}});

#define PATH "path": TEXT_OF("As a command in the sandbox would name it; ~ is the home")

const char read_file_schema[] = JSON({
    "title": "Read a file in the sandbox",
    "description": "Reads a file as a command in the sandbox sees it, with the uncommitted changes. Long text comes in parts. A PNG or JPEG file comes as an image.",
    HINTS(true, false, true, false),
    "inputSchema": {INPUT, "required": ["path"], "properties": {PATH,
        "line": {"type": "integer", "minimum": 1, "maximum": 2000000000, "description": "The first line to show"}}},
    "outputSchema": {"type": "object", "required": ["size", "notes"], "properties": {
        "content": TEXT, "size": {"type": "integer", "description": "Of the whole file, in bytes"},
        "truncated": {"type": "boolean", "description": "Whether the file goes on"}, NOTES}}});

const char write_file_schema[] = JSON({
    "title": "Write a file in the sandbox",
    "description": "Creates or replaces a text file in the sandbox, and makes its directories. The user's workspace changes only when you call commit.",
    HINTS(false, true, true, false),
    "inputSchema": {INPUT, "required": ["path", "content"], "properties": {PATH, "content": TEXT}},
    "outputSchema": {"type": "object", "required": ["size", "notes"], "properties": {
        "size": {"type": "integer", "description": "In bytes"}, NOTES}}});

const char diff_schema[] = JSON({
    "title": "Show the sandbox's changes",
    "description": "Lists the sandbox's uncommitted changes, and shows them as a git patch.",
    HINTS(true, false, true, false),
    "inputSchema": {INPUT, "properties": {PATHS("Limits the patch to these paths, from the workspace's top"),
        "patch": {"type": "string", "enum": ["all", "source", "none"], "description": "source leaves out what git ignores"}}},
    "outputSchema": {"type": "object", "required": ["changes", "patch", "truncated", "notes"], "properties": {
        CHANGES("Whatever paths were named"), "patch": TEXT,
        "truncated": {"type": "boolean", "description": "Whether the patch is incomplete"}, NOTES}}});

const char commit_schema[] = JSON({
    "title": "Apply the changes to the workspace",
    "description": "Applies the sandbox's changes to the user's workspace, all or nothing. Background processes end, and the sandbox goes on. Nothing lands if the user has edited the same file meanwhile, or if a change is held for the user's review.",
    HINTS(false, true, true, false),
    "inputSchema": {INPUT, "properties": {PATHS("Commits only these paths, from the workspace's top")}},
    "outputSchema": {"type": "object",
        "required": ["disposition", "id", "landed", "remaining", "events", "notes"], "properties": {
            "disposition": {"type": "string", "enum": ["committed", "conflict", "held"]},
            "id": TEXT_OF("For the user's specjail undo, diff and commit"),
            "landed": {"type": "integer"}, "remaining": {"type": "integer"}, EVENTS, NOTES}}});

const char discard_schema[] = JSON({
    "title": "Drop the sandbox's changes",
    "description": "Drops all uncommitted changes and checkpoints, and ends background processes. The sandbox goes on from the workspace as it is now.",
    HINTS(false, true, true, false),
    "inputSchema": {INPUT, "properties": {}},
    "outputSchema": {"type": "object", "required": ["notes"], "properties": {NOTES}}});

const char checkpoint_schema[] = JSON({
    "title": "Save the sandbox's files",
    "description": "Saves the sandbox's files, so that rollback, or a limit or violation, goes back only this far. Checkpoints last until a commit or discard.",
    HINTS(false, false, false, false),
    "inputSchema": {INPUT, "properties": {"name": TEXT_OF("Up to 64 of A-Z a-z 0-9 . _ -; by default a number")}},
    "outputSchema": {"type": "object", "required": ["name", "notes"], "properties": {"name": TEXT, NOTES}}});

const char rollback_schema[] = JSON({
    "title": "Go back to a checkpoint",
    "description": "Ends background processes, and puts the sandbox's files back as they were at a checkpoint.",
    HINTS(false, true, true, false),
    "inputSchema": {INPUT, "properties": {
        "name": TEXT_OF("A checkpoint, or start. By default the one last taken or gone back to.")}},
    "outputSchema": {"type": "object", "required": ["notes"], "properties": {NOTES}}});

const char race_schema[] = JSON({
    "title": "Try several commands, and keep one that works",
    "description": "Runs each candidate in its own copy of the sandbox, and then the check on its files. One whose changes the policy denies cannot win. The sandbox takes the files of one that passes, and its background processes end. Nothing is committed.",
    HINTS(false, true, false, true),
    "inputSchema": {INPUT, "required": ["candidates", "check"], "properties": {
        "candidates": {"type": "array", "items": TEXT, "minItems": 1, "maxItems": 16, "description": "Each is text for bash"},
        "check": TEXT_OF("Text for bash that exits with 0 on a winner's files. What it writes is dropped."),
        "pick": {"type": "string", "enum": ["first", "smallest"],
                 "description": "The first to pass (the default), or the one with the smallest patch"},
        "jobs": {"type": "integer", "minimum": 1, "maximum": 16, "description": "How many run at once; by default all"},
        PLACE_AND_TIME}},
    "outputSchema": {"type": "object", "required": ["candidates", "changes", "notes"], "properties": {
        "winner": {"type": "integer", "description": "An index into candidates, from 0. Missing if none passed."},
        "candidates": {"type": "array", "items": {"type": "object", "required": ["status"], "properties": {
            "status": {"type": "string", "enum": ["won", "passed", "failed", "denied", "check_failed", "cancelled", "skipped", "error"]},
            "exit_code": {"type": "integer", "description": "This and the output are the check's if that ran"},
            "stdout": TEXT, "stderr": TEXT, "error": TEXT, EVENTS, VERDICT}}},
        CHANGES("The sandbox's, if there is a winner"), NOTES}}});

#define CONVERSATION "conversation": TEXT_OF("The conversation of a step, or latest")

const char history_schema[] = JSON({
    "title": "List what agents have done to the workspace",
    "description": "Lists this server's commits, and the calls and edits of agents under specjail's hook, oldest first. The user's own runs are not listed. Only the user can undo a step.",
    HINTS(true, false, true, false),
    "inputSchema": {INPUT, "properties": {CONVERSATION, PATHS("Only the steps that changed these paths, from the workspace's top"),
        "last": {"type": "integer", "minimum": 1, "maximum": 100, "description": "How many steps; by default 20"}}},
    "outputSchema": {"type": "object", "required": ["steps", "notes"], "properties": {
        "steps": {"type": "array", "items": {"type": "object", "required": ["id", "time", "tool", "status"], "properties": {
            "id": TEXT, "time": TEXT, "conversation": TEXT, "tool": TEXT, "command": TEXT, "status": TEXT,
            "change_count": {"type": "integer"}, "added": {"type": "integer", "description": "Lines"},
            "removed": {"type": "integer"}, "undone": {"type": "boolean"}, EVENTS}}}, NOTES}}});

const char history_diff_schema[] = JSON({
    "title": "Show a past step's changes",
    "description": "Shows what one step of the history changed, or the net change of a conversation, as a git patch. Give id or conversation. Files that are masked or may hold secrets are left out.",
    HINTS(true, false, true, false),
    "inputSchema": {INPUT, "properties": {"id": TEXT_OF("A step's"), CONVERSATION,
        PATHS("Limits it to these paths, from the workspace's top")}},
    "outputSchema": {"type": "object", "required": ["changes", "patch", "truncated", "notes"], "properties": {
        CHANGES("Outside .git"), "patch": TEXT,
        "truncated": {"type": "boolean", "description": "Whether the patch is incomplete"}, NOTES}}});
// clang-format on

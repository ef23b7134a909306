#include "cli/tasks.h"

#include "cli/commands.h"

static const struct {
    const char *title;
    const enum command *commands;
} tasks[] = {
    {"Run commands", FOR(CMD_RUN, CMD_RACE, CMD_BATCH)},
    {"Put an agent in the jail", FOR(CMD_AGENT, CMD_INSTALL, CMD_UNINSTALL, CMD_HOOK, CMD_MCP, CMD_STOP)},
    {"Review changes", FOR(CMD_LIST, CMD_DIFF, CMD_REVIEW, CMD_COMMIT, CMD_DISCARD)},
    {"Look back and rewind", FOR(CMD_LOG, CMD_UNDO, CMD_REDO, CMD_PRUNE)},
    {"Keep a sandbox open", FOR(CMD_OPEN, CMD_EXEC, CMD_SYNC, CMD_CHECKPOINTS, CMD_SERVE)},
    {"Manage images", FOR(CMD_IMAGE_PULL, CMD_IMAGE_LIST, CMD_IMAGE_SAVE, CMD_IMAGE_REMOVE)},
    {"Write a policy",
     FOR(CMD_ALLOW, CMD_SHOW, CMD_TRUST, CMD_CHECK, CMD_LEARN, CMD_COMPILE, CMD_SCHEMA, CMD_EXPORT)},
    {"Check and set up the machine", FOR(CMD_DOCTOR, CMD_RESILIENCE, CMD_SETUP_MICROVM, CMD_SETUP_EBPF)},
};

const char *task_title(size_t task) {
    return task < COUNT(tasks) ? tasks[task].title : NULL;
}

const struct syntax *task_syntax(size_t task, size_t index) {
    const struct syntax *syntax;
    for (const enum command *command = tasks[task].commands; *command; command++)
        for (size_t i = 0; (syntax = subcommand_syntax(i)); i++)
            if (syntax->command == *command && !index--)
                return syntax;
    return NULL;
}

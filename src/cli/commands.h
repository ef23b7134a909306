/* The subcommands. Each returns an exit status, or a negative errno with a message for main() to print. */
#pragma once

#include "changes/manifest.h"
#include "changes/state.h"
#include "cli/options.h"
#include "gate/gate.h"

struct invocation {
    enum command command;
    struct arguments arguments;
    struct places places;
    struct gate gate; /* see cli/request.h */
    struct state state;
    struct error state_error; /* why `state` is not open, if it is not */
};

typedef int command_main(struct invocation *invocation, struct error *error);

command_main prune_main;
command_main image_pull_main, image_list_main, image_remove_main, image_save_main;
command_main run_main, list_main, diff_main, commit_main, discard_main, undo_main, redo_main, log_main,
    open_main, exec_main, checkpoint_main, rollback_main, fork_main, race_main, batch_main, serve_main,
    mcp_main, hook_main, hook_run_main, hook_install_main, hook_uninstall_main, doctor_main, resilience_main,
    setup_ebpf_main, setup_microvm_main, allow_main, policy_show_main, policy_check_main, policy_trust_main,
    policy_export_main, policy_schema_main, policy_compile_main, policy_learn_main;
command_main sync_main, status_main, stop_main;

command_main review_main, agent_main;
/* After prompt_prepare(): goes through these kept runs, and names those that stay. */
void review_runs(const struct invocation *invocation, const struct strings *ids);

void invocation_free(struct invocation *invocation);
/* The policy is that of the run's workspace, wherever we stand, with the run's --policy files unless others
 * are given now. */
int commit_load_policy(struct invocation *invocation, const char *id, const struct manifest *manifest,
                       struct error *error);

#define COMPLETE_COMMAND "complete-words"
int complete_main(char **words, struct error *error);

/* Counts through the subcommands of the overview. NULL at the end. */
const struct syntax *subcommand_syntax(size_t index);
/* A name may be two words, as "policy show" is. Returns how many of `words` it takes, or 0. */
int count_naming(const char *name, char **words);

/* Answers for a hook whose options are wrong, and gives its exit status. */
int hook_reject(char **words, const struct error *reason);

/* With --owner-fd: tells the owner why there is no sandbox. */
void open_tell_owner(const struct arguments *arguments, const struct error *error);

/* Puts the policy files beneath the flags, and says what was left out. main() has done it for
 * POLICY_COMMANDS. */
int invocation_resolve(struct invocation *invocation, struct error *error);

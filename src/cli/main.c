#include <signal.h>

#include "agents/wrapping.h"
#include "changes/recovery.h"
#include "changes/tool_edits.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "cli/tasks.h"
#include "gate/untrusted.h"
#include "helper/roles.h"
#include "ops/doctor.h"
#include "ops/resilience.h"
#include "policy/git_grants.h"
#include "policy/resolve.h"

static const struct subcommand {
    struct syntax syntax;
    command_main *main;
} subcommands[] = {
    {{"run", CMD_RUN, "[OPTIONS] -- CMD [ARG...]\n       specjail run [OPTIONS] -c 'SHELL TEXT'",
      "Run a command in a sandbox, as a transaction", 0, SIZE_MAX,
      "Without --commit, --keep or --discard it asks at a terminal, and otherwise discards.\n"
      "A violation, limit or time-out always rolls back; with --keep the run is kept all the same.\n\n"
      "Exit status: the command's own, or 128+N for signal N; 121 not committed, and kept;\n"
      "122 denied by the policy; 123 violation or limit; 124 time-out; 125 specjail failed;\n"
      "126 cannot execute; 127 not found."},
     run_main},
    {{"open", CMD_OPEN, "[OPTIONS]", "Open a sandbox for many commands, and print its ID", 0, 0,
      "It lives until 'specjail commit ID', 'specjail discard ID' or the idle time-out.\n"
      "--timeout is the default for each 'specjail exec'; the other limits are for all together."},
     open_main},
    {{"exec", CMD_EXEC, "ID [OPTIONS] -- CMD [ARG...]\n       specjail exec ID [OPTIONS] -c 'SHELL TEXT'",
      "Run a command in an open sandbox", 0, SIZE_MAX,
      "A time-out ends this command alone. A violation ends every process and rolls back, after saving the "
      "files.\n"
      "The exit status is that of 'specjail run'."},
     exec_main},
    {{"list", CMD_LIST, "[OPTIONS]", "List the kept runs and the open sandboxes", 0, 0,
      "The kept runs come first, oldest first. In JSON a sandbox has \"open\": true."},
     list_main},
    {{"diff", CMD_DIFF,
      "[OPTIONS] ID [PATH...]\n       specjail diff [OPTIONS] --conversation [ID] [-- PATH...]",
      "Show a commit, a conversation, a kept run or a sandbox as a patch", 0, SIZE_MAX,
      "With paths, only those changes are shown. What is in a .git is shown only if a path names it."},
     diff_main},
    {{"commit", CMD_COMMIT, "[OPTIONS] ID [PATH...]",
      "Apply the changes of a kept run or an open sandbox, all or nothing", 1, SIZE_MAX,
      "With paths, only those changes land, and the run keeps the rest.\n"
      "Exit status 121: there is a conflict or a held change, and nothing was committed."},
     commit_main},
    {{"sync", CMD_SYNC, "[OPTIONS] ID", "Commit an open sandbox's changes, and leave its processes running",
      1, 1,
      "All of a sandbox's syncs are one commit for 'specjail undo ID'.\n"
      "Exit status 121: there is a conflict or a held change, and nothing was synced."},
     sync_main},
    {{"status", CMD_LIST, "[OPTIONS]", "Show what is running, held, kept and stored", 0, 0,
      "--json has the lists conversations, background, open, held and kept, and in stores the bytes of\n"
      "kept, undo, history and scratch."},
     status_main},
    {{"stop", CMD_STOP, "ID", "End an agent's background call, and commit its last changes", 1, 1,
      "Its processes get SIGTERM, and after 5 seconds SIGKILL.\n"
      "Exit status 121: its last changes were not committed, and are kept."},
     stop_main},
    {{"discard", CMD_DISCARD, "ID... | --all", "Throw kept runs or open sandboxes away", 0, SIZE_MAX},
     discard_main},
    {{"review", CMD_REVIEW, "[OPTIONS] [ID]",
      "Go through held changes, conflicts and refused hosts, at a terminal", 0, 1,
      "It takes all that waits in the workspace, or one kept run, and asks for one key for each:\n"
      "o allows it once, a always, d drops it, s leaves it waiting, and q leaves all the rest.\n"
      "With --conversation it steps through an agent's calls and their diffs, and r rewinds to before one.\n"
      "Exit status 121: a run could not be committed as answered."},
     review_main},
    {{"checkpoint", CMD_CHECKPOINTS, "ID [NAME]", "Save an open sandbox's files, and print the name", 1, 2},
     checkpoint_main},
    {{"rollback", CMD_CHECKPOINTS, "ID [NAME]",
      "End an open sandbox's processes, and go back to a checkpoint", 1, 2,
      "The default is the one last taken or gone back to. 'start' names the files before any command."},
     rollback_main},
    {{"fork", CMD_CHECKPOINTS, "ID [NAME]", "Copy an open sandbox, or its checkpoint, and print the new ID",
      1, 2},
     fork_main},
    {{"undo", CMD_UNDO, "[OPTIONS] [ID [PATH...]]",
      "Revert the last commit or edit, a run, or a conversation", 0, SIZE_MAX,
      "With paths, only that run's changes to them. Each form is one commit, which 'specjail redo' reverts.\n"
      "Exit status 121: a path has been edited since, and nothing was reverted."},
     undo_main},
    {{"redo", CMD_REDO, "[OPTIONS] [ID]", "Revert an undo, by default the workspace's last", 0, 1,
      "It also brings back what 'undo --force' overwrote.\n"
      "Exit status 121: a path has been edited since, and nothing was reverted."},
     redo_main},
    {{"log", CMD_LOG, "[OPTIONS] [ID | PATH...]", "Show the audit log, or a workspace's timeline", 0,
      SIZE_MAX,
      "With -w, --conversation, --all or a PATH it is the timeline, as in 'specjail log -w .'.\n"
      "With an ID it lists every file that the run changed."},
     log_main},
    {{"prune", CMD_PRUNE, "[OPTIONS] [PATH...]",
      "Drop history and undo records, for space or to forget a file", 0, SIZE_MAX,
      "A conversation goes as a whole. With a PATH, each goes that has a version of it, in any workspace.\n"
      "With only -w, all of that workspace's history goes. Kept runs stay."},
     prune_main},
    {{"image pull", CMD_IMAGE_PULL, "[OPTIONS] REF [NAME]", "Fetch an image or refresh it, and print its ID",
      1, 2,
      "REF is docker://NAME, oci:DIR[:TAG], docker-archive:FILE, or anything else that skopeo reads.\n"
      "Afterwards --image takes REF, NAME or the ID."},
     image_pull_main},
    {{"image list", CMD_IMAGE_LIST, "[OPTIONS]", "List the stored images, with their sizes", 0, 0},
     image_list_main},
    {{"image remove", CMD_IMAGE_REMOVE, "NAME...", "Remove images, and free their space", 1, SIZE_MAX,
      "NAME may also be a REF or an ID. An image that has another name loses only this one.\n"
      "One that a run or a sandbox is using is not removed."},
     image_remove_main},
    {{"image save", CMD_IMAGE_SAVE, "ID NAME", "Make an image of an open sandbox, and print its ID", 2, 2,
      "The sandbox must have been opened with --image, and goes on. Its workspace is saved only with "
      "--empty."},
     image_save_main},
    {{"race", CMD_RACE, "[OPTIONS] --check 'TEXT' -c 'TEXT' -c 'TEXT'...",
      "Run candidates side by side, and take one that passes a check", 0, 0,
      "Without --commit or --keep the winner is discarded too. What the check writes is never kept.\n"
      "Exit status 1: no candidate passed. 121: the winner was not committed, and is kept."},
     race_main},
    {{"batch", CMD_BATCH, "[OPTIONS] JOBS.jsonl",
      "Run a file of jobs side by side, and write one report a line", 0, 1,
      "A line, or an item of a JSON array, is an object with id and command. It may have workspace, image,\n"
      "input, env, cwd, files, collect, metadata, patch, timeout, memory, cpus, pids and disk.\n"
      "Nothing is committed or kept. After an interruption, the same command goes on where it stopped.\n"
      "Exit status 1: a job failed. 2: a line is bad, or a job could not be run."},
     batch_main},
    {{"serve", CMD_SERVE, "", "Serve open sandboxes over JSON-RPC on the standard streams", 0, 0,
      "One message a line. The sandboxes end with the server, and that ends with its input."},
     serve_main},
    {{"mcp", CMD_MCP, "[OPTIONS]", "Give an agent one sandbox, as an MCP server on the standard streams", 0,
      0,
      "The tools are run, run_code, read_file, write_file, diff, commit, discard, checkpoint, rollback,\n"
      "race, history and history_diff. None can loosen the policy.\n"
      "With --discard, commit is refused. What is not committed ends with the server."},
     mcp_main},
    {{"agent", CMD_AGENT, "CLIENT [OPTIONS] [-- ARG...]", "Run a whole coding agent in a sandbox", 0,
      SIZE_MAX,
      "CLIENT is claude, codex, gemini, opencode, or one with a profile in ~/.config/specjail/agents.\n"
      "Its login stays outside, and its work lands step by step. With --keep nothing lands until you review "
      "it.\n"
      "The exit status is that of 'specjail run'."},
     agent_main},
    {{"hook install", CMD_INSTALL, "CLIENT [OPTIONS]", "Have an agent run its shell calls under specjail", 0,
      1,
      "CLIENT is antigravity, claude, codex, gemini or opencode. The policy's options go to the hook.\n"
      "Settings that cannot be merged into are left alone, and the entry is printed."},
     hook_install_main},
    {{"hook uninstall", CMD_UNINSTALL, "CLIENT [OPTIONS]", "Take the hook out of an agent's settings", 0, 1},
     hook_uninstall_main},
    {{"doctor", CMD_DOCTOR, "[OPTIONS]", "Try what specjail needs on this machine, and name the fixes", 0, 0,
      "Exit status 1: something is missing that specjail cannot work without, or a canary got through."},
     doctor_main},
    {{"setup ebpf", CMD_SETUP_EBPF, "[OPTIONS]", "As root, give an ordinary user the eBPF socket filter", 0,
      0, "Without --cgroup, a systemd drop-in repeats it at each login of that user."},
     setup_ebpf_main},
    {{"setup microvm", CMD_SETUP_MICROVM, "[OPTIONS]", "Build the micro-VM's guest, without root", 0, 0,
      "Without an option it keeps the kernel that it has, or else downloads the distribution's."},
     setup_microvm_main},
    {{"allow", CMD_ALLOW, "[OPTIONS]", "Grant options to every later run in this workspace", 0, 0,
      "It prints all that the workspace is granted. Inside a sandbox it does nothing."},
     allow_main},
    {{"policy show", CMD_SHOW, "[OPTIONS]", "Show the policy of a run, and where each value comes from", 0,
      0},
     policy_show_main},
    {{"policy trust", CMD_TRUST, "[OPTIONS]", "Let the workspace's specjail.yaml loosen the policy", 0, 0,
      "Read it first. The trust ends when it, or a file that it names, changes.\n"
      "This also shows runs the object stores that git's alternates name now."},
     policy_trust_main},
    {{"policy schema", CMD_SCHEMA, "", "Print the JSON Schema of a policy file", 0, 0}, policy_schema_main},
    {{"policy check", CMD_CHECK, "[OPTIONS] -c 'SHELL TEXT' | -- CMD [ARG...] | --connect NAME:PORT",
      "Say what a run would be allowed, and run nothing", 0, SIZE_MAX,
      "Exit status 122: it would be refused, or would need a person's yes."},
     policy_check_main},
    {{"policy compile", CMD_COMPILE, "[OPTIONS] [FILE...]",
      "Compile the policy's Rego, or these files, with opa", 0, SIZE_MAX},
     policy_compile_main},
    {{"policy learn", CMD_LEARN, "[OPTIONS] -- CMD [ARG...] | -c 'SHELL TEXT'",
      "Run a command, and print the policy that would lift its refusals", 0, SIZE_MAX,
      "The changes are discarded. The command chose what to ask for, so review the result."},
     policy_learn_main},
    {{"resilience inject", CMD_RESILIENCE, "[OPTIONS]", "Run a target speculatively, and inject a fault", 0,
      0,
      "Exit status: without a fault the target's. 1: a fault did not strike, or something was left on the "
      "host."},
     resilience_main},
    {{"policy export", CMD_EXPORT, "[OPTIONS] --cilium", "Write the network rules for a cluster", 0, 0},
     policy_export_main},
    /* After those that start with the same word. */
    {{"hook", CMD_HOOK, "CLIENT [OPTIONS]", "Answer one tool call of an agent", 0, 1,
      "CLIENT is antigravity, claude, codex, gemini or opencode.\n"
      "The client's JSON goes in on standard input, and its JSON comes out. Whatever goes wrong is a "
      "denial.\n"
      "The options of a policy are for each call's sandbox."},
     hook_main},
};

/* Not in the overview: only a hook writes it. */
static const struct subcommand wrapped_call = {{WRAPPED_COMMAND, CMD_HOOK_RUN, "[OPTIONS] -- CALL...",
                                                "Run a shell call that a hook has wrapped", 0,
                                                WRAPPED_OPERANDS},
                                               hook_run_main};

const struct syntax *subcommand_syntax(size_t index) {
    return index < COUNT(subcommands) ? &subcommands[index].syntax : NULL;
}

int count_naming(const char *name, char **words) {
    const char *rest = after_prefix(name, words[0]);
    return !rest ? 0 : !*rest ? 1 : *rest == ' ' && words[1] && streq(rest + 1, words[1]) ? 2 : 0;
}

static bool is_in_family(const struct syntax *syntax, const char *first_word) {
    const char *rest = after_prefix(syntax->name, first_word);
    return rest && *rest == ' ';
}

static bool is_help(const char *word) {
    return streq(word, "help") || streq(word, "--help") || streq(word, "-h");
}

/* Of all commands, or of those that start with the word `family`. */
static int print_overview(const char *family, struct error *error) {
    AUTO(buffer_free) struct buffer text = {0};
    buffer_add_text(&text, "specjail runs an untrusted command as a transaction.\n\n"
                           "Usage: specjail COMMAND [OPTIONS]\n"
                           "       specjail run -- make test\n");
    const struct syntax *syntax;
    for (size_t task = 0; task_title(task); task++)
        for (size_t i = 0, shown = 0; (syntax = task_syntax(task, i)); i++) {
            if (family && !is_in_family(syntax, family))
                continue;
            if (!shown++)
                buffer_addf(&text, "\n%s:\n", task_title(task));
            buffer_addf(&text, "  %-17s  %s\n", syntax->name, syntax->summary);
        }
    buffer_add_text(&text,
                    "\n'specjail COMMAND --help' shows a command's options, and --version the version.\n");
    return print(&text, error);
}

static int print_help(const struct syntax *syntax, struct error *error) {
    AUTO(buffer_free) struct buffer text = {0};
    options_describe(syntax, &text);
    return print(&text, error);
}

void invocation_free(struct invocation *invocation) {
    gate_free(&invocation->gate);
    arguments_free(&invocation->arguments);
    places_free(&invocation->places);
    state_close(&invocation->state);
}

/* `run` recovers for itself, once it knows its roots. It and `doctor` can do without a state directory. */
static int open_state(struct invocation *invocation, bool has_policy, struct error *error) {
    AUTO(strings_free) struct strings notes = {0};
    int result = state_open(&invocation->state, &invocation->places, &invocation->state_error);
    if (result < 0) {
        *error = invocation->state_error;
        return invocation->command == CMD_DOCTOR || (has_policy && result != -EPERM) ? 0 : result;
    }
    result = has_policy ? 0 : recover(&invocation->state, NULL, &notes, error);
    if (!has_policy)
        tool_edits_close(&invocation->state);
    say_all(&notes);
    return result;
}

int invocation_resolve(struct invocation *invocation, struct error *error) {
    struct arguments *arguments = &invocation->arguments;
    AUTO(strings_free) struct strings notes = {0};
    bool is_resilience = invocation->command == CMD_RESILIENCE;
    const char *run, *target = arguments->target ?: is_resilience ? DEFAULT_TARGET : NULL;
    TRY(policy_resolve(&arguments->policy, &invocation->places,
                       invocation->state.path ? invocation->state.fd : -1, error));
    /* Here, so that what is left out of the target is said too. `resilience` explains an undefined one. */
    int found = target ? policy_apply_target(&arguments->policy, target, &run, error) : 0;
    TRY(found == -ENOENT && is_resilience ? 0 : found);
    /* `mcp` and `batch` leave this to the `open` of each sandbox. */
    if (command_in(invocation->command, FOR(CMD_RUN, CMD_OPEN, CMD_RACE, CMD_LEARN, CMD_RESILIENCE)) ||
        (invocation->command == CMD_CHECK && !arguments->connect))
        TRY(untrusted_check(&arguments->policy, &invocation->places, false, error)
                ?: git_grants_check_flags(&arguments->policy, error));
    policy_explain_omissions(&arguments->policy, &notes);
    say_all(&notes);
    return 0;
}

static int prepare(struct invocation *invocation, struct error *error) {
    /* Their policy must not be looked for from the current directory, which a model may have chosen. */
    if (command_in(invocation->command, FOR(CMD_HOOK, CMD_HOOK_RUN)))
        return 0;
    /* It must say that it is in a sandbox, and revoke a grant, even where no policy can be worked out. */
    if (invocation->command == CMD_ALLOW)
        return 0;
    /* Root runs `setup` with a user's environment, whose home it must leave alone. */
    if (command_in(invocation->command, FOR(CMD_SETUP_EBPF, CMD_SERVE, CMD_SCHEMA, CMD_CHECKPOINTS)))
        return 0;
    bool has_policy = command_in(invocation->command, FOR(POLICY_COMMANDS));
    TRY(places_find(&invocation->places, error));
    if (invocation->command != CMD_EXEC)
        TRY(open_state(invocation, has_policy, error));
    /* `agent` adds its profile first. */
    return has_policy && invocation->command != CMD_AGENT ? invocation_resolve(invocation, error) : 0;
}

static int invoke(const struct subcommand *subcommand, char **words, struct error *error) {
    AUTO(invocation_free) struct invocation invocation = {.command = subcommand->syntax.command};
    int result = options_parse(&subcommand->syntax, words, &invocation.arguments, error);
    if (result == 0 && invocation.arguments.help)
        return print_help(&subcommand->syntax, error);
    if (result < 0 && invocation.command == CMD_HOOK)
        return hook_reject(words, error);
    result = result ?: prepare(&invocation, error);
    if (result < 0)
        open_tell_owner(&invocation.arguments, error);
    return result ?: subcommand->main(&invocation, error);
}

static int explain_family(char **words, bool wants_help, struct error *error) {
    AUTO(buffer_free) struct buffer members = {0};
    if (words[1] ? is_help(words[1]) : wants_help)
        return print_overview(*words, error);
    FOR_TABLE(subcommand, subcommands)
        if (is_in_family(&subcommand->syntax, *words))
            buffer_addf(&members, "%s%s", members.size ? ", " : "", strchr(subcommand->syntax.name, ' ') + 1);
    return refuse(error, "'%s' must be followed by one of: %s", *words, buffer_text(&members));
}

static int dispatch(char **words, struct error *error) {
    if (!*words)
        return refuse(error, "no command given; 'specjail --help' lists them");
    bool wants_help = is_help(*words);
    if (wants_help && !*++words)
        return print_overview(NULL, error);
    FOR_TABLE(subcommand, subcommands) {
        int taken = count_naming(subcommand->syntax.name, words);
        if (taken)
            return wants_help ? print_help(&subcommand->syntax, error)
                              : invoke(subcommand, words + taken, error);
    }
    FOR_TABLE(subcommand, subcommands)
        if (is_in_family(&subcommand->syntax, *words))
            return explain_family(words, wants_help, error);
    if (streq(*words, "--version"))
        return print_line("specjail " SPECJAIL_VERSION, error);
    if (streq(*words, WRAPPED_COMMAND))
        return invoke(&wrapped_call, words + 1, error);
    if (streq(*words, COMPLETE_COMMAND))
        return complete_main(words + 1, error);
    if (streq(*words, INJECT_COMMAND))
        return inject_main(words + 1);
    if (streq(*words, CANARY_COMMAND))
        return canary_main(words + 1);
    if (**words == '-')
        return refuse(error,
                      "unknown option '%.*s'; options follow a command, and 'specjail --help' lists those",
                      (int)strcspn(*words, "="), *words);
    return refuse(error, "unknown command '%s'; 'specjail --help' lists them", *words);
}

/* A closed standard stream would be taken over by the next file that we open. */
static bool fill_standard_streams(void) {
    for (int fd = 0; fd < 3; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) != fd)
            return false;
    return true;
}

int main(int count, char **words) {
    struct error error = {"failed without giving a reason"};
    if (!count || !fill_standard_streams())
        return STATUS_FAILED;
    signal(SIGCHLD, SIG_DFL);
    helper_run_if_asked(words);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    int status = dispatch(words + 1, &error);
    if (status == -EPIPE)
        return STATUS_SIGNAL_BASE + SIGPIPE;
    if (status < 0)
        say("%s", error.text);
    return status < 0 ? STATUS_FAILED : status;
}

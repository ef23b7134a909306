#include "agents/checkup.h"
#include "agents/entry.h"
#include "agents/exemption.h"
#include "agents/install.h"
#include "agents/opencode.h"
#include "agents/prefix.h"
#include "base/path.h"
#include "base/process.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "cli/prompt.h"
#include "policy/layout.h"
#include "policy/presets.h"
#include "sandbox/run_layout.h"

/* Whose settings are meant. */
struct target {
    const struct agent *client;
    char *workspace;     /* NULL if the hook is to find it for itself */
    const char *project; /* NULL for the user's settings */
    char *path;
    char *prefix; /* the script, if the entry is to rely on one */
    struct settings_file file;
};

static void target_free(struct target *target) {
    free(target->workspace);
    free(target->path);
    free(target->prefix);
    settings_file_free(&target->file);
}

static int find_target(const struct invocation *invocation, struct target *target, struct error *error) {
    const struct arguments *arguments = &invocation->arguments;
    AUTO(layout_free) struct layout layout = {0};
    if (!arguments->operands.count)
        return refuse(error, "name a client: antigravity, claude, codex, gemini or opencode");
    TRY(agent_find(arguments->operands.items[0], &target->client, error));
    if (arguments->project || (invocation->command == CMD_INSTALL && flag_is_given(arguments, "workspace"))) {
        TRY(layout_find(&arguments->policy, &invocation->places, &layout, error));
        target->workspace = xstrdup(layout.roots.items[0]);
    }
    target->project = arguments->project ? target->workspace : NULL;
    target->path = settings_file_path(target->client, &invocation->places, target->project);
    return 0;
}

static int offer_presets(struct invocation *invocation, struct strings *flags, struct error *error) {
    const struct setting *presets = setting_find("network.presets");
    char answer[256], *rest = answer;
    if (flag_is_given(&invocation->arguments, "net"))
        return 0;
    if (!prompt_is_possible() || invocation->arguments.dry_run) {
        say("to let its commands reach a registry, add --net with any of %s", presets->help);
        return 0;
    }
    say("the agent's commands reach no host but those that your policy names. You can add %s", presets->help);
    if (!prompt_line("specjail: which of them? [none] ", answer, sizeof answer))
        return refuse(error, "there was no answer, so nothing is installed");
    for (const char *name; (name = strsep(&rest, ", \t\n"));) {
        const struct preset *preset;
        if (!*name || streq(name, "none"))
            continue;
        TRY(preset_find(name, &preset, error));
        strings_addf(flags, "--net=%s", preset->name);
    }
    return 0;
}

/* Gemini CLI takes no approval from a hook, and the others get one anyway. */
static int offer_approval(struct invocation *invocation, const struct agent *client, struct error *error) {
    struct arguments *arguments = &invocation->arguments;
    char answer[16];
    if (client != &claude_client || arguments->auto_approve || arguments->no_rewrite)
        return 0;
    if (!prompt_is_possible() || arguments->dry_run) {
        say("to have %s stop asking about jailed calls, add --auto-approve", client->title);
        return 0;
    }
    if (!prompt_line("specjail: shall Claude Code stop asking about jailed calls? [y/N] ", answer,
                     sizeof answer))
        return refuse(error, "there was no answer, so nothing is installed");
    arguments->auto_approve = *answer == 'y' || *answer == 'Y';
    return 0;
}

/* The hook would deny every call. */
static int check_policy_files(const struct policy *policy, const char *workspace, struct error *error) {
    FOR_EACH(file, &policy->sources.files) {
        AUTO_FREE char *place = (*file)->source == SOURCE_OPTION ? realpath((*file)->path, NULL) : NULL;
        if (place && path_below(place, workspace))
            return refuse(error, "the policy %s lies in the workspace, where the agent could change it",
                          place);
    }
    return 0;
}

static int make_group(struct invocation *invocation, const struct target *target, json_t **group,
                      struct error *error) {
    const struct arguments *arguments = &invocation->arguments;
    AUTO(strings_free) struct strings flags = {0};
    AUTO_FREE char *program = NULL;
    const char *option = run_layout_option(&arguments->policy);
    if (option)
        return refuse(error, "%s cannot serve a hooked call; use 'specjail mcp'", option);
    CHECK(own_program(&program), error, "cannot find this executable");
    if (target->workspace && path_below(program, target->workspace))
        return refuse(error,
                      "%s lies in the workspace, where the agent could replace it; use a copy elsewhere",
                      program);
    if (target->workspace) {
        TRY(check_policy_files(&arguments->policy, target->workspace, error));
        strings_addf(&flags, "--workspace=%s", target->workspace);
    }
    FOR_EACH(word, &arguments->sandbox_words)
        strings_add(&flags, *word);
    if (arguments->no_rewrite)
        strings_add(&flags, "--no-rewrite");
    if (arguments->rewrite)
        strings_add(&flags, "--rewrite");
    if (target->prefix && target->client == &claude_client)
        strings_add(&flags, "--prefix");
    TRY(offer_presets(invocation, &flags, error));
    TRY(offer_approval(invocation, target->client, error));
    if (arguments->auto_approve)
        strings_add(&flags, "--auto-approve");
    return entry_make(target->client, program, &flags, group, error);
}

static bool is_changed(const struct settings_file *file) {
    return !streq(buffer_text(&file->original), buffer_text(&file->text));
}

static int merge(const struct invocation *invocation, struct target *target, json_t *group,
                 struct error *error) {
    struct settings_file *file = &target->file;
    TRY(settings_file_read(file, target->path, target->project, error));
    struct footprint footprint = {0};
    int earlier =
        install_edit(target->client, file, target->project, group, target->prefix, &footprint, error);
    TRY(earlier);
    if (!is_changed(file)) {
        say("the hook is in %s already", target->path);
        return 0;
    }
    TRY(settings_file_check(file, error));
    if (invocation->arguments.dry_run) {
        say("would %s %s", earlier ? "replace the hook in" : "add this to", target->path);
        return 0;
    }
    TRY(settings_file_write(file, &footprint.files, error));
    struct footprint record = earlier ? footprint_load(invocation->state.fd, file->path) : footprint;
    if (footprint.no_env.made)
        record.no_env = footprint.no_env;
    if (footprint.after.made)
        record.after = footprint.after;
    BEST_EFFORT(footprint_save(invocation->state.fd, file->path, &record));
    say("%s %s; it takes effect when %s next starts", earlier ? "replaced the hook in" : "added the hook to",
        target->path, target->client->title);
    if (footprint.no_env.made && target->client->environment_file)
        say("set " NO_ENV_SECTION "." NO_ENV_KEY
            " too, since a project's .env could run code outside the sandbox; "
            "if %s takes its own variables from one, move them to .gemini/.env",
            target->client->title);
    return 0;
}

/* Codex's also takes the calls out of its own sandbox, so it gets one only when that is asked for. */
static int set_exemption(const struct invocation *invocation, const struct target *target, bool installs,
                         struct error *error) {
    const struct arguments *arguments = &invocation->arguments;
    bool is_gemini = target->client == &gemini_client;
    AUTO_FREE char *program = NULL, *users = settings_file_path(target->client, &invocation->places, NULL);
    if ((!is_gemini && target->client != &codex_client) || arguments->dry_run)
        return 0;
    if (installs && !arguments->no_rewrite && (is_gemini || arguments->auto_approve))
        CHECK(own_program(&program), error, "cannot find this executable");
    TRY(is_gemini ? exemption_set_for_gemini(users, target->project, program, error)
                  : exemption_set_for_codex(target->path, target->project, program, error));
    if (program)
        say(is_gemini ? "added a file to Gemini CLI's policies, so that it asks about your commands, and not "
                        "about specjail's"
                      : "wrote " CODEX_RULE_FILE
                        " beside it, so that Codex starts specjail outside its own sandbox");
    return 0;
}

static void say_consequences(const struct invocation *invocation, const struct target *target) {
    const struct arguments *arguments = &invocation->arguments;
    const struct agent *client = target->client;
    AUTO_FREE char *here = checkup_project(&invocation->places);
    struct finding finding = {0};
    if (client->may_ignore_rewrite && arguments->rewrite && !arguments->no_rewrite)
        say("warning: if %s ignores a rewrite, as some versions do, the command runs outside the sandbox",
            client->title);
    if (client->rewrite_approves && !arguments->no_rewrite && !arguments->auto_approve)
        say("%s takes a jailed call only together with an approval, so it may ask you less often than "
            "before",
            client->title);
    else if (arguments->auto_approve)
        say("the hook approves the calls that it jails, so %s may no longer ask you about them",
            client->title);
    if (client == &antigravity_client)
        say("of Antigravity's rules for single commands, only the bans in its CLI's settings still match; "
            "state any other in specjail's policy");
    else if (arguments->no_rewrite || (client == &claude_client && !target->prefix))
        say("%s's rules for single commands will see only specjail's command, and no longer match; "
            "state what must stay forbidden in specjail's policy",
            client->title);
    if (target->project && client != &antigravity_client && client != &opencode_client)
        say("%s runs a project's hooks only once you have trusted the folder", client->title);
    if (!arguments->dry_run)
        checkup_client(client, &invocation->places, target->workspace ?: here, &finding);
    if (finding.verdict == FINDING_WARN) {
        say("warning: %s", finding.detail.text);
        say("fix: %s", finding.fix.text);
    }
}

/* With NULL, an earlier one stops jailing. */
static int set_prefix(const struct invocation *invocation, const struct target *target, const json_t *group,
                      struct error *error) {
    bool is_shell = target->client == &opencode_client;
    if ((target->client != &claude_client && !is_shell) || invocation->arguments.dry_run ||
        !invocation->state.path)
        return 0;
    AUTO_FREE char *path = prefix_path(&invocation->state, target->path);
    AUTO_FREE char *command = group ? entry_command(group) : NULL;
    if (!group && access(path, F_OK) < 0)
        return 0;
    return (is_shell ? prefix_write_shell : prefix_write)(&invocation->state, path, command, error);
}

static int choose_prefix(const struct invocation *invocation, struct target *target, struct error *error) {
    const struct arguments *arguments = &invocation->arguments;
    bool is_opencode = target->client == &opencode_client,
         names_way = arguments->rewrite || arguments->no_rewrite;
    if (is_opencode && (names_way || arguments->auto_approve))
        return refuse(error, "opencode takes none of --rewrite, --no-rewrite and --auto-approve: its calls "
                             "are never rewritten, and its \"permission\" setting says when it asks");
    if ((target->client != &claude_client && !is_opencode) || names_way)
        return 0;
    if (!invocation->state.path)
        return refuse(error, "%s", invocation->state_error.text);
    target->prefix = prefix_path(&invocation->state, target->path);
    return 0;
}

/* The entry alone: the rest of the file may hold keys. */
static int print_entry(const struct target *target, json_t *group, struct error *error) {
    AUTO(buffer_free) struct buffer plugin = {0};
    if (target->client == &opencode_client)
        return opencode_plugin_make(group, target->prefix, &plugin, error) ?: print(&plugin, error);
    AUTO_JSON json_t *snippet = entry_settings(target->client, group);
    if (json_set(json_object_get(snippet, entry_section(target->client)), target->client->after_event,
                 json_pack("[o]", entry_after(target->client, group))) < 0)
        return out_of_memory(error);
    if (target->prefix &&
        json_set(snippet, PREFIX_SECTION, json_pack("{ss}", PREFIX_VARIABLE, target->prefix)) < 0)
        return refuse(error, "'%s' is not UTF-8, so JSON cannot carry it", target->prefix);
    return print_json_indented(snippet, error);
}

int hook_install_main(struct invocation *invocation, struct error *error) {
    AUTO(target_free) struct target target = {0};
    AUTO_JSON json_t *group = NULL;
    struct error cause;
    TRY(find_target(invocation, &target, error));
    TRY(choose_prefix(invocation, &target, error));
    TRY(make_group(invocation, &target, &group, error));
    int result = target.prefix ? set_prefix(invocation, &target, group, &cause) : 0;
    result = result ?: merge(invocation, &target, group, &cause);
    if (result < 0 || invocation->arguments.dry_run)
        TRY(print_entry(&target, group, error));
    if (result < 0)
        return refuse(error, "%s: %s. It is unchanged; merge the snippet above into it yourself", target.path,
                      cause.text);
    TRY(target.prefix ? 0 : set_prefix(invocation, &target, NULL, error));
    TRY(set_exemption(invocation, &target, true, error));
    say_consequences(invocation, &target);
    return EXIT_SUCCESS;
}

static int unmerge(const struct invocation *invocation, struct target *target, struct error *error) {
    struct settings_file *file = &target->file;
    unsigned made;
    TRY(settings_file_read(file, target->path, target->project, error));
    struct footprint footprint = footprint_load(invocation->state.fd, file->path);
    TRY(install_edit(target->client, file, target->project, NULL, NULL, &footprint, error));
    if (!is_changed(file)) {
        say("the hook is not in %s", target->path);
        return 0;
    }
    TRY(settings_file_check(file, error));
    if (!invocation->arguments.dry_run) {
        TRY(footprint.files && !file->text.size ? settings_file_remove(file, footprint.files, error)
                                                : settings_file_write(file, &made, error));
        footprint_forget(invocation->state.fd, file->path);
    }
    say("%s the hook from %s", invocation->arguments.dry_run ? "would remove" : "removed", target->path);
    return 0;
}

int hook_uninstall_main(struct invocation *invocation, struct error *error) {
    AUTO(target_free) struct target target = {0};
    struct error cause;
    TRY(find_target(invocation, &target, error));
    TRY(set_exemption(invocation, &target, false, error));
    if (unmerge(invocation, &target, &cause) < 0)
        return refuse(error, "%s: %s. It is unchanged; remove the entry with 'hook %s' yourself", target.path,
                      cause.text, target.client->name);
    return set_prefix(invocation, &target, NULL, error);
}

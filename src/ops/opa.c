#include "ops/opa.h"

#include <inttypes.h>
#include <stdio.h>

#include "base/encoding.h"
#include "base/program.h"
#include "base/text.h"
#include "base/tree.h"
#include "sandbox/run.h"

#define CACHE "plans-v1"
#define MAX_CACHED 256
#define SOURCE_FILE "policy.rego"

static const char entry_points[] = "package " GATE_PACKAGE "\n"
                                   "command.deny := data.specjail.command.deny\n"
                                   "command.ask := data.specjail.command.ask\n"
                                   "command.sandbox := data.specjail.command.sandbox\n"
                                   "changes.deny := data.specjail.changes.deny\n"
                                   "request.deny := data.specjail.request.deny\n";

static const char script[] =
    "\"$0\" build -t plan -o /tmp/bundle -e " GATE_PACKAGE "/command/deny -e " GATE_PACKAGE
    "/command/ask -e " GATE_PACKAGE "/command/sandbox -e " GATE_PACKAGE "/changes/deny -e " GATE_PACKAGE
    "/request/deny " SOURCE_FILE " entry.rego >&2 && tar -xPzOf /tmp/bundle /plan.json";

/* The workspace is a temporary directory. */
static void remove_workspace(struct policy *policy) {
    if (policy->workspace)
        tree_remove(AT_FDCWD, policy->workspace);
    policy_free(policy);
}

static int prepare(struct policy *policy, const char *opa, const struct buffer *source) {
    AUTO(buffer_free) struct buffer text = {0};
    char directory[] = "/tmp/specjail-opa-XXXXXX";
    if (!mkdtemp(directory))
        return last_error();
    policy->workspace = xstrdup(directory);
    /* The user's own search paths may lead into the workspace. */
    strings_add(&policy->environment, "PATH=/usr/bin:/bin");
    strings_add(&policy->environment, "LD_LIBRARY_PATH=");
    strings_add(&policy->read, opa);
    AUTO_CLOSE int fd = open_at(AT_FDCWD, directory, O_PATH | O_DIRECTORY);
    TRY(fd);
    TRY(encoding_decode(source, &text) ?: write_new_file(fd, SOURCE_FILE, buffer_text(&text), text.size));
    return write_new_file(fd, "entry.rego", entry_points, strlen(entry_points));
}

/* opa's complaint on one line, with "line N" where it names our copy of the source. */
static int pass_on(const struct capture *complaint, struct error *error) {
    AUTO(buffer_free) struct buffer text = {0};
    AUTO(buffer_free) struct buffer line = {0};
    capture_write(complaint, &text);
    for (const char *at = strstr(buffer_text(&text), SOURCE_FILE ":") ?: buffer_text(&text); *at;) {
        size_t blanks = strspn(at, " \t\r\n");
        const char *number = after_prefix(at, SOURCE_FILE ":");
        if (number || blanks)
            buffer_add_text(&line, number ? "line " : at[blanks] ? " " : "");
        else
            buffer_put_u8(&line, *at++);
        at = number ?: at + blanks;
    }
    return refuse(error, "opa cannot compile it: %.800s", buffer_text(&line));
}

static int compile(const struct places *places, const struct strings *roots, const struct buffer *source,
                   struct buffer *plan, struct error *error) {
    struct state no_state = {0};
    AUTO(remove_workspace) struct policy policy = {.limits.timeout = 60 * SECOND};
    AUTO(run_close) struct run run = {0};
    AUTO_FREE char *opa = program_find("opa", roots);
    if (!opa)
        return refuse(
            error,
            "compiling Rego takes the opa program, which is not on PATH outside the workspace; " OPA_FIX);
    char *words[] = {"/bin/sh", "-c", (char *)script, opa, NULL};
    struct run_request request = {&policy, places, &no_state, &(struct strings){words, COUNT(words) - 1},
                                  .reports_output = true};
    CHECK(prepare(&policy, opa, source), error, "cannot hand it to opa");
    TRY(run_prepare(&run, &request, error));
    run.result.out.limit = REGO_MAX_PLAN_SIZE;
    run_execute(&run);
    if (run.result.outcome != OUTCOME_EXITED)
        return refuse(error, "opa did not finish in its jail: %s",
                      run.result.outcome == OUTCOME_ERROR ? run.result.error.text
                                                          : outcome_names[run.result.outcome]);
    if (result_exit_code(&run.result))
        return pass_on(&run.result.err, error);
    if (capture_is_cut(&run.result.out))
        return refuse(error, "its plan is larger than %d MiB", (int)(REGO_MAX_PLAN_SIZE / MIB));
    capture_write(&run.result.out, plan);
    return buffer_status(plan) < 0 ? out_of_memory(error) : 0;
}

int opa_try(const struct places *places, const struct strings *roots, struct error *error) {
    static char text[] = "package specjail.command\ndeny contains \"no\" if input.tool == \"none\"\n";
    AUTO(buffer_free) struct buffer plan = {0};
    AUTO(gate_free) struct gate gate = {0};
    return compile(places, roots, &(struct buffer){.data = text, .size = strlen(text)}, &plan, error)
               ?: gate_add(&gate, SOURCE_FILE, plan.data, plan.size, error);
}

static void store(int cache, const char *key, const struct buffer *entry) {
    AUTO(strings_free) struct strings names = {0};
    directory_list(cache, &names);
    if (names.count >= MAX_CACHED)
        unlinkat(cache, names.items[hash_text(key) % names.count], 0);
    replace_file(cache, key, entry);
}

/* An entry is the source, a NUL and the plan. Its name is only a hash, so the source is compared. */
int opa_load(const struct places *places, const struct strings *roots, const char *name,
             const struct buffer *source, struct gate *gate, struct error *error) {
    AUTO(buffer_free) struct buffer entry = {0};
    /* Without a safe place for it, there is no cache: a repository could bring plans for the user's rules. */
    AUTO_CLOSE int cache = place_open_cache(places, CACHE, roots, &(struct error){0});
    size_t plan_at = source->size + 1;
    char key[24];
    /* A plan that was made with fewer entry points would leave rules out. */
    snprintf(key, sizeof key, "%016" PRIx64,
             hash_bytes(hash_text(entry_points), buffer_text(source), source->size));
    if (cache >= 0 && read_file(cache, key, &entry, plan_at + REGO_MAX_PLAN_SIZE) == 0 &&
        entry.size > plan_at && memcmp(entry.data, buffer_text(source), plan_at) == 0 &&
        gate_add(gate, name, entry.data + plan_at, entry.size - plan_at, error) == 0)
        return 0;
    buffer_truncate(&entry, 0);
    buffer_add(&entry, buffer_text(source), plan_at);
    int result = compile(places, roots, source, &entry, error)
                     ?: gate_add(gate, name, entry.data + plan_at, entry.size - plan_at, error);
    if (result < 0)
        error_prefix(error, "%s", name);
    else if (cache >= 0)
        store(cache, key, &entry);
    return result;
}

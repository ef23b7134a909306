#include "ops/batch_jobs.h"

#include "api/params.h"
#include "base/encoding.h"
#include "base/path.h"
#include "ops/flags.h"
#include "policy/merge.h"

#define MAX_LINE MIB
#define MAX_ID 1024
/* Linux allows an argument 128 KiB, and the flag takes a little of that. */
#define MAX_WORD (127 * KIB)

/* In the order in which the digest takes them. */
static const char *const limit_keys[] = {"timeout", "memory", "cpus", "pids", "disk"};
static const char *const other_keys[] = {"id", "command", "workspace", "limits"};

static bool is_among(const char *key, const char *const *keys, size_t count) {
    while (count--)
        if (streq(key, keys[count]))
            return true;
    return false;
}

static int check_keys(json_t *object, struct error *error) {
    json_t *limits = param_get(object, "limits"), *value;
    const char *key;
    json_object_foreach(object, key, value) {
        if (!is_among(key, limit_keys, COUNT(limit_keys)) && !is_among(key, other_keys, COUNT(other_keys)))
            return refuse(error,
                          "unknown key '%.100s'; a job has id, command, workspace, timeout, memory, cpus, "
                          "pids and disk",
                          key);
    }
    if (limits && !json_is_object(limits))
        return refuse(error, "'limits' must be an object");
    json_object_foreach(limits, key, value) {
        if (!is_among(key, limit_keys, COUNT(limit_keys)))
            return refuse(error, "unknown limit '%.100s'; there are timeout, memory, cpus, pids and disk",
                          key);
        if (!json_is_null(value) && param_get(object, key))
            return refuse(error, "'%s' is given both in 'limits' and beside it", key);
    }
    return 0;
}

static int load_object(const char *text, size_t size, json_t **result, struct error *error) {
    json_error_t problem;
    if (size > MAX_LINE)
        return refuse(error, "the line is longer than %d MiB", (int)(MAX_LINE / MIB));
    AUTO_JSON json_t *object =
        json_loadb(text, size, JSON_REJECT_DUPLICATES | JSON_DECODE_ANY | JSON_ALLOW_NUL, &problem);
    if (!object && json_error_code(&problem) == json_error_out_of_memory)
        return out_of_memory(error);
    if (!object && json_error_code(&problem) == json_error_invalid_utf8)
        return refuse(error, "the line is not UTF-8; save the file in that encoding");
    if (!object)
        return refuse(error, "not one JSON object on one line: %s, at column %d", problem.text,
                      problem.column);
    if (!json_is_object(object))
        return refuse(error,
                      "not a JSON object; write one job a line, as {\"id\": \"a\", \"command\": \"make\"}");
    TRY(check_keys(object, error));
    *result = TAKE(object);
    return 0;
}

static int read_id(const json_t *object, char **id, struct error *error) {
    const json_t *value = param_get(object, "id");
    const char *text;
    if (!value)
        return refuse(error, "the job has no 'id'");
    if (json_is_integer(value))
        return (*id = xasprintf("%lld", json_integer_value(value))) ? 0 : out_of_memory(error);
    TRY(value_text(value, "id", &text, error));
    if (!*text || strlen(text) > MAX_ID)
        return refuse(error, "'id' must have from 1 to %d bytes", MAX_ID);
    return (*id = strdup(text)) ? 0 : out_of_memory(error);
}

static int read_workspace(const struct batch_jobs *jobs, const json_t *object, char **workspace,
                          struct error *error) {
    const char *text = jobs->workspace;
    if (param_get(object, "workspace"))
        TRY(param_text(object, "workspace", &text, error));
    if (!*text || strlen(text) >= PATH_MAX)
        return refuse(error, "'workspace' must have from 1 to %d bytes", PATH_MAX - 1);
    *workspace = *text == '/'               ? strdup(text)
                 : after_prefix(text, "~/") ? path_join(jobs->home, text + 2)
                                            : path_join(jobs->directory, text);
    return *workspace ? 0 : out_of_memory(error);
}

/* The run checks the locks again. Here a broken one is found before any job starts. */
static int add_limits(const struct batch_jobs *jobs, const json_t *object, struct strings *words,
                      struct error *error) {
    AUTO(policy_free) struct policy asked = {0};
    AUTO_JSON json_t *limits = json_object(), *options = json_pack("{sO}", "limits", limits);
    if (!options)
        return out_of_memory(error);
    FOR_TABLE(key, limit_keys) {
        json_t *value = param_get(object, *key) ?: param_get(json_object_get(object, "limits"), *key);
        CHECK(value ? json_set(limits, *key, json_incref(value)) : 0, error, "cannot note the job's limits");
    }
    TRY(flags_from_json(options, &asked, words, error));
    FOR_EACH(statement, &asked.sources.statements)
        TRY(policy_check_lock(jobs->policy, statement->setting->key, statement->text, error));
    return 0;
}

static int add_word(const json_t *value, const char *flag, struct strings *words, struct error *error) {
    const char *text;
    if (!json_is_string(value))
        return refuse(error, "'command' must be shell text, or a list of strings");
    TRY(value_text(value, "command", &text, error));
    if (strlen(text) > MAX_WORD)
        return refuse(error, "the text of 'command', or a word of it, is longer than %d KiB",
                      (int)(MAX_WORD / KIB));
    CHECK(strings_addf(words, "%s%s", flag, text), error, "cannot list the job's options");
    return 0;
}

static int add_command(const json_t *object, struct strings *words, struct error *error) {
    const json_t *command = param_get(object, "command");
    if (!command)
        return refuse(error, "the job has no 'command'");
    const json_t *first = json_is_array(command) ? json_array_get(command, 0) : command;
    if (!first || (json_is_string(first) && !json_string_length(first)))
        return refuse(error, "'command' is empty");
    if (!json_is_array(command))
        return add_word(command, "--command=", words, error);
    CHECK(strings_add(words, "--"), error, "cannot list the job's options");
    for (size_t i = 0; i < json_array_size(command); i++)
        TRY(add_word(json_array_get(command, i), "", words, error));
    return 0;
}

static int fill_order(const struct batch_jobs *jobs, const json_t *object, struct batch_order *order,
                      struct error *error) {
    return read_workspace(jobs, object, &order->workspace, error)
               ?: add_limits(jobs, object, &order->words, error) ?: add_command(object, &order->words, error);
}

/* Reports store this, so a change to it would make every finished job run again. */
static int digest_order(const struct batch_order *order, struct digest *digest, struct error *error) {
    AUTO(buffer_free) struct buffer bytes = {0};
    buffer_add(&bytes, order->workspace, strlen(order->workspace) + 1);
    FOR_EACH(word, &order->words)
        buffer_add(&bytes, *word, strlen(*word) + 1);
    return bytes.failed ? out_of_memory(error) : digest_bytes(&bytes, digest, error);
}

/* Gives 1 for a bad line, with the reason in `error`. */
static int add_job(struct batch_jobs *jobs, struct batch_job job, struct error *error) {
    AUTO_JSON json_t *object = NULL;
    AUTO(batch_order_free) struct batch_order order = {0};
    AUTO_FREE char *id = NULL;
    int result = load_object(job.text, job.size, &object, error)
                     ?: read_id(object, &id, error) ?: fill_order(jobs, object, &order, error);
    if (result < 0)
        return result == -ENOMEM ? result : 1;
    const struct batch_job *earlier = batch_jobs_find(jobs, id);
    if (earlier) {
        error_set(error, 0, "the id '%.200s' is taken by line %zu", id, earlier->line);
        return 1;
    }
    TRY(digest_order(&order, &job.digest, error));
    CHECK(json_set(jobs->indexes, id, json_integer((json_int_t)jobs->count)), error, "cannot index the jobs");
    job.id = json_object_iter_key(json_object_iter_at(jobs->indexes, id));
    struct batch_job *added = LIST_ADD(jobs);
    if (!added)
        return out_of_memory(error);
    *added = job;
    return 0;
}

/* Moves past the next line and its end. A blank one has the size 0. */
static struct batch_job next_line(const char **at, const char *end) {
    /* Files that were joined have a mark in the middle. */
    const char *start = after_prefix(*at, UTF8_BYTE_ORDER_MARK) ?: *at, *stop = start;
    while (stop < end && *stop != '\n' && *stop != '\r')
        stop++;
    *at = after_prefix(stop, "\r\n") ?: stop + (stop < end);
    bool is_blank = start + strspn(start, " \t") == stop;
    return (struct batch_job){start, is_blank ? 0 : (size_t)(stop - start)};
}

int batch_jobs_parse(struct batch_jobs *jobs, const struct buffer *bytes, struct error *error) {
    int decoded = encoding_decode(bytes, &jobs->text);
    if (decoded == -EILSEQ)
        return refuse(error, "it starts as UTF-16, but does not go on so; save it as UTF-8");
    CHECK(decoded, error, "cannot convert it to UTF-8");
    if (memchr(buffer_text(&jobs->text), '\0', MIN(jobs->text.size, 2)))
        return refuse(error, "it is neither UTF-8 nor UTF-16 with a byte-order mark; save it as UTF-8");
    if (!(jobs->indexes = json_object()))
        return out_of_memory(error);
    const char *at = buffer_text(&jobs->text), *end = at + jobs->text.size;
    for (size_t line = 1; at < end; line++) {
        struct batch_job job = next_line(&at, end);
        job.line = line;
        if (!job.size)
            continue;
        if (jobs->count + jobs->bad_lines == BATCH_MAX_LINES)
            return refuse(error, "it has more than %d jobs; split it", BATCH_MAX_LINES);
        int is_bad = add_job(jobs, job, error);
        TRY(is_bad);
        jobs->bad_lines += is_bad;
        if (is_bad)
            jobs->reject(jobs->owner, line, error->text);
    }
    /* Most likely whatever was to write it has failed. */
    return jobs->count || jobs->bad_lines ? 0 : refuse(error, "it holds no job");
}

struct batch_job *batch_jobs_find(const struct batch_jobs *jobs, const char *id) {
    const json_t *index = json_object_get(jobs->indexes, id);
    return index ? &jobs->items[json_integer_value(index)] : NULL;
}

void batch_jobs_free(struct batch_jobs *jobs) {
    buffer_free(&jobs->text);
    json_decref(TAKE(jobs->indexes));
    free(TAKE(jobs->items));
}

int batch_order_make(const struct batch_jobs *jobs, const struct batch_job *job, struct batch_order *order,
                     struct error *error) {
    AUTO_JSON json_t *object = NULL;
    return load_object(job->text, job->size, &object, error) ?: fill_order(jobs, object, order, error);
}

void batch_order_free(struct batch_order *order) {
    free(TAKE(order->workspace));
    strings_free(&order->words);
}

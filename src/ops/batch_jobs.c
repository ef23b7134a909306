#include "api/params.h"
#include "base/encoding.h"
#include "base/path.h"
#include "ops/batch.h"
#include "ops/batch_text.h"
#include "ops/flags.h"
#include "policy/merge.h"

#define MAX_LINES 1000000
#define MAX_JOB (16 * MIB)
#define MAX_COMMAND MIB
#define MAX_ID 1024

/* In the order in which the digest takes them. */
static const char *const limit_keys[] = {"timeout", "memory", "cpus", "pids", "disk"};
static const char *const other_keys[] = {"id",    "command", "workspace", "limits",
                                         "patch", "image",   "metadata"};
/* The digest takes these as JSON. */
static const char *const setup_keys[] = {"input", "input_base64", "env", "cwd", "files", "collect"};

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
        if (!is_among(key, limit_keys, COUNT(limit_keys)) && !is_among(key, other_keys, COUNT(other_keys)) &&
            !is_among(key, setup_keys, COUNT(setup_keys)))
            return refuse(error,
                          "unknown key '%.100s'; a job has id, command, workspace, image, input, env, cwd, "
                          "files, collect, "
                          "metadata, patch, timeout, memory, cpus, pids and disk",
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

/* `*result` is the caller's to release, also after a failure. */
static int load_object(const struct job_text *text, struct buffer *metadata, json_t **result,
                       struct error *error) {
    json_error_t problem;
    if (text->size > MAX_JOB)
        return refuse(error, "the job is longer than %d MiB", (int)(MAX_JOB / MIB));
    TRY(batch_text_cut_metadata(text->start, text->size, metadata, error));
    json_t *object = *result = json_loadb(
        text->start, text->size, JSON_REJECT_DUPLICATES | JSON_DECODE_ANY | JSON_ALLOW_NUL, &problem);
    if (!object && json_error_code(&problem) == json_error_out_of_memory)
        return out_of_memory(error);
    if (!object && json_error_code(&problem) == json_error_invalid_utf8)
        return refuse(error, "the line is not UTF-8; save the file in that encoding");
    if (!object && problem.line > 1)
        return refuse(error, "not one JSON object: %s, at line %zu", problem.text,
                      text->line + problem.line - 1);
    if (!object)
        return refuse(error, "not one JSON object: %s, at character %d of it", problem.text, problem.column);
    if (!json_is_object(object))
        return refuse(error,
                      "not a JSON object; write one job a line, as {\"id\": \"a\", \"command\": \"make\"}");
    return check_keys(object, error);
}

static int read_id(const json_t *object, char **id, struct error *error) {
    const json_t *value = param_get(object, "id");
    const char *text;
    if (!value)
        return refuse(error, "the job has no 'id'");
    if (json_is_integer(value)) {
        *id = xasprintf("%lld", json_integer_value(value));
        return 0;
    }
    TRY(value_text(value, "id", &text, error));
    if (!*text || strlen(text) > MAX_ID)
        return refuse(error, "'id' must have from 1 to %d bytes", MAX_ID);
    *id = xstrdup(text);
    return 0;
}

static int read_workspace(const struct batch_source *source, const json_t *object, char **workspace,
                          struct error *error) {
    const char *text = source->workspace;
    if (param_get(object, "workspace"))
        TRY(param_text(object, "workspace", &text, error));
    if (!*text || strlen(text) >= PATH_MAX)
        return refuse(error, "'workspace' must have from 1 to %d bytes", PATH_MAX - 1);
    *workspace = *text == '/'               ? xstrdup(text)
                 : after_prefix(text, "~/") ? path_join(source->home, text + 2)
                                            : path_join(source->directory, text);
    return 0;
}

static int anchor_image(const struct batch_source *source, json_t *object, struct error *error) {
    const char *text;
    if (!param_get(object, "image"))
        return 0;
    TRY(param_text(object, "image", &text, error));
    if (strlen(text) >= PATH_MAX)
        return refuse(error, "'image' must have at most %d bytes", PATH_MAX - 1);
    AUTO_FREE char *anchored = batch_image_anchor(text, source->directory);
    return json_set(object, "image", json_string_nocheck(anchored)) < 0 ? out_of_memory(error) : 0;
}

/* The run checks the locks again. Here a broken one is found before any job starts. */
static int add_settings(const struct batch_source *source, const json_t *object, struct strings *words,
                        struct error *error) {
    AUTO(policy_free) struct policy asked = {0};
    FOR_TABLE(key, limit_keys) {
        json_t *value = param_get(object, *key) ?: param_get(json_object_get(object, "limits"), *key);
        AUTO_JSON json_t *option = value ? xcheck(json_pack("{s{sO}}", "limits", *key, value)) : NULL;
        TRY(flags_from_json(option, &asked, words, error));
    }
    AUTO_JSON json_t *others = xcheck(json_pack("{sO* sO*}", "changes.patch", param_get(object, "patch"),
                                                "image", param_get(object, "image")));
    TRY(flags_from_json(others, &asked, words, error));
    FOR_EACH(statement, &asked.sources.statements)
        TRY(policy_check_lock(source->policy, statement->setting->key, statement->text, error));
    return 0;
}

static int add_word(const json_t *value, const char *flag, struct strings *words, struct error *error) {
    const char *text;
    if (!json_is_string(value))
        return refuse(error, "'command' must be shell text, or a list of strings");
    TRY(value_text(value, "command", &text, error));
    if (strlen(text) > BATCH_MAX_WORD)
        return refuse(error, "the text of 'command', or a word of it, is longer than %d KiB",
                      (int)(BATCH_MAX_WORD / KIB));
    strings_addf(words, "%s%s", flag, text);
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
    strings_add(words, "--");
    for (size_t i = 0, size = 0; i < json_array_size(command); i++) {
        TRY(add_word(json_array_get(command, i), "", words, error));
        if ((size += json_string_length(json_array_get(command, i)) + 1 + sizeof(char *)) > MAX_COMMAND)
            return refuse(error, "'command' is longer than %d MiB", (int)(MAX_COMMAND / MIB));
    }
    return 0;
}

/* Reports store this, so a change to it would make every finished job run again. */
static int digest_job(const json_t *object, struct batch_job *job, struct error *error) {
    AUTO(buffer_free) struct buffer bytes = {0};
    FOR_TABLE(key, setup_keys) {
        const json_t *value = param_get(object, *key);
        AUTO_FREE char *text =
            value ? json_dumps(value, JSON_ENCODE_ANY | JSON_COMPACT | JSON_SORT_KEYS) : NULL;
        bytes.failed |= value && !text;
        if (text)
            buffer_addf(&bytes, "%s=%s%c", *key, text, '\0');
    }
    if (job->metadata.size)
        buffer_addf(&bytes, "metadata=%s%c", job->metadata.data, '\0');
    buffer_add(&bytes, job->workspace, strlen(job->workspace) + 1);
    FOR_EACH(word, &job->words)
        buffer_add(&bytes, *word, strlen(*word) + 1);
    return bytes.failed ? out_of_memory(error) : digest_bytes(&bytes, &job->digest, error);
}

struct parser {
    struct batch_jobs *jobs;
    const struct batch_source *source;
};

static int read_job(const struct parser *parser, json_t *object, struct batch_job *job, struct error *error) {
    const struct batch_source *source = parser->source;
    TRY(read_id(object, &job->id, error) ?: read_workspace(source, object, &job->workspace, error));
    job->has_image = param_get(object, "image");
    TRY(anchor_image(source, object, error));
    TRY(add_settings(source, object, &job->words, error) ?: add_command(object, &job->words, error));
    TRY(param_bytes(object, "input", &job->input, error));
    TRY(batch_setup_read(object, source->policy, &job->setup, error));
    if (job->setup.globs.count && source->cannot_collect)
        return refuse(error, "'collect' saves files beside the reports, so name their file with --output");
    const struct batch_job *earlier = batch_jobs_find(parser->jobs, job->id);
    return earlier ? refuse(error, "the id '%.200s' is taken by line %zu", job->id, earlier->line) : 0;
}

static void job_free(struct batch_job *job) {
    free(job->id);
    free(job->workspace);
    strings_free(&job->words);
    job_setup_free(&job->setup);
    buffer_free(&job->input);
    buffer_free(&job->metadata);
    json_decref(job->definition);
    json_decref(job->last_image);
}

static int add_job(void *owner, const struct job_text *text, struct error *error) {
    const struct parser *parser = owner;
    struct batch_jobs *jobs = parser->jobs;
    if (jobs->count + jobs->bad_lines == MAX_LINES)
        return refuse(error, "it has more than %d jobs; split it", MAX_LINES);
    AUTO_JSON json_t *object = NULL;
    struct batch_job job = {text->line};
    int result = load_object(text, &job.metadata, &object, error) ?: read_job(parser, object, &job, error);
    if (result < 0) {
        job_free(&job);
        TRY(result == -ENOMEM ? result : 0);
        if (text->item)
            error_prefix(error, "item %zu", text->item);
        jobs->bad_lines++;
        parser->source->reject(parser->source->owner, text->line, error->text);
        return 0;
    }
    json_object_del(object, "workspace");
    json_object_del(object, "metadata");
    job.definition = parser->source->keeps_definitions ? json_incref(object) : NULL;
    size_t index = jobs->count;
    *LIST_ADD(jobs) = job;
    CHECK(json_set(jobs->indexes, job.id, json_integer((json_int_t)index)), error, "cannot index the jobs");
    return digest_job(object, &jobs->items[index], error);
}

int batch_jobs_parse(struct batch_jobs *jobs, const struct batch_source *source, const struct buffer *bytes,
                     struct error *error) {
    AUTO(buffer_free) struct buffer text = {0};
    int decoded = encoding_decode(bytes, &text);
    if (decoded == -EILSEQ)
        return refuse(error, "it starts as UTF-16, but does not go on so; save it as UTF-8");
    CHECK(decoded, error, "cannot convert it to UTF-8");
    if (memchr(buffer_text(&text), '\0', MIN(text.size, 2)))
        return refuse(error, "it is neither UTF-8 nor UTF-16 with a byte-order mark; save it as UTF-8");
    jobs->indexes = json_object();
    TRY(batch_text_split(&text, add_job, &(struct parser){jobs, source}, error));
    /* Most likely whatever was to write it has failed. */
    return jobs->count || jobs->bad_lines ? 0 : refuse(error, "it holds no job");
}

struct batch_job *batch_jobs_find(const struct batch_jobs *jobs, const char *id) {
    const json_t *index = json_object_get(jobs->indexes, id);
    return index ? &jobs->items[json_integer_value(index)] : NULL;
}

void batch_jobs_free(struct batch_jobs *jobs) {
    FOR_EACH(job, jobs)
        job_free(job);
    json_decref(TAKE(jobs->indexes));
    free(TAKE(jobs->items));
}

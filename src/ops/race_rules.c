#include "ops/race_rules.h"

#include "api/control.h"
#include "api/params.h"
#include "base/text.h"
#include "ops/race.h"
#include "policy/settings.h"

#define DEFAULT_JOBS 16

const char *const race_pick_names[] = {"first", "smallest", NULL};

static int spell(const json_t *exec, struct buffer *line) {
    AUTO(strings_free) struct strings words = {0};
    AUTO_FREE char *text = NULL;
    if (!param_get(exec, "text") == !param_get(exec, "argv"))
        return -EINVAL;
    TRY(param_get(exec, "text") ? word_from_json(param_get(exec, "text"), &text)
                                : words_from_json(param_get(exec, "argv"), &words));
    buffer_add_text(line, text ?: "");
    FOR_EACH(word, &words) {
        buffer_add_text(line, line->size ? " " : "");
        text_add_shell_word(line, *word);
    }
    return text || words.count ? buffer_status(line) : -EINVAL;
}

static int read_command(const json_t *params, json_t *given, json_t **result, struct buffer *line) {
    static const char *const shared[] = {"cwd", "env", "timeout_ms"};
    TRY(given ? 0 : -EINVAL);
    AUTO_JSON json_t *exec = json_is_object(given)
                                 ? json_copy(given)
                                 : json_pack("{sO}", json_is_array(given) ? "argv" : "text", given);
    TRY(exec ? spell(exec, line) : -ENOMEM);
    FOR_TABLE(key, shared)
        if (param_get(params, *key) && !param_get(exec, *key))
            TRY(json_set(exec, *key, json_incref(param_get(params, *key))));
    *result = TAKE(exec);
    return 0;
}

static int add_candidate(const json_t *params, json_t *given, struct race_rules *rules) {
    AUTO(buffer_free) struct buffer line = {0};
    json_t *exec;
    TRY(read_command(params, given, &exec, &line));
    return json_append(rules->candidates, exec) ?: json_append(rules->labels, json_text(buffer_text(&line)));
}

static int read_commands(const json_t *params, struct race_rules *rules, struct error *error) {
    AUTO(buffer_free) struct buffer line = {0};
    const json_t *candidates = param_get(params, "candidates");
    size_t count = json_array_size(candidates);
    if (!count || count > RACE_MAX_CANDIDATES)
        return refuse(error, "a race takes a list of at least one and at most %d candidates",
                      RACE_MAX_CANDIDATES);
    rules->candidates = json_array();
    rules->labels = json_array();
    for (size_t i = 0; i < count; i++)
        CHECK(add_candidate(params, json_array_get(candidates, i), rules), error,
              "cannot take candidate %zu as shell text or a list of words", i + 1);
    CHECK(read_command(params, param_get(params, "check"), &rules->check, &line), error,
          "cannot take the check as shell text or a list of words");
    return 0;
}

int race_rules_read(const json_t *params, struct race_rules *rules, struct error *error) {
    const json_t *jobs = param_get(params, "jobs"), *pick = param_get(params, "pick");
    if (jobs && json_integer_value(jobs) < 1)
        return refuse(error, "jobs must be a whole number, and at least 1");
    int choice = pick ? parse_choice(race_pick_names, json_string_value(pick) ?: "", error) : RACE_FIRST;
    if (choice < 0)
        error_prefix(error, "pick");
    TRY(choice);
    *rules = (struct race_rules){.jobs = jobs ? json_integer_value(jobs) : DEFAULT_JOBS, .pick = choice};
    return read_commands(params, rules, error);
}

void race_rules_free(struct race_rules *rules) {
    json_decref(rules->candidates);
    json_decref(rules->check);
    json_decref(rules->labels);
}

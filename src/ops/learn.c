#include "ops/learn.h"

#include "base/text.h"
#include "gate/commands.h"
#include "policy/settings.h"

struct learner {
    struct strings values[SETTINGS_MAX];
    struct buffer remarks;
};

static void learner_free(struct learner *learner) {
    FOR_TABLE(values, learner->values)
        strings_free(values);
    buffer_free(&learner->remarks);
}

/* Returns 1 if there is such a flag. */
static int learn(struct learner *learner, const char *flag, const char *value) {
    FOR_EACH(setting, &settings) {
        struct strings *values = &learner->values[setting - settings.items];
        if (setting->flag && streq(after_prefix(flag, "--") ?: "", setting->flag) &&
            utf8_valid(value, strlen(value)))
            return strings_contain(values, value) ? 1 : strings_add(values, value) ?: 1;
    }
    return 0;
}

/* A hint that is a cure ends in flags, as a shell would read them. Of two, the narrower comes last. */
static const char *flags_of(const char *hint) {
    static const char *const openings[] = {"add --", ", or --", "allow it with --", " need --", "use --"};
    FOR_TABLE(opening, openings) {
        const char *found = strstr(hint, *opening);
        if (found)
            return found + strlen(*opening) - strlen("--");
    }
    return NULL;
}

static int learn_from_event(struct learner *learner, const struct event *event) {
    AUTO(commands_free) struct commands parsed = {0};
    const char *flags = flags_of(event->hint ?: "");
    const char *aside = flags && event->kind == EVENT_NETWORK ? strstr(flags, " (") : NULL;
    AUTO_FREE char *text = flags ? strndup(flags, aside ? (size_t)(aside - flags) : SIZE_MAX) : NULL;
    int learnt = 0;
    TRY(commands_from_text(&parsed, text ?: ""));
    for (size_t i = 0; parsed.count == 1 && i + 1 < parsed.items->argv.count; i += 2)
        TRY(learnt = learn(learner, parsed.items->argv.items[i], parsed.items->argv.items[i + 1]));
    if (learnt && !aside)
        return 0;
    buffer_add_text(&learner->remarks, learnt ? "# Note: " : "# Not lifted: ");
    text_add_safe(&learner->remarks, event->detail);
    buffer_add_text(&learner->remarks, event->hint ? "; " : "");
    text_add_safe(&learner->remarks, event->hint ?: "");
    buffer_add_text(&learner->remarks, "\n");
    return 0;
}

static int learn_from_hold(struct learner *learner, struct run *run, struct error *error) {
    struct effects_inputs inputs = run_effects(run);
    struct commit_request request = {run->request.state, run->group.scratch.id, .judge = effects_judge,
                                     .context = &inputs, .only_judges = true};
    if (run_can_commit(run) && run->request.may_commit)
        TRY(commit(&run->changes, &request, &run->commit, error));
    FOR_EACH(objection, &run->commit.objections) {
        AUTO(buffer_free) struct buffer glob = {0};
        text_add_glob(&glob, objection->path);
        int learnt = glob.size ? learn(learner, "--allow-change", glob.data) : 0;
        if (!learnt)
            learnt = learn_from_event(learner, &(struct event){EVENT_GATE, false, objection->why});
        CHECK(learnt, error, "cannot note what the command needs");
    }
    return 0;
}

/* The command chose these names, and could pick characters that hide or reorder what the reviewer sees. */
static void add_visibly(struct buffer *out, const char *json) {
    for (size_t length; *json; json += length) {
        length = utf8_length(json, strnlen(json, 4)) ?: 1;
        uint32_t point = (uint8_t)*json & (length > 1 ? 0x7fU >> length : 0xffU);
        for (size_t i = 1; i < length; i++)
            point = point << 6 | (json[i] & 0x3f);
        if (point < 0x7f)
            buffer_put_u8(out, point);
        else
            buffer_addf(out, point > 0xffff ? "\\U%08x" : "\\u%04x", point);
    }
}

/* JSON is YAML, and leaves no value open to another reading. */
static int write_setting_after(const char *previous_key, const struct setting *setting,
                               const struct strings *values, struct buffer *out) {
    AUTO_JSON json_t *value = setting_gathers(setting) ? json_texts(values) : json_text(values->items[0]);
    const char *dot = strchr(setting->key, '.');
    if (dot && strncmp(previous_key, setting->key, dot - setting->key + 1) != 0)
        buffer_addf(out, "%.*s:\n", (int)(dot - setting->key), setting->key);
    buffer_addf(out, dot ? "  %s: " : "%s: ", dot ? dot + 1 : setting->key);
    AUTO_FREE char *text = value ? json_dumps(value, JSON_ENCODE_ANY) : NULL;
    if (!text)
        return -ENOMEM;
    add_visibly(out, text);
    buffer_add_text(out, "\n");
    return 0;
}

int learn_policy(struct run *run, struct buffer *out, struct error *error) {
    AUTO(learner_free) struct learner learner = {0};
    const char *previous_key = "";
    FOR_EACH(event, &run->result.events)
        CHECK(learn_from_event(&learner, event), error, "cannot note what the command was refused");
    TRY(learn_from_hold(&learner, run, error));
    buffer_add_text(out,
                    "# What the command asked for and was refused. Review each line before you use it.\n");
    buffer_add_text(out, buffer_text(&learner.remarks));
    buffer_add_text(out, "version: 1\n");
    FOR_EACH(setting, &settings) {
        const struct strings *values = &learner.values[setting - settings.items];
        if (!values->count)
            continue;
        CHECK(write_setting_after(previous_key, setting, values, out), error,
              "cannot write the learned policy");
        previous_key = setting->key;
    }
    return buffer_status(out) < 0 ? out_of_memory(error) : 0;
}

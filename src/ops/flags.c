#include "ops/flags.h"

#include <stdio.h>

#include "api/params.h"
#include "policy/resolve.h"

struct mapping {
    struct policy *policy;
    struct strings *flags;
    struct error *error;
};

static int add_value(const struct mapping *mapping, const struct setting *setting, const json_t *value) {
    struct error *error = mapping->error;
    char number[32];
    const char *text = number;
    if (setting->kind == SETTING_SWITCH && !json_is_boolean(value))
        return refuse(error, "'%s' must be true or false", setting->key);
    if (setting->kind == SETTING_SWITCH && json_is_false(value))
        return 0;
    if (setting->kind == SETTING_SWITCH)
        text = "true";
    else if (json_is_number(value))
        snprintf(number, sizeof number, "%.16g", json_number_value(value));
    else
        TRY(value_text(value, setting->key, &text, error));
    int result = *text ? policy_set(mapping->policy, setting, text, error) : refuse(error, "it is empty");
    if (result < 0) {
        error_prefix(error, "%s", setting->key);
        return result;
    }
    CHECK(strings_addf(mapping->flags, setting->value ? "--%s=%s" : "--%s", setting->flag, text), error,
          "cannot list the sandbox's options");
    return 0;
}

static int add_setting(const struct mapping *mapping, const char *key, const json_t *value) {
    const struct setting *setting = setting_find(key);
    if (!setting)
        return refuse(mapping->error, "there is no setting '%s'; 'specjail policy schema' lists them", key);
    if (!setting->flag)
        return refuse(mapping->error, "'%s' can be given only in a policy file", key);
    if (!json_is_array(value) || !setting_gathers(setting))
        return json_is_null(value) ? 0 : add_value(mapping, setting, value);
    for (size_t i = 0; i < json_array_size(value); i++)
        TRY(add_value(mapping, setting, json_array_get(value, i)));
    return 0;
}

static int add_section(const struct mapping *mapping, const char *section, json_t *members) {
    const char *word;
    json_t *value;
    json_object_foreach(members, word, value) {
        AUTO_FREE char *key = xasprintf("%s.%s", section, word);
        TRY(key ? add_setting(mapping, key, value) : out_of_memory(mapping->error));
    }
    return 0;
}

int flags_from_json(json_t *options, struct policy *policy, struct strings *flags, struct error *error) {
    const struct mapping mapping = {policy, flags, error};
    const char *key;
    json_t *value;
    if (options && !json_is_object(options))
        return refuse(error, "'options' must be an object");
    json_object_foreach(options, key, value) {
        bool is_section = json_is_object(value) && !setting_find(key);
        TRY(is_section ? add_section(&mapping, key, value) : add_setting(&mapping, key, value));
    }
    return 0;
}

#include "ops/flags.h"

#include <stdio.h>

#include "api/params.h"
#include "policy/resolve.h"

static int add_value(const struct setting *setting, const json_t *value, struct policy *policy,
                     struct strings *flags, struct error *error) {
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
    int result = *text ? policy_set(policy, setting, text, error) : refuse(error, "it is empty");
    if (result < 0)
        error_prefix(error, "%s", setting->key);
    else
        strings_addf(flags, setting->value ? "--%s=%s" : "--%s", setting->flag, text);
    return result;
}

static int add_setting(const char *key, const json_t *value, struct policy *policy, struct strings *flags,
                       struct error *error) {
    const struct setting *setting = setting_find(key);
    if (!setting)
        return refuse(error, "there is no setting '%s'; 'specjail policy schema' lists them", key);
    if (!setting->flag)
        return refuse(error, "'%s' can be given only in a policy file", key);
    if (!json_is_array(value) || !setting_gathers(setting))
        return json_is_null(value) ? 0 : add_value(setting, value, policy, flags, error);
    for (size_t i = 0; i < json_array_size(value); i++)
        TRY(add_value(setting, json_array_get(value, i), policy, flags, error));
    return 0;
}

int flags_from_json(json_t *options, struct policy *policy, struct strings *flags, struct error *error) {
    const char *name, *word;
    json_t *value, *member;
    if (options && !json_is_object(options))
        return refuse(error, "'options' must be an object");
    json_object_foreach(options, name, value) {
        if (!json_is_object(value) || setting_find(name)) {
            TRY(add_setting(name, value, policy, flags, error));
            continue;
        }
        json_object_foreach(value, word, member) {
            AUTO_FREE char *key = xasprintf("%s.%s", name, word);
            TRY(add_setting(key, member, policy, flags, error));
        }
    }
    return 0;
}

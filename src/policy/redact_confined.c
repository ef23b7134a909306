#include "policy/redact_confined.h"

#include "base/codec.h"
#include "policy/mirrors.h"
#include "policy/named_paths.h"

#define TIMEOUT (10 * SECOND)

static redactor *const redactors[] = {redact_formats, redact_tokens,    redact_properties, redact_xml,
                                      redact_strings, redact_gitconfig, redact_whole_json, mirrors_use_https};

int redact_main(struct helper_job *job, struct error *error) {
    AUTO(buffer_free) struct buffer harmless = {0};
    uint8_t kind = read_u8(&job->input);
    AUTO_FREE char *text = read_string(&job->input);
    TRY(kind < COUNT(redactors) ? reader_finish(&job->input) : -EBADMSG);
    buffer_put_u8(&job->answer, redactors[kind](text, &harmless));
    buffer_put_string(&job->answer, buffer_text(&harmless));
    return buffer_status(&harmless);
}

int redact_confined(redactor *redact, const char *text, struct buffer *out) {
    AUTO(buffer_free) struct buffer input = {0}, answer = {0};
    uint8_t kind = 0;
    while (kind < COUNT(redactors) && redactors[kind] != redact)
        kind++;
    buffer_put_u8(&input, kind);
    buffer_put_string(&input, text);
    TRY(helper_call(&(struct helper_request){"redact", &input, .timeout = TIMEOUT}, &answer,
                    &(struct error){0}));
    struct reader in = reader_of(answer.data, answer.size);
    bool differs = read_u8(&in);
    AUTO_FREE char *harmless = read_string(&in);
    TRY(reader_finish(&in));
    buffer_add_text(out, harmless);
    return differs;
}

static void code_named(struct codec *codec, struct named_paths *named) {
    CODE_EACH(codec, item, named) {
        code_text(codec, &item->path);
        CODE(codec, item->kind);
    }
}

int named_paths_main(struct helper_job *job, struct error *error) {
    AUTO(gitconfig_free) struct gitconfig config = {0};
    AUTO(named_paths_free) struct named_paths named = {0};
    AUTO_FREE char *text = read_string(&job->input), *spelled = read_string(&job->input);
    TRY(reader_finish(&job->input));
    gitconfig_parse(text, strlen(text), &config);
    named_paths_of_git(&config, spelled, &named);
    code_named(&(struct codec){&job->answer}, &named);
    return 0;
}

int named_paths_confined(const char *text, const char *spelled, struct named_paths *named) {
    AUTO(buffer_free) struct buffer input = {0}, answer = {0};
    buffer_put_string(&input, text);
    buffer_put_string(&input, spelled);
    TRY(helper_call(&(struct helper_request){"git-paths", &input, .timeout = TIMEOUT}, &answer,
                    &(struct error){0}));
    struct reader in = reader_of(answer.data, answer.size);
    code_named(&(struct codec){.in = &in}, named);
    return reader_finish(&in);
}

#include "agents/whole/texts.h"

void settings_texts_code(struct codec *codec, struct settings_texts *texts) {
    CODE_EACH(codec, file, texts) {
        code_text(codec, &file->path);
        code_text(codec, &file->clauses.where);
        code_strings(codec, &file->clauses.saves);
        code_strings(codec, &file->clauses.holds);
        code_strings(codec, &file->clauses.without);
        code_buffer(codec, &file->real);
        code_buffer(codec, &file->shown);
        code_text(codec, &file->trouble);
        CODE(codec, file->is_below);
    }
    code_text(codec, &texts->workspace);
    code_text(codec, &texts->home);
    CODE_EACH(codec, secret, &texts->secrets) {
        code_text(codec, &secret->name);
        code_text(codec, &secret->value);
        code_text(codec, &secret->placeholder);
        code_text(codec, &secret->server);
    }
    code_strings(codec, &texts->programs);
}

void settings_change_code(struct codec *codec, struct settings_change *change) {
    code_buffer(codec, &change->written);
    code_buffer(codec, &change->host);
    code_buffer(codec, &change->saved);
    code_buffer(codec, &change->held);
    CODE(codec, change->is_by_key);
}

void settings_texts_free(struct settings_texts *texts) {
    FOR_EACH(file, texts) {
        free(file->path);
        agent_clauses_free(&file->clauses);
        buffer_free(&file->real);
        buffer_free(&file->shown);
        free(file->trouble);
    }
    FOR_EACH(secret, &texts->secrets) {
        free(secret->name);
        free(secret->value);
        free(secret->placeholder);
        free(secret->server);
    }
    free(texts->items);
    free(texts->secrets.items);
    free(texts->workspace);
    free(texts->home);
    strings_free(&texts->programs);
    *texts = (struct settings_texts){0};
}

void settings_change_free(struct settings_change *change) {
    buffer_free(&change->written);
    buffer_free(&change->host);
    buffer_free(&change->saved);
    buffer_free(&change->held);
}

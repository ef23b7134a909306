#include "net/credential_wire.h"

void code_proxy_setup(struct codec *codec, struct proxy_setup *setup) {
    code_credential_rules(codec, &setup->rules);
    code_text(codec, &setup->home);
    code_text(codec, &setup->git_directory);
    code_strings(codec, &setup->roots);
    code_strings(codec, &setup->own);
    CODE_EACH(codec, file, &setup->project) {
        code_text(codec, &file->path);
        CODE(codec, file->kind);
        code_buffer(codec, &file->shown);
        CODE_EACH(codec, hidden, &file->values) {
            code_text(codec, &hidden->value);
            code_text(codec, &hidden->placeholder);
            CODE(codec, hidden->scope);
        }
    }
    CODE_EACH(codec, file, &setup->rego) {
        code_text(codec, &file->name);
        code_buffer(codec, &file->plan);
    }
    code_strings(codec, &setup->certificate_variables);
    code_strings(codec, &setup->environment);
}

void code_proxy_supply(struct codec *codec, struct proxy_supply *supply) {
    code_strings(codec, &supply->variables);
    code_strings(codec, &supply->git_settings);
    CODE_EACH(codec, file, &supply->files) {
        code_text(codec, &file->name);
        code_strings(codec, &file->covers);
        CODE(codec, file->is_program);
        code_buffer(codec, &file->bytes);
    }
    CODE_EACH(codec, login, &supply->logins) {
        code_text(codec, &login->path);
        code_text(codec, &login->text);
        CODE(codec, login->drafts_beside);
    }
}

void proxy_supply_free(struct proxy_supply *supply) {
    strings_free(&supply->variables);
    strings_free(&supply->git_settings);
    FOR_EACH(file, &supply->files) {
        free(file->name);
        strings_free(&file->covers);
        buffer_free(&file->bytes);
    }
    free(supply->files.items);
    FOR_EACH(login, &supply->logins) {
        free(login->path);
        free(login->text);
    }
    free(supply->logins.items);
    *supply = (struct proxy_supply){0};
}

void proxy_send_failure(int reply, const char *why) {
    AUTO(buffer_free) struct buffer packet = {0};
    buffer_put_u8(&packet, NOTE_FAILED);
    buffer_put_string(&packet, why);
    socket_send(reply, packet.data, packet.size, NULL);
}

/* A client's file of settings, under each name that chooses a way to read it. */
#include "agents/whole/texts.h"
#include "fuzz.h"
#include "policy/units.h"

int LLVMFuzzerTestOneInput(const char *data, size_t size) {
    for (const char *const *path = WORDS("/a.json", "/a.toml", "/.env", "/a.md"); *path; path++) {
        AUTO(settings_texts_free) struct settings_texts texts = {.workspace = xstrdup("/w"), xstrdup("/h")};
        AUTO(buffer_free) struct buffer written = {0};
        struct settings_text *file = LIST_ADD(&texts);
        file->path = xstrdup(*path);
        buffer_add(&file->shown, data, size);
        texts_find_secrets(&texts, file);
        FOR_EACH(secret, &texts.secrets)
            require(*secret->name && *secret->value && strlen(secret->placeholder) >= strlen(secret->value));
        FOR_EACH(program, &texts.programs)
            require(**program == '/');
        texts_hide(&texts, &file->shown);
        require(file->trouble || file->shown.size >= size);
        buffer_add(&written, buffer_text(&file->shown), file->shown.size);
        texts_restore(&texts, &file->shown, &written);
    }
    return 0;
}

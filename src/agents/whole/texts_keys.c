/* Only for a confined helper: sorts the keys of a JSON file that has both a client's settings and its notes.
 * The host's text is edited in place, so all else keeps its bytes.
 */
#include <fnmatch.h>

#include "agents/whole/texts.h"
#include "base/jsonc.h"
#include "base/text.h"
#include "policy/secret_signs.h"

#define MAX_DEPTH 8
#define MAX_SAVED (64 * KIB)

/* The names that lead to a member. */
struct key {
    const char *names[MAX_DEPTH];
    size_t count;
};

enum match {
    MATCH_NONE,
    MATCH_BELOW, /* a pattern is about something in that member */
    MATCH_WHOLE
};

/* A pattern is globs with dots between them, one for each name. It covers all below what it matches. */
static enum match match(const struct strings *patterns, const struct key *key) {
    enum match best = MATCH_NONE;
    FOR_EACH(pattern, patterns) {
        AUTO_FREE char *copy = xstrdup(*pattern);
        char *rest = copy;
        bool fits = true;
        for (size_t i = 0; fits && rest && i < key->count; i++)
            fits = fnmatch(strsep(&rest, "."), key->names[i], 0) == 0;
        best = MAX(best, !fits ? MATCH_NONE : rest ? MATCH_BELOW : MATCH_WHOLE);
    }
    return best;
}

struct sorter {
    const struct settings_texts *texts;
    const struct agent_clauses *clauses;
    struct jsonc *document;
    bool holds; /* it applies the held changes, and else the saved ones */
    struct error *error;
};

static bool has_keys(const struct settings_text *file) {
    const struct agent_clauses *clauses = &file->clauses;
    return !ends_with(file->path, ".toml") &&
           (*clauses->where || clauses->saves.count || clauses->holds.count || clauses->without.count);
}

/* A directory above the workspace is shown, since trust in it covers the workspace. */
static bool is_hidden(const struct sorter *sorter, const struct key *key) {
    const char *workspace = sorter->texts->workspace, *project = key->count > 1 ? key->names[1] : NULL;
    return match(&sorter->clauses->without, key) == MATCH_WHOLE ||
           (project && streq(key->names[0], sorter->clauses->where) &&
            (*project != '/' || strstr(project, "/..") ||
             (!path_below(project, workspace) && !path_below(workspace, project))));
}

static bool leads_on(const struct sorter *sorter, const struct key *key) {
    const struct agent_clauses *clauses = sorter->clauses;
    return key->count < MAX_DEPTH &&
           ((key->count == 1 && streq(key->names[0], clauses->where)) ||
            match(&clauses->saves, key) == MATCH_BELOW || match(&clauses->holds, key) == MATCH_BELOW ||
            match(&clauses->without, key) == MATCH_BELOW);
}

/* Returns whether it has taken something out. Where a project's member is a text, that is the name of its
 * directory of transcripts. It stays without its path, or the client would give it to a second project. */
// NOLINTNEXTLINE(misc-no-recursion): bounded by MAX_DEPTH
static bool hide(const struct sorter *sorter, json_t *object, struct key key) {
    const char *name;
    json_t *value;
    void *next;
    bool has_hidden = false;
    AUTO_JSON json_t *taken = xcheck(json_object());
    key.count++;
    json_object_foreach_safe(object, next, name, value) {
        key.names[key.count - 1] = name;
        if (!is_hidden(sorter, &key)) {
            has_hidden |= leads_on(sorter, &key) && hide(sorter, value, key);
            continue;
        }
        if (key.count == 2 && json_is_string(value) && match(&sorter->clauses->without, &key) != MATCH_WHOLE)
            json_object_set(taken, short_format("hidden-%zu", json_object_size(taken)).text, value);
        has_hidden |= json_object_del(object, name) == 0;
    }
    json_object_update(object, taken);
    return has_hidden;
}

/* What is saved unasked must be unable to name a file, a command or a secret, whatever its key. So it is a
 * number, a truth or a plain word, or an object that holds no text. */
// NOLINTNEXTLINE(misc-no-recursion): bounded by jansson's limit on depth
static bool is_inert(json_t *value, bool may_be_word) {
    const char *name, *text = json_string_value(value);
    json_t *inner;
    size_t index;
    bool inert = !text || (may_be_word && *text != '.' && !text[strspn(text, SETTING_LETTERS ":@[]+")]);
    json_object_foreach(value, name, inner) inert = inert && is_inert(inner, false);
    json_array_foreach(value, index, inner) inert = inert && is_inert(inner, false);
    return inert;
}

static bool is_saved(const struct sorter *sorter, const struct key *key, json_t *value) {
    bool is_ours = key->count < 2 || !streq(key->names[0], sorter->clauses->where) ||
                   path_below(key->names[1], sorter->texts->workspace);
    return is_ours && match(&sorter->clauses->saves, key) == MATCH_WHOLE && is_inert(value, true) &&
           json_dumpb(value, NULL, 0, JSON_ENCODE_ANY) <= MAX_SAVED;
}

/* Sets a member of the document or, with a NULL value, removes it. */
static int put(const struct sorter *sorter, const struct key *key, json_t *value) {
    struct jsonc *document = sorter->document;
    struct jsonc_span span = jsonc_root(document), member;
    size_t found = 0;
    for (; found < key->count && json_is_object(span.value); found++, span = member)
        if (!(member = jsonc_member(document, span, key->names[found])).value)
            break;
    if (!value)
        return found == key->count ? jsonc_remove(document, span, true, sorter->error) : 0;
    bool replaces = found == key->count || !json_is_object(span.value);
    AUTO_JSON json_t *nested = json_incref(value);
    for (size_t i = key->count; i > found + !replaces; i--)
        nested = xcheck(json_pack("{so}", key->names[i - 1], nested));
    if (!replaces)
        return jsonc_append(document, span, key->names[found], nested, &(bool){0}, sorter->error);
    return json_equal(span.value, nested) ? 0 : jsonc_replace(document, span, nested, sorter->error);
}

static bool is_empty(const json_t *value) {
    return !value || json_is_false(value) ||
           ((json_is_object(value) || json_is_array(value)) && !json_object_size(value) &&
            !json_array_size(value));
}

// NOLINTNEXTLINE(misc-no-recursion): bounded by MAX_DEPTH
static int apply(const struct sorter *sorter, json_t *shown, json_t *written, struct key key) {
    const struct agent_clauses *clauses = sorter->clauses;
    AUTO_JSON json_t *names = xcheck(json_object());
    const char *name;
    json_t *ignored;
    json_object_update(names, shown);
    json_object_update(names, written);
    key.count++;
    json_object_foreach(names, name, ignored) {
        json_t *before = json_object_get(shown, name), *after = json_object_get(written, name);
        key.names[key.count - 1] = name;
        if (json_equal(before, after) || is_hidden(sorter, &key))
            continue;
        if (leads_on(sorter, &key) && (!before || json_is_object(before)) &&
            (!after || json_is_object(after))) {
            TRY(apply(sorter, before, after, key));
            continue;
        }
        /* A client fills in the defaults of a project that it sees for the first time. */
        bool is_held = !clauses->holds.count || (match(&clauses->holds, &key) == MATCH_WHOLE &&
                                                 !(is_empty(before) && is_empty(after)));
        if (is_saved(sorter, &key, after) ? !sorter->holds : sorter->holds && is_held)
            TRY(put(sorter, &key, after));
    }
    return 0;
}

static int parse(const struct buffer *text, struct jsonc *document, struct error *error) {
    buffer_add(&document->text, buffer_text(text), text->size);
    TRY(jsonc_parse(document, error));
    return document->root ? 0 : jsonc_add_root(document, error);
}

void texts_show(const struct settings_texts *texts, struct settings_text *file) {
    AUTO(jsonc_free) struct jsonc document = {0};
    struct error error;
    if (has_keys(file) && parse(&file->real, &document, &error) < 0) {
        free(file->trouble);
        file->trouble = xstrdup(error.text);
    } else if (has_keys(file) &&
               hide(&(struct sorter){texts, &file->clauses}, document.root, (struct key){0})) {
        AUTO_FREE char *text = xcheck(json_dumps(document.root, JSON_INDENT(2)));
        buffer_addf(&file->shown, "%s\n", text);
    } else {
        buffer_add(&file->shown, buffer_text(&file->real), file->real.size);
    }
    buffer_free(&file->real);
}

int settings_show_main(struct helper_job *job, struct error *error) {
    static struct settings_texts texts;
    settings_texts_code(&(struct codec){.in = &job->input}, &texts);
    CHECK(reader_finish(&job->input), error, "cannot read the settings");
    FOR_EACH(secret, &texts.secrets)
        secret->placeholder = placeholder_make(secret->value, hash_text(secret->name));
    FOR_EACH(file, &texts) {
        texts_show(&texts, file);
        texts_find_secrets(&texts, file);
    }
    FOR_EACH(file, &texts) {
        texts_hide(&texts, &file->shown);
        CHECK(buffer_status(&file->shown), error, "cannot hide the secrets in %s", file->path);
    }
    settings_texts_code(&(struct codec){&job->answer}, &texts);
    return 0;
}

int texts_sort_keys(const struct settings_texts *texts, struct settings_change *change, struct error *error) {
    AUTO(jsonc_free) struct jsonc shown = {0}, written = {0}, host = {0};
    struct sorter sorter = {texts, &texts->items->clauses, &host, false, error};
    /* A client that is ended in the middle of a write leaves this, and has not meant to remove any key. */
    if (!change->written.size)
        return refuse(error, "the client left it empty");
    TRY(parse(&texts->items->shown, &shown, error) ?: parse(&change->written, &written, error));
    TRY(parse(&change->host, &host, error));
    AUTO_JSON json_t *first = json_deep_copy(host.root);
    /* No secret is put back into what is saved, where a later agent could read it under another name. */
    TRY(apply(&sorter, shown.root, written.root, (struct key){0}));
    const struct buffer *saved = json_equal(first, host.root) ? &change->host : &host.text;
    buffer_add(&change->saved, buffer_text(saved), saved->size);
    AUTO_JSON json_t *second = json_deep_copy(host.root);
    sorter.holds = true;
    TRY(apply(&sorter, shown.root, written.root, (struct key){0}));
    const struct buffer *held = json_equal(second, host.root) ? &change->saved : &host.text;
    buffer_add(&change->held, buffer_text(held), held->size);
    return 0;
}

/* Notes alone are saved, unless the host's file has changed meanwhile. Beside anything else they are held. */
static void sort_whole(const struct settings_texts *texts, struct settings_change *change) {
    const struct settings_text *file = texts->items;
    AUTO(buffer_free) struct buffer first = {0}, restored = {0};
    change->saved = change->host;
    change->held = change->written;
    if (!file->clauses.saves.count ||
        !texts_differ_in_notes(&file->clauses.saves, &file->shown, &change->written))
        return;
    buffer_add(&first, buffer_text(&file->shown), file->shown.size);
    buffer_add(&restored, buffer_text(&change->written), change->written.size);
    texts_restore(texts, &file->shown, &first);
    texts_restore(texts, &file->shown, &restored);
    /* No part of a secret may move into a note, which the bare client may send and a later agent would see.
     */
    if (!texts_have_same_notes(&file->clauses.saves, &change->written, &restored))
        return;
    if (buffer_equals(&first, &change->host)) {
        change->saved = restored;
        restored = (struct buffer){0};
    }
    change->held = change->saved;
    change->is_by_key = true;
}

int settings_sort_main(struct helper_job *job, struct error *error) {
    static struct settings_texts texts;
    static struct settings_change change;
    struct codec codec = {.in = &job->input};
    settings_texts_code(&codec, &texts);
    settings_change_code(&codec, &change);
    CHECK(texts.count == 1 ? reader_finish(&job->input) : -EBADMSG, error, "cannot read the settings");
    if ((change.is_by_key = has_keys(texts.items)))
        TRY(texts_sort_keys(&texts, &change, error));
    else
        sort_whole(&texts, &change);
    if (!buffer_equals(&change.held, &change.saved))
        texts_restore(&texts, &texts.items->shown, &change.held);
    change.written = change.host = (struct buffer){0};
    settings_change_code(&(struct codec){&job->answer}, &change);
    return 0;
}

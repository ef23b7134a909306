/* The helper exits after one request, so it frees little. */
#include "changes/edit_match.h"

#include "changes/libgit2.h"

/* The hook that asks has five seconds in all. */
#define TIMEOUT (3 * SECOND)

struct text {
    const struct buffer *raw;
    struct buffer squeezed;
    struct line {
        size_t at, squeezed_at;
        bool is_named; /* by the replacement that is being looked for */
        bool is_taken; /* the tool has removed or added it */
    } * items;         /* one more than there are lines, for the end */
    size_t count;
};

/* The lines that differ, counted from 0. */
struct hunks {
    struct hunk {
        struct range {
            size_t start, end;
        } old, fresh;
    } * items;
    size_t count;
};

struct matcher {
    struct text old, fresh;
    struct hunks hunks;
    bool has_taken, has_new_text, is_ambiguous;
};

/* Leaves out what clients overlook when they search, and what they or a formatter change when they write. */
static void squeeze(const char *at, size_t size, struct buffer *out) {
    static const char *const ignored[] = {"\u2018", "\u2019", "\u201c", "\u201d", "\u00a0", "\ufeff"};
    for (const char *end = at + size; at < end; at++) {
        size_t skipped = *at && strchr(" \t\r\n'\"`;,()", *at);
        FOR_TABLE(sign, ignored)
            skipped = *at == **sign && after_prefix(at, *sign) ? strlen(*sign) : skipped;
        if (skipped)
            at += skipped - 1;
        else
            buffer_put_u8(out, *at);
    }
}

static struct buffer squeezed(const struct buffer *text) {
    struct buffer out = {0};
    squeeze(buffer_text(text), text->size, &out);
    return out;
}

static struct text text_of(const struct buffer *raw) {
    struct text text = {raw};
    for (size_t at = 0, size;; at += size) {
        *LIST_ADD(&text) = (struct line){at, text.squeezed.size};
        if (at == raw->size)
            return text;
        const char *start = raw->data + at, *end = memchr(start, '\n', raw->size - at);
        size = end ? (size_t)(end + 1 - start) : raw->size - at;
        squeeze(start, size, &text.squeezed);
    }
}

/* "START,COUNT" or "START". An empty range starts after the line that it names. */
static struct range read_range(const char *at) {
    char *rest;
    size_t start = strtoul(at, &rest, 10), count = *rest == ',' ? strtoul(rest + 1, NULL, 10) : 1;
    return (struct range){start - !!count, start - !!count + count};
}

static int find_hunks(const struct edit_match *match, struct hunks *hunks, struct error *error) {
    static git_patch *patch;
    static git_buf text;
    const struct libgit2 *git;
    git_diff_options options = GIT_DIFF_OPTIONS_INIT;
    options.flags = GIT_DIFF_FORCE_TEXT;
    options.context_lines = 0;
    TRY(libgit2_start(&git, error));
    if (git->patch_from_buffers(&patch, match->base.data, match->base.size, "x", match->now.data,
                                match->now.size, "x", &options) < 0 ||
        git->patch_to_buf(&text, patch) < 0)
        return -ENOMEM;
    for (const char *at = text.ptr; text.size && (at = memmem(at, text.ptr + text.size - at, "\n@@ -", 5));) {
        at += 5;
        *LIST_ADD(hunks) = (struct hunk){read_range(at), read_range(strchr(at, '+') + 1)};
    }
    return 0;
}

/* Marks the lines in which `part` stands, and returns how often it does. */
static size_t name_lines(struct text *text, const struct buffer *part) {
    AUTO(buffer_free) struct buffer wanted = squeezed(part);
    const char *all = buffer_text(&text->squeezed), *end = all + text->squeezed.size;
    size_t found = 0, line = 0;
    FOR_EACH(each, text)
        each->is_named = false;
    for (const char *at = all; wanted.size && (at = memmem(at, end - at, wanted.data, wanted.size));
         found++) {
        while (all + text->items[line + 1].squeezed_at <= at)
            line++;
        at += wanted.size;
        for (size_t i = line; all + text->items[i].squeezed_at < at; i++)
            text->items[i].is_named = true;
    }
    return found;
}

/* An empty range lies between two lines, and either will do. */
static bool has_named(const struct text *text, struct range range) {
    bool is_empty = range.start == range.end;
    for (size_t i = range.start - (is_empty && range.start); i < range.end + is_empty; i++)
        if (text->items[i].is_named)
            return true;
    return false;
}

static void take(struct text *text, struct range range, bool only_named) {
    for (struct line *line = text->items + range.start; line < text->items + range.end; line++)
        line->is_taken |= !only_named || line->is_named || line->squeezed_at == line[1].squeezed_at;
}

/* A hunk is the tool's if it is where the old text was and the new one is, as far as those can be found. */
static void take_hunks(struct matcher *matcher, const struct replacement *item) {
    size_t olds = name_lines(&matcher->old, &item->old), news = name_lines(&matcher->fresh, &item->fresh);
    matcher->is_ambiguous |= olds > 1;
    FOR_EACH(hunk, &matcher->hunks) {
        if ((!olds && !news) || (olds && !has_named(&matcher->old, hunk->old)) ||
            (news && !has_named(&matcher->fresh, hunk->fresh)))
            continue;
        take(&matcher->old, hunk->old, olds);
        take(&matcher->fresh, hunk->fresh, news);
        matcher->has_taken = true;
        matcher->has_new_text |= news > 0;
    }
}

static void add_lines(struct buffer *out, const struct text *text, struct range range, bool taken) {
    for (const struct line *line = text->items + range.start; line < text->items + range.end; line++)
        if (line->is_taken == taken)
            buffer_add(out, text->raw->data + line->at, line[1].at - line->at);
}

/* The added lines of a hunk go where the first of its removed ones was. */
static void apply_taken(const struct matcher *matcher, struct buffer *out) {
    size_t done = 0;
    FOR_EACH(hunk, &matcher->hunks) {
        size_t place = hunk->old.start;
        while (place < hunk->old.end && !matcher->old.items[place].is_taken)
            place++;
        add_lines(out, &matcher->old, (struct range){done, place}, false);
        add_lines(out, &matcher->fresh, hunk->fresh, true);
        done = place;
    }
    add_lines(out, &matcher->old, (struct range){done, matcher->old.count - 1}, false);
}

/* Whether `own` is what the call said, once both are squeezed, and that is a change. */
static bool is_as_proposed(const struct proposal *proposal, const struct text *base,
                           const struct buffer *own) {
    AUTO(buffer_free) struct buffer expected = {0}, got = squeezed(own);
    AUTO(proposal_free) struct proposal loose = {PROPOSAL_TEXTS};
    FOR_EACH(item, proposal)
        if (!buffer_equals(&item->old, &item->fresh))
            *LIST_ADD(&loose) = (struct replacement){squeezed(&item->old), squeezed(&item->fresh)};
    return proposal_apply(&loose, &base->squeezed, &expected) && buffer_equals(&expected, &got) &&
           !buffer_equals(&expected, &base->squeezed);
}

static int answer(struct buffer *own, const struct buffer *text) {
    buffer_truncate(own, 0);
    buffer_add(own, buffer_text(text), text->size);
    return 1;
}

/* `proposed` is NULL unless the call fits the base exactly. */
static int match_parts(const struct edit_match *match, const struct buffer *proposed, struct buffer *own,
                       struct error *error) {
    static struct matcher matcher;
    matcher = (struct matcher){text_of(&match->base), text_of(&match->now)};
    TRY(buffer_status(&matcher.old.squeezed) ?: buffer_status(&matcher.fresh.squeezed)
                                              ?: find_hunks(match, &matcher.hunks, error));
    FOR_EACH(item, &match->proposal)
        if (!buffer_equals(&item->old, &item->fresh))
            take_hunks(&matcher, item);
    apply_taken(&matcher, own);
    if (is_as_proposed(&match->proposal, &matcher.old, own))
        return 1;
    if (!match->has_succeeded)
        return 0;
    /* The client had nothing to correct, so whatever else is in those lines came afterwards. */
    if (proposed && (!matcher.has_taken || (matcher.has_new_text && !matcher.is_ambiguous)))
        return answer(own, proposed);
    /* The tool has changed something, so a single change is its own. */
    return !matcher.has_taken && matcher.hunks.count == 1 ? answer(own, &match->now) : matcher.has_taken;
}

/* A formatter may also sort lines, such as imports. */
static bool is_reformatted(const struct buffer *a, const struct buffer *b) {
    AUTO(buffer_free) struct buffer left = squeezed(a), right = squeezed(b);
    ptrdiff_t surplus[UINT8_MAX + 1] = {0};
    for (size_t i = 0; i < MIN(left.size, right.size); i++) {
        surplus[(uint8_t)left.data[i]]++;
        surplus[(uint8_t)right.data[i]]--;
    }
    FOR_TABLE(count, surplus)
        if (*count)
            return false;
    return left.size == right.size;
}

static bool starts_with(const struct buffer *text, const struct buffer *start) {
    return text->size >= start->size && memcmp(buffer_text(text), buffer_text(start), start->size) == 0;
}

static int match_whole(const struct edit_match *match, const struct buffer *proposed, struct buffer *own) {
    /* Antigravity's tool can append. */
    answer(own, &match->base);
    buffer_add(own, buffer_text(proposed), proposed->size);
    if (proposed->size && starts_with(&match->now, own) && !starts_with(&match->now, proposed))
        return 1;
    if (match->has_succeeded)
        return answer(own, is_reformatted(proposed, &match->now) ? &match->now : proposed);
    return proposal_shows_in(&match->now, &match->base, proposed) ? answer(own, proposed) : 0;
}

static int match_any(const struct edit_match *match, struct buffer *own, struct error *error) {
    AUTO(buffer_free) struct buffer proposed = {0};
    enum proposal_kind kind = match->proposal.kind;
    int result = kind == PROPOSAL_CELL ? edit_match_notebook(match, own) : -EINVAL;
    if (result != -EINVAL)
        return result;
    if (!proposal_apply(&match->proposal, &match->base, &proposed))
        return match_parts(match, NULL, own, error);
    if (kind == PROPOSAL_WHOLE)
        return match_whole(match, &proposed, own);
    return proposal_shows_in(&match->now, kind == PROPOSAL_MOVED ? &(struct buffer){0} : &match->base,
                             &proposed)
               ? answer(own, &proposed)
               : match_parts(match, &proposed, own, error);
}

static void code_match(struct codec *codec, struct edit_match *match) {
    proposal_code(codec, &match->proposal);
    code_buffer(codec, &match->base);
    code_buffer(codec, &match->now);
    CODE(codec, match->has_succeeded);
}

int edit_match_main(struct helper_job *job, struct error *error) {
    static struct edit_match match;
    static struct buffer own;
    code_match(&(struct codec){.in = &job->input}, &match);
    int found = reader_finish(&job->input) ?: match_any(&match, &own, error);
    TRY(found);
    buffer_put_u8(&job->answer, found);
    buffer_add(&job->answer, buffer_text(&own), found ? own.size : 0);
    return buffer_status(&own);
}

bool edit_match_find(struct edit_match *match, struct buffer *own) {
    AUTO(buffer_free) struct buffer input = {0};
    code_match(&(struct codec){&input}, match);
    struct helper_request request = {"match-edit", &input, .timeout = TIMEOUT, .own_session = true};
    if (helper_call(&request, own, &(struct error){0}) < 0 || !*buffer_text(own))
        return false;
    buffer_drop_front(own, 1);
    return true;
}

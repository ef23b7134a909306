/* Searches a file for the texts that a tool has said it would replace. */
#include "changes/patch.h"
#include "changes/proposal.h"

/* Each replacement may go over the whole file. */
#define MAX_WORK (256 * MIB)
#define MAX_CONTEXT_LINES 3
#define BOM "\xef\xbb\xbf"

static const char *find(const struct buffer *text, const char *from, const char *part, size_t size) {
    return memmem(from, buffer_text(text) + text->size - from, part, size);
}

static bool replace_texts(const struct proposal *proposal, struct buffer *text) {
    size_t work = 0;
    FOR_EACH(item, proposal) {
        AUTO(buffer_free) struct buffer base = *text;
        const char *start = buffer_text(&base), *at = start, *match;
        *text = (struct buffer){0};
        for (; item->old.size && text->size <= PATCH_MAX_FILE &&
               (match = find(&base, at, item->old.data, item->old.size));
             at = match + item->old.size) {
            buffer_add(text, at, match - at);
            buffer_add_text(text, buffer_text(&item->fresh));
        }
        /* Without an old text, an edit makes the file. */
        if (!item->old.size && !base.size)
            buffer_add_text(text, buffer_text(&item->fresh));
        else if (at == start)
            return false;
        buffer_add(text, at, start + base.size - at);
        if (text->failed || text->size > PATCH_MAX_FILE || (work += text->size) > MAX_WORK)
            return false;
    }
    return proposal->count;
}

/* With a newline before the first line and after the last, every line is found in the same way. */
static bool replace_lines(const struct proposal *proposal, const struct buffer *base, struct buffer *result) {
    AUTO(buffer_free) struct buffer text = {0}, appended = {0};
    buffer_add_text(&text, "\n");
    buffer_add(&text, buffer_text(base), base->size);
    buffer_add_text(&text, base->size && base->data[base->size - 1] != '\n' ? "\n" : "");
    if (text.failed)
        return false;
    const char *at = text.data + 1;
    FOR_EACH(item, proposal) {
        const char *old = buffer_text(&item->old), *fresh = buffer_text(&item->fresh);
        if (!*old) {
            buffer_add_text(&appended, fresh);
            continue;
        }
        AUTO_FREE char *lines = xasprintf("%s%s", streq(old, fresh) ? "" : "\n", old);
        const char *match = find(&text, at - !streq(old, fresh), lines, strlen(lines));
        if (!match)
            return false;
        match += !streq(old, fresh);
        buffer_add(result, at, match - at);
        buffer_add_text(result, fresh);
        at = match + strlen(old);
    }
    buffer_add(result, at, text.data + text.size - at);
    buffer_add_text(result, buffer_text(&appended));
    return !appended.failed;
}

bool proposal_apply(const struct proposal *proposal, const struct buffer *base, struct buffer *result) {
    switch (proposal->kind) {
    case PROPOSAL_WHOLE:
        FOR_EACH(item, proposal)
            buffer_add_text(result, buffer_text(&item->fresh));
        return !result->failed;
    case PROPOSAL_TEXTS:
        buffer_add(result, buffer_text(base), base->size);
        return !result->failed && replace_texts(proposal, result);
    case PROPOSAL_LINES:
    case PROPOSAL_MOVED:
        return replace_lines(proposal, base, result) && !result->failed;
    default:
        return false;
    }
}

static void tidy(const struct buffer *text, struct buffer *out) {
    const char *at = buffer_text(text), *end = at + text->size;
    for (at = after_prefix(at, BOM) ?: at; at < end;) {
        const char *newline = memchr(at, '\n', end - at) ?: end, *last = newline;
        while (last > at && (last[-1] == ' ' || last[-1] == '\t' || last[-1] == '\r'))
            last--;
        buffer_add(out, at, last - at);
        buffer_add_text(out, "\n");
        at = newline + 1;
    }
}

bool proposal_same_text(const struct buffer *a, const struct buffer *b) {
    AUTO(buffer_free) struct buffer left = {0}, right = {0};
    tidy(a, &left);
    tidy(b, &right);
    return !left.failed && !right.failed && buffer_equals(&left, &right);
}

bool proposal_shows_in(const struct buffer *now, const struct buffer *base, const struct buffer *proposed) {
    const char *old = buffer_text(base), *fresh = buffer_text(proposed);
    size_t start = 0, end = proposed->size, shorter = MIN(base->size, proposed->size);
    while (start < shorter && old[start] == fresh[start])
        start++;
    while (proposed->size - end < shorter - start &&
           old[end + base->size - proposed->size - 1] == fresh[end - 1])
        end--;
    /* Whole lines, and as many more as it takes to tell them from what was there. */
    for (int lines = 0; lines <= MAX_CONTEXT_LINES; lines++) {
        const char *before = memrchr(fresh, '\n', start),
                   *after = memchr(fresh + end, '\n', proposed->size - end);
        start = before ? (size_t)(before - fresh) : 0;
        if (lines || !end || fresh[end - 1] != '\n')
            end = after ? (size_t)(after + 1 - fresh) : proposed->size;
        if (!find(base, old, fresh + start, end - start))
            return find(now, buffer_text(now), fresh + start, end - start);
    }
    return false;
}

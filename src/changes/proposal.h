/* What a client's file tool has said that it will make of one file. */
#pragma once

#include "base/codec.h"

enum proposal_kind {
    PROPOSAL_NONE,    /* it is no edit of a file */
    PROPOSAL_UNKNOWN, /* several kinds, one after the other */
    PROPOSAL_WHOLE,   /* the new texts are the file */
    PROPOSAL_TEXTS,   /* each old text is replaced, wherever it stands */
    PROPOSAL_LINES,   /* the old lines are replaced once each, in order */
    PROPOSAL_MOVED,   /* the same, in the file that the call has deleted just before */
    PROPOSAL_DELETE,
    PROPOSAL_CELL, /* of a notebook: one pair has its ID and its source, and another may have a mode and a
                      type */
};

struct proposal {
    enum proposal_kind kind;
    struct replacement {
        struct buffer old, fresh;
    } * items;
    size_t count;
};

void proposal_add(struct proposal *proposal, const char *old, const char *fresh);
/* Adds a line to either or both sides of the last replacement. */
void proposal_add_line(struct proposal *proposal, const char *line, bool is_old, bool is_fresh);
/* Starts a replacement that lies after this line, or with "" anywhere further on. */
void proposal_skip_past(struct proposal *proposal, const char *line);
void proposal_code(struct codec *codec, struct proposal *proposal);
/* Adds what a call goes on to do to the same file. `to` may be zeroed. */
void proposal_join(struct proposal *to, const struct proposal *from);
void proposal_free(struct proposal *proposal);

/* Fills the empty `result`. False if the proposal does not fit `base` exactly, or does not tell. */
bool proposal_apply(const struct proposal *proposal, const struct buffer *base, struct buffer *result);
/* Equal but for what the clients tidy up: a byte-order mark, and white space at the ends of lines. */
bool proposal_same_text(const struct buffer *a, const struct buffer *b);
/* Whether `now` has the lines by which `proposed` differs from `base`. */
bool proposal_shows_in(const struct buffer *now, const struct buffer *base, const struct buffer *proposed);

#include "changes/proposal.h"

void proposal_add(struct proposal *proposal, const char *old, const char *fresh) {
    struct replacement *added = LIST_ADD(proposal);
    *added = (struct replacement){0};
    buffer_add_text(&added->old, old);
    buffer_add_text(&added->fresh, fresh);
}

void proposal_add_line(struct proposal *proposal, const char *line, bool is_old, bool is_fresh) {
    if (!proposal->count)
        proposal_add(proposal, "", "");
    if (is_old)
        buffer_addf(&proposal->items[proposal->count - 1].old, "%s\n", line);
    if (is_fresh)
        buffer_addf(&proposal->items[proposal->count - 1].fresh, "%s\n", line);
}

void proposal_skip_past(struct proposal *proposal, const char *line) {
    if (*line)
        proposal_add(proposal, line, line);
    proposal_add(proposal, "", "");
}

void proposal_code(struct codec *codec, struct proposal *proposal) {
    CODE_AS(codec, proposal->kind, uint8_t);
    CODE_EACH(codec, item, proposal) {
        code_buffer(codec, &item->old);
        code_buffer(codec, &item->fresh);
    }
}

void proposal_join(struct proposal *to, const struct proposal *from) {
    if (from->kind == PROPOSAL_WHOLE || from->kind == PROPOSAL_DELETE)
        proposal_free(to);
    to->kind = to->kind && to->kind != from->kind ? PROPOSAL_UNKNOWN : from->kind;
    FOR_EACH(item, from)
        proposal_add(to, buffer_text(&item->old), buffer_text(&item->fresh));
}

void proposal_free(struct proposal *proposal) {
    FOR_EACH(item, proposal) {
        buffer_free(&item->old);
        buffer_free(&item->fresh);
    }
    free(proposal->items);
    *proposal = (struct proposal){0};
}

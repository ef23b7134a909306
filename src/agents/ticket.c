#include "agents/ticket.h"

#include "policy/settings.h"

static void put_policy(struct buffer *out, const struct policy_sources *sources) {
    buffer_put_u64(out, sources->files.count);
    FOR_EACH(file, &sources->files) {
        buffer_put_string(out, (*file)->path);
        buffer_put_u8(out, (*file)->is_trusted);
        buffer_put_u64(out, (*file)->bytes.size);
        buffer_add(out, buffer_text(&(*file)->bytes), (*file)->bytes.size);
    }
    /* --workspace is left out: the roots hold its path already, and the hook and the run give the flag in
     * different places. */
    FOR_EACH(statement, &sources->statements) {
        if (statement->file || streq(statement->setting->key, "workspace.path"))
            continue;
        buffer_put_string(out, statement->setting->key);
        buffer_put_string(out, statement->text);
    }
}

int ticket_bind(const struct call *call, const struct token *conversation, const struct strings *questions,
                struct digest *binding, struct error *error) {
    AUTO(buffer_free) struct buffer terms = {0};
    buffer_put_string(&terms, conversation->hex);
    buffer_put_string(&terms, call->text);
    buffer_put_strings(&terms, &call->layout->roots);
    buffer_put_strings(&terms, questions);
    buffer_put_u8(&terms, call->policy->workspace_mode);
    put_policy(&terms, &call->policy->sources);
    return buffer_status(&terms) < 0 ? out_of_memory(error) : digest_bytes(&terms, binding, error);
}

bool ticket_redeem(const struct state *state, const struct token *name, const struct digest *binding) {
    AUTO(buffer_free) struct buffer bound = {0};
    return memory_take(state, MEMORY_TICKET, name, &bound) == 0 && streq(buffer_text(&bound), binding->hex);
}

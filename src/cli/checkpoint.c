/* checkpoint, rollback and fork: one call each to an open sandbox. */
#include "cli/commands.h"
#include "cli/live.h"
#include "cli/output.h"

/* Prints the result's `field`, if there is one. */
static int ask(struct invocation *invocation, const char *method, const char *field, struct error *error) {
    const struct strings *operands = &invocation->arguments.operands;
    AUTO(live_close) struct live live = {0};
    AUTO(buffer_free) struct buffer line = {0};
    AUTO_JSON json_t *params = json_object();
    AUTO_JSON json_t *answer = NULL;
    if (!params || (operands->count > 1 && json_set(params, "name", word_to_json(operands->items[1])) < 0))
        return out_of_memory(error);
    TRY(live_connect_current(&live, operands->items[0], error)
            ?: live_ask(&live, method, params, &answer, error));
    if (!field)
        return 0;
    buffer_addf(&line, "%s\n", json_get_text(answer, field));
    return print(&line, error);
}

int checkpoint_main(struct invocation *invocation, struct error *error) {
    return ask(invocation, "checkpoint", "name", error);
}

int rollback_main(struct invocation *invocation, struct error *error) {
    return ask(invocation, "rollback", NULL, error);
}

int fork_main(struct invocation *invocation, struct error *error) {
    return ask(invocation, "fork", "id", error);
}

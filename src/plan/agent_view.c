#include "plan/agent_view.h"

#include <inttypes.h>

#include "base/text.h"
#include "host/tables.h"
#include "plan/expose.h"

static void make_room(struct view *view, const char *path) {
    AUTO_FREE char *above = xstrdup(path);
    if (path_to_parent(above) && !streq(above, "/") && !view_cover(view, above))
        view_put(view, VIEW_PRIVATE, above, true, short_format("home-%016" PRIx64, hash_text(above)).text);
}

/* Root's overlays show only what is public, and a filter needs a copy. */
static bool can_overlay(const struct view *view, const struct view_inputs *inputs,
                        const struct agent_place *place) {
    return S_ISDIR(place->host.mode) && !*place->clauses.where && inputs->scratch_holds_layers &&
           !identity_is_shifted(inputs->identity) && !view_leads_to_entry(view, place->path) &&
           !mount_inside(&inputs->host->mounts, place->path);
}

int agent_view_expose(struct view *view, const struct view_inputs *inputs) {
    const struct agent_profile *agent = &inputs->policy->agent;
    if (!agent->is_running)
        return 0;
    view_put(view, VIEW_PRIVATE, AGENT_DIRECTORY, true, AGENT_DIRECTORY_NAME);
    FOR_EACH(place, &agent->places) {
        if (place->kind == PLACE_SHOWN)
            continue;
        view_put_links(view, inputs->host, &place->host.links);
        if (view_shows_host(view, place->path))
            continue;
        make_room(view, place->path);
        if (place->kind != PLACE_PRIVATE && can_overlay(view, inputs, place))
            view_put(view, VIEW_THROWAWAY, place->path, true, agent_layer_name(agent, place).text);
    }
    FOR_EACH(place, &agent->places)
        if (place->kind == PLACE_SHOWN)
            TRY(expose_implied(view, inputs, &place->host, VIEW_THROWAWAY));
    return 0;
}

void agent_view_add_private(struct view *view, const struct view_inputs *inputs) {
    FOR_EACH(cover, &inputs->policy->agent.covers) {
        if (path_below_any(cover->path, &view->masked))
            continue;
        strings_add(&view->masked, cover->path);
        if (view_shows_host(view, cover->path))
            view_put(view, VIEW_MASK, cover->path, false, cover->text)->is_program = cover->is_program;
    }
    if (inputs->policy->agent.scripts)
        view_put(view, VIEW_RO_BIND, inputs->policy->agent.scripts, true, "");
    FOR_EACH(place, &inputs->policy->agent.places)
        if (place->kind == PLACE_PRIVATE && !view_shows_host(view, place->path) &&
            !path_below_any(place->path, &view->masked))
            view_put(view, VIEW_RO_BIND, place->path, true, place->host.path)->is_writable = true;
}

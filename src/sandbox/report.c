#include "sandbox/report.h"

#include "net/ports.h"
#include "sandbox/layers.h"

#define MAX_CHANGE_BYTES (32 * MIB)
/* What a change costs beyond its path. */
#define CHANGE_OVERHEAD 32

struct listed {
    uint32_t index;
    uint8_t root;
    char *path;
};

struct listing {
    struct listed *items;
    size_t count;
};

static void listing_free(struct listing *listing) {
    FOR_EACH(item, listing)
        free(item->path);
    free(listing->items);
}

static int by_path(const void *left, const void *right) {
    const struct listed *a = left, *b = right;
    return a->root - b->root ?: strcmp(a->path, b->path);
}

static int add_change(json_t *array, const struct manifest *manifest, const struct listed *item) {
    enum change_kind kind = change_kind(manifest, item->index);
    json_t *object = json_object();
    TRY(json_append(array, object));
    TRY(json_set_text(object, "path", item->path) ?: json_set_text(object, "kind", change_kind_names[kind]));
    if (kind == CHANGE_RENAMED) {
        AUTO_FREE char *from = manifest_path(manifest, manifest->items[item->index].peer);
        TRY(json_set_text(object, "from", from));
    }
    return item->root ? json_set_text(object, "root", manifest_root_path(manifest, item->index)) : 0;
}

json_t *report_changes(const struct manifest *manifest, size_t max_bytes, bool *cut) {
    AUTO(listing_free) struct listing listing = {0};
    AUTO_JSON json_t *array = json_array();
    size_t bytes = 0;
    for (uint32_t index = 0; index < manifest->count; index++) {
        if (change_kind(manifest, index) == CHANGE_NONE)
            continue;
        if (bytes >= max_bytes) {
            *cut = true;
            break;
        }
        char *path = manifest_path(manifest, index);
        *LIST_ADD(&listing) = (struct listed){index, manifest->items[index].root, path};
        bytes += strlen(path) + CHANGE_OVERHEAD;
    }
    if (listing.count)
        qsort(listing.items, listing.count, sizeof *listing.items, by_path);
    FOR_EACH(item, &listing)
        if (add_change(array, manifest, item) < 0)
            return NULL;
    return TAKE(array);
}

static int set_captured(json_t *report, const char *key, const struct capture *capture) {
    AUTO(buffer_free) struct buffer text = {0};
    capture_write(capture, &text);
    return buffer_status(&text) ?: json_set_bytes(report, key, buffer_text(&text), text.size);
}

int report_add_output(json_t *report, const struct capture *out, const struct capture *err) {
    json_t *cut = json_object_get(report, "truncated_fields");
    TRY(set_captured(report, "stdout", out) ?: set_captured(report, "stderr", err));
    if ((capture_is_cut(err) && json_array_insert_new(cut, 0, json_string("stderr")) < 0) ||
        (capture_is_cut(out) && json_array_insert_new(cut, 0, json_string("stdout")) < 0))
        return -ENOMEM;
    return json_set(report, "truncated", json_boolean(json_array_size(cut)));
}

static int set_optional(json_t *report, const char *key, const char *text) {
    return text && *text ? json_set_text(report, key, text) : json_set(report, key, json_null());
}

static int set_fields(json_t *report, const struct run *run, const struct result *result) {
    const struct ending *ending = &result->ending;
    const struct root *workspace = run->sandbox.roots.items;
    bool changes_are_cut = false;
    TRY(set_optional(report, "id", run->group.scratch.id));
    TRY(json_set_text(report, "sandbox", sandbox_kind_names[result->judgement.sandbox]));
    TRY(json_set_text(report, "outcome", outcome_names[result->outcome]));
    TRY(json_set(report, "exit_code", json_integer(result_exit_code(result))));
    TRY(json_set(report, "signal", ending->signal ? json_integer(ending->signal) : json_null()));
    /* This only gives them their place in the order. */
    TRY(set_optional(report, "stdout", NULL) ?: set_optional(report, "stderr", NULL));
    TRY(json_set(report, "changes",
                 report_changes(&run->changes.manifest, MAX_CHANGE_BYTES, &changes_are_cut)));
    TRY(json_set(report, "verdict", json_incref(run->verdict) ?: json_null()));
    TRY(set_captured(report, "patch", &run->patch));
    bool patch_is_cut = capture_is_cut(&run->patch) || run->patch_is_partial;
    TRY(json_set(report, "truncated_fields",
                 json_pack("[s* s*]", changes_are_cut ? "changes" : NULL, patch_is_cut ? "patch" : NULL)));
    TRY(report_add_output(report, &result->out, &result->err));
    TRY(json_set_text(report, "disposition", disposition_names[result->disposition]));
    if (*result->kept)
        TRY(json_set_text(report, "kept", result->kept));
    TRY(json_set(report, "connections", traffic_json(&run->sandbox.network.monitor.traffic)));
    TRY(result->proxied && json_object_update(report, result->proxied) < 0 ? -ENOMEM : 0);
    TRY(json_set(report, "events", events_json(&result->events)));
    if (run->backend.facts)
        TRY(json_set(report, "backend", json_incref(run->backend.facts)));
    TRY(json_set(report, "layers", layers_json(&run->sandbox)));
    TRY(json_set(report, "usage",
                 json_pack("{s:f, s:f, s:I}", "wall_ms", (double)(int64_t)(result->wall / MICROSECOND) / 1000,
                           "cpu_ms", (double)ending->cpu_us / 1000, "max_rss_kb",
                           (json_int_t)ending->max_rss_kb)));
    TRY(set_optional(report, "workspace", layout_name(&run->layout)));
    if (run_image(run))
        TRY(json_set(
            report, "image",
            json_pack("{so so}", "name", json_text(run->image.name), "id", json_text(run->image.id))));
    TRY(set_optional(report, "workspace_mode", workspace ? workspace_mode_names[workspace->mode] : NULL));
    const struct policy *policy = run->request.policy;
    TRY(json_set(report, "policy_files", policy ? sources_list_files(&policy->sources, true) : json_array()));
    if (policy && policy->network.forwards.count)
        TRY(json_set(report, "published", ports_json(&policy->network.forwards)));
    bool failed = result->outcome == OUTCOME_ERROR || result->commit_failed || ending->exec_error;
    return set_optional(report, "error", failed ? result->error.text : NULL);
}

json_t *report_make(const struct run *run, const struct result *result) {
    AUTO_JSON json_t *report = json_pack("{s:i}", "version", REPORT_VERSION);
    return set_fields(report, run, result) < 0 ? NULL : TAKE(report);
}

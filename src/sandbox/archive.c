#include "sandbox/archive_format.h"

#include "base/tree.h"

void provenance_free(struct provenance *provenance) {
    FOR_TABLE(snapshot, provenance->snapshots)
        snapshot_free(snapshot);
    free(provenance->violation);
    buffer_free(&provenance->file_events);
}

bool archive_covers(const char *name) {
    static const char *const prefixes[] = {"upper", "layer-", "home", "tmp", "var-tmp", "run"};
    FOR_TABLE(prefix, prefixes)
        if (after_prefix(name, *prefix))
            return true;
    return false;
}

int layer_root(const char *name, size_t roots) {
    for (size_t i = 0; i < roots; i++)
        if (streq(name, root_layer_name(i).text))
            return (int)i;
    return -1;
}

int index_write(int store, struct matches *matches, int64_t now) {
    unlinkat(store, INDEX, 0);
    if (!matches->count)
        return 0;
    FOR_EACH(match, matches)
        if (match->changed >= now)
            match->changed = UNSURE;
    qsort(matches->items, matches->count, sizeof *matches->items, by_inode);
    return write_new_file(store, INDEX, matches->items, matches->count * sizeof *matches->items);
}

void archive_unsave(struct archive_place place, uint64_t batch) {
    AUTO(strings_free) struct strings names = {0};
    struct store_file prefix = blob_file((struct blob){batch});
    *strchr(prefix.name, '-') = '\0';
    unlinkat(place.store, archive_file(place.number).name, 0);
    directory_list(place.store, &names);
    FOR_EACH(name, &names)
        if (after_prefix(*name, prefix.name))
            unlinkat(place.store, *name, 0);
}

#include "image/save.h"

#include <sys/random.h>

#include "base/tree.h"

void code_saved_layer(struct codec *codec, struct saved_layer *layer) {
    CODE(codec, layer->directory);
    code_text(codec, &layer->place);
    CODE(codec, layer->is_whole);
    CODE(codec, layer->supplied);
    code_strings(codec, &layer->covered);
    code_strings(codec, &layer->made);
}

int image_save_layer(const struct image_draft *draft, const struct image *base, struct saved_layer *layer,
                     struct error *error) {
    AUTO(buffer_free) struct buffer input = {0};
    AUTO_CLOSE int root = open_canonical(base->root, O_PATH | O_DIRECTORY);
    int fds[] = {draft->fd, root, layer->directory, layer->supplied};
    CHECK(root, error, "cannot open %s", base->root);
    CHECK(layer->directory, error, "cannot open the files of %s", layer->place);
    code_saved_layer(&(struct codec){.out = &input}, layer);
    return helper_call(&(struct helper_request){"image-save", &input, fds, COUNT(fds)}, NULL, error);
}

/* Hard links would take no space, but would give the base's files other link counts and change times. */
int image_save_begin(const struct image_draft *draft, const struct image *base, struct error *error) {
    AUTO_CLOSE int root = open_canonical(base->root, O_PATH | O_DIRECTORY);
    CHECK(sys(mkdirat(draft->fd, IMAGE_ROOT, 0700)), error, "cannot make a directory in %s",
          draft->store->path);
    return image_save_layer(draft, base, &(struct saved_layer){root, "/", .supplied = -1}, error);
}

int image_save_finish(struct image_draft *draft, const struct image *base, const char *name, char **id,
                      struct error *error) {
    const struct image_store *store = draft->store;
    char random[32];
    struct digest digest;
    CHECK(sys(getrandom(random, sizeof random, 0)), error, "cannot get a random id");
    TRY(digest_bytes(&(struct buffer){random, sizeof random}, &digest, error));
    /* It borrows the texts of the configuration. */
    struct image saved = *base;
    saved.size = tree_usage(draft->fd);
    TRY(draft_publish(draft, &digest, &saved, error));
    AUTO(image_close) struct image held = {.id = saved.id, .root = saved.root, .lock = saved.lock};
    TRY(store_set_name(store, name, NULL, &held, error));
    *id = TAKE(held.id);
    return 0;
}

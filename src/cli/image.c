/* `image pull`, `list`, `remove` and `save`. */
#include "image/image.h"

#include "base/clock.h"
#include "base/text.h"
#include "cli/live.h"
#include "cli/output.h"
#include "image/reference.h"
#include "image/store.h"
#include "policy/layout.h"

int image_pull_main(struct invocation *invocation, struct error *error) {
    const struct arguments *arguments = &invocation->arguments;
    AUTO(image_close) struct image image = {0};
    AUTO(layout_free) struct layout layout = {0};
    /* It fails where no run can start, as in the home, and then no command has written here. */
    BEST_EFFORT(layout_find(&arguments->policy, &invocation->places, &layout, &(struct error){0}));
    struct image_options options = {arguments->quiet ? 0 : STDERR_FILENO, &layout.roots};
    /* A NULL follows the last operand. */
    TRY(image_pull(&image, &invocation->places, arguments->operands.items[0], arguments->operands.items[1],
                   &options, error));
    return print_line(image.id, error);
}

static struct short_text format_time(int64_t time) {
    struct short_text text = {""};
    struct tm parts;
    if (gmtime_r(&(time_t){time / SECOND}, &parts))
        BEST_EFFORT(strftime(text.text, sizeof text.text, "%Y-%m-%dT%H:%M:%SZ", &parts));
    return text;
}

static int print_as_json(const struct image_store *store, const struct stored_images *images,
                         struct error *error) {
    AUTO_JSON json_t *all = json_array();
    FOR_EACH(image, images) {
        AUTO_FREE char *root = xasprintf("%s/%s/" IMAGE_ROOT, store->path, id_digits(image->id));
        if (json_append(all, json_pack("{si ss so sI ss sb so}", "version", 1, "id", image->id, "names",
                                       json_texts(&image->names), "size", (json_int_t)image->size, "time",
                                       format_time(image->stored).text, "in_use", image->in_use, "root",
                                       json_text(root))) < 0)
            return out_of_memory(error);
    }
    return print_json(all, error);
}

static int newest_last(const void *a, const void *b) {
    return COMPARE(((const struct stored_image *)a)->stored, ((const struct stored_image *)b)->stored);
}

int image_list_main(struct invocation *invocation, struct error *error) {
    AUTO(store_close) struct image_store store = {0};
    AUTO(stored_images_free) struct stored_images images = {0};
    AUTO(buffer_free) struct buffer out = {0};
    TRY(store_open(&store, &invocation->places, error) ?: store_list(&store, &images, error));
    LIST_SORT(&images, newest_last);
    if (invocation->arguments.json)
        return print_as_json(&store, &images, error);
    if (!images.count && isatty(STDOUT_FILENO))
        say("no image is stored; 'specjail image pull docker://NAME' fetches one");
    if (images.count && isatty(STDOUT_FILENO))
        buffer_addf(&out, "%-12s  %-20s  %7s  NAMES\n", "ID", "TIME", "SIZE");
    FOR_EACH(image, &images) {
        buffer_addf(&out, "%.12s  %s  %7s", id_digits(image->id), format_time(image->stored).text,
                    image_format_size(image->size).text);
        FOR_EACH(name, &image->names) {
            buffer_add_text(&out, "  ");
            text_add_shell_word(&out, *name);
        }
        buffer_add_text(&out, image->in_use ? "  (in use)\n" : "\n");
    }
    return print(&out, error);
}

static int remove_one(const struct image_store *store, const char *name, struct error *error) {
    AUTO(stored_images_free) struct stored_images removed = {0};
    AUTO(buffer_free) struct buffer out = {0};
    TRY(store_remove(store, name, &removed, error));
    if (removed.count)
        add_safe_line(&out, "removed %s, and freed %s", name, image_format_size(removed.items->size).text);
    else
        add_safe_line(&out, "removed the name %s; its image stays under another", name);
    return print(&out, error);
}

int image_remove_main(struct invocation *invocation, struct error *error) {
    AUTO(store_close) struct image_store store = {0};
    int result = 0;
    TRY(store_open(&store, &invocation->places, error));
    FOR_EACH(name, &invocation->arguments.operands) {
        struct error reason;
        int removed = remove_one(&store, *name, &reason);
        if (removed < 0 && result < 0)
            say("%s", error->text);
        if (removed < 0) {
            *error = reason;
            result = removed;
        }
    }
    return result;
}

int image_save_main(struct invocation *invocation, struct error *error) {
    char *const *operands = invocation->arguments.operands.items;
    AUTO(live_close) struct live live = {0};
    AUTO_JSON json_t *answer = NULL;
    TRY(name_check(operands[1], error) ?: live_connect_current(&live, operands[0], error));
    AUTO_JSON json_t *params = xcheck(json_pack("{ss}", "name", operands[1]));
    return live_ask(&live, "save_image", params, &answer, error)
               ?: print_line(json_get_text(answer, "id"), error);
}

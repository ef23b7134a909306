/* The method that makes an image of the sandbox's files. Workers do what can take long, so that the limits
 * stay watched. The sandbox stands still only while its own changes are copied. */
#include "daemon/daemon.h"
#include "image/reference.h"
#include "image/save.h"
#include "plan/placement.h"
#include "sandbox/freeze.h"

struct saving {
    struct image_draft draft;
    char *name;
};

static void saving_free(struct saving *saving) {
    draft_remove(&saving->draft);
    free(saving->name);
}

static void layer_free(struct saved_layer *layer) {
    fd_close(&layer->directory);
    fd_close(&layer->supplied);
    strings_free(&layer->covered);
    strings_free(&layer->made);
}

/* The jail has made its mount points and its own files in the layers. A pinned directory hides nothing. */
static void list_own(const struct view *view, struct saved_layer *layer) {
    static const char *const kernels[] = {"/dev", "/proc", "/sys"};
    FOR_TABLE(path, kernels)
        strings_add(&layer->covered, *path);
    FOR_EACH(entry, view)
        if (entry->kind != VIEW_PINNED)
            strings_take(entry->kind == VIEW_PLAIN && entry->is_directory ? &layer->made : &layer->covered,
                         view_inside(view, entry->path));
    FOR_EACH(move, &view->moves)
        strings_add(&layer->covered, move->inside);
}

static int copy_base(struct daemon *daemon, void *context, json_t *result, struct error *error) {
    return image_save_begin(&((struct saving *)context)->draft, &daemon->run.image, error);
}

static int copy_changes(struct run *run, void *context, json_t *result, struct error *error) {
    const struct image_draft *draft = &((struct saving *)context)->draft;
    int scratch = run->group.scratch.fd;
    AUTO(layer_free)
    struct saved_layer layer = {open_beneath(scratch, IMAGE_LAYER, O_PATH | O_DIRECTORY), "/",
                                .supplied = open_beneath(scratch, IMAGE_FILES, O_PATH | O_DIRECTORY)};
    CHECK(layer.supplied, error, "cannot open %s/" IMAGE_FILES, run->group.scratch.path);
    list_own(&run->sandbox.view, &layer);
    TRY(image_save_layer(draft, &run->image, &layer, error));
    if (!run->layout.is_empty)
        return 0;
    fd_close(&layer.directory);
    fd_close(&layer.supplied);
    layer.directory = open_beneath(scratch, root_layer_name(0).text, O_PATH | O_DIRECTORY);
    layer.place = run->layout.workspace_at;
    layer.is_whole = run->sandbox.roots.items[0].mode == WORKSPACE_COPY;
    return image_save_layer(draft, &run->image, &layer, error);
}

static int publish(struct daemon *daemon, void *context, json_t *result, struct error *error) {
    struct saving *saving = context;
    AUTO_FREE char *id = NULL;
    TRY(image_save_finish(&saving->draft, &daemon->run.image, saving->name, &id, error));
    return json_set_text(result, "id", id) < 0 ? out_of_memory(error) : 0;
}

static int check_conduct(const struct sandbox *sandbox, struct error *error) {
    if (sandbox->fault)
        return refuse(error, "the sandbox was ended while its files were being saved");
    if (*sandbox->violation)
        return refuse(error, "these files are from a run with a violation (%s); roll back to before it",
                      sandbox->violation);
    return 0;
}

int method_save_image(void *owner, struct rpc_call *request, struct error *error) {
    struct daemon *daemon = owner;
    struct run *run = &daemon->run;
    AUTO(store_close) struct image_store store = {0};
    AUTO(saving_free) struct saving saving = {0};
    AUTO_JSON json_t *copied = NULL, *applied = NULL;
    TRY(param_word(request->params, "name", &saving.name, error) ?: name_check(saving.name ?: "", error));
    if (!run_image(run))
        return refuse(error, "sandbox %s has the host's system; only one opened with --image can be saved",
                      run->group.scratch.id);
    TRY(fault_tell(daemon, request, error) ?: check_conduct(&run->sandbox, error));
    TRY(store_open(&store, run->sandbox.in.places, error) ?: draft_create(&saving.draft, &store, error));
    TRY(worker_run(daemon, copy_base, &saving, &copied, error) ?: check_conduct(&run->sandbox, error));
    TRY(sandbox_freeze(&run->sandbox, error));
    int result = worker_run_still(run, copy_changes, &saving, &applied, error);
    /* A fault from before the files were read must not get into an image. */
    sandbox_poll(&run->sandbox);
    sandbox_thaw(&run->sandbox);
    TRY(result ?: check_conduct(&run->sandbox, error));
    return worker_run(daemon, publish, &saving, &request->result, error);
}

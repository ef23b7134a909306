#include "image/store.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/xattr.h>

#include "base/codec.h"
#include "base/dispose.h"
#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "host/state_directory.h"
#include "image/reference.h"

#define STORE "images-v1"
#define LOCKS "locks"
#define CONFIG "config"
#define NAME_PREFIX "name-"
#define DRAFT_SUFFIX ".draft"
#define MAX_RECORD (4 * MAX_DOCUMENT)
/* The key of the lock under which names are changed and images removed. */
#define NAMES ""

struct name {
    char *name, *digits;
    struct buffer version;
};

struct names {
    struct name *items;
    size_t count;
};

static void name_free(struct name *name) {
    free(name->name);
    free(name->digits);
    buffer_free(&name->version);
}

static void names_free(struct names *names) {
    FOR_EACH(name, names)
        name_free(name);
    free(names->items);
}

static void code_name(struct codec *codec, struct name *name) {
    code_text(codec, &name->name);
    code_text(codec, &name->digits);
    code_buffer(codec, &name->version);
}

static void code_config(struct codec *codec, struct image *image) {
    CODE_AS(codec, image->size, uint64_t);
    CODE_AS(codec, image->uid, uint32_t);
    CODE_AS(codec, image->gid, uint32_t);
    code_text(codec, &image->home);
    code_string(codec, &image->working_directory);
    code_strings(codec, &image->environment);
}

int store_open(struct image_store *store, const struct places *places, struct error *error) {
    AUTO_CLOSE int state = state_directory_open(places, error);
    struct stat status;
    TRY(state);
    AUTO_CLOSE int fd = open_or_make_directory(state, STORE, 0700);
    CHECK(fd < 0 ? fd : sys(fstat(fd, &status)), error, "cannot open " STORE " in the state directory");
    /* A tree may have files that anyone can write. It must also inherit no group. */
    if ((status.st_mode & ALLPERMS) != S_IRWXU)
        CHECK(sys(fchmod(fd, S_IRWXU)), error, "cannot keep other users out of the image store");
    CHECK(read_link(AT_FDCWD, fd_path(fd).text, &store->path), error, "cannot work without /proc");
    store->fd = fd_take(&fd);
    return 0;
}

void store_close(struct image_store *store) {
    if (store->path)
        fd_close(&store->fd);
    free(TAKE(store->path));
}

int store_lock(const struct image_store *store, const char *key, struct error *error) {
    struct flock byte = {.l_type = F_WRLCK, .l_start = (off_t)(hash_text(key) >> 2), .l_len = 1};
    AUTO_CLOSE int fd = open_beneath(store->fd, LOCKS, O_RDWR | O_CREAT);
    CHECK(fd < 0 ? fd : sys(TEMP_FAILURE_RETRY(fcntl(fd, F_OFD_SETLKW, &byte))), error,
          "cannot lock %s/" LOCKS, store->path);
    return fd_take(&fd);
}

/* Finding */

static bool is_image(const char *file) {
    return strlen(file) == 64 && id_digits(file) == file;
}

static struct short_text name_file(const char *name) {
    return short_format(NAME_PREFIX "%016" PRIx64, hash_text(name));
}

/* A damaged record counts as missing, so that a pull replaces it. */
static int read_name(const struct image_store *store, const char *file, struct name *name) {
    AUTO(buffer_free) struct buffer bytes = {0};
    TRY(read_file(store->fd, file, &bytes, MAX_RECORD));
    struct reader in = reader_of(bytes.data, bytes.size);
    code_name(&(struct codec){.in = &in}, name);
    return reader_finish(&in) == 0 && is_image(name->digits) ? 0 : -ENOENT;
}

static int read_config(int directory, struct image *image) {
    AUTO(buffer_free) struct buffer bytes = {0};
    int result = read_file(directory, CONFIG, &bytes, MAX_RECORD);
    TRY(result == -ENOENT ? 0 : result);
    struct reader in = reader_of(bytes.data, bytes.size);
    code_config(&(struct codec){.in = &in}, image);
    return reader_finish(&in);
}

static void set_place(struct image *image, const struct image_store *store, const char *digits, int lock) {
    image->id = xasprintf(IMAGE_ID_PREFIX "%s", digits);
    image->root = xasprintf("%s/%s/" IMAGE_ROOT, store->path, digits);
    image->lock = lock;
}

static int hold(const struct image_store *store, const char *digits, struct image *image,
                struct error *error) {
    AUTO(image_close) struct image found = {0};
    AUTO_CLOSE int lock = share_directory(store->fd, digits);
    if (lock == -ENOENT)
        return lock;
    CHECK(lock, error, "cannot open %s/%s", store->path, digits);
    int result = read_config(lock, &found);
    if (result == -EBADMSG || !is_directory(lock, IMAGE_ROOT))
        return refuse(error, "the stored image is damaged; run 'specjail image remove %.12s'", digits);
    CHECK(result, error, "cannot read %s/%s/" CONFIG, store->path, digits);
    set_place(&found, store, digits, fd_take(&lock));
    *image = found;
    found = (struct image){0};
    return 0;
}

static int find_name(const struct image_store *store, const char *wanted, const struct buffer *version,
                     struct image *image, struct error *error) {
    AUTO(name_free) struct name name = {0};
    int result = read_name(store, name_file(wanted).text, &name);
    if (result != -ENOENT)
        CHECK(result, error, "cannot read %s/%s", store->path, name_file(wanted).text);
    if (result < 0 || !streq(name.name, wanted) || (version && !buffer_equals(version, &name.version)))
        return -ENOENT;
    return hold(store, name.digits, image, error);
}

int store_find_name(const struct image_store *store, const char *name, const struct buffer *version,
                    struct image *image, struct error *error) {
    int result = find_name(store, name, version, image, error);
    if (result != -ENOENT)
        return result;
    /* The name may have moved on, and its old image gone, between the two steps of that. */
    AUTO_CLOSE int lock = store_lock(store, NAMES, error);
    return lock < 0 ? lock : find_name(store, name, version, image, error);
}

static int complete_id(const struct image_store *store, const char *digits, struct digest *id,
                       struct error *error) {
    AUTO(strings_free) struct strings files = {0};
    size_t count = 0;
    if (is_image(digits))
        strings_add(&files, digits);
    else
        CHECK(directory_list(store->fd, &files), error, "cannot list %s", store->path);
    FOR_EACH(file, &files)
        if (is_image(*file) && after_prefix(*file, digits) && !count++)
            memcpy(id->hex, *file, sizeof id->hex);
    if (count > 1)
        return refuse(error, "the ids of several images start with %s; give more digits", digits);
    return count ? 0 : -ENOENT;
}

int store_find_id(const struct image_store *store, const char *digits, struct image *image,
                  struct error *error) {
    struct digest id;
    return complete_id(store, digits, &id, error) ?: hold(store, id.hex, image, error);
}

static int report_missing(const char *wanted, struct error *error) {
    error_set(error, 0, "there is no image '%.300s'; 'specjail image list' shows those that are stored",
              wanted);
    return -ENOENT;
}

int store_find(const struct image_store *store, const char *wanted, struct image *image,
               struct error *error) {
    const char *digits = id_digits(wanted);
    int result = digits ? store_find_id(store, digits, image, error)
                        : store_find_name(store, wanted, NULL, image, error);
    if (result != -ENOENT)
        return result;
    if (name_check(wanted, error) < 0)
        return report_missing(wanted, error);
    error_set(error, 0, "there is no image '%s'; for a registry's, write docker://%s", wanted, wanted);
    return result;
}

/* Listing */

static void stored_image_free(struct stored_image *image) {
    free(image->id);
    strings_free(&image->names);
}

void stored_images_free(struct stored_images *images) {
    FOR_EACH(image, images)
        stored_image_free(image);
    free(images->items);
}

static int read_names(const struct image_store *store, const struct strings *files, struct names *names) {
    FOR_EACH(file, files) {
        AUTO(name_free) struct name name = {0};
        bool is_name = after_prefix(*file, NAME_PREFIX) && !strchr(*file, '.');
        int result = is_name ? read_name(store, *file, &name) : -ENOENT;
        if (result == -ENOENT)
            continue;
        TRY(result);
        *LIST_ADD(names) = (struct name){TAKE(name.name), TAKE(name.digits)};
    }
    return 0;
}

static void describe(const struct image_store *store, const char *digits, const struct names *names,
                     struct stored_image *stored) {
    AUTO(image_close) struct image image = {0};
    AUTO_CLOSE int directory = open_beneath(store->fd, digits, O_PATH | O_DIRECTORY);
    AUTO_CLOSE int lock = lock_directory(store->fd, digits);
    struct stat status;
    stored->id = xasprintf(IMAGE_ID_PREFIX "%s", digits);
    stored->size = read_config(directory, &image) == 0 ? image.size : 0;
    stored->stored = fstat(directory, &status) == 0 ? status_time(status.st_mtim) : 0;
    stored->in_use = lock == -EAGAIN;
    FOR_EACH(name, names)
        if (streq(name->digits, digits))
            strings_add(&stored->names, name->name);
    strings_sort(&stored->names);
}

/* This and the next two need the lock NAMES. */
static int list(const struct image_store *store, struct stored_images *images, struct error *error) {
    AUTO(strings_free) struct strings files = {0};
    AUTO(names_free) struct names names = {0};
    CHECK(directory_list(store->fd, &files) ?: read_names(store, &files, &names), error, "cannot list %s",
          store->path);
    strings_sort(&files);
    FOR_EACH(file, &files)
        if (is_image(*file))
            describe(store, *file, &names, LIST_ADD(images));
    return 0;
}

/* Returns the lock on what is now `trash`. No power cut may bring back the name of half a tree. */
static int unpublish(const struct image_store *store, const struct stored_image *image,
                     struct image_draft *trash) {
    const char *digits = id_digits(image->id);
    uint64_t number = 0;
    AUTO_CLOSE int lock = lock_directory(store->fd, digits);
    TRY(lock);
    TRY(sys(getrandom(&number, sizeof number, 0)));
    struct short_text name = short_format("%016" PRIx64 TRASH_SUFFIX, number);
    TRY(sys(renameat(store->fd, digits, store->fd, name.text)) ?: sys(fsync(store->fd)));
    *trash = (struct image_draft){store, name, fd_take(&lock)};
    return 0;
}

/* Removes what a killed process has left, and the images that have lost their names while in use. */
static void tidy(const struct image_store *store) {
    AUTO(stored_images_free) struct stored_images images = {0};
    BEST_EFFORT(list(store, &images, &(struct error){0}));
    FOR_EACH(image, &images) {
        struct image_draft trash = {0};
        if (!image->names.count && unpublish(store, image, &trash) == 0)
            fd_close(&trash.fd);
    }
    dispose_leftovers(store->fd, TRASH_SUFFIX);
    dispose_leftovers(store->fd, DRAFT_SUFFIX);
}

int store_list(const struct image_store *store, struct stored_images *images, struct error *error) {
    AUTO_CLOSE int lock = store_lock(store, NAMES, error);
    TRY(lock);
    tidy(store);
    return list(store, images, error);
}

/* Changing */

int store_set_name(const struct image_store *store, const char *name, const struct buffer *version,
                   const struct image *image, struct error *error) {
    AUTO(buffer_free) struct buffer bytes = {0};
    AUTO(name_free) struct name old = {0};
    AUTO_CLOSE int lock = store_lock(store, NAMES, error);
    struct short_text file = name_file(name);
    struct name new = {(char *)name, (char *)id_digits(image->id), version ? *version : (struct buffer){0}};
    TRY(lock);
    bool existed = read_name(store, file.text, &old) == 0;
    if (existed && !streq(old.name, name))
        return refuse(error, "'%s' has the same hash as '%s'; choose another name", name, old.name);
    if (existed && streq(old.digits, new.digits) && buffer_equals(&old.version, &new.version))
        return 0;
    code_name(&(struct codec){.out = &bytes}, &new);
    CHECK(replace_file(store->fd, file.text, &bytes), error, "cannot write %s/%s", store->path, file.text);
    tidy(store);
    return 0;
}

/* An image goes with its id, with its last name of all, or with the last name that the user gave it. */
static bool goes_with(const struct stored_image *image, const char *name) {
    FOR_EACH(other, &image->names)
        if (!id_digits(name) && !streq(*other, name) && (is_reference(name) || !is_reference(*other)))
            return false;
    return true;
}

static int remove_name(const struct image_store *store, const char *name, struct error *error) {
    CHECK(sys(unlinkat(store->fd, name_file(name).text, 0)) ?: sys(fsync(store->fd)), error,
          "cannot remove the name '%s'", name);
    return 0;
}

static int remove_image(const struct image_store *store, const struct stored_image *image, const char *wanted,
                        struct image_draft *trash, struct error *error) {
    int result = unpublish(store, image, trash);
    if (result == -EAGAIN)
        return refuse(error, "the image '%s' is in use; end its runs and sandboxes first ('specjail status')",
                      wanted);
    CHECK(result, error, "cannot remove the image '%s'", wanted);
    FOR_EACH(name, &image->names)
        TRY(remove_name(store, *name, error));
    return 0;
}

int store_remove(const struct image_store *store, const char *wanted, struct stored_images *removed,
                 struct error *error) {
    AUTO(stored_images_free) struct stored_images images = {0};
    AUTO(reference_free) struct reference reference = {0};
    AUTO(draft_remove) struct image_draft trash = {0};
    AUTO_CLOSE int lock = store_lock(store, NAMES, error);
    struct digest id = {""};
    TRY(lock);
    if (is_reference(wanted))
        TRY(reference_parse(&reference, wanted, error));
    int result = id_digits(wanted) ? complete_id(store, id_digits(wanted), &id, error) : 0;
    TRY(result == -ENOENT ? 0 : result);
    TRY(list(store, &images, error));
    const char *name = reference.key ?: wanted;
    FOR_EACH(image, &images) {
        if (!strings_contain(&image->names, name) && !streq(id_digits(image->id), id.hex))
            continue;
        if (!goes_with(image, name))
            return remove_name(store, name, error);
        TRY(remove_image(store, image, wanted, &trash, error));
        tidy(store);
        fd_close(&lock);
        *LIST_ADD(removed) = *image;
        *image = (struct stored_image){0};
        CHECK(tree_remove(store->fd, trash.name.text), error, "cannot remove %s/%s", store->path,
              trash.name.text);
        return 0;
    }
    return report_missing(wanted, error);
}

/* Drafts */

int draft_create(struct image_draft *draft, const struct image_store *store, struct error *error) {
    uint64_t number = 0;
    dispose_leftovers(store->fd, DRAFT_SUFFIX);
    CHECK(sys(getrandom(&number, sizeof number, 0)), error, "cannot get a random name");
    struct short_text name = short_format("%016" PRIx64 DRAFT_SUFFIX, number);
    int fd = make_locked_directory(store->fd, name.text);
    CHECK(fd, error, "cannot make a directory in %s", store->path);
    /* New files would inherit it. */
    fremovexattr(fd, "system.posix_acl_default");
    *draft = (struct image_draft){store, name, fd};
    return 0;
}

void draft_remove(struct image_draft *draft) {
    if (!draft->store)
        return;
    dispose(draft->store->fd, draft->name.text, draft->fd);
    fd_close(&draft->fd);
    draft->store = NULL;
}

int draft_publish(struct image_draft *draft, const struct digest *id, struct image *image,
                  struct error *error) {
    AUTO(buffer_free) struct buffer config = {0};
    const struct image_store *store = draft->store;
    code_config(&(struct codec){.out = &config}, image);
    CHECK(buffer_status(&config) ?: write_new_file(draft->fd, CONFIG, config.data, config.size)
              ?: sys(syncfs(draft->fd)),
          error, "cannot put the image on the disk");
    /* Linux does not let go of the exclusive lock before it has given the shared one. */
    CHECK(sys(flock(draft->fd, LOCK_SH)) ?: sys(renameat(store->fd, draft->name.text, store->fd, id->hex)),
          error, "cannot store the image in %s", store->path);
    set_place(image, store, id->hex, draft->fd);
    draft->store = NULL;
    return 0;
}

#include "backend/microvm/image.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/utsname.h>

#include "backend/init_image.h"
#include "backend/microvm/cache.h"
#include "base/path.h"
#include "base/text.h"
#include "base/tree.h"
#include "proto/guest.h"

/* The entry that outlasts upgrades of specjail: the kernel, its modules, and a label. */
#define STORE "kernel"
#define LABEL "label"
#define IMAGE_PREFIX "image-"
/* More than one, for those who have two versions of specjail. */
#define IMAGES_KEPT 2

/* A label's text is the kernel's size, a hash of it and its modules, and its release. */
struct label {
    char release[RELEASE_MAX];
    char image[48]; /* the name of the entry that joins this kernel with this init */
    off_t size;
};

static int read_label(int cache, struct label *label) {
    char text[RELEASE_MAX + 64], *rest;
    TRY(read_small(cache, STORE "/" LABEL, text, sizeof text));
    const char *space = strrchr(text, ' ');
    label->size = strtoll(text, &rest, 10);
    if (!space || rest == text)
        return -EBADMSG;
    snprintf(label->release, sizeof label->release, "%s", space + 1);
    snprintf(label->image, sizeof label->image, IMAGE_PREFIX "%016" PRIx64,
             hash_bytes(hash_text(text), init_image, init_image_size));
    return 0;
}

static bool has_size(int directory, const char *name, off_t least) {
    struct stat status;
    return fstatat(directory, name, &status, 0) == 0 && status.st_size >= least;
}

static int hold(struct guest_image *image, int cache, const char *path) {
    struct label label;
    TRY(read_label(cache, &label));
    AUTO_CLOSE int directory = cache_hold(cache, label.image);
    TRY(directory);
    if (!has_size(directory, IMAGE_KERNEL, label.size) ||
        !has_size(directory, IMAGE_INITRAMFS, (off_t)init_image_size))
        return -EBADMSG;
    image->path = path_join(path, label.image);
    image->directory = fd_take(&directory);
    memcpy(image->release, label.release, sizeof label.release);
    return 0;
}

/* Whether it can be read. */
static bool find_host_kernel(char path[PATH_MAX], char release[RELEASE_MAX]) {
    struct utsname host;
    uname(&host);
    snprintf(release, RELEASE_MAX, "%s", host.release);
    snprintf(path, PATH_MAX, "/lib/modules/%s/vmlinuz", release);
    if (access(path, R_OK) < 0)
        snprintf(path, PATH_MAX, "/boot/vmlinuz-%s", release);
    return access(path, R_OK) == 0;
}

static int take_host_kernel(struct kernel *kernel, struct error *error) {
    char path[PATH_MAX], release[RELEASE_MAX];
    find_host_kernel(path, release);
    return kernel_add(kernel, path, error) ?: kernel_finish(kernel, error);
}

bool guest_kernel_is_old(const struct places *places, char release[RELEASE_MAX], char offered[RELEASE_MAX]) {
    AUTO_FREE char *path = place_cache(places, CACHE_NAME);
    AUTO_CLOSE int cache = path ? open_at(AT_FDCWD, path, O_PATH | O_DIRECTORY) : -ENOMEM;
    struct label label = {0};
    bool has_kernel = cache >= 0 && read_label(cache, &label) == 0;
    memcpy(release, label.release, RELEASE_MAX);
    return has_kernel && (kernel_release_in_apt(offered) || find_host_kernel((char[PATH_MAX]){0}, offered)) &&
           strverscmp(release, offered) < 0;
}

static int find_kernel(struct kernel *kernel, int cache, const char *path, void (*tell)(const char *news),
                       bool renews, struct error *error) {
    struct error of_apt, of_host;
    AUTO_FREE char *downloads = path_join(path, CACHE_DRAFT);
    AUTO_CLOSE int draft = cache_begin(cache);
    CHECK(draft, error, "cannot write to %s", path);
    int result = kernel_add_from_apt(kernel, downloads, tell, &of_apt) ?: kernel_finish(kernel, &of_apt);
    tree_remove(cache, CACHE_DRAFT);
    if (result == 0)
        return 0;
    kernel_free(kernel);
    /* A failed download is no reason to give up a kernel that works. */
    if (renews && kernel_release_in_apt((char[RELEASE_MAX]){0}))
        return refuse(error, "cannot renew the micro-VM's kernel: %s", of_apt.text);
    if (take_host_kernel(kernel, &of_host) == 0)
        return 0;
    return refuse(error,
                  "found no kernel for the micro-VM (%s; %s); give a package or a kernel to 'specjail setup "
                  "microvm --kernel FILE'",
                  of_apt.text, of_host.text);
}

/* Everything else in the cache can be made again without a network, so this alone is put on disk. */
static int write_store(const struct kernel *kernel, int draft) {
    AUTO(buffer_free) struct buffer label = {0};
    uint64_t hash = hash_bytes(HASH_START, kernel->program.data, kernel->program.size);
    TRY(draft);
    TRY(cache_add_file(draft, IMAGE_KERNEL, kernel->program.data, kernel->program.size));
    FOR_EACH(module, &kernel->modules) {
        hash = hash_bytes(hash, module->bytes.data, module->bytes.size);
        TRY(replace_file(draft, module->name, &module->bytes));
    }
    AUTO_CLOSE int program = open_regular(draft, IMAGE_KERNEL);
    TRY(program < 0 ? program : sys(fsync(program)));
    buffer_addf(&label, "%zu %016" PRIx64 " %s", kernel->program.size, hash, kernel->release);
    return buffer_status(&label) ?: replace_file(draft, LABEL, &label);
}

static int build_store(int cache, const char *path, const struct backend_inputs *inputs,
                       const struct strings *sources, struct error *error) {
    AUTO(kernel_free) struct kernel kernel = {0};
    for (size_t i = 0; sources && i < sources->count; i++)
        TRY(kernel_add(&kernel, sources->items[i], error));
    TRY(sources && sources->count ? kernel_finish(&kernel, error)
                                  : find_kernel(&kernel, cache, path, inputs->tell, sources != NULL, error));
    AUTO_CLOSE int draft = cache_begin(cache);
    CHECK(cache_finish(cache, STORE, write_store(&kernel, draft)), error, "cannot write to %s", path);
    return 0;
}

static int list_initramfs(int store, struct archive_members *members) {
    AUTO(strings_free) struct strings names = {0};
    struct buffer *init = members_add(members, "init");
    buffer_add(init, init_image, init_image_size);
    TRY(buffer_status(init));
    members_add(members, &(GUEST_MODULES "/")[1]);
    TRY(directory_list(store, &names));
    strings_sort(&names);
    FOR_EACH(name, &names) {
        AUTO_FREE char *path = path_join(&GUEST_MODULES[1], *name);
        if (strstr(*name, ".ko"))
            TRY(read_file(store, *name, members_add(members, path), UNPACKED_MAX));
    }
    return 0;
}

static int write_image(int cache, struct error *error) {
    AUTO(members_free) struct archive_members members = {0};
    AUTO_CLOSE int store = open_beneath(cache, STORE, O_RDONLY | O_DIRECTORY);
    CHECK(store < 0 ? store : list_initramfs(store, &members), error, "cannot read the kernel's modules");
    AUTO_CLOSE int draft = cache_begin(cache);
    CHECK(draft, error, "cannot make a directory");
    CHECK(sys(linkat(store, IMAGE_KERNEL, draft, IMAGE_KERNEL, 0)), error, "cannot link the kernel");
    AUTO_CLOSE int file = open_beneath(draft, IMAGE_INITRAMFS, O_WRONLY | O_CREAT | O_EXCL);
    CHECK(file, error, "cannot create the initramfs");
    TRY(archives_write_cpio(file, &members, error));
    CHECK(sys(fchmod(file, 0444)) ?: sys(fsync(file)), error, "cannot write the initramfs");
    return 0;
}

static int build(struct guest_image *image, int cache, const char *path, const struct backend_inputs *inputs,
                 const struct strings *sources, struct error *error) {
    struct label label;
    AUTO_CLOSE int lock = cache_lock(cache);
    CHECK(lock, error, "cannot lock %s", path);
    if (sources || read_label(cache, &label) < 0 || !has_size(cache, STORE "/" IMAGE_KERNEL, label.size))
        TRY(build_store(cache, path, inputs, sources, error));
    if (hold(image, cache, path) == 0)
        return 0;
    CHECK(read_label(cache, &label), error, "cannot read the kernel in %s", path);
    int result = cache_finish(cache, label.image, write_image(cache, error)) ?: hold(image, cache, path);
    if (result < 0)
        error_prefix(error, "cannot build the micro-VM's guest in %s", path);
    else
        cache_prune(cache, IMAGE_PREFIX, IMAGES_KEPT);
    return result;
}

int guest_image_open(struct guest_image *image, const struct backend_inputs *inputs,
                     const struct strings *sources, struct error *error) {
    static const struct strings none;
    if (!init_image_size)
        return refuse(error, "a sanitized build has no init for a micro-VM");
    AUTO_FREE char *path = place_cache(inputs->places, CACHE_NAME);
    const struct strings *roots = inputs->layout ? layout_untrusted(inputs->layout) : &none;
    AUTO_CLOSE int cache = path ? cache_open(inputs->places, roots, error) : out_of_memory(error);
    TRY(cache);
    if (!sources && hold(image, cache, path) == 0)
        return 0;
    return build(image, cache, path, inputs, sources, error);
}

void guest_image_close(struct guest_image *image) {
    if (image->path)
        fd_close(&image->directory);
    free(TAKE(image->path));
}

#include "backend/microvm/kernel.h"

#include <ctype.h>
#include <elf.h>
#include <stdio.h>

#include "base/path.h"
#include "base/tree.h"

#define MAX_MODULES 64
#define MAX_DEPTH 8

/* Below a release's directory. What we need is there, and so is all that it depends on. */
static const char *const module_homes[] = {"kernel/fs/fuse/", "kernel/drivers/virtio/",
                                           "kernel/drivers/char/", "kernel/net/vmw_vsock/"};

static const struct need {
    const char *module;
    const char *trace; /* a text that a kernel has if the module is built in */
    const char *option;
    bool is_transport; /* either will do */
} needs[] = {
    {"fuse", "fuse: init (API version", "FUSE_FS"},
    {"virtio_mmio", "virtio-mmio", "VIRTIO_MMIO"},
    {"virtio_console", "virtio-ports", "VIRTIO_CONSOLE", true},
    {"vmw_vsock_virtio_transport", "virtio_vsock", "VIRTIO_VSOCKETS", true},
};

static bool is_module(const char *path) {
    const char *suffix = strstr(path_last_name(path), ".ko");
    return suffix && (!suffix[3] || suffix[3] == '.');
}

static bool is_wanted(const char *path) {
    FOR_TABLE(home, module_homes)
        if (strstr(path, *home))
            return is_module(path);
    return after_prefix(path_last_name(path), "vmlinuz");
}

static int add_file(struct kernel *kernel, const char *path, struct error *error) {
    CHECK(read_file(AT_FDCWD, path, members_add(&kernel->found, path), UNPACKED_MAX), error, "cannot read %s",
          path);
    return 0;
}

static int add_modules(struct kernel *kernel, const char *top, struct error *error) {
    FOR_TABLE(home, module_homes) {
        AUTO(strings_free) struct strings names = {0};
        AUTO_FREE char *place = path_join(top, *home);
        AUTO_CLOSE int directory = open_at(AT_FDCWD, place, O_RDONLY | O_DIRECTORY);
        if (directory == -ENOENT)
            continue;
        CHECK(directory < 0 ? directory : directory_list(directory, &names), error, "cannot list %s", top);
        FOR_EACH(name, &names) {
            AUTO_FREE char *path = xasprintf("%s%s", place, *name);
            TRY(is_module(path) ? add_file(kernel, path, error) : 0);
        }
    }
    return 0;
}

int kernel_add(struct kernel *kernel, const char *path, struct error *error) {
    struct stat status;
    CHECK(sys(stat(path, &status)), error, "cannot read %s", path);
    if (S_ISDIR(status.st_mode))
        return add_modules(kernel, path, error);
    if (!S_ISREG(status.st_mode) || !status.st_size)
        return refuse(error, "%s is neither a kernel, a package nor a directory of modules", path);
    TRY(add_file(kernel, path, error));
    struct archive_member *last = &kernel->found.items[kernel->found.count - 1];
    if (!archives_is_package(&last->bytes))
        return 0;
    AUTO(buffer_free) struct buffer package = last->bytes;
    free(last->name);
    kernel->found.count--;
    int result = archives_read_package(&package, is_wanted, &kernel->found, error);
    if (result < 0)
        error_prefix(error, "cannot unpack %s", path);
    return result;
}

static bool has_at(const struct buffer *bytes, size_t offset, const char *magic) {
    return bytes->size >= offset + strlen(magic) && memcmp(bytes->data + offset, magic, strlen(magic)) == 0;
}

static size_t number_at(const struct buffer *bytes, size_t offset, size_t size) {
    uint32_t value = 0;
    if (bytes->size >= offset + size)
        memcpy(&value, bytes->data + offset, size);
    return value;
}

/* A bzImage, or an EFI stub around an aarch64 kernel, says where its compressed payload is. */
static int unwrap(const struct buffer *file, struct buffer *program, struct error *error) {
    size_t start = 0, size = file->size;
    if (has_at(file, 0x202, "HdrS")) {
        start = ((number_at(file, 0x1f1, 1) ?: 4) + 1) * 512 + number_at(file, 0x248, 4);
        size = number_at(file, 0x24c, 4);
        /* The build appends the unpacked size, which only gzip counts as its own. */
        size -= has_at(file, start, "\x1f\x8b") ? 0 : MIN(size, sizeof(uint32_t));
    } else if (has_at(file, 0, "MZ") && has_at(file, 4, "zimg")) {
        start = number_at(file, 8, 4);
        size = number_at(file, 12, 4);
    }
    if (start + size > file->size)
        return refuse(error, "it is cut short");
    return archives_decompress(file->data + start, size, program, error);
}

static bool is_native(const struct buffer *program) {
#ifdef __x86_64__
    return has_at(program, 0, ELFMAG) && number_at(program, offsetof(Elf64_Ehdr, e_machine), 2) == EM_X86_64;
#else
    return has_at(program, 0x38, "ARM\x64");
#endif
}

static const char *find_text(const struct buffer *bytes, const char *from, const char *text) {
    return memmem(from, bytes->data + bytes->size - from, text, strlen(text));
}

static int check_program(struct kernel *kernel, struct error *error) {
    static const char banner[] = "Linux version ";
    const struct buffer *program = &kernel->program;
    const char *at = is_native(program) ? program->data : NULL;
    while (at && (at = find_text(program, at, banner)) && !isdigit((unsigned char)*(at += strlen(banner))))
        continue;
    if (!at)
        return refuse(error, "it is not a Linux kernel for this architecture");
    snprintf(kernel->release, sizeof kernel->release, "%.*s",
             (int)strspn(at, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.+-_~"), at);
    if (strverscmp(kernel->release, "5.19") < 0)
        return refuse(error, "it is Linux %s, and the guest needs the Landlock of 5.19", kernel->release);
    if (!find_text(program, program->data, "landlock: Up and running"))
        return refuse(error, "it was built without Landlock (CONFIG_SECURITY_LANDLOCK)");
    return 0;
}

/* To the kernel a dash in a module's name is an underscore. */
static bool is_named(const char *file, const char *name) {
    for (; *name; file++, name++)
        if (*file != *name && !(*file && strchr("-_", *file) && strchr("-_", *name)))
            return false;
    return after_prefix(file, ".ko");
}

/* A value of the module's .modinfo section. */
static const char *module_fact(const struct buffer *module, const char *key) {
    for (const char *at = module->data; at && (at = find_text(module, at, key)); at++)
        if (at > module->data && !isgraph((unsigned char)at[-1]))
            return at + strlen(key);
    return "";
}

/* Adds a module after those that it needs. 0 if there is none of that name. */
// NOLINTNEXTLINE(misc-no-recursion): at most MAX_DEPTH deep
static int order_module(struct kernel *kernel, const char *name, unsigned depth, struct error *error) {
    AUTO(buffer_free) struct buffer bytes = {0};
    const struct archive_member *file = NULL;
    FOR_EACH(module, &kernel->modules)
        if (is_named(module->name + strlen("NN-"), name))
            return 1;
    FOR_EACH(found, &kernel->found)
        file = is_named(path_last_name(found->name), name) ? found : file;
    if (!file)
        return 0;
    if (depth == MAX_DEPTH || kernel->modules.count >= MAX_MODULES)
        return refuse(error, "the module %s has too many dependencies", name);
    TRY(archives_decompress(file->bytes.data, file->bytes.size, &bytes, error));
    const char *after_release = after_prefix(module_fact(&bytes, "vermagic="), kernel->release);
    if (!after_release || *after_release != ' ')
        return refuse(error, "%s is not a module of Linux %s", file->name, kernel->release);

    AUTO_FREE char *list = xstrdup(module_fact(&bytes, "depends="));
    char *rest = list, numbered[NAME_MAX];
    for (const char *needed; (needed = strsep(&rest, ",")) && *needed;) {
        int present = order_module(kernel, needed, depth + 1, error);
        TRY(present);
        if (!present)
            return refuse(error, "the module %s needs %s, which is missing", name, needed);
    }
    snprintf(numbered, sizeof numbered, "%02zu-%s.ko", kernel->modules.count, name);
    *members_add(&kernel->modules, numbered) = bytes;
    bytes = (struct buffer){0};
    return 1;
}

static int order_modules(struct kernel *kernel, struct error *error) {
    int transports = 0;
    FOR_TABLE(need, needs) {
        int present = order_module(kernel, need->module, 0, error)
                          ?: find_text(&kernel->program, kernel->program.data, need->trace) != NULL;
        TRY(present);
        if (!present && !need->is_transport)
            return refuse(error, "it has no %s (CONFIG_%s); name its modules with another --kernel",
                          need->module, need->option);
        transports += present && need->is_transport;
    }
    return transports ? 0 : refuse(error, "it has neither CONFIG_VIRTIO_CONSOLE nor CONFIG_VIRTIO_VSOCKETS");
}

static int find_modules(struct kernel *kernel, const char *path, struct error *error) {
    AUTO_FREE char *near =
        xasprintf("%.*s../lib/modules/%s", (int)(path_last_name(path) - path), path, kernel->release);
    AUTO_FREE char *host = xasprintf("/lib/modules/%s", kernel->release);
    return add_modules(kernel, access(near, F_OK) == 0 ? near : host, error);
}

int kernel_finish(struct kernel *kernel, struct error *error) {
    const struct archive_member *file = NULL;
    FOR_EACH(found, &kernel->found) {
        if (is_module(found->name))
            continue;
        if (file)
            return refuse(error, "%s and %s cannot both be the kernel", file->name, found->name);
        file = found;
    }
    if (!file)
        return refuse(error, "there is no kernel in what was given");
    const char *name = file->name;
    int result = unwrap(&file->bytes, &kernel->program, error) ?: check_program(kernel, error);
    if (result == 0 && kernel->found.count == 1)
        result = find_modules(kernel, name, error);
    result = result ?: order_modules(kernel, error);
    if (result < 0)
        error_prefix(error, "cannot use %s", name);
    return result;
}

void kernel_free(struct kernel *kernel) {
    members_free(&kernel->found);
    members_free(&kernel->modules);
    buffer_free(&kernel->program);
    *kernel = (struct kernel){0};
}

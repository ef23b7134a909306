/* Fetching a kernel needs no root and installs nothing, and apt checks what it downloads against the signed
 * lists. */
#include <ctype.h>
#include <stdio.h>
#include <sys/mman.h>

#include "backend/microvm/kernel.h"
#include "base/path.h"
#include "base/spawn.h"
#include "base/tree.h"
#include "policy/environment.h"

/* By path, since PATH may lead into a workspace. */
#define APT_CACHE "/usr/bin/apt-cache"
#define APT_GET "/usr/bin/apt-get"
#define MAX_PACKAGES 8

/* Debian's, then Ubuntu's. */
static const char *const entry_packages[] = {
#ifdef __x86_64__
    "linux-image-cloud-amd64",
#else
    "linux-image-cloud-arm64",
#endif
    "linux-image-virtual"};

static int run_apt(char *const *argv, const char *directory, struct buffer *output, struct error *error) {
    AUTO_CLOSE int log = sys(memfd_create("apt", MFD_CLOEXEC));
    AUTO(strings_free) struct strings environment = {0};
    CHECK(log, error, "cannot start %s", *argv);
    /* Ours, for the proxy settings. */
    for (char **setting = environ; *setting; setting++)
        strings_add(&environment, *setting);
    environment_set(&environment, "LC_ALL", "C");
    environment_set(&environment, "PATH", "/usr/bin:/bin");
    int status = process_run(
        &(struct spawn){NULL, argv, environment.items, .out = log, .err = log, .directory = directory}, 0);
    CHECK(status, error, "cannot start %s", *argv);
    CHECK(sys(lseek(log, 0, SEEK_SET)) ?: read_all(log, output, MIB), error, "cannot read what %s said",
          *argv);
    const char *complaint = strstr(buffer_text(output), "E: ") ?: "E: it gave no reason";
    return status ? refuse(error, "%s failed: %.*s", *argv, (int)strcspn(complaint + 3, "\n"), complaint + 3)
                  : 0;
}

static bool is_part_of_kernel(const char *name) {
    return (after_prefix(name, "linux-image-") || after_prefix(name, "linux-binary-") ||
            after_prefix(name, "linux-modules-")) &&
           !strstr(name, "-extra-");
}

/* Some releases have the kernel and its modules in packages of their own. */
static int add_dependencies(struct strings *packages, size_t index, struct error *error) {
    AUTO(buffer_free) struct buffer output = {0};
    TRY(run_apt((char *[]){APT_CACHE, "--important", "depends", packages->items[index], NULL}, "/", &output,
                error));
    char *rest = output.data;
    for (const char *line; (line = strsep(&rest, "\n"));) {
        const char *name = after_prefix(line, "  Depends: ");
        if (name && is_part_of_kernel(name) && !strings_contain(packages, name))
            strings_add(packages, name);
    }
    return 0;
}

static int list_packages(struct strings *packages, struct error *error) {
    if (access(APT_GET, X_OK) < 0)
        return refuse(error, "this system has no apt");
    FOR_TABLE(entry, entry_packages) {
        int result = 0;
        strings_add(packages, *entry);
        for (size_t i = 0; result == 0 && i < MIN(packages->count, MAX_PACKAGES); i++)
            result = add_dependencies(packages, i, error);
        if (result == 0 && packages->count > 1)
            return 0;
        strings_free(packages);
    }
    return refuse(error, "apt knows no %s; has 'apt-get update' been run?", *entry_packages);
}

/* The packages that hold a kernel's files are named after its release. */
bool kernel_release_in_apt(char release[RELEASE_MAX]) {
    AUTO(strings_free) struct strings packages = {0};
    list_packages(&packages, &(struct error){0});
    FOR_EACH(name, &packages) {
        const char *suffix = strchr(*name + strlen("linux-"), '-') + 1;
        if (isdigit((unsigned char)*suffix))
            return snprintf(release, RELEASE_MAX, "%s", suffix) > 0;
    }
    return false;
}

int kernel_add_from_apt(struct kernel *kernel, const char *directory, void (*tell)(const char *news),
                        struct error *error) {
    AUTO(strings_free) struct strings packages = {0};
    AUTO(strings_free) struct strings files = {0};
    TRY(list_packages(&packages, error));
    for (size_t i = 1; i < packages.count; i++) {
        AUTO(buffer_free) struct buffer output = {0};
        AUTO_FREE char *news = xasprintf("downloading %s for the micro-VM, once", packages.items[i]);
        if (tell)
            tell(news);
        TRY(run_apt((char *[]){APT_GET, "-qq", "download", packages.items[i], NULL}, directory, &output,
                    error));
    }
    AUTO_CLOSE int fd = open_at(AT_FDCWD, directory, O_RDONLY | O_DIRECTORY);
    CHECK(fd < 0 ? fd : directory_list(fd, &files), error, "cannot list %s", directory);
    FOR_EACH(file, &files) {
        AUTO_FREE char *path = path_join(directory, *file);
        TRY(kernel_add(kernel, path, error));
    }
    return 0;
}

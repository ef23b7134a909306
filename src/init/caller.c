#include "init/caller.h"

#include <linux/openat2.h>
#include <stdio.h>
#include <sys/syscall.h>

#include "base/overlay.h"

struct caller caller_open(const struct seccomp_notif *notice) {
    int process = open_at(AT_FDCWD, short_format("/proc/%u", notice->pid).text, O_PATH | O_DIRECTORY);
    return (struct caller){process, open_at(process, "mem", O_RDONLY)};
}

void caller_close(struct caller *caller) {
    fd_close(&caller->process);
    fd_close(&caller->memory);
}

void place_close(struct place *place) {
    fd_close(&place->directory);
}

/* Programs name a directory that they have open as /proc/self/fd/N. Returns the path below it. */
static char *skip_descriptor(char *path, int *base) {
    const char *number = after_prefix(path, "/proc/self/fd/") ?: after_prefix(path, "/dev/fd/");
    char *end = NULL;
    long fd = number ? strtol(number, &end, 10) : 0;
    if (!end || end == number || *end != '/')
        return path;
    *base = (int)fd;
    return end + strspn(end, "/");
}

static int open_base(const struct caller *caller, int base) {
    char name[32] = "cwd";
    if (base != AT_FDCWD)
        snprintf(name, sizeof name, "fd/%d", base);
    return open_at(caller->process, name, O_PATH);
}

/* /proc/self would be init, not the caller. */
static int open_plainly(const struct caller *caller, int start, const char *path, int flags) {
    if (caller->lacks_openat2)
        return open_at(start, path, O_PATH | flags);
    struct open_how how = {.flags = O_PATH | O_CLOEXEC | flags, .resolve = RESOLVE_NO_MAGICLINKS};
    return sys(syscall(SYS_openat2, start, path, &how, sizeof how, 0, INIT_CALL_MARK));
}

static int read_path(const struct caller *caller, uint64_t address, char *path) {
    int length = sys(pread(caller->memory, path, PATH_MAX, (off_t)address));
    return length > 0 && memchr(path, '\0', length) ? 0 : -EFAULT;
}

int caller_find_place(const struct caller *caller, int base, uint64_t address, struct place *place) {
    TRY(read_path(caller, address, place->path));
    for (size_t end = strlen(place->path); end > 1 && place->path[end - 1] == '/'; end--)
        place->path[end - 1] = '\0';
    char *path = skip_descriptor(place->path, &base), *slash = strrchr(path, '/');
    AUTO_CLOSE int start = open_base(caller, base);
    place->name = slash ? slash + 1 : path;
    if (slash)
        *slash = '\0';
    return place->directory = open_plainly(caller, start,
                                           !slash          ? "."
                                           : slash == path ? "/"
                                                           : path,
                                           O_DIRECTORY);
}

int caller_open_file(const struct caller *caller, int base, uint64_t address, bool follow) {
    char text[PATH_MAX];
    text[0] = '\0';
    if (address)
        TRY(read_path(caller, address, text));
    const char *path = skip_descriptor(text, &base);
    AUTO_CLOSE int start = open_base(caller, base);
    return *path ? open_plainly(caller, start, path, follow ? 0 : O_NOFOLLOW) : fd_take(&start);
}

int caller_open_path(const struct caller *caller, uint64_t address, bool follow) {
    char text[PATH_MAX + 1];
    int base = AT_FDCWD;
    TRY(read_path(caller, address, text));
    size_t length = strlen(text);
    /* With a slash at its end, a descriptor's own path is found too. */
    memcpy(text + length, "/", 2);
    const char *path = skip_descriptor(text, &base);
    text[length] = '\0';
    AUTO_CLOSE int start = open_base(caller, base);
    return path > text + length ? fd_take(&start)
                                : open_plainly(caller, start, path, follow ? 0 : O_NOFOLLOW);
}

#include "changes/root_fds.h"

#include "base/process.h"

int root_fds_add(struct root_fds *roots, int fd) {
    TRY(fd);
    roots->tops[roots->count++] = fd;
    return 0;
}

int root_fds_open_host(struct root_fds *roots, const struct manifest *manifest, struct error *error) {
    FOR_ROOTS(index, manifest) {
        const struct entry *root = &manifest->items[index];
        struct stat status;
        CHECK(root_fds_add(roots, AS_OWNER(open_canonical(root->name, O_RDONLY | O_DIRECTORY))), error,
              "cannot open %s", root->name);
        CHECK(sys(fstat(roots->tops[root->root], &status)), error, "cannot look at %s", root->name);
        if (status.st_ino != root->before.inode) {
            error_set(error, 0, "%s has been replaced by another directory", root->name);
            return -ESTALE;
        }
    }
    return 0;
}

void root_fds_close(struct root_fds *roots) {
    cursor_reset(&roots->cursor);
    while (roots->count)
        fd_close(&roots->tops[--roots->count]);
}

int root_fds_enter(struct root_fds *roots, const struct manifest *manifest, uint32_t directory) {
    uint8_t root = manifest->items[directory].root;
    if (root != roots->current)
        cursor_reset(&roots->cursor);
    roots->current = root;
    roots->cursor.top = roots->tops[root];
    int fd = AS_OWNER(manifest_seek(manifest, &roots->cursor, directory));
    if (fd == -ESTALE)
        cursor_reset(&roots->cursor);
    return fd;
}

struct spot root_fds_find(struct root_fds *roots, const struct manifest *manifest, uint32_t index) {
    const struct entry *entry = &manifest->items[index];
    if (entry->parent == NO_ENTRY)
        return (struct spot){roots->tops[entry->root], "."};
    return (struct spot){root_fds_enter(roots, manifest, entry->parent), entry->name};
}

int root_fds_open_file(struct root_fds *roots, const struct manifest *manifest, uint32_t index) {
    struct spot spot = root_fds_find(roots, manifest, index);
    return spot.directory < 0 ? spot.directory : AS_OWNER(open_regular(spot.directory, spot.name));
}

int root_fds_look(struct root_fds *roots, const struct manifest *manifest, uint32_t index,
                  struct version *now) {
    struct spot spot = root_fds_find(roots, manifest, index);
    return version_at(spot.directory, spot.name, now);
}

int version_at(int directory, const char *name, struct version *version) {
    struct stat status;
    *version = (struct version){0};
    TRY(directory);
    int result = AS_OWNER(sys(fstatat(directory, name, &status, AT_SYMLINK_NOFOLLOW)));
    if (result == 0)
        *version = version_of(&status);
    return result == -ENOENT ? 0 : result;
}

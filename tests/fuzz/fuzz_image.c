/* An input that starts with "{" or ":" is an image's documents or users. Any other is a list of entries, of
 * which this makes layers: bytes at random would hardly pass for a tar archive, which is libarchive's to
 * parse. */
#include <stdio.h>
#include <tar.h>

#include "confined.h"
#include "image/manifest.h"
#include "image/unpack.h"
#include "image/user.h"

#define BLOCK 512
#define CANARY "canary"

/* It holds the tree, the blobs, and a directory that must stay as it is. */
static int top;

int LLVMFuzzerInitialize(int *count, char ***arguments);
int LLVMFuzzerInitialize(int *count, char ***arguments) {
    top = confine_fuzzer();
    require(mkdirat(top, CANARY, 0700) == 0 && write_new_file(top, CANARY "/a", "", 0) == 0);
    require(image_unpack_prepare(NULL, &(struct error){0}) == 0);
    return 0;
}

static struct digest add_blob(int blobs, const struct buffer *bytes) {
    struct digest digest;
    require(digest_bytes(bytes, &digest, &(struct error){0}) == 0);
    BEST_EFFORT(write_new_file(blobs, digest.hex, bytes->data, bytes->size));
    return digest;
}

static int call(helper_function *function, const struct buffer *input, int first, int second) {
    AUTO_CLOSE int sink = open_at(AT_FDCWD, "/dev/null", O_WRONLY);
    struct helper_job job = {reader_of(input->data, input->size), {(int[]){first, second}, 2}, sink};
    int result = function(&job, &(struct error){0});
    buffer_free(&job.answer);
    return result;
}

/* One a line, and the index last. A "#" stands for the digest of the line before. */
static void read_documents(struct reader in, int blobs) {
    AUTO(buffer_free) struct buffer line = {0}, input = {0};
    struct digest last = {""};
    while (in.left) {
        uint8_t byte = read_u8(&in);
        if (byte == '\n') {
            last = add_blob(blobs, &line);
            buffer_free(&line);
        } else if (byte == '#') {
            buffer_addf(&line, "sha256:%s", last.hex);
        } else {
            buffer_put_u8(&line, byte);
        }
    }
    buffer_put_string(&input, "");
    buffer_put_string(&input, line.size % 2 ? "" : "tag");
    buffer_add(&input, line.data, line.size);
    call(image_manifest_main, &input, blobs, -1);
}

/* The user, and from the next line on both files. */
static void read_users(const char *data, size_t size, int root) {
    AUTO(buffer_free) struct buffer input = {0};
    AUTO_FREE char *user = xstrndup(data, size);
    *strchrnul(user, '\n') = '\0';
    require(mkdirat(root, "etc", 0700) == 0 && symlinkat("/etc/passwd", root, "etc/group") == 0);
    require(write_new_file(root, "etc/passwd", data + strlen(user), size - strlen(user)) == 0);
    buffer_put_string(&input, user);
    call(image_user_main, &input, root, -1);
}

/* Each digit of a byte in base 9 is a name. */
static void spell(char *path, size_t size, const char *start, unsigned number) {
    static const char *const names[] = {"", "a", "b", "..", CANARY, ".wh.a", ".wh.b", ".wh..wh..opq", "."};
    snprintf(path, size, "%s%s/%s/%s", start, names[number / 81], names[number / 9 % 9], names[number % 9]);
}

static void add_entry(struct buffer *tar, uint8_t kind, uint8_t name, uint8_t target) {
    static const char types[] = {REGTYPE, DIRTYPE, SYMTYPE, SYMTYPE, SYMTYPE, LNKTYPE, CHRTYPE, FIFOTYPE};
    AUTO_FREE char *absolute = xasprintf("%s/", top_path);
    const char *const starts[] = {[3] = "../", [4] = absolute};
    char header[BLOCK] = {0};
    unsigned sum = 8 * ' ';
    spell(header, 100, "", name);
    snprintf(header + 100, 8, "%07o", kind & 8 ? 07777 : 0755);
    header[156] = types[kind % 8];
    spell(header + 157, 100, kind % 8 < COUNT(starts) && starts[kind % 8] ? starts[kind % 8] : "./", target);
    memcpy(header + 257, TMAGIC "\0" TVERSION, TMAGLEN + TVERSLEN);
    FOR_TABLE(byte, header)
        sum += (uint8_t)*byte;
    snprintf(header + 148, 8, "%06o", sum);
    buffer_add(tar, header, sizeof header);
}

static int check_name(void *context, int directory, const char *name) {
    struct stat status;
    require(fstatat(directory, name, &status, AT_SYMLINK_NOFOLLOW) == 0);
    /* A link can lead to a directory of such a name, which is then made. */
    require(S_ISDIR(status.st_mode) || !after_prefix(name, ".wh."));
    require(!(status.st_mode & (S_ISUID | S_ISGID)) && !S_ISCHR(status.st_mode));
    return S_ISDIR(status.st_mode) ? TREE_DESCEND : TREE_NEXT;
}

/* Three bytes are an entry. With the highest bit of the first, it is the last of its layer. */
static void unpack(struct reader in, int root, int blobs) {
    AUTO(layers_free) struct layers layers = {0};
    AUTO(buffer_free) struct buffer tar = {0}, input = {0};
    while (in.left >= 3) {
        const uint8_t *bytes = (const uint8_t *)read_bytes(&in, 3);
        add_entry(&tar, bytes[0], bytes[1], bytes[2]);
        if (bytes[0] < 0x80 && in.left >= 3)
            continue;
        struct digest digest = add_blob(blobs, &tar);
        *LIST_ADD(&layers) = (struct layer){xstrdup(digest.hex), xstrdup(digest.hex), xstrdup(digest.hex)};
        buffer_free(&tar);
    }
    code_layers(&(struct codec){.out = &input}, &layers);
    if (call(image_unpack_main, &input, root, blobs) == 0)
        require(tree_walk(root, &(struct tree_visitor){.visit = check_name}, NULL) == 0);
}

int LLVMFuzzerTestOneInput(const char *data, size_t size) {
    AUTO(strings_free) struct strings names = {0};
    AUTO_CLOSE int root = open_or_make_directory(top, "root", 0700);
    AUTO_CLOSE int blobs = open_or_make_directory(top, "blobs", 0700);
    AUTO_CLOSE int canary = open_beneath(top, CANARY, O_RDONLY | O_DIRECTORY);
    struct stat directory, file;
    if (size && *data == '{')
        read_documents(reader_of(data, size), blobs);
    else if (size && *data == ':')
        read_users(data + 1, size - 1, root);
    else
        unpack(reader_of(data, MIN(size, 120)), root, blobs);
    require(tree_remove(top, "root") == 0 && tree_remove(top, "blobs") == 0);
    require(directory_list(top, &names) == 0 && directory_list(canary, &names) == 0 && names.count == 2);
    require(fstat(canary, &directory) == 0 && directory.st_mode == (S_IFDIR | 0700));
    require(fstatat(canary, "a", &file, AT_SYMLINK_NOFOLLOW) == 0 && file.st_mode == (S_IFREG | 0600) &&
            file.st_nlink == 1);
    return 0;
}

#include "support.h"

#include "base/cursor.h"
#include "helper/roles.h"

/* A helper is this test program again. glibc passes main()'s arguments to constructors too. */
__attribute__((constructor)) static void run_as_helper(int count, char **argv) {
    helper_run_if_asked(argv);
}

void unmet(const char *file, int line, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vprint_error(format, arguments);
    va_end(arguments);
    print_error("\n");
    _fail(file, line);
    abort();
}

bool holds(const struct buffer *buffer, const void *data, size_t size) {
    return !buffer->failed && buffer->size == size && (!size || memcmp(buffer->data, data, size) == 0);
}

char *exact_copy(const void *data, size_t size) {
    char *copy = malloc(size ?: 1);
    expect(copy, "no memory");
    return size ? memcpy(copy, data, size) : copy;
}

uint32_t random_below(uint32_t bound) {
    static uint64_t state = 1;
    state = state * UINT64_C(6364136223846793005) + 1;
    return (state >> 32) * bound >> 32;
}

void add_random(struct buffer *out, size_t size) {
    char *room = buffer_reserve(out, size);
    expect(room, "no memory");
    for (size_t i = 0; i < size; i++)
        room[i] = (char)random_below(256);
    buffer_commit(out, size);
}

char *damaged_copy(const struct buffer *original) {
    char *copy = exact_copy(original->data, original->size);
    /* Small numbers pass more of a parser's checks. */
    for (uint32_t left = 1 + random_below(3); left; left--)
        copy[random_below(original->size)] = (char)random_below(random_below(2) ? 256 : 6);
    return copy;
}

size_t count_open_fds(void) {
    AUTO(strings_free) struct strings names = {0};
    AUTO_CLOSE int directory = open_at(AT_FDCWD, "/proc/self/fd", O_PATH);
    expect_ok(directory_list(directory, &names));
    return names.count;
}

#include "cli/output.h"

#include <poll.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/text.h"

#define METER_DELAY (300 * MILLISECOND)
#define METER_PERIOD (100 * MILLISECOND)

static bool needs_line_break;

void output_set_mid_line(bool is_mid_line) {
    needs_line_break = is_mid_line;
}

int write_text(int fd, const char *data, size_t size) {
    if (fd == STDERR_FILENO && size && needs_line_break) {
        needs_line_break = false;
        BEST_EFFORT(write(fd, "\n", 1));
    }
    while (size) {
        int written = sys(write(fd, data, MIN(size, GIB)));
        if (written == -EAGAIN || written == -EINTR) {
            poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, -1);
            continue;
        }
        TRY(written);
        data += written;
        size -= written;
    }
    return 0;
}

void add_safe_line(struct buffer *out, const char *format, ...) {
    char *raw;
    va_list arguments;
    va_start(arguments, format);
    AUTO_FREE char *line = xcheck(vasprintf(&raw, format, arguments) < 0 ? NULL : raw);
    va_end(arguments);
    text_add_safe(out, line);
    buffer_add_text(out, "\n");
}

void say(const char *format, ...) {
    char raw[4 * PATH_MAX];
    AUTO(buffer_free) struct buffer line = {0};
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(raw, sizeof raw, format, arguments);
    va_end(arguments);
    add_safe_line(&line, "specjail: %s", raw);
    write_text(STDERR_FILENO, line.data, line.size);
}

void say_line(const char *line) {
    say("%s", line);
}

void say_all(const struct strings *lines) {
    FOR_EACH(line, lines)
        say("%s", *line);
}

int print(const struct buffer *text, struct error *error) {
    CHECK(buffer_status(text) ?: write_text(STDOUT_FILENO, text->data, text->size), error,
          "cannot write to standard output");
    return 0;
}

int print_line(const char *text, struct error *error) {
    AUTO(buffer_free) struct buffer line = {0};
    buffer_addf(&line, "%s\n", text);
    return print(&line, error);
}

int print_json_indented(const json_t *value, struct error *error) {
    AUTO_FREE char *text = json_dumps(value, JSON_INDENT(2));
    return text ? print_line(text, error) : out_of_memory(error);
}

int print_json(const json_t *value, struct error *error) {
    AUTO(buffer_free) struct buffer text = {0};
    return !value || json_add_line(&text, value) < 0 ? out_of_memory(error) : print(&text, error);
}

const struct palette *palette_for(int fd) {
    static const struct palette none = {"", "", "", "", "", "", ""};
    static const struct palette colours = {"\033[31m", "\033[32m", "\033[33m", "\033[36m",
                                           "\033[1m",  "\033[2m",  "\033[0m"};
    return isatty(fd) && !*(getenv("NO_COLOR") ?: "") && !streq(getenv("TERM") ?: "", "dumb") ? &colours
                                                                                              : &none;
}

static void show_progress(void *context, const char *doing, size_t done, size_t total) {
    struct meter *meter = context;
    char line[96];
    int64_t now = clock_now();
    if (now < meter->due)
        return;
    *meter = (struct meter){now + METER_PERIOD, true};
    snprintf(line, sizeof line, "\rspecjail: %s: %zu%%\033[K", doing, done * 100 / MAX(total, 1));
    write_text(STDERR_FILENO, line, strlen(line));
}

struct progress meter_start(struct meter *meter) {
    *meter = (struct meter){.due = clock_now() + METER_DELAY};
    return (struct progress){isatty(STDERR_FILENO) ? show_progress : NULL, meter};
}

void meter_clear(struct meter *meter) {
    if (meter->shown)
        write_text(STDERR_FILENO, "\r\033[K", 4);
    meter->shown = false;
}

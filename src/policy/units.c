#include "policy/units.h"

#include <strings.h>

#include "base/clock.h"

struct unit {
    const char *names[5];
    uint64_t factor;
};

struct measure {
    const char *expected;
    uint64_t least, most;
    bool whole;
    struct unit units[6]; /* ascending */
};

static const struct measure sizes = {
    .expected = "a size from 1M to 1024T, such as 512M or 2G",
    .least = MIB,
    .most = MIB * GIB,
    .units = {{{"B", ""}, 1},
              {{"K", "KB", "Ki", "KiB"}, KIB},
              {{"M", "MB", "Mi", "MiB"}, MIB},
              {{"G", "GB", "Gi", "GiB"}, GIB},
              {{"T", "TB", "Ti", "TiB"}, (KIB * GIB)}},
};

static const struct measure durations = {
    .expected = "a time from 1ms to 365d, such as 30s, 500ms or 2m",
    .least = MILLISECOND,
    .most = SECOND * 86400 * 365,
    .units = {{{"ms"}, MILLISECOND},
              {{"s", "", "sec"}, SECOND},
              {{"m", "min"}, 60 * SECOND},
              {{"h"}, 3600 * SECOND},
              {{"d"}, 86400 * SECOND}},
};

static const struct measure cpus = {
    .expected = "a number of processors from 0.01 to 4096, such as 1.5",
    .least = 10,
    .most = 4096000,
    .units = {{{"m"}, 1}, {{""}, 1000}},
};

static const struct measure counts = {
    .expected = "a whole number from 1 to 4000000",
    .least = 1,
    .most = 4000000,
    .whole = true,
    .units = {{{""}, 1}},
};

static uint64_t factor_of(const struct measure *measure, const char *suffix) {
    FOR_TABLE(unit, measure->units)
        FOR_TABLE(name, unit->names)
            if (*name && strcasecmp(*name, suffix) == 0)
                return unit->factor;
    return 0;
}

static int parse(const struct measure *measure, const char *text, uint64_t *result, struct error *error) {
    /* strtod() alone would also take signs, exponents, hexadecimal and "nan". */
    const char *digits_end = text + strspn(text, measure->whole ? "0123456789" : "0123456789.");
    char *end;
    double value = strtod(text, &end);
    value = value * (double)factor_of(measure, end + strspn(end, " ")) + 0.5;
    /* The upper bound is compared as an integer, since a double cannot tell a year from a nanosecond more. */
    if (end != digits_end || !(value >= (double)measure->least && value < (double)INT64_MAX) ||
        (uint64_t)value > measure->most)
        return refuse(error, "'%s' is not %s", text, measure->expected);
    *result = (uint64_t)value;
    return 0;
}

int parse_size(const char *text, uint64_t *bytes, struct error *error) {
    return parse(&sizes, text, bytes, error);
}

int parse_duration(const char *text, uint64_t *nanoseconds, struct error *error) {
    return parse(&durations, text, nanoseconds, error);
}

int parse_cpus(const char *text, uint64_t *millicpus, struct error *error) {
    return parse(&cpus, text, millicpus, error);
}

int parse_count(const char *text, uint64_t *count, struct error *error) {
    return parse(&counts, text, count, error);
}

int parse_truth(const char *text, bool *truth, struct error *error) {
    static const char *const words[] = {"false", "true", "no", "yes", "off", "on"};
    FOR_TABLE(word, words) {
        if (strcasecmp(*word, text) == 0) {
            *truth = (word - words) % 2;
            return 0;
        }
    }
    return refuse(error, "'%s' is not true or false", text);
}

static struct short_text format(const struct measure *measure, uint64_t value) {
    const struct unit *best = measure->units;
    FOR_TABLE(unit, measure->units)
        if (unit->factor && value >= unit->factor)
            best = unit;
    return short_format("%.4g%s", (double)value / (double)best->factor, best->names[0]);
}

struct short_text format_size(uint64_t bytes) {
    return format(&sizes, bytes);
}

struct short_text format_duration(uint64_t nanoseconds) {
    return format(&durations, nanoseconds);
}

struct short_text format_cpus(uint64_t millicpus) {
    return short_format("%.7g", (double)millicpus / 1000);
}

struct short_text format_count(uint64_t count) {
    return short_format("%ju", (uintmax_t)count);
}

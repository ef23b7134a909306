/* Time as signed nanoseconds. */
#pragma once

#include <stdint.h>
#include <time.h>

#define MICROSECOND INT64_C(1000)
#define MILLISECOND (1000 * MICROSECOND)
#define SECOND (1000 * MILLISECOND)

/* For clocks and change times, which nobody can set to an extreme value. */
static inline int64_t nanoseconds(struct timespec time) {
    return time.tv_sec * SECOND + time.tv_nsec;
}

/* The same for any of a file's times, held within range whatever a command has set. */
static inline int64_t status_time(struct timespec time) {
    const int64_t most = INT64_MAX / SECOND - 1;
    time.tv_sec = time.tv_sec > most ? most : time.tv_sec < -most ? -most : time.tv_sec;
    return nanoseconds(time);
}

static inline struct timespec to_timespec(int64_t time) {
    return (struct timespec){.tv_sec = time / SECOND, .tv_nsec = time % SECOND};
}

static inline int64_t clock_read(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return nanoseconds(time);
}

/* When the machine started, by the system's clock. It changes only when that clock is set. */
static inline int64_t clock_boot_time(void) {
    return clock_read(CLOCK_REALTIME) - clock_read(CLOCK_BOOTTIME);
}

static inline int64_t clock_now(void) {
    return clock_read(CLOCK_MONOTONIC);
}

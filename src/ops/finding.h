/* One row of the doctor's report. */
#pragma once

#include "base/error.h"
#include "base/list.h"

struct finding {
    const char *name;
    enum {
        FINDING_OK,
        FINDING_WARN, /* specjail works, with less */
        FINDING_FAIL,
        FINDING_SKIP
    } verdict;
    struct error detail;
    struct error fix; /* empty if there is none */
};

struct findings {
    struct finding *items;
    size_t count;
};

#define conclude(finding, its_verdict, its_fix, ...)                                                         \
    ((finding)->verdict = (its_verdict), error_set(&(finding)->fix, 0, "%s", (const char *)(its_fix) ?: ""), \
     error_set(&(finding)->detail, 0, __VA_ARGS__))

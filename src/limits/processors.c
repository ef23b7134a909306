#include "limits/processors.h"

#include <sched.h>
#include <sys/param.h>

#include "base/buffer.h"
#include "policy/environment.h"

void processors_set_variables(const struct limits *limits, struct strings *environment) {
    static const char *const names[] = {"OMP_NUM_THREADS", "PYTHON_CPU_COUNT", "GOMAXPROCS"};
    uint64_t count = howmany(limits->millicpus, 1000);
    cpu_set_t ours;
    if (!count || (sched_getaffinity(0, sizeof ours, &ours) == 0 && count >= (uint64_t)CPU_COUNT(&ours)))
        return;
    FOR_TABLE(name, names)
        environment_set(environment, *name, short_format("%ju", (uintmax_t)count).text);
}

/* The gate's first point: a command that is about to run. specjail.rego(5) describes its input. */
#pragma once

#include "gate/gate.h"
#include "policy/layout.h"

struct call {
    const struct policy *policy;
    const struct layout *layout;
    const struct strings *argv;
    const char *text;          /* the shell text that `argv` runs, or NULL */
    const char *tool, *client; /* NULL for "run" and "cli" */
    int landlock_abi;          /* negative without Landlock */
    bool has_ebpf;
};

struct judgement {
    struct strings denials, questions;
    enum sandbox_kind sandbox; /* the policy's, or a stronger one that a rule demands */
    bool needs_machine;        /* a rule demands a micro-VM */
};

/* Fails only without memory. */
int call_judge(const struct gate *gate, const struct call *call, struct judgement *judgement);
void judgement_free(struct judgement *judgement);

const struct rego_value *call_input(struct rego_arena *arena, const struct call *call);

/* Its parts. */
const struct rego_value *call_texts(struct rego_arena *arena, const struct strings *strings);
int call_put_commands(struct rego_arena *arena, struct rego_value *input, const struct call *call);
int call_put_text(struct rego_arena *arena, struct rego_value *input, const struct call *call);

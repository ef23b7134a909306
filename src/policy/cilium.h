/* CiliumNetworkPolicy, in and out. What is imported never allows more than it would in a cluster. */
#pragma once

#include "policy/document.h"
#include "policy/network.h"

/* The entries of rules.dns that an export has for one name. */
#define CILIUM_LOOKUPS_PER_NAME 8

/* Adds the rules of a file's documents. A field that cannot be enforced is an error that names it. */
int cilium_import(const struct node *documents, struct network_policy *policy, struct error *error);

/* Appends one object as YAML, for pods that carry the label `name`. */
int cilium_export(const struct network_policy *policy, const char *name, struct buffer *out);

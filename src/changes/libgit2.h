/* The parts of libgit2 that we use, on buffers and object files and never on a repository. It is loaded only
 * in the inspector, since linking it would add half to the time of every run. */
#pragma once

#include <git2.h>
#include <git2/sys/repository.h>

#include "base/helper.h"

// clang-format off
#define LIBGIT2_FUNCTIONS(X) \
    X(libgit2_init) X(patch_from_buffers) X(patch_to_buf) X(patch_line_stats) X(patch_get_delta) \
    X(index_open) X(index_get_byindex) X(index_get_bypath) X(merge_file) \
    X(patch_free) X(buf_dispose) X(odb_hash) X(oid_tostr) X(repository_new) X(repository_set_config) \
    X(config_new) X(ignore_add_rule) X(ignore_path_is_ignored) X(oid_fromstrn) X(odb_open) X(odb_exists) \
    X(odb_read_header) X(odb_read) X(odb_object_data) X(odb_object_size) X(odb_object_free) \
    X(odb_new) X(odb_free) X(repository_set_odb) X(repository_free) X(object_lookup) \
    X(object_peel) X(object_id) X(object_free) X(commit_message_raw) X(commit_parentcount) \
    X(commit_parent_id) X(tree_walk) X(tree_entry_bypath) X(tree_entry_id) X(tree_entry_name) \
    X(tree_entry_type) X(tree_entry_free) X(odb_add_backend) X(odb_backend_loose) X(odb_backend_pack) \
    X(index_free)
// clang-format on

struct libgit2 {
#define MEMBER(name) __typeof__(git_##name) *name;
    LIBGIT2_FUNCTIONS(MEMBER)
#undef MEMBER
};

/* Before the helper is confined. */
helper_function libgit2_load;
/* After it is confined, when it cannot spend 20 ms on reading the system's certificates. */
int libgit2_start(const struct libgit2 **git, struct error *error);

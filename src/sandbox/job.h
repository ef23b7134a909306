/* What a batch's job has beyond the options of `run`. The batch encodes it, and its run reads it from a
 * descriptor. See specjail-batch(1). Paths are relative to the workspace, and have no "." or "..". */
#pragma once

#include "sandbox/run.h"

struct given_file {
    char *path;
    struct buffer contents;
    mode_t mode; /* 0 for that of the file which it replaces, until it has been written */
};

struct job_setup {
    struct strings environment; /* NAME=VALUE */
    char *directory;            /* or NULL. It may be absolute. */
    struct {
        struct given_file *items; /* sorted by path_compare() */
        size_t count;
    } files;
    struct strings globs;
    char *collect_path; /* with `globs`: the empty directory that takes what they match */
    int collect_fd;

    /* The rest is the run's own. */
    json_t *collected; /* as in the report */
    bool shares_cache; /* these two are open */
    int cache, copies;
};

void job_setup_code(struct codec *codec, struct job_setup *job);
void job_setup_free(struct job_setup *job);

/* A run's steps, in their order. The first closes `fd`, and adds the job's variables to the policy. */
int job_load(struct job_setup *job, int fd, struct policy *policy, struct error *error);
/* Sets the layout's directory. */
int job_choose_directory(struct run *run, struct error *error);
/* In place of group_use_cache(): gives the run a copy of the cache that no other is using. */
int job_copy_cache(struct run *run, struct error *error);
/* Once the jail stands. */
int job_write_files(struct run *run, struct error *error);
/* Once no process is left, and while the workspace's overlay is held. */
int job_collect(struct run *run, struct error *error);
/* After the scan: makes the given files a part of what the run started from. */
int job_rebase_changes(struct run *run, struct error *error);
/* Unless the run has been rolled back: brings what it did to its copy into the cache. */
int job_save_cache(struct run *run, struct error *error);

/* Removes the copies of caches that no job is using. */
void job_remove_cache_copies(const struct places *places);

/* The paths in the workspace that a mask or another mount covers. */
void job_list_hidden(const struct sandbox *sandbox, struct strings *hidden);
/* The workspace's top as the command sees it, but without the mounts below it. */
int job_open_workspace(const struct run *run);

/* The roles "collect" and "copy-cache". */
helper_function collect_main, copy_cache_main;

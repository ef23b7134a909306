/* The parts of libarchive that we use. */
#pragma once

#include <archive.h>
#include <archive_entry.h>

#include "base/error.h"

// clang-format off
#define LIBARCHIVE_FUNCTIONS(X) \
    X(read_new) X(read_support_filter_all) X(read_support_filter_gzip) X(read_support_filter_zstd) \
    X(read_support_format_ar) X(read_support_format_empty) X(read_support_format_raw) X(read_support_format_tar) \
    X(read_open) X(read_open_fd) X(read_open_memory) X(read_next_header) X(read_data) X(read_data_block) \
    X(read_free) X(filter_count) X(error_string) \
    X(write_new) X(write_set_format_cpio_newc) X(write_set_format_gnutar) X(write_open_fd) X(write_header) \
    X(write_data) X(write_close) X(write_free) \
    X(entry_new) X(entry_clear) X(entry_free) X(entry_pathname) X(entry_hardlink) X(entry_symlink) \
    X(entry_filetype) X(entry_mode) X(entry_size) X(entry_mtime) X(entry_mtime_nsec) X(entry_set_pathname) \
    X(entry_copy_pathname) X(entry_copy_symlink) X(entry_set_mode) X(entry_set_size) X(entry_set_nlink)
// clang-format on

extern struct libarchive {
#define MEMBER(name) __typeof__(archive_##name) *name;
    LIBARCHIVE_FUNCTIONS(MEMBER)
#undef MEMBER
} libarchive;

/* Fills that table. `purpose` is as for library_load(). */
int libarchive_load(const char *purpose, struct error *error);

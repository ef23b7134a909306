/* With -Dbundled, the linker puts these in the place of library functions that we have no use for. */
// NOLINTBEGIN(*-reserved-identifier,cert-dcl*): the linker's names
#pragma GCC diagnostic ignored "-Wmissing-prototypes"

/* libgit2's ways to the network. Without them it needs no Kerberos, of which Debian has no static archive,
 * and no libssh2 with most of libcrypto, whose relocations would slow every start. */
int __wrap_git_transport_new(void *transport, void *remote, const char *url) {
    return -1;
}

int __wrap_git_transport_ssh_global_init(void) {
    return 0;
}

/* Its name in libgit2 1.9. */
int __wrap_git_transport_ssh_libssh2_global_init(void) {
    return 0;
}

/* Debian 13's libelf.a calls these, and lacks them. The tree is in zeroed memory, and only
 * elf_getdata_rawchunk() would fill it, which libbpf does not call. */
void __wrap_eu_search_tree_init(void *tree) {
}

void __wrap_eu_search_tree_fini(void *tree, void (*free_node)(void *)) {
}
// NOLINTEND(*-reserved-identifier,cert-dcl*)

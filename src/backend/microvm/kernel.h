/* Makes a bootable kernel and an ordered list of modules out of a distribution's files. */
#pragma once

#include "backend/microvm/archives.h"

#define RELEASE_MAX 128

/* Zeroed, it is empty. */
struct kernel {
    struct archive_members found;
    /* From kernel_finish(): */
    struct buffer program;          /* uncompressed: an ELF file on x86-64, an Image on aarch64 */
    struct archive_members modules; /* uncompressed, and named NN-name.ko in the order of loading */
    char release[RELEASE_MAX];
};

/* Takes in a .deb, a kernel's file, or a directory such as /lib/modules/RELEASE. */
int kernel_add(struct kernel *kernel, const char *path, struct error *error);
/* Refuses a kernel that the guest cannot work with. If no modules were added, it looks for them in
 * lib/modules/RELEASE beside the kernel's directory, and then on the host. */
int kernel_finish(struct kernel *kernel, struct error *error);
/* In apt.c. Downloads the distribution's kernel for virtual machines into `directory`, which must be empty,
 * and adds the packages. */
int kernel_add_from_apt(struct kernel *kernel, const char *directory, void (*tell)(const char *news),
                        struct error *error);
/* Also there: the release of that kernel, by apt's present lists. False if apt knows none. */
bool kernel_release_in_apt(char release[RELEASE_MAX]);
void kernel_free(struct kernel *kernel);

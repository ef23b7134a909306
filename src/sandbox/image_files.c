#include "sandbox/image_files.h"

#include <sys/utsname.h>

#include "base/tree.h"
#include "policy/mirrors.h"
#include "policy/redact_confined.h"
#include "policy/tables.h"
#include "sandbox/run_layout.h"

#define APT_SETTINGS "/etc/apt/apt.conf.d"
#define APT_SOURCES "/etc/apt/sources.list"
#define HOSTS_ROOTS "/etc/ssl/certs/specjail-host.pem"
#define MAX_SOURCES MIB
#define MAX_SOURCE_FILES 256
#define MAX_BUNDLE (16 * MIB)

struct writer {
    const struct image *image;
    const struct identity *identity;
    int image_root, top;
    const char *proxys_bundle;
};

/* An overlay shows a directory with the mode of the highest layer that has it. */
static int make_directory(const struct writer *writer, const char *path, mode_t mode) {
    struct stat status;
    if (mkdirat(writer->top, path, 0700) < 0)
        return errno == EEXIST ? 0 : last_error();
    AUTO_CLOSE int made = open_beneath(writer->top, path, O_RDONLY | O_DIRECTORY);
    AUTO_CLOSE int own = open_beneath(writer->image_root, path, O_PATH | O_DIRECTORY);
    TRY(made);
    TRY(sys(fchmod(made, fstat(own, &status) == 0 ? status.st_mode | S_IRWXU : mode)));
    return identity_give(writer->identity, made);
}

/* Returns the canonical path as a new string. */
static int make_directories(const struct writer *writer, const char *path, mode_t mode, char **place) {
    mode_t there = image_look_at(writer->image, path, place);
    if (!*place || (there && !S_ISDIR(there)))
        return -ENOTDIR;
    for (const char *end = *place; *end && end[1];) {
        end = strchrnul(end + 1, '/');
        AUTO_FREE char *step = xstrndup(*place + 1, end - *place - 1);
        TRY(make_directory(writer, step, *end ? 0755 : mode));
    }
    return 0;
}

/* It takes the place of whatever the image has under that name, even of a link. */
static int put(const struct writer *writer, const char *path, const struct buffer *text) {
    AUTO_FREE char *above = xstrdup(path), *place = NULL;
    path_to_parent(above);
    TRY(buffer_status(text) ?: make_directories(writer, above, 0755, &place));
    AUTO_FREE char *name = path_join(place, path_last_name(path));
    AUTO_CLOSE int file = open_beneath(writer->top, name + 1, O_WRONLY | O_CREAT | O_TRUNC);
    TRY(file);
    return write_all(file, buffer_text(text), text->size) ?: sys(fchmod(file, 0644)) ?: identity_give(writer->identity, file);
}

static int ensure_directory(const struct writer *writer, const char *path, mode_t mode) {
    AUTO_FREE char *place = NULL;
    return image_look_at(writer->image, path, NULL) ? 0 : make_directories(writer, path, mode, &place);
}

static int write_resolver(const struct writer *writer) {
    AUTO(buffer_free) struct buffer hosts = {0}, resolver = {0};
    struct utsname host;
    TRY(sys(uname(&host)));
    buffer_addf(&hosts, "127.0.0.1 localhost\n::1 localhost\n127.0.1.1 %s\n", host.nodename);
    buffer_addf(&resolver, "nameserver 127.0.0.1\n%s", strchr(host.nodename, '.') ? "search .\n" : "");
    return put(writer, "/etc/hosts", &hosts) ?: put(writer, "/etc/resolv.conf", &resolver);
}

static int use_https(const struct writer *writer, const char *path) {
    AUTO(buffer_free) struct buffer old = {0}, new = {0};
    AUTO_FREE char *place = NULL;
    if (!S_ISREG(image_look_at(writer->image, path, &place)) ||
        read_file(writer->image_root, place + 1, &old, MAX_SOURCES) < 0)
        return 0;
    int differs = redact_confined(mirrors_use_https, buffer_text(&old), &new);
    return differs > 0 ? put(writer, place, &new) : differs;
}

static int write_mirrors(const struct writer *writer) {
    static const char *const directories[] = {APT_SOURCES ".d", "/etc/apt/mirrors"};
    FOR_TABLE(path, directories) {
        AUTO(strings_free) struct strings names = {0};
        AUTO_FREE char *place = NULL;
        AUTO_CLOSE int directory = S_ISDIR(image_look_at(writer->image, *path, &place))
                                       ? open_beneath(writer->image_root, place + 1, O_PATH | O_DIRECTORY)
                                       : -ENOENT;
        directory_list(directory, &names);
        for (size_t i = 0; i < MIN(names.count, MAX_SOURCE_FILES); i++) {
            AUTO_FREE char *file = path_join(place, names.items[i]);
            TRY(use_https(writer, file));
        }
    }
    return use_https(writer, APT_SOURCES) ?: use_https(writer, "/etc/apk/repositories");
}

/* The host's root certificates with the credential proxy's authority, or NULL if there is no proxy. */
static const char *find_proxys_bundle(const struct view_supplies *supplied) {
    for (const char *const *path = certificate_bundles; *path; path++)
        FOR_EACH(file, supplied)
            if (streq(file->target, *path))
                return file->source;
    return NULL;
}

static int read_bundle(const char *path, struct buffer *bundle) {
    AUTO_CLOSE int file = open_at(AT_FDCWD, path, O_RDONLY);
    return file < 0 ? 0 : read_all(file, bundle, MAX_BUNDLE);
}

/* For the programs that read no variable, such as git and apt. */
static int trust_proxy(const struct writer *writer) {
    for (const char *const *path = certificate_bundles; writer->proxys_bundle && *path; path++) {
        AUTO(buffer_free) struct buffer bundle = {0};
        AUTO_FREE char *place = NULL;
        if (!S_ISREG(image_look_at(writer->image, *path, &place)))
            continue;
        TRY(read_file(writer->image_root, place + 1, &bundle, MAX_BUNDLE));
        buffer_add_text(&bundle, "\n");
        TRY(read_bundle(writer->proxys_bundle, &bundle) ?: put(writer, place, &bundle));
    }
    return 0;
}

/* A slim image has no root certificates, and could not fetch the package that brings them. */
static int lend_certificates(const struct writer *writer, struct buffer *settings) {
    AUTO(buffer_free) struct buffer bundle = {0};
    for (const char *const *path = certificate_bundles; *path; path++)
        if (image_look_at(writer->image, *path, NULL))
            return 0;
    for (const char *const *path = certificate_bundles; *path && !bundle.size; path++)
        TRY(read_bundle(writer->proxys_bundle ?: *path, &bundle));
    buffer_add_text(settings, "Acquire::https::CaInfo \"" HOSTS_ROOTS "\";\n");
    return put(writer, HOSTS_ROOTS, &bundle);
}

static int write_apt_settings(const struct writer *writer, bool has_network) {
    AUTO(buffer_free) struct buffer settings = {0};
    if (!S_ISDIR(image_look_at(writer->image, APT_SETTINGS, NULL)))
        return 0;
    /* apt checks that it has become the user _apt. */
    buffer_add_text(&settings, "APT::Sandbox::User \"root\";\n");
    TRY(has_network ? lend_certificates(writer, &settings) : 0);
    return put(writer, APT_SETTINGS "/00specjail", &settings);
}

static int write_all_files(const struct sandbox *sandbox) {
    const struct sandbox_inputs *in = &sandbox->in;
    bool has_network = in->policy->network.dialled.count;
    TRY(tree_remove(in->group->scratch.fd, IMAGE_FILES));
    AUTO_CLOSE int top = open_or_make_directory(in->group->scratch.fd, IMAGE_FILES, 0755);
    AUTO_CLOSE int image_root = open_canonical(in->image->root, O_PATH | O_DIRECTORY);
    TRY(MIN(top, 0) ?: MIN(image_root, 0) ?: identity_give(&in->group->identity, top));
    const struct writer writer = {in->image, &in->group->identity, image_root, top,
                                  find_proxys_bundle(&sandbox->supplied)};
    TRY(ensure_directory(&writer, "/tmp", 01777) ?: write_resolver(&writer));
    /* As a container's engine would. */
    if (in->image->working_directory && streq(in->layout->start, in->image->working_directory))
        TRY(ensure_directory(&writer, in->layout->start, 0755));
    TRY(write_apt_settings(&writer, has_network) ?: trust_proxy(&writer));
    return has_network ? write_mirrors(&writer) : 0;
}

int image_files_write(const struct sandbox *sandbox, struct error *error) {
    CHECK(sandbox->in.image ? write_all_files(sandbox) : 0, error,
          "cannot write the sandbox's /etc and /tmp for the image %s", sandbox->in.image->name);
    return 0;
}

#include "plan/jail_plan.h"

struct jail_plan jail_plan_empty(const struct identity *identity) {
    return (struct jail_plan){.identity = *identity,
                              .user_namespace = -1,
                              .net_namespace = -1,
                              .listening = -1,
                              .stores = {{NULL, -1, -1}, {NULL, -1, -1}},
                              .image = {NULL, -1, -1},
                              .sysfs = -1,
                              .link = -1,
                              .report = -1};
}

void code_ports(struct codec *codec, struct ports *ports) {
    CODE_EACH(codec, port, ports)
        CODE(codec, *port);
}

static void code_source(struct codec *codec, struct plan_source *source) {
    code_string(codec, &source->path);
    code_fd(codec, &source->fd);
    code_fd(codec, &source->tree);
}

static void code_mount(struct codec *codec, struct plan_mount *mount) {
    CODE(codec, mount->kind);
    code_source(codec, &mount->source);
    code_string(codec, &mount->target);
    code_string(codec, &mount->text);
    code_string(codec, &mount->name);
    CODE(codec, mount->store);
    CODE(codec, mount->second_store);
    CODE(codec, mount->mode);
    CODE(codec, mount->is_directory);
    CODE(codec, mount->optional);
    CODE(codec, mount->keeps_existing);
    CODE(codec, mount->is_unreadable);
    CODE(codec, mount->is_shared);
    CODE(codec, mount->within_outer);
    code_fd(codec, &mount->ready);
    CODE(codec, mount->unmapped_id);
}

static void code_confinement(struct codec *codec, struct confinement *confinement) {
    CODE(codec, confinement->profile);
    CODE(codec, confinement->aborts_on_probe);
    CODE(codec, confinement->watches_files);
    CODE(codec, confinement->writes_through);
    CODE(codec, confinement->is_open);
    CODE(codec, confinement->follows_host);
    CODE(codec, confinement->relays_inotify);
    CODE(codec, confinement->spares_client);
    CODE(codec, confinement->acts_as_root);
    CODE(codec, confinement->max_tasks);
    CODE(codec, confinement->max_file_size);
    CODE_EACH(codec, rule, &confinement->rules) {
        code_string(codec, &rule->path);
        CODE(codec, rule->access);
    }
}

void jail_plan_code_namespaces(struct codec *codec, struct jail_plan *plan) {
    CODE_BYTES(codec, plan->identity);
    code_strings(codec, &plan->cgroups);
    code_fd(codec, &plan->user_namespace);
    code_fd(codec, &plan->net_namespace);
    code_ports(codec, &plan->dialled);
    code_ports(codec, &plan->host_ports);
    code_fd(codec, &plan->listening);
    code_fd(codec, &plan->link);
    code_fd(codec, &plan->report);
}

void jail_plan_code_contents(struct codec *codec, struct jail_plan *plan) {
    FOR_TABLE(store, plan->stores)
        code_source(codec, store);
    code_source(codec, &plan->image);
    CODE_EACH(codec, mount, &plan->mounts)
        code_mount(codec, mount);
    code_string(codec, &plan->outer.lower);
    code_string(codec, &plan->outer.name);
    CODE(codec, plan->outer.store);
    code_fd(codec, &plan->sysfs);
    CODE(codec, plan->shm_size);
    code_confinement(codec, &plan->confinement);
    CODE(codec, plan->descriptors);
}

void jail_plan_free(struct jail_plan *plan) {
    FOR_EACH(mount, &plan->mounts) {
        free(mount->source.path);
        free(mount->target);
        free(mount->text);
        free(mount->name);
    }
    free(plan->mounts.items);
    FOR_TABLE(store, plan->stores)
        free(store->path);
    free(plan->image.path);
    free(plan->outer.lower);
    free(plan->outer.name);
    free(plan->dialled.items);
    free(plan->host_ports.items);
    strings_free(&plan->cgroups);
    confinement_free(&plan->confinement);
}

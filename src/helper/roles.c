#include "helper/roles.h"

#include "agents/checkup.h"
#include "agents/install.h"
#include "agents/mcp/mcp.h"
#include "agents/settings_variables.h"
#include "agents/whole/database.h"
#include "agents/whole/state.h"
#include "backend/gvisor/gvisor.h"
#include "backend/microvm/microvm.h"
#include "backend/microvm/saved.h"
#include "base/dispose.h"
#include "changes/edit_match.h"
#include "changes/git_index.h"
#include "changes/git_locks.h"
#include "changes/git_objects.h"
#include "changes/git_sources.h"
#include "changes/git_tracked.h"
#include "changes/merge.h"
#include "changes/merge_base.h"
#include "changes/overview.h"
#include "changes/patch.h"
#include "changes/protected_paths.h"
#include "changes/redacted_diff.h"
#include "changes/restore.h"
#include "changes/scan.h"
#include "changes/suggest_places.h"
#include "changes/survey.h"
#include "changes/trim.h"
#include "gate/gate.h"
#include "gate/leaks.h"
#include "group/daemon.h"
#include "group/namespaces.h"
#include "helper/run.h"
#include "host/wildcards.h"
#include "image/manifest.h"
#include "image/save.h"
#include "image/unpack.h"
#include "image/user.h"
#include "init/init.h"
#include "jail/jail.h"
#include "limits/watchdog.h"
#include "net/gateway.h"
#include "net/socket_helper.h"
#include "ops/doctor.h"
#include "ops/transfer.h"
#include "policy/document.h"
#include "policy/file.h"
#include "policy/git_remotes.h"
#include "policy/redact_confined.h"
#include "sandbox/abandoned.h"
#include "sandbox/archive.h"
#include "sandbox/command_secrets.h"
#include "sandbox/hint_output.h"
#include "sandbox/job.h"
#include "sandbox/lasting.h"
#include "sandbox/outside_search.h"
#include "sandbox/placeholders.h"
#include "sandbox/refresh_copy.h"
#include "serve/copy_helper.h"
#include "serve/listing.h"

/* The credential proxy is an executable of its own, and has its roles in proxy/main.c. */
static const struct role roles[] = {
    {"gateway", gateway_main, CONFINE_SOCKETS, gateway_prepare},
    {"git-index", git_index_main, CONFINE_COMPUTE},
    {"git-skip", git_skip_main, CONFINE_COMPUTE, git_hashes_prepare},
    {"placeholders", placeholders_main, CONFINE_COMPUTE, git_hashes_prepare},
    {"command-secrets", command_secrets_main, CONFINE_COMPUTE},
    {"yaml", policy_file_main, CONFINE_COMPUTE, document_load_library},
    {"rego", user_rego_main, CONFINE_COMPUTE, user_rego_prepare},
    {"settings-edit", install_main, CONFINE_COMPUTE},
    {"settings-env", settings_variables_main, CONFINE_COMPUTE},
    {"agent-show", settings_show_main, CONFINE_COMPUTE},
    {"agent-sort", settings_sort_main, CONFINE_COMPUTE},
    {"redact", redact_main, CONFINE_COMPUTE},
    {"git-remotes", git_remotes_main, CONFINE_COMPUTE},
    {"git-paths", named_paths_main, CONFINE_COMPUTE},
    {"held-places", suggest_places_main, CONFINE_COMPUTE},
    {"match-edit", edit_match_main, CONFINE_COMPUTE, libgit2_load},
    {"merge", merge_main, CONFINE_COMPUTE, libgit2_load},
    {"errno", transfer_errno_main, CONFINE_COMPUTE},
    {"file-lines", file_lines_main, CONFINE_COMPUTE},
    {"listing", listing_main, CONFINE_COMPUTE},
    /* The host's ends of the copies of `serve`. */
    {"upload", upload_main, CONFINE_READ, copy_prepare, .obeys_modes = true},
    {"download", download_main, CONFINE_WRITE, copy_prepare, .obeys_modes = true},
    /* It is handed "/". */
    {"wildcards", wildcards_main, CONFINE_LIST, .obeys_modes = true},
    /* These are handed no directory. Under root they keep the capability to search any, for stat(). */
    {"settings-check", checkup_main, CONFINE_READ, checkup_prepare},
    {"hints", hint_output_main, CONFINE_READ},
    /* The inspector: these are handed a transaction's roots and layers. */
    {"protected", protected_paths_main, CONFINE_READ},
    {"secrets", leaks_main, CONFINE_READ},
    {"secrets-git", leaks_main, CONFINE_READ, libgit2_load},
    {"patch", patch_main, CONFINE_READ, libgit2_load},
    {"redacted-diff", redacted_diff_main, CONFINE_READ, libgit2_load},
    {"summary", overview_main, CONFINE_READ, libgit2_load},
    {"ignored", trim_ignored_main, CONFINE_READ, libgit2_load},
    /* It is handed a repository's objects, and what a commit has staged for it. */
    {"git-objects", git_objects_main, CONFINE_READ, libgit2_load},
    /* It is handed a work tree and its index. */
    {"git-sources", git_sources_main, CONFINE_READ, libgit2_load},
    /* It is handed a repository's objects. */
    {"git-blob", git_blob_main, CONFINE_READ, libgit2_load},
    /* It is handed those, and an index. */
    {"merge-base", merge_base_main, CONFINE_READ, libgit2_load},
    /* It is handed direct roots. */
    {"survey", survey_main, CONFINE_READ, survey_prepare, .obeys_modes = true},
    /* These are handed the directories behind a sandbox's home and /tmp. */
    {"outside", outside_main, CONFINE_READ},
    {"merge-home", lasting_merge_main, CONFINE_WRITE},
    /* It is handed the directories of an agent's plugins and skills. */
    {"agent-search", settings_search_main, CONFINE_READ, .obeys_modes = true},
    /* It is handed an agent's transcripts, in the sandbox and on the host. */
    {"agent-transcripts", transcripts_main, CONFINE_WRITE, transcripts_prepare, .obeys_modes = true},
    /* These are handed the directories of the database that they write, and of the one that they read. */
    {"agent-export", database_export_main, CONFINE_WRITE_FIRST, database_prepare, .obeys_modes = true},
    {"agent-import", database_import_main, CONFINE_WRITE_FIRST, database_prepare, .obeys_modes = true},
    /* It is handed a stage, and then a directory of an agent's settings on both sides. */
    {"agent-held", held_find_main, CONFINE_WRITE_FIRST},
    /* These are handed a directory to fill, and then a job's workspace, or a cache or its copy. */
    {"collect", collect_main, CONFINE_WRITE_FIRST},
    {"copy-cache", copy_cache_main, CONFINE_WRITE_FIRST},
    /* These are handed a scratch directory. */
    {"disk-usage", disk_usage_main, CONFINE_READ, disk_usage_prepare},
    {"checkpoint", archive_main, CONFINE_WRITE},
    {"reaper", reaper_main, CONFINE_WRITE, limit_lifetime, .is_daemon = true},
    /* These are handed roots after that. */
    {"scan", scan_main, CONFINE_WRITE_FIRST, restore_prepare},
    {"refresh-copy", refresh_copy_main, CONFINE_WRITE_FIRST, .obeys_modes = true},
    /* These are handed an image's blobs, a new tree and then those, or that tree. */
    {"image-manifest", image_manifest_main, CONFINE_READ, image_manifest_prepare},
    {"image-unpack", image_unpack_main, CONFINE_WRITE_FIRST, image_unpack_prepare},
    {"image-user", image_user_main, CONFINE_READ},
    /* It is handed a new tree, and then an image and a sandbox's layer. */
    {"image-save", image_copy_main, CONFINE_WRITE_FIRST},

    {"keep-abandoned", abandoned_main, UNCONFINED},
    {"agent-abandoned", agent_abandoned_main, UNCONFINED},
    /* These confine themselves: see jail/jail.h. */
    {JAIL_ROLE, init_jail_main, UNCONFINED},
    {"gvisor", gvisor_main, UNCONFINED},
    {"microvm", microvm_main, UNCONFINED},
    {"save-vm", saved_main, UNCONFINED},
    /* A named group's daemon, and what makes and visits its namespaces. */
    {"group", group_daemon_main, UNCONFINED, .is_daemon = true},
    {"netns", group_network_main, UNCONFINED},
    {"mntns", group_mounts_main, UNCONFINED},
    {"borrow", group_borrow_main, UNCONFINED},

    {"dial", socket_helper_main, UNCONFINED},
    {"publish", socket_helper_main, UNCONFINED},
    {"git-unlock", git_locks_guard_main, UNCONFINED},
    {"probe", probe_main, UNCONFINED},
    {"unmount", unmount_main, UNCONFINED, limit_lifetime, .is_daemon = true},
};

void helper_run_if_asked(char **argv) {
    helper_run_role(roles, COUNT(roles), argv);
}

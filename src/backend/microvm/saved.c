#include "backend/microvm/saved.h"

#include <inttypes.h>
#include <sched.h>
#include <stdio.h>

#include "backend/microvm/cache.h"
#include "base/clock.h"
#include "base/path.h"
#include "base/process.h"
#include "base/text.h"
#include "base/tree.h"

#define STATE_PREFIX "state-"
#define STATES_KEPT 8
/* A fingerprint of the two files, and the monitor's version. */
#define SEAL "seal"
/* In place of a state that could not be saved: the monitor's version, a newline, and why. */
#define FAILURE "failure"
/* In place of the state of a guest that did not boot: why. */
#define NO_BOOT "no-boot"
/* The cause may pass, as a full disk does. */
#define FAILURE_LASTS (SECOND * 3600 * 24)
/* Raise it when the machine changes, so that no earlier state is restored. */
#define MACHINE_VERSION "2"
#define FINGERPRINT_LENGTH 16
#define HOLE (64 * KIB)

/* Both ends are the same program. */
struct report {
    int result;
    char version[VERSION_MAX];
    bool has_booted;
    struct error error;
};

static uint64_t hash_status(uint64_t hash, const struct stat *status) {
    const int64_t facts[] = {status->st_size, status_time(status->st_mtim)};
    return hash_bytes(hash, (const char *)facts, sizeof facts);
}

static void name_state(const struct launch *launch, char *name, size_t size) {
    char boot[64] = "";
    struct stat program = {0};
    read_small(AT_FDCWD, "/proc/sys/kernel/random/boot_id", boot, sizeof boot);
    stat(launch->program, &program);
    uint64_t hash = hash_status(hash_text(SPECJAIL_VERSION " " MACHINE_VERSION), &program);
    hash = hash_bytes(hash_bytes(hash, boot, strlen(boot)), launch->program, strlen(launch->program));
    snprintf(name, size, STATE_PREFIX "%s-%ux%u-%016" PRIx64, vmm_names[launch->vmm], launch->vcpus,
             launch->memory_mib, hash);
}

/* Reading the memory would take longer than a boot, so its size and time stand for it. */
static int fingerprint(int directory, char text[FINGERPRINT_LENGTH + 1]) {
    AUTO(buffer_free) struct buffer devices = {0};
    struct stat memory;
    TRY(read_file(directory, STATE_DEVICES, &devices, STATE_MAX_DEVICES));
    TRY(sys(fstatat(directory, STATE_MEMORY, &memory, 0)));
    snprintf(text, FINGERPRINT_LENGTH + 1, "%016" PRIx64,
             hash_status(hash_bytes(HASH_START, devices.data, devices.size), &memory));
    return 0;
}

static int hold(struct monitor *monitor, const struct guest_image *image, const char *name,
                struct fds *locks) {
    char seal[128], expected[FINGERPRINT_LENGTH + 1];
    AUTO_CLOSE int directory = cache_hold(image->directory, name);
    TRY(directory);
    TRY(read_small(directory, SEAL, seal, sizeof seal));
    TRY(fingerprint(directory, expected));
    const char *version = after_prefix(seal, expected);
    if (!version || *version != ' ')
        return -EBADMSG;
    TRY(fds_add(locks, fd_take(&directory)));
    snprintf(monitor->launch.state, PATH_MAX, "%s/%s", image->path, name);
    snprintf(monitor->version, sizeof monitor->version, "%s", version + 1);
    return 0;
}

/* The monitor inherits the standard streams, one of which is the job's socket. */
static int boot_and_save(struct monitor *monitor, const struct identity *identity, struct error *error) {
    struct fds kept = {0};
    CHECK(detach_streams(), error, "cannot open /dev/null");
    TRY(monitor_gather(monitor, &kept, error));
    TRY(identity_assume(identity, error));
    TRY(monitor_start(monitor, error));
    process_end(&monitor->pid);
    return 0;
}

int saved_main(struct helper_job *job, struct error *error) {
    struct codec codec = {.in = &job->input};
    struct monitor monitor = {0};
    struct identity identity;
    struct report report = {0};
    pid_t pid;
    CODE_BYTES(&codec, monitor.launch);
    CODE_BYTES(&codec, identity);
    CHECK(reader_finish(&job->input), error, "cannot read which machine to save");
    TRY(identity_clone(&identity, CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWIPC, &pid, error));
    if (pid > 0)
        return process_wait(pid) == 0 ? 0 : refuse(error, "the monitor's parent died");
    int answer = fd_dup(job->socket);
    report.result = boot_and_save(&monitor, &identity, &report.error);
    report.has_booted = monitor.has_booted;
    memcpy(report.version, monitor.version, VERSION_MAX);
    _exit(write_all(answer, &report, sizeof report) < 0);
}

static int run_saver(const struct launch *launch, const struct identity *identity, struct report *report) {
    AUTO(buffer_free) struct buffer input = {0}, answer = {0};
    buffer_add(&input, launch, sizeof *launch);
    buffer_add(&input, identity, sizeof *identity);
    TRY(helper_call(&(struct helper_request){"save-vm", &input, &launch->kvm, launch->kvm >= 0}, &answer,
                    &report->error));
    CHECK(answer.size == sizeof *report ? 0 : -EBADMSG, &report->error, "cannot run the monitor");
    memcpy(report, answer.data, sizeof *report);
    return report->result;
}

/* Firecracker writes out the memory that the guest never touched, too. */
static void dig_holes(int memory) {
    static const char zeroes[HOLE];
    AUTO_FREE char *block = xcalloc(1, HOLE);
    for (off_t at = 0; (at = lseek(memory, at, SEEK_DATA)) >= 0; at += HOLE)
        if (pread(memory, block, HOLE, at) == HOLE && memcmp(block, zeroes, HOLE) == 0)
            fallocate(memory, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, at, HOLE);
}

static int set_modes(int draft, mode_t mode) {
    return sys(fchmodat(draft, STATE_MEMORY, mode, 0)) ?: sys(fchmodat(draft, STATE_DEVICES, mode, 0));
}

static int seal(int draft, const char *version) {
    char print[FINGERPRINT_LENGTH + 1];
    AUTO_CLOSE int memory = open_beneath(draft, STATE_MEMORY, O_RDWR);
    TRY(memory);
    dig_holes(memory);
    TRY(set_modes(draft, 0444) ?: fingerprint(draft, print));
    AUTO_FREE char *text = xasprintf("%s %s", print, version);
    return cache_add_file(draft, SEAL, text, strlen(text));
}

/* The files are made here, so that they are ours also where the monitor has another uid. */
static int write_state(struct launch launch, const struct guest_image *image, const struct identity *identity,
                       struct report *report) {
    AUTO_CLOSE int draft = cache_begin(image->directory);
    CHECK(draft < 0 ? draft
                    : write_new_file(draft, STATE_MEMORY, "", 0)
                          ?: write_new_file(draft, STATE_DEVICES, "", 0) ?: set_modes(draft, 0666),
          &report->error, "cannot write to %s", image->path);
    snprintf(launch.state, PATH_MAX, "%s/" CACHE_DRAFT, image->path);
    launch.is_saving = true;
    TRY(run_saver(&launch, identity, report));
    CHECK(seal(draft, report->version), &report->error, "cannot write to %s", launch.state);
    return 0;
}

static void remember(const struct guest_image *image, const char *name, const char *file, const char *text) {
    AUTO_CLOSE int draft = cache_begin(image->directory);
    cache_finish(image->directory, name, draft < 0 ? draft : cache_add_file(draft, file, text, strlen(text)));
}

static bool recall(const struct guest_image *image, const char *name, const char *file, char *text,
                   size_t size) {
    AUTO_FREE char *path = path_join(name, file);
    struct stat status;
    return fstatat(image->directory, path, &status, 0) == 0 &&
           llabs(clock_read(CLOCK_REALTIME) - status_time(status.st_mtim)) <= FAILURE_LASTS &&
           read_small(image->directory, path, text, size) >= 0;
}

void saved_remember_no_boot(const struct launch *launch, const struct guest_image *image, const char *why) {
    char name[NAME_MAX];
    name_state(launch, name, sizeof name);
    AUTO_CLOSE int lock = cache_lock(image->directory);
    AUTO(fds_close) struct fds held = {0};
    /* Another run may have saved a state meanwhile. */
    if (lock >= 0 && hold(&(struct monitor){0}, image, name, &held) < 0)
        remember(image, name, NO_BOOT, why);
}

bool saved_recall_no_boot(const struct launch *launch, const struct guest_image *image, struct error *why) {
    char name[NAME_MAX];
    name_state(launch, name, sizeof name);
    return recall(image, name, NO_BOOT, why->text, sizeof why->text);
}

static void start_cold(struct monitor *monitor, const struct guest_image *image, const char *name,
                       const struct backend_inputs *inputs, const char *version, const char *why) {
    AUTO_FREE char *news =
        xasprintf("the micro-VM starts cold, as its state cannot be saved: %s; to try again "
                  "within a day, remove %s/%s",
                  why, image->path, name);
    snprintf(monitor->version, sizeof monitor->version, "%s", version);
    if (inputs->tell)
        inputs->tell(news);
}

/* Whether the cache has a state, or says that there can be none. */
static bool is_known(struct monitor *monitor, const struct guest_image *image, const char *name,
                     const struct backend_inputs *inputs, struct fds *locks) {
    char text[VERSION_MAX + sizeof(struct error)], *why = text;
    if (hold(monitor, image, name, locks) == 0)
        return true;
    if (!recall(image, name, FAILURE, text, sizeof text))
        return false;
    strsep(&why, "\n");
    start_cold(monitor, image, name, inputs, text, why ?: "");
    return true;
}

int saved_find(struct monitor *monitor, const struct guest_image *image, const struct backend_inputs *inputs,
               struct fds *locks, struct error *error) {
    struct report report = {.error = {"cannot keep the saved state"}};
    char name[NAME_MAX];
    name_state(&monitor->launch, name, sizeof name);
    if (is_known(monitor, image, name, inputs, locks))
        return 0;
    AUTO_CLOSE int lock = cache_lock(image->directory);
    CHECK(lock, error, "cannot lock %s", image->path);
    if (is_known(monitor, image, name, inputs, locks))
        return 0;
    if (inputs->tell)
        inputs->tell("booting a micro-VM of this size once, to save its state");
    int result = cache_finish(image->directory, name,
                              write_state(monitor->launch, image, &inputs->group->identity, &report))
                     ?: hold(monitor, image, name, locks);
    if (result < 0 && report.has_booted) {
        AUTO_FREE char *text = xasprintf("%s\n%s", report.version, report.error.text);
        remember(image, name, FAILURE, text);
        start_cold(monitor, image, name, inputs, report.version, report.error.text);
    }
    cache_prune(image->directory, STATE_PREFIX, STATES_KEPT);
    *error = report.error;
    return report.has_booted ? 0 : result;
}

#include "sandbox/questions.h"

#include "base/fd.h"
#include "policy/grants.h"
#include "policy/units.h"
#include "sandbox/hints.h"

/* Names for one command. More are refused without a question. */
#define MAX_QUESTIONS 100
#define GRANTS_POLL (100 * MILLISECOND)

/* The names that the user has granted by now. A record that cannot be read grants none. */
static void read_granted(const struct sandbox *sandbox, struct network_policy *granted) {
    AUTO(grants_free) struct grants grants = {0};
    const struct sandbox_inputs *in = &sandbox->in;
    struct error ignored;
    AUTO_FREE char *path = in->state_path ? path_join(in->state_path, GRANTS_SECTION) : NULL;
    AUTO_CLOSE int section = path ? open_at(AT_FDCWD, path, O_PATH | O_DIRECTORY | O_NOFOLLOW) : -ENOENT;
    if (section < 0 || grants_read(section, in->layout->roots.items[0], &grants, &ignored) < 0)
        return;
    FOR_EACH(grant, &grants) {
        network_setter *add = grant->setting->add_rule;
        if ((add == network_add_host || add == network_add_presets) &&
            !setting_is_locked(grant->setting, &in->policy->sources))
            add(granted, grant->value, &ignored);
    }
}

static bool is_granted(const struct network_policy *granted, const char *destination) {
    struct hostname name;
    uint16_t port = TLS_PORT;
    return pattern_parse(destination, &name, &port, &(struct error){0}) == 0 &&
           judge_name(granted, name.text, port) == RULING_ALLOWED;
}

static void release(struct sandbox *sandbox, const char *destination, const char *hint, bool allows) {
    if (!allows && !sandbox_is_telemetry(sandbox, destination))
        events_add(&sandbox->events, EVENT_NETWORK, false, hint, "%s", destination);
    if (member_fds(&sandbox->member))
        member_answer(&sandbox->member, destination, allows);
    else
        net_monitor_answer(&sandbox->network.monitor, destination, allows);
}

void questions_answer(struct sandbox *sandbox, struct question *question, bool allows) {
    question->state = allows ? QUESTION_ALLOWED : QUESTION_REFUSED;
    release(sandbox, question->destination, question->hint, allows);
}

static struct question *find(const struct questions *questions, const char *destination) {
    FOR_EACH(question, questions)
        if (destination ? streq(question->destination, destination) : question->state == QUESTION_OPEN)
            return question;
    return NULL;
}

struct question *questions_find_open(const struct questions *questions, const char *destination) {
    struct question *question = find(questions, destination);
    return question && question->state == QUESTION_OPEN ? question : NULL;
}

static void look_for_answers(void *owner) {
    struct sandbox *sandbox = owner;
    AUTO(network_policy_free) struct network_policy granted = {0};
    read_granted(sandbox, &granted);
    FOR_EACH(question, &sandbox->questions) {
        if (question->state != QUESTION_OPEN)
            continue;
        if (is_granted(&granted, question->destination)) {
            question->state = QUESTION_GRANTED;
            release(sandbox, question->destination, NULL, true);
        } else if (clock_now() >= question->deadline) {
            questions_answer(sandbox, question, false);
        } else {
            sandbox->questions.poll.deadline = clock_now() + GRANTS_POLL;
        }
    }
}

/* The command may have filled the pipe, and a write that waits would stop the watch on its limits. */
static void announce(const struct sandbox *sandbox, const struct question *question) {
    AUTO(buffer_free) struct buffer line = {0};
    const char *flags = hint_flags(question->hint);
    if (!sandbox->questions.tell || !flags || poll(&(struct pollfd){STDERR_FILENO, POLLOUT}, 1, 0) <= 0)
        return;
    buffer_addf(&line, "%s waits up to %s for the user to run: ", question->destination,
                format_duration(HOLD_TIME).text);
    hints_add_allow(&line, sandbox->in.layout->roots.items[0], sandbox->in.places);
    buffer_addf(&line, " %.*s", hint_first_choice(flags), flags);
    sandbox->questions.tell(buffer_text(&line));
}

void questions_ask(struct sandbox *sandbox, const char *detail, const char *hint) {
    struct questions *questions = &sandbox->questions;
    AUTO(network_policy_free) struct network_policy granted = {0};
    AUTO_FREE char *destination = xstrndup(detail, strcspn(detail, " "));
    AUTO_FREE char *name = xstrndup(detail, strcspn(detail, ":"));
    struct question *question = find(questions, destination);
    if (question && question->state == QUESTION_OPEN)
        return;
    read_granted(sandbox, &granted);
    bool allows = (question && question->state == QUESTION_ALLOWED) || is_granted(&granted, destination);
    if (allows || questions->never_waits || hints_is_browsers_own(name) ||
        sandbox_is_telemetry(sandbox, name) ||
        (question ? question->state == QUESTION_REFUSED : questions->count == MAX_QUESTIONS)) {
        release(sandbox, destination, hint, allows);
        return;
    }
    if (!question) {
        question = LIST_ADD(questions);
        *question = (struct question){TAKE(destination), xstrdup(hint)};
    }
    question->state = QUESTION_OPEN;
    question->deadline = clock_now() + HOLD_TIME;
    if (!questions->poll.ready)
        loop_add(sandbox->in.loop, &questions->poll);
    questions->poll =
        (struct watch){.deadline = clock_now() + GRANTS_POLL, .ready = look_for_answers, .owner = sandbox};
    announce(sandbox, question);
}

void questions_end(struct sandbox *sandbox) {
    for (struct question *question; (question = find(&sandbox->questions, NULL));)
        questions_answer(sandbox, question, false);
    questions_free(sandbox);
}

void questions_free(struct sandbox *sandbox) {
    struct questions *questions = &sandbox->questions;
    if (!questions->count)
        return;
    loop_remove(sandbox->in.loop, &questions->poll);
    FOR_EACH(question, questions) {
        free(question->destination);
        free(question->hint);
    }
    free(questions->items);
    *questions = (struct questions){.tell = questions->tell};
}

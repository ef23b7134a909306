/* The program that git runs in a sandbox in the place of ssh, gpg and ssh-keygen. It has no more rights than
 * the command has: it only carries git's words and streams to the credential proxy. See net/git_wire.h. */
#include <endian.h>
#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "net/git_wire.h"

#define STATUS_BROKEN 255

static char chunk[64 * 1024];

static _Noreturn void die(const char *what) {
    dprintf(STDERR_FILENO, "specjail: %s%s%s\n", what, errno ? ": " : "", errno ? strerror(errno) : "");
    exit(STATUS_BROKEN);
}

static bool put(int fd, const void *data, size_t size) {
    for (ssize_t done; size; size -= done, data = (const char *)data + done)
        if ((done = write(fd, data, size)) < 0)
            return false;
    return true;
}

static void get(int proxy, void *data, size_t size) {
    for (ssize_t done; size; size -= done, data = (char *)data + done) {
        /* gVisor can give EAGAIN although the socket blocks, once its other direction has been shut down. */
        do {
            errno = 0;
            done = read(proxy, data, size);
        } while (done < 0 && errno == EAGAIN && poll(&(struct pollfd){proxy, POLLIN}, 1, -1) > 0);
        if (done <= 0)
            die("the credential proxy has ended git's connection");
    }
}

static int open_session(const char *const *words) {
    struct sockaddr_in address = {AF_INET, htons(GIT_SERVICE_PORT)};
    uint32_t size = 0;
    memcpy(&address.sin_addr, (uint8_t[]){GIT_SERVICE_ADDRESS}, sizeof address.sin_addr);
    for (; *words; size += strlen(*words++) + 1) {
        errno = E2BIG;
        if (size + strlen(*words) >= GIT_MAX_WORDS)
            die("cannot pass git's arguments on");
        memcpy(chunk + sizeof size + size, *words, strlen(*words) + 1);
    }
    memcpy(chunk, &(uint32_t){htole32(size)}, sizeof size);
    int proxy = socket(AF_INET, SOCK_STREAM, 0);
    if (connect(proxy, (struct sockaddr *)&address, sizeof address) < 0 ||
        !put(proxy, chunk, sizeof size + size))
        die("cannot reach the credential proxy");
    setsockopt(proxy, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    return proxy;
}

/* Each direction has a process, so that neither can hold up the other. Returns the status. */
static int converse(const char *const *words, int in, int out) {
    int proxy = open_session(words);
    pid_t sender = fork();
    if (sender < 0)
        die("cannot fork");
    if (sender == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        close(STDOUT_FILENO);
        close(STDERR_FILENO);
        for (ssize_t size; (size = read(in, chunk, sizeof chunk)) > 0 && put(proxy, chunk, size);)
            continue;
        _exit(shutdown(proxy, SHUT_WR) < 0);
    }
    for (;;) {
        uint8_t type;
        uint32_t left;
        get(proxy, &type, sizeof type);
        get(proxy, &left, sizeof left);
        left = le32toh(left);
        for (size_t size; (size = left < sizeof chunk ? left : sizeof chunk); left -= size) {
            get(proxy, chunk, size);
            if (type != GIT_FRAME_EXIT && !put(type == GIT_FRAME_OUTPUT ? out : STDERR_FILENO, chunk, size))
                die("cannot write");
        }
        if (type == GIT_FRAME_EXIT) {
            kill(sender, SIGKILL);
            waitpid(sender, NULL, 0);
            return (uint8_t)*chunk;
        }
    }
}

/* git and git-lfs give these options. None but the port has a say outside. */
static int run_as_ssh(int argc, char **argv) {
    const char *port = "";
    for (int option; (option = getopt(argc, argv, "+46o:p:")) != -1;)
        if (option == 'p')
            port = optarg;
    errno = 0;
    if (argc - optind != 2)
        die("this stands in for ssh only for git");
    return converse(
        (const char *[]){"ssh", getenv("GIT_PROTOCOL") ?: "", argv[optind], port, argv[optind + 1], NULL},
        STDIN_FILENO, STDOUT_FILENO);
}

/* Whichever format git asks for, it takes the signature as it comes. To verify one, it picks the program by
 * that signature's first line, and the real one can do that inside. */
static int run_as_signer(int argc, char **argv) {
    static const char *const words[] = {"sign", NULL};
    bool is_keygen = argc > 2 && strcmp(argv[1], "-Y") == 0;
    if (is_keygen && strcmp(argv[2], "sign") == 0) {
        char *name;
        int in = open(argv[argc - 1], O_RDONLY);
        int out = asprintf(&name, "%s.sig", argv[argc - 1]) < 0 ? -1 : creat(name, 0600);
        if (in < 0 || out < 0)
            die("cannot open what is to be signed");
        return converse(words, in, out);
    }
    if (argc > 2 && strcmp(argv[2], "-bsau") == 0) {
        int status = converse(words, STDIN_FILENO, STDOUT_FILENO);
        if (status == 0)
            dprintf(STDERR_FILENO, "\n[GNUPG:] SIG_CREATED \n");
        return status;
    }
    argv[0] = is_keygen ? "ssh-keygen" : "gpg";
    execvp(argv[0], argv);
    die(argv[0]);
}

int main(int argc, char **argv) {
    return strcmp(basename(argv[0]), GIT_SSH_PROGRAM) == 0 ? run_as_ssh(argc, argv)
                                                           : run_as_signer(argc, argv);
}

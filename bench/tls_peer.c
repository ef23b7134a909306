/* A TLS server and its clients, as fast as OpenSSL allows, for network.py and credentials.py. A request is
 * `GET /COUNT`, and the answer is that many random bytes. Each head comes in one record.
 *
 *   tls_peer serve PEM     with this certificate and key, until stdin ends
 *   tls_peer fetch BYTES   prints the seconds that the transfer took
 *   tls_peer connect N     prints the mean seconds from a lookup to the first byte, over N connections
 *   tls_peer ask N         prints the mean seconds of a request, over N on one open connection
 *   tls_peer crowd N       prints how many of N connections worked while all were open */
#include <netdb.h>
#include <netinet/tcp.h>
#include <openssl/rand.h>
#include <openssl/ssl.h>
#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/param.h>
#include <time.h>
#include <unistd.h>

#define NAME "bench.test"
#define RECORD 16384

static SSL_CTX *context;
/* Zeros would flatter the proxy's search for secrets. */
static unsigned char noise[RECORD];

static void require(int condition, const char *what) {
    if (!condition) {
        perror(what);
        exit(EXIT_FAILURE);
    }
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static int open_socket(int (*place)(int, const struct sockaddr *, socklen_t)) {
    struct addrinfo *found;
    require(getaddrinfo(NAME, "443", &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &found) == 0, NAME);
    int fd = socket(found->ai_family, SOCK_STREAM, 0);
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    require(place(fd, found->ai_addr, found->ai_addrlen) == 0, NAME);
    freeaddrinfo(found);
    return fd;
}

static SSL *wrap(int fd) {
    SSL *tls = SSL_new(context);
    require(fd >= 0 && tls && SSL_set_fd(tls, fd), "a new connection");
    return tls;
}

static void hang_up(SSL *tls) {
    close(SSL_get_fd(tls));
    SSL_free(tls);
}

static void *answer(void *tls) {
    char data[RECORD] = "";
    while (SSL_accept(tls) > 0 && SSL_read(tls, data, sizeof data - 1) > 0) {
        long left = strtol(data + strlen("GET /"), NULL, 10);
        int head = snprintf(data, sizeof data, "HTTP/1.1 200 OK\r\nContent-Length: %ld\r\n\r\n", left);
        int first = (int)MIN(left, RECORD - head);
        memcpy(data + head, noise, first);
        left = SSL_write(tls, data, head + first) > 0 ? left - first : 0;
        while (left > 0 && SSL_write(tls, noise, (int)MIN(left, RECORD)) > 0)
            left -= RECORD;
    }
    hang_up(tls);
    return NULL;
}

static void start(void *(*function)(void *), void *argument) {
    pthread_t thread;
    require(pthread_create(&thread, NULL, function, argument) == 0 && pthread_detach(thread) == 0,
            "a thread");
}

static void *accept_all(void *listener) {
    for (;;)
        start(answer, wrap(accept(*(int *)listener, NULL, NULL)));
    return NULL;
}

static void serve(const char *pem) {
    int listener = open_socket(bind);
    require(RAND_bytes(noise, sizeof noise) > 0, "random bytes");
    require(SSL_CTX_use_certificate_chain_file(context, pem) &&
                SSL_CTX_use_PrivateKey_file(context, pem, SSL_FILETYPE_PEM),
            pem);
    require(listen(listener, SOMAXCONN) == 0 && puts("ready") >= 0 && fflush(stdout) == 0, "listen");
    start(accept_all, &listener);
    _exit(getchar() != EOF);
}

static SSL *dial(void) {
    SSL *tls = wrap(open_socket(connect));
    require(SSL_set_tlsext_host_name(tls, NAME) && SSL_connect(tls) > 0, "the handshake");
    return tls;
}

static int receives(SSL *tls, long left) {
    char data[RECORD + 1];
    int size =
        snprintf(data, sizeof data, "GET /%ld HTTP/1.1\r\nHost: " NAME "\r\nAuthorization: Bearer %s\r\n\r\n",
                 left, getenv("BENCH_TOKEN") ?: "none");
    size = SSL_write(tls, data, size) > 0 ? SSL_read(tls, data, RECORD) : 0;
    data[MAX(size, 0)] = '\0';
    const char *end = strstr(data, "\r\n\r\n");
    if (!end || !strstr(data, " 200 OK"))
        return 0;
    for (left -= data + size - (end + 4); size > 0 && left > 0; left -= MAX(size, 0))
        size = SSL_read(tls, data, RECORD);
    return left == 0;
}

static double time_connections(long count, long bytes) {
    double total = 0;
    for (long i = 0; i < count; i++) {
        double started = now();
        SSL *tls = dial();
        require(receives(tls, bytes), "the transfer");
        total += now() - started;
        hang_up(tls);
    }
    return total / (double)count;
}

static double time_requests(long count) {
    SSL *tls = dial();
    require(receives(tls, 1), "the first request");
    double started = now();
    for (long i = 0; i < count; i++)
        require(receives(tls, 1), "a request");
    return (now() - started) / (double)count;
}

static double count_working(long count) {
    void **crowd = calloc(count, sizeof(void *));
    long working = 0;
    require(crowd != NULL, "memory");
    for (long i = 0; i < count; i++)
        crowd[i] = dial();
    for (long i = 0; i < count; i++)
        working += receives(crowd[i], 4L * RECORD);
    free(crowd);
    return (double)working;
}

int main(int count, char **words) {
    require(count == 3 && (context = SSL_CTX_new(TLS_method())), "usage");
    signal(SIGPIPE, SIG_IGN);
    if (strcmp(words[1], "serve") == 0)
        serve(words[2]);
    long number = strtol(words[2], NULL, 10);
    printf("%.9f\n", strcmp(words[1], "fetch") == 0     ? time_connections(1, number)
                     : strcmp(words[1], "connect") == 0 ? time_connections(number, 1)
                     : strcmp(words[1], "ask") == 0     ? time_requests(number)
                                                        : count_working(number));
}

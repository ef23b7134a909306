#include "group/wire.h"

#include "base/fd.h"
#include "plan/jail_plan.h"
#include "scratch/scratch.h"

int group_send(int socket, enum group_message type, const struct buffer *payload, const struct fds *fds) {
    AUTO(buffer_free) struct buffer packet = {0};
    buffer_put_u8(&packet, type);
    if (payload) {
        TRY(buffer_status(payload));
        buffer_add(&packet, buffer_text(payload), payload->size);
    }
    TRY(packet.size > GROUP_MAX_MESSAGE ? -EMSGSIZE : buffer_status(&packet));
    TRY(socket_send(socket, packet.data, packet.size, fds));
    return 0;
}

int group_receive(int socket, struct group_packet *packet) {
    int size = socket_receive(socket, packet->data, sizeof packet->data, &packet->fds);
    /* One that leaves with something unread resets the socket. Its last words are still queued. */
    if (size == -ECONNRESET)
        size = socket_receive(socket, packet->data, sizeof packet->data, &packet->fds);
    TRY(size ? size : -EPIPE);
    packet->payload = reader_of(packet->data, size);
    packet->type = read_u8(&packet->payload);
    return 0;
}

void group_packet_free(struct group_packet *packet) {
    fds_close(&packet->fds);
}

int group_connect(int directory) {
    struct sockaddr_un address = socket_address_in(directory, GROUP_SOCKET);
    AUTO_CLOSE int fd = sys(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0));
    TRY(fd);
    TRY(sys(connect(fd, &address, sizeof address)));
    return fd_take(&fd);
}

void code_forwards(struct codec *codec, struct forwards *forwards) {
    CODE_EACH(codec, forward, forwards)
        CODE_BYTES(codec, *forward);
}

static void code_rules(struct codec *codec, struct network_policy *policy, struct strings *lines) {
    code_strings(codec, lines);
    CODE_EACH(codec, range, &policy->opened)
        CODE_BYTES(codec, *range);
    code_ports(codec, &policy->host_ports);
    CODE(codec, policy->on_refusal);
    CODE(codec, policy->ebpf);
    CODE(codec, policy->proxy_names);
    code_credential_rules(codec, &policy->credentials);
}

int group_rules_encode(const struct network_policy *policy, struct buffer *bytes) {
    AUTO(strings_free) struct strings lines = {0};
    struct network_policy copy = *policy;
    TRY(network_list_rules(policy, &lines));
    code_rules(&(struct codec){bytes}, &copy, &lines);
    return buffer_status(bytes);
}

int group_rules_decode(const struct buffer *bytes, struct network_policy *policy, struct error *error) {
    AUTO(strings_free) struct strings lines = {0};
    struct reader in = reader_of(bytes->data, bytes->size);
    code_rules(&(struct codec){.in = &in}, policy, &lines);
    CHECK(reader_finish(&in), error, "cannot read the run's network rules");
    FOR_EACH(line, &lines)
        TRY(network_add_rule(policy, *line, error));
    return network_prepare_asking(policy, error);
}

// Moves a file over librdmacm, as a program that knows nothing of channels would: each message is a
// SEND, and the sender disconnects at the end.
//
//     plain send FILE ADDRESS PORT    connects
//     plain recv FILE ADDRESS PORT    listens
#include <poll.h>
#include <rdma/rdma_verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static char buffer[16384];

static void require(int holds, const char *what) {
    if (!holds) {
        perror(what);
        exit(1);
    }
}

static void send_file(struct rdma_cm_id *id, struct ibv_mr *region, FILE *file) {
    struct ibv_wc done;
    for (size_t length; (length = fread(buffer, 1, sizeof buffer, file));) {
        require(!rdma_post_send(id, NULL, buffer, length, region, IBV_SEND_SIGNALED), "post");
        require(rdma_get_send_comp(id, &done) == 1 && done.status == IBV_WC_SUCCESS, "send");
    }
    rdma_disconnect(id);
}

static void receive_file(struct rdma_cm_id *id, struct ibv_mr *region, FILE *file) {
    for (int disconnected = 0;;) {
        struct ibv_wc done;
        struct rdma_cm_event *event;
        if (ibv_poll_cq(id->recv_cq, 1, &done) == 1) {
            require(done.status == IBV_WC_SUCCESS, "receive");
            require(fwrite(buffer, 1, done.byte_len, file) == done.byte_len, "write");
            require(!rdma_post_recv(id, NULL, buffer, sizeof buffer, region), "post");
        } else if (disconnected) {
            return;
        } else if (poll(&(struct pollfd){id->channel->fd, POLLIN, 0}, 1, 1) == 1) {
            require(!rdma_get_cm_event(id->channel, &event), "event");
            disconnected = event->event == RDMA_CM_EVENT_DISCONNECTED;
            rdma_ack_cm_event(event);
        }
    }
}

int main(int count, char **words) {
    require(count == 5, "usage");
    int sends = !strcmp(words[1], "send");
    FILE *file = fopen(words[2], sends ? "rb" : "wb");
    struct rdma_addrinfo *address, hints = {.ai_port_space = RDMA_PS_TCP, .ai_flags = sends ? 0 : RAI_PASSIVE};
    struct ibv_qp_init_attr depth = {.cap = {1, 1, 1, 1, 0}, .qp_type = IBV_QPT_RC};
    struct rdma_cm_id *id;
    require(file && !rdma_getaddrinfo(words[3], words[4], &hints, &address), "open");
    require(!rdma_create_ep(&id, address, NULL, &depth), "create");
    if (!sends) {
        require(!rdma_listen(id, 1) && puts("listening") && !fflush(stdout), "listen");
        require(!rdma_get_request(id, &id), "request");
    }
    struct ibv_mr *region = rdma_reg_msgs(id, buffer, sizeof buffer);
    require(region && !rdma_post_recv(id, NULL, buffer, sizeof buffer, region), "register");
    require(!(sends ? rdma_connect : rdma_accept)(id, NULL), "connect");
    (sends ? send_file : receive_file)(id, region, file);
    return fclose(file);
}

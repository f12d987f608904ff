// The Linux end of the interoperability tests: a verbs program that takes one command a line.
//
// It answers "ok" and any numbers, or prints why not and exits. Every operation uses one buffer, and
// the queue pair that was made last. A new connection answers its QPN, its PSN, and the buffer's
// address and key. An immediate of zero means none.
//
//   dhcp, ping                   serves the card its address; pings it
//   connect QPN PSN MTU          an RC connection, by hand
//   listen PORT, accept          an RC connection, through the connection manager
//   dial PORT                    the same, or answers why it was rejected
//   leave, left                  disconnects; waits to be disconnected
//   datagrams QKEY               a UD queue pair; answers its QPN
//   fill SEED N                  the first N bytes get a pattern
//   check SEED N OFFSET          they must hold it
//   receive, wait                posts a receive; answers its length, immediate and sender
//   send|write|read N ADDRESS KEY IMMEDIATE     a datagram's ADDRESS and KEY are a QPN and a Q_Key
//   add|swap VALUE ADDRESS KEY NEW              answers the old word
#include <arpa/inet.h>
#include <inttypes.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { BUFFER_BYTES = 1 << 17, GID_INDEX = 1, FIRST_PSN = 0xffffe0, READS = 16 };
enum {
    ALL_RIGHTS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ |
                 IBV_ACCESS_REMOTE_ATOMIC
};

static _Alignas(8) uint8_t buffer[BUFFER_BYTES];
static struct ibv_pd *domain;
static struct ibv_mr *region;
static struct ibv_cq *queue;
static struct ibv_qp *pair;
static struct ibv_ah *to_card;
static struct rdma_event_channel *channel;
static struct rdma_cm_id *managed;

static struct ibv_ah_attr card_path = {
    .is_global = 1, .port_num = 1,
    .grh = {.dgid.raw = {[10] = 0xff, 0xff, 192, 0, 2, 1}, .sgid_index = GID_INDEX, .hop_limit = 64},
};
static struct rdma_conn_param managed_terms = {
    .private_data = "from Linux", .private_data_len = 11, .responder_resources = READS,
    .initiator_depth = READS, .retry_count = 7, .rnr_retry_count = 7,
};

static void require(int holds, const char *otherwise) {
    if (!holds) {
        printf("failed: %s\n", otherwise);
        exit(1);
    }
}

static uint8_t pattern(uint64_t at) { return (uint32_t)(at * 2654435761u) >> 24; }

static void make_pair(enum ibv_qp_type type, struct rdma_cm_id *owner) {
    struct ibv_qp_init_attr shape = {
        .send_cq = queue, .recv_cq = queue, .qp_type = type, .sq_sig_all = 1,
        .cap = {.max_send_wr = 16, .max_recv_wr = 16, .max_send_sge = 1, .max_recv_sge = 1},
    };
    if (owner) require(!rdma_create_qp(owner, domain, &shape), "rdma_create_qp");
    require((pair = owner ? owner->qp : ibv_create_qp(domain, &shape)) != NULL, "ibv_create_qp");
}

// `masks` say what each of the three steps to RTS sets.
static void bring_up(struct ibv_qp_attr terms, const int masks[3]) {
    for (int step = 0; step < 3; step++) {
        terms.qp_state = IBV_QPS_INIT + step;
        require(!ibv_modify_qp(pair, &terms, IBV_QP_STATE | masks[step]), "ibv_modify_qp");
    }
}

static void describe_connection(void) {
    printf(" %u %u %" PRIuPTR " %u", pair->qp_num, FIRST_PSN, (uintptr_t)buffer, region->rkey);
}

static void connect_by_hand(uint32_t qpn, uint32_t psn, unsigned mtu) {
    make_pair(IBV_QPT_RC, NULL);
    struct ibv_qp_attr terms = {
        .port_num = 1, .qp_access_flags = ALL_RIGHTS, .path_mtu = __builtin_ctz(mtu) - 7,
        .dest_qp_num = qpn, .rq_psn = psn, .sq_psn = FIRST_PSN, .min_rnr_timer = 12,
        .max_rd_atomic = READS, .max_dest_rd_atomic = READS, .timeout = 18, .retry_cnt = 7,
        .rnr_retry = 7, .ah_attr = card_path,
    };
    bring_up(terms, (int[]){
        IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
        IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
            IBV_QP_MIN_RNR_TIMER,
        IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC,
    });
}

static void open_datagrams(uint32_t qkey) {
    make_pair(IBV_QPT_UD, NULL);
    bring_up((struct ibv_qp_attr){.port_num = 1, .qkey = qkey},
             (int[]){IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY, 0, IBV_QP_SQ_PSN});
    require((to_card = ibv_create_ah(domain, &card_path)) != NULL, "ibv_create_ah");
}

// Returns the reason if the event is a rejection instead, and else zero.
static int await_event(enum rdma_cm_event_type expected, int has_greeting) {
    struct rdma_cm_event *event;
    require(!rdma_get_cm_event(channel, &event), "rdma_get_cm_event");
    int reason = event->event == RDMA_CM_EVENT_REJECTED ? event->status : 0;
    require(reason || event->event == expected, rdma_event_str(event->event));
    if (has_greeting && !reason)
        require(!strcmp(event->param.conn.private_data, "from the card"), "wrong private data");
    managed = event->id;
    rdma_ack_cm_event(event);
    return reason;
}

// A new identifier, on a channel of its own. Returns the address of `host` and `port`.
static struct sockaddr *open_manager(const char *host, int port) {
    static struct sockaddr_in address = {.sin_family = AF_INET};
    channel = rdma_create_event_channel();
    require(channel && !rdma_create_id(channel, &managed, NULL, RDMA_PS_TCP), "rdma_create_id");
    address.sin_port = htons(port);
    address.sin_addr.s_addr = inet_addr(host);
    return (struct sockaddr *)&address;
}

static void make_managed_pair(void) {
    uint8_t timeout = 18;
    rdma_set_option(managed, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, sizeof timeout);
    make_pair(IBV_QPT_RC, managed);
}

static int dial(int port) {
    struct sockaddr *card = open_manager("192.0.2.1", port);
    require(!rdma_resolve_addr(managed, NULL, card, 20000), "rdma_resolve_addr");
    await_event(RDMA_CM_EVENT_ADDR_RESOLVED, 0);
    require(!rdma_resolve_route(managed, 20000), "rdma_resolve_route");
    await_event(RDMA_CM_EVENT_ROUTE_RESOLVED, 0);
    make_managed_pair();
    require(!rdma_connect(managed, &managed_terms), "rdma_connect");
    return await_event(RDMA_CM_EVENT_ESTABLISHED, 1);
}

static struct ibv_wc wait_for_completion(void) {
    struct ibv_wc completion;
    while (!ibv_poll_cq(queue, 1, &completion)) usleep(1000);
    require(completion.status == IBV_WC_SUCCESS, ibv_wc_status_str(completion.status));
    return completion;
}

static void run_request(struct ibv_send_wr request, uint32_t length) {
    struct ibv_sge piece = {(uintptr_t)buffer, length, region->lkey};
    struct ibv_send_wr *refused;
    request.sg_list = &piece;
    request.num_sge = length > 0;
    require(!ibv_post_send(pair, &request, &refused), "ibv_post_send");
    wait_for_completion();
}

static void post_receive(void) {
    struct ibv_sge piece = {(uintptr_t)buffer, sizeof buffer, region->lkey};
    struct ibv_recv_wr *refused, request = {.sg_list = &piece, .num_sge = 1};
    require(!ibv_post_recv(pair, &request, &refused), "ibv_post_recv");
}

#define IS(name) (!strcmp(verb, name))

static void move_data(const char *verb, uint64_t a, uint64_t b, uint64_t c, uint64_t d) {
    struct ibv_send_wr request = {.imm_data = htonl(d), .wr.rdma = {b, c}};
    if (IS("add") || IS("swap")) {
        request.opcode = IS("add") ? IBV_WR_ATOMIC_FETCH_AND_ADD : IBV_WR_ATOMIC_CMP_AND_SWP;
        request.wr.atomic = (typeof(request.wr.atomic)){b, a, d, c};
        run_request(request, 8);
        printf("ok %" PRIu64, *(uint64_t *)buffer);
        return;
    }
    require(IS("send") || IS("write") || IS("read"), "no such command");
    request.opcode = IS("read")    ? IBV_WR_RDMA_READ
                     : IS("write") ? (d ? IBV_WR_RDMA_WRITE_WITH_IMM : IBV_WR_RDMA_WRITE)
                                   : (d ? IBV_WR_SEND_WITH_IMM : IBV_WR_SEND);
    if (pair->qp_type == IBV_QPT_UD) request.wr.ud = (typeof(request.wr.ud)){to_card, b, c};
    run_request(request, a);
    printf("ok");
}

static void obey(const char *verb, uint64_t a, uint64_t b, uint64_t c, uint64_t d) {
    int rejected = 0;
    struct ibv_wc done = {0};
    if (IS("dhcp")) {
        require(!system("cd $TMPDIR && printf '%s\\n' 'start 192.0.2.1' 'end 192.0.2.1' 'max_leases 1' "
                        "'option subnet 255.255.255.0' 'lease_file leases' 'pidfile pid' >dhcp && "
                        "touch leases && busybox udhcpd -a 100 dhcp </dev/null >/dev/null 2>&1"),
                "udhcpd");
    } else if (IS("ping")) {
        require(!system("busybox ping -c 2 -W 30 -s 1000 192.0.2.1 >/dev/null"), "no answer to ping");
    } else if (IS("connect")) {
        connect_by_hand(a, b, c);
    } else if (IS("datagrams")) {
        open_datagrams(a);
    } else if (IS("listen")) {
        struct sockaddr *own = open_manager("192.0.2.2", a);
        require(!rdma_bind_addr(managed, own) && !rdma_listen(managed, 1), "rdma_listen");
    } else if (IS("accept")) {
        await_event(RDMA_CM_EVENT_CONNECT_REQUEST, 1);
        make_managed_pair();
        require(!rdma_accept(managed, &managed_terms), "rdma_accept");
        require(!await_event(RDMA_CM_EVENT_ESTABLISHED, 0), "rejected");
    } else if (IS("dial")) {
        rejected = dial(a);
    } else if (IS("leave") || IS("left")) {
        require(IS("left") || !rdma_disconnect(managed), "rdma_disconnect");
        await_event(RDMA_CM_EVENT_DISCONNECTED, 0);
        rdma_disconnect(managed);
    } else if (IS("fill")) {
        for (uint64_t at = 0; at < b; at++) buffer[at] = pattern(a + at);
    } else if (IS("check")) {
        for (uint64_t at = 0; at < b; at++) require(buffer[c + at] == pattern(a + at), "a byte differs");
    } else if (IS("receive")) {
        post_receive();
    } else if (IS("wait")) {
        done = wait_for_completion();
    } else {
        move_data(verb, a, b, c, d);
        return;
    }

    printf("ok");
    if (rejected) printf(" %d", rejected);
    else if (IS("connect") || IS("accept") || IS("dial") || IS("datagrams")) describe_connection();
    else if (IS("wait"))
        printf(" %u %u %u", done.byte_len, done.wc_flags & IBV_WC_WITH_IMM ? ntohl(done.imm_data) : 0,
               done.src_qp);
}

int main(void) {
    setlinebuf(stdout);
    struct ibv_context **devices = rdma_get_devices(NULL);
    require(devices && *devices && (domain = ibv_alloc_pd(*devices)), "no RDMA device");
    require((region = ibv_reg_mr(domain, buffer, sizeof buffer, ALL_RIGHTS)) != NULL, "ibv_reg_mr");
    require((queue = ibv_create_cq(*devices, 32, NULL, NULL, 0)) != NULL, "ibv_create_cq");

    char line[256], verb[16] = "";
    while (fgets(line, sizeof line, stdin)) {
        uint64_t a = 0, b = 0, c = 0, d = 0;
        sscanf(line, "%15s %" SCNu64 " %" SCNu64 " %" SCNu64 " %" SCNu64, verb, &a, &b, &c, &d);
        obey(verb, a, b, c, d);
        puts("");
    }
}

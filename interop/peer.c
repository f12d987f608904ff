// The Linux end of the interoperability tests: a verbs program that takes one command a line.
//
// It answers "ok" and any numbers, or prints why not and exits. Every operation uses one buffer.
//   ping                      the card answers ping
//   connect QPN PSN MTU       a new RC connection; answers its QPN and PSN, and the buffer's address and key
//   fill SEED N, check SEED N the first N bytes get, or must hold, a pattern
//   receive, wait             posts a receive; waits for it, and answers its length
//   send N, write N ADDRESS KEY, read N ADDRESS KEY
#include <infiniband/verbs.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { BUFFER_BYTES = 1 << 17, GID_INDEX = 1, FIRST_PSN = 0xffffe0 };
enum { ALL_RIGHTS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ };

static uint8_t buffer[BUFFER_BYTES];
static struct ibv_pd *domain;
static struct ibv_mr *region;
static struct ibv_cq *queue;
static struct ibv_qp *pair;

static void require(int holds, const char *otherwise) {
    if (!holds) {
        printf("failed: %s\n", otherwise);
        exit(1);
    }
}

static uint8_t pattern(uint64_t at) { return (uint32_t)(at * 2654435761u) >> 24; }

static void connect_to_card(uint32_t qpn, uint32_t psn, unsigned mtu) {
    if (pair) ibv_destroy_qp(pair);
    struct ibv_qp_init_attr shape = {
        .send_cq = queue, .recv_cq = queue, .qp_type = IBV_QPT_RC, .sq_sig_all = 1,
        .cap = {.max_send_wr = 16, .max_recv_wr = 16, .max_send_sge = 1, .max_recv_sge = 1},
    };
    require((pair = ibv_create_qp(domain, &shape)) != NULL, "ibv_create_qp");
    struct ibv_qp_attr terms = {
        .port_num = 1, .qp_access_flags = ALL_RIGHTS, .path_mtu = __builtin_ctz(mtu) - 7,
        .dest_qp_num = qpn, .rq_psn = psn, .sq_psn = FIRST_PSN, .min_rnr_timer = 12,
        .max_rd_atomic = 16, .max_dest_rd_atomic = 16, .timeout = 18, .retry_cnt = 7, .rnr_retry = 7,
        .ah_attr = {
            .is_global = 1, .port_num = 1,
            .grh = {.dgid.raw = {[10] = 0xff, 0xff, 192, 0, 2, 1}, .sgid_index = GID_INDEX, .hop_limit = 64},
        },
    };
    const int steps[][2] = {
        {IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS},
        {IBV_QPS_RTR, IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                          IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER},
        {IBV_QPS_RTS, IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                          IBV_QP_MAX_QP_RD_ATOMIC},
    };
    for (int step = 0; step < 3; step++) {
        terms.qp_state = steps[step][0];
        require(!ibv_modify_qp(pair, &terms, IBV_QP_STATE | steps[step][1]), "ibv_modify_qp");
    }
    printf("ok %u %u %" PRIuPTR " %u\n", pair->qp_num, FIRST_PSN, (uintptr_t)buffer, region->rkey);
}

static uint32_t wait_for_completion(void) {
    struct ibv_wc completion;
    while (!ibv_poll_cq(queue, 1, &completion)) usleep(1000);
    require(completion.status == IBV_WC_SUCCESS, ibv_wc_status_str(completion.status));
    return completion.byte_len;
}

static void run_request(enum ibv_wr_opcode opcode, uint32_t length, uint64_t address, uint32_t key) {
    struct ibv_sge piece = {(uintptr_t)buffer, length, region->lkey};
    struct ibv_send_wr *refused, request = {
        .opcode = opcode, .sg_list = &piece, .num_sge = length > 0, .wr.rdma = {address, key},
    };
    require(!ibv_post_send(pair, &request, &refused), "ibv_post_send");
    wait_for_completion();
}

static void post_receive(void) {
    struct ibv_sge piece = {(uintptr_t)buffer, sizeof buffer, region->lkey};
    struct ibv_recv_wr *refused, request = {.sg_list = &piece, .num_sge = 1};
    require(!ibv_post_recv(pair, &request, &refused), "ibv_post_recv");
}

int main(void) {
    setlinebuf(stdout);
    struct ibv_device **devices = ibv_get_device_list(NULL);
    struct ibv_context *context = devices && *devices ? ibv_open_device(*devices) : NULL;
    require(context && (domain = ibv_alloc_pd(context)), "no RDMA device");
    require((region = ibv_reg_mr(domain, buffer, sizeof buffer, ALL_RIGHTS)) != NULL, "ibv_reg_mr");
    require((queue = ibv_create_cq(context, 32, NULL, NULL, 0)) != NULL, "ibv_create_cq");

    char line[256], verb[16] = "";
    while (fgets(line, sizeof line, stdin)) {
        uint64_t a = 0, b = 0, c = 0;
        sscanf(line, "%15s %" SCNu64 " %" SCNu64 " %" SCNu64, verb, &a, &b, &c);
        if (!strcmp(verb, "connect")) {
            connect_to_card(a, b, c);
            continue;
        } else if (!strcmp(verb, "wait")) {
            printf("ok %u\n", wait_for_completion());
            continue;
        } else if (!strcmp(verb, "ping")) {
            require(!system("busybox ping -c 1 -W 30 -s 1000 192.0.2.1 >/dev/null"), "no answer to ping");
        } else if (!strcmp(verb, "fill")) {
            for (uint64_t at = 0; at < b; at++) buffer[at] = pattern(a + at);
        } else if (!strcmp(verb, "check")) {
            for (uint64_t at = 0; at < b; at++) require(buffer[at] == pattern(a + at), "a byte differs");
        } else if (!strcmp(verb, "receive")) {
            post_receive();
        } else if (!strcmp(verb, "send")) {
            run_request(IBV_WR_SEND, a, 0, 0);
        } else if (!strcmp(verb, "write")) {
            run_request(IBV_WR_RDMA_WRITE, a, b, c);
        } else {
            require(!strcmp(verb, "read"), "no such command");
            run_request(IBV_WR_RDMA_READ, a, b, c);
        }
        puts("ok");
    }
}

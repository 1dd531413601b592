// fi_rma(3), fi_mr(3) and FI_FENCE.
#include "node.h"

enum { KEY = 0x1234, OTHER_KEY };
#define REMOTE (FI_REMOTE_READ | FI_REMOTE_WRITE)

TEST(writes_and_reads_of_every_size_reach_their_offset) {
    struct node n = PAIR(.caps = FI_RMA);
    const size_t sizes[] = {0, 1, 64, 5000, 70000, 4 * LONG};
    EACH (size, sizes) {
        char *memory = blank(*size + 20), *sent = pattern(*size, rank), *got = blank(*size);
        struct fid_mr *region = expose(&n, memory, *size + 20, REMOTE, KEY);
        meet();
        POST(fi_writemsg(n.ep, RMA(sent, *size, n.peer, 11, KEY, .context = sent),
                         FI_DELIVERY_COMPLETE));
        DONE(n.tx, sent, FI_RMA | FI_WRITE);
        meet();
        CHECK(is_blank(memory, 11) && is_blank(memory + 11 + *size, 9));
        CHECK(has_pattern(memory + 11, *size, !rank));
        POST(fi_read(n.ep, got, *size, NULL, n.peer, 11, KEY, got));
        DONE(n.tx, got, FI_RMA | FI_READ);
        CHECK(has_pattern(got, *size, rank));
        meet();
        close_now(&region->fid);
    }
    EMPTY(n.rx);
}

TEST(rma_gathers_and_scatters_local_vectors) {
    struct node n = PAIR(.caps = FI_RMA);
    char *memory = blank(LONG), *sent = pattern(LONG, 1), *got = blank(LONG + 1);
    expose(&n, memory, LONG, REMOTE, KEY);
    meet();
    struct iovec from[] = {{sent, 7}, {sent + 7, 0}, {sent + 7, LONG - 7}};
    struct iovec into[] = {{got, 5000}, {got + 5001, LONG - 5000}};
    POST(fi_writev(n.ep, from, NULL, 3, n.peer, 0, KEY, from));
    DONE(n.tx, from, FI_RMA | FI_WRITE);
    POST(fi_readv(n.ep, into, NULL, 2, n.peer, 0, KEY, into));
    DONE(n.tx, into, FI_RMA | FI_READ);
    CHECK(!memcmp(got, sent, 5000) && !got[5000] && !memcmp(got + 5001, sent + 5000, LONG - 5000));
}

TEST(rma_takes_as_many_remote_segments_as_it_advertises) {
    struct node n = PAIR(.caps = FI_RMA);
    struct fi_rma_iov segments[4];
    size_t count = n.info->tx_attr->rma_iov_limit < 4 ? n.info->tx_attr->rma_iov_limit : 4;
    CHECK(count > 0);
    for (size_t i = 0; i < count; i++)
        segments[i] = (struct fi_rma_iov){100 * (count - i), 10, KEY};
    char *memory = blank(500), *sent = pattern(40, 1), *got = blank(40);
    expose(&n, memory, 500, REMOTE, KEY);
    meet();
    struct fi_msg_rma access = {IOV(sent, 10 * count), NULL, 1, n.peer, segments, count, &n, 0};
    POST(fi_writemsg(n.ep, &access, FI_DELIVERY_COMPLETE));
    DONE(n.tx, &n, FI_RMA | FI_WRITE);
    access.msg_iov = IOV(got, 10 * count);
    POST(fi_readmsg(n.ep, &access, 0));
    DONE(n.tx, &n, FI_RMA | FI_READ);
    meet();
    OK(memcmp(got, sent, 10 * count));
    for (size_t i = 0; i < count; i++)
        OK(memcmp(memory + segments[i].addr, sent + 10 * i, 10));
}

TEST(a_write_with_data_tells_the_target_and_takes_no_receive) {
    struct node n = PAIR(.caps = FI_MSG | FI_RMA);
    char *memory = blank(LONG), *sent = pattern(LONG, 1), *small = pattern(64, 2), unused[4];
    expose(&n, memory, LONG, REMOTE, KEY);
    POST(fi_recv(n.ep, unused, 4, NULL, ANY, unused));
    meet();
    const uint64_t told = FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA;
    POST(fi_writedata(n.ep, sent, LONG, NULL, ~0ull, n.peer, 0, KEY, sent));
    EQUAL(DONE(n.rx, NULL, told).data, ~0ull);
    CHECK(has_pattern(memory, LONG, 1));
    CHECK(next_event(n.tx).entry.op_context == sent);
    meet();
    POST(fi_inject_writedata(n.ep, small, 64, 7, n.peer, 0, KEY));
    memset(small, 0, 64);
    EQUAL(DONE(n.rx, NULL, told).data, 7);
    CHECK(has_pattern(memory, 64, 2));
    EMPTY(n.tx);
    meet();
    POST(fi_inject(n.ep, "mine", 4, n.peer));
    DONE(n.rx, unused, FI_MSG | FI_RECV);
}

TEST(an_access_that_the_region_does_not_allow_fails_and_changes_nothing) {
    struct node n = PAIR(.caps = FI_MSG | FI_RMA);
    char *memory = blank(192), *sent = pattern(8, 1), *got = blank(8);
    expose(&n, memory, 64, FI_REMOTE_READ, KEY);
    expose(&n, memory + 64, 64, FI_REMOTE_WRITE, OTHER_KEY);
    close_now(&expose(&n, memory + 128, 64, REMOTE, 9)->fid);
    meet();
    const struct {
        bool writes;
        uint64_t key, offset;
    } refused[] = {{true, KEY, 0}, {false, OTHER_KEY, 0}, {true, OTHER_KEY, 57}, {false, KEY, 57},
                   {true, 9, 0},   {false, 9, 0},         {true, 404, 0}};
    for (size_t i = 0; rank == 0 && i < COUNT(refused); i++) {
        struct fi_msg_rma *access = RMA(refused[i].writes ? sent : got, 8, n.peer,
                                        refused[i].offset, refused[i].key, .context = &n);
        POST(refused[i].writes ? fi_writemsg(n.ep, access, FI_DELIVERY_COMPLETE)
                               : fi_readmsg(n.ep, access, 0));
        int error = FAILED(n.tx, &n, ANY_ERROR).err;
        CHECK(error == FI_EACCES || (error == FI_EKEYREJECTED && refused[i].key < KEY));
    }
    meet();
    CHECK(is_blank(memory, 192));
    greet(&n);
}

TEST(every_way_to_register_gives_a_usable_region) {
    struct node n = PAIR(.caps = FI_RMA);
    char *memory = pattern(16, 1), got[16];
    struct fid_mr *regions[2], *again;
    struct fi_mr_attr attr = {
        .mr_iov = IOV(memory + 8, 8), .iov_count = 1, .access = REMOTE, .requested_key = ~1ull};
    OK(fi_mr_regv(n.domain, IOV(memory, 8), 1, REMOTE, 0, 0, 0, &regions[0], NULL));
    OK(fi_mr_regattr(n.domain, &attr, 0, &regions[1]));
    EQUAL(fi_mr_regattr(n.domain, &attr, 0, &again), -FI_ENOKEY);
    void *local = fi_mr_desc(expose(&n, got, sizeof got, FI_READ, KEY));
    meet();
    for (int i = 0; i < 2; i++) {
        keep(&regions[i]->fid);
        POST(fi_read(n.ep, got + 8 * i, 8, local, n.peer, 0, fi_mr_key(regions[i]), NULL));
    }
    drain(n.tx, 2);
    CHECK(has_pattern(got, 16, 1));
}

TEST(a_caller_that_offers_every_mr_mode_is_told_which_apply) {
    struct fi_info *hints = hints_for(FI_RMA);
    hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
    struct node n = PAIR(.info = query(hints));
    char *memory = pattern(8, 1), got[8];
    struct fid_mr *region;
    OK(fi_mr_reg(n.domain, memory, 8, REMOTE, 0, KEY, 0, &region, NULL));
    keep(&region->fid);
    bool by_address = n.info->domain_attr->mr_mode & FI_MR_VIRT_ADDR;
    struct fi_rma_iov remote = {by_address ? (uintptr_t)memory : 0, 8, fi_mr_key(region)};
    tell(&remote, sizeof remote);
    hear(&remote, sizeof remote);
    POST(fi_read(n.ep, got, 8, NULL, n.peer, remote.addr, remote.key, NULL));
    drain(n.tx, 1);
    CHECK(has_pattern(got, 8, 1));
}

TEST(a_fenced_send_arrives_after_earlier_writes_and_reads) {
    struct node n = PAIR(.caps = FI_MSG | FI_RMA | FI_FENCE);
    size_t len = 4 * LONG;
    char *written = blank(len), *read = pattern(len, 2), *got = blank(len), note[4];
    expose(&n, written, len, REMOTE, KEY);
    expose(&n, read, len, REMOTE, OTHER_KEY);
    meet();
    if (rank == 0) {
        POST(fi_write(n.ep, pattern(len, 1), len, NULL, n.peer, 0, KEY, NULL));
        POST(fi_read(n.ep, got, len, NULL, n.peer, 0, OTHER_KEY, NULL));
        POST(fi_sendmsg(n.ep, MSG("done", 4, n.peer, .context = note),
                        FI_FENCE | FI_DELIVERY_COMPLETE));
        drain(n.tx, 2);
        DONE(n.tx, note, FI_MSG | FI_SEND);
        CHECK(has_pattern(got, len, 2));
    } else {
        POST(fi_recv(n.ep, note, 4, NULL, ANY, note));
        DONE(n.rx, note, FI_MSG | FI_RECV);
        memset(read, 0, len);
        CHECK(has_pattern(written, len, 1));
    }
}

// Each order is checked if it is advertised, with a long access ahead of a short one.
TEST(advertised_orders_hold) {
    struct fi_info *info = query(hints_for(FI_MSG | FI_RMA));
    struct node n = PAIR(.info = info);
    uint64_t order = info->tx_attr->msg_order;
    size_t raw = info->ep_attr->max_order_raw_size, waw = info->ep_attr->max_order_waw_size;
    size_t war = info->ep_attr->max_order_war_size;
    char *memory = blank(LONG), *got = blank(LONG);
    expose(&n, memory, LONG, REMOTE, KEY);
    greet(&n);
    if (order & (FI_ORDER_RAW | FI_ORDER_RMA_RAW) && raw) {
        size_t len = raw < LONG ? raw : LONG;
        char *sent = pattern(len, 1);
        POST(fi_write(n.ep, sent, len, NULL, n.peer, 0, KEY, NULL));
        POST(fi_read(n.ep, got, 1, NULL, n.peer, len - 1, KEY, NULL));
        drain(n.tx, 2);
        EQUAL(got[0], sent[len - 1]);
    }
    if (order & (FI_ORDER_WAW | FI_ORDER_RMA_WAW) && waw) {
        size_t len = waw < LONG ? waw : LONG;
        POST(fi_write(n.ep, pattern(len, 2), len, NULL, n.peer, 0, KEY, NULL));
        POST(fi_writemsg(n.ep, RMA("\2", 1, n.peer, len - 1, KEY), FI_DELIVERY_COMPLETE));
        drain(n.tx, 2);
        meet();
        EQUAL(memory[len - 1], 2);
        meet();
    }
    if (order & (FI_ORDER_WAR | FI_ORDER_RMA_WAR) && war) {
        size_t len = war < LONG ? war : LONG;
        POST(fi_read(n.ep, got, len, NULL, n.peer, 0, KEY, NULL));
        POST(fi_write(n.ep, "\4", 1, NULL, n.peer, len - 1, KEY, NULL));
        drain(n.tx, 2);
        CHECK(got[len - 1] != 4);
    }
    if (order & FI_ORDER_SAW) {
        POST(fi_recv(n.ep, got, 4, NULL, ANY, NULL));
        POST(fi_write(n.ep, pattern(LONG, 3), LONG, NULL, n.peer, 0, KEY, NULL));
        POST(fi_inject(n.ep, "done", 4, n.peer));
        drain(n.rx, 1);
        CHECK(has_pattern(memory, LONG, 3));
        drain(n.tx, 1);
    }
}

TEST(a_closed_region_is_left_alone_by_a_write_under_way, .tagwire_only = "it writes on") {
    struct node n = PAIR(.caps = FI_MSG | FI_RMA);
    size_t len = 16 * LONG;
    char *memory = blank(len), *sent = memset(blank(len), 1, len);
    struct fid_mr *region = expose(&n, memory, len, REMOTE, KEY);
    greet(&n);
    if (rank == 0) {
        POST(fi_write(n.ep, sent, len, NULL, n.peer, 0, KEY, &n));
        CHECK(next_event(n.tx).entry.op_context == &n);
    } else {
        while (!memory[0] && !memory[len - 1])
            progress();
        close_now(&region->fid);
        memset(memory, 0, len);
    }
    meet();
    greet(&n);
    CHECK(is_blank(memory, len));
}

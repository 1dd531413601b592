// fi_cntr(3), and the remote counters of FI_RMA_EVENT.
#include "node.h"

enum { KEY = 1, OTHER_KEY };
#define REMOTE (FI_REMOTE_READ | FI_REMOTE_WRITE)

static void settles_at(struct fid_cntr *counter, uint64_t value) {
    OK(fi_cntr_wait(counter, value, NO_TIMEOUT));
    linger();
    EQUAL(fi_cntr_read(counter), value);
    EQUAL(fi_cntr_readerr(counter), 0);
}

// Three writes and two reads, as counters see them.
static void access_peer(struct node *n, uint64_t key) {
    static uint64_t one = 1, fetched[2];
    POST(fi_write(n->ep, &one, 8, NULL, n->peer, 0, key, NULL));
    POST(fi_inject_write(n->ep, &one, 8, n->peer, 8, key));
    POST(fi_atomic(n->ep, &one, 1, NULL, n->peer, 16, key, FI_UINT64, FI_SUM, NULL));
    POST(fi_read(n->ep, &fetched[0], 8, NULL, n->peer, 24, key, NULL));
    POST(fi_fetch_atomic(n->ep, &one, 1, NULL, &fetched[1], NULL, n->peer, 24, key, FI_UINT64,
                         FI_SUM, NULL));
    drain(n->tx, 4);
}

TEST(counters_count_sends_and_receives_without_entries) {
    struct node n = NODE(.caps = FI_MSG | FI_TAGGED, .bind = FI_SELECTIVE_COMPLETION);
    struct fid_cntr *sent = bind_counter(&n, FI_SEND), *received = bind_counter(&n, FI_RECV);
    n = join(n);
    char *got = blank(LONG + 8);
    POST(fi_recvmsg(n.ep, MSG(got, LONG, ANY), 0));
    POST(fi_trecvmsg(n.ep, TAGGED(got + LONG, 8, ANY), 0));
    POST(fi_sendmsg(n.ep, MSG(pattern(LONG, 1), LONG, n.peer), 0));
    POST(fi_tinject(n.ep, pattern(8, 2), 8, n.peer, 0));
    settles_at(received, 2);
    CHECK(has_pattern(got, LONG, 1) && has_pattern(got + LONG, 8, 2));
    settles_at(sent, 2);
    EMPTY(n.tx);
    EMPTY(n.rx);
}

TEST(counters_tell_reads_from_writes) {
    struct node n = NODE(.caps = FI_RMA | FI_ATOMIC);
    struct fid_cntr *reads = bind_counter(&n, FI_READ), *writes = bind_counter(&n, FI_WRITE);
    expose(&n, blank(32), 32, REMOTE, KEY);
    n = join(n);
    access_peer(&n, KEY);
    settles_at(writes, 3);
    settles_at(reads, 2);
}

TEST(remote_counters_of_an_endpoint_count_accesses) {
    struct node n = NODE(.caps = FI_RMA | FI_ATOMIC | FI_RMA_EVENT);
    struct fid_cntr *reads = bind_counter(&n, FI_REMOTE_READ);
    struct fid_cntr *writes = bind_counter(&n, FI_REMOTE_WRITE);
    uint64_t *memory = (uint64_t *)blank(32);
    expose(&n, memory, 32, REMOTE, KEY);
    n = join(n);
    access_peer(&n, KEY);
    int miscounted = SOCKETS("calls an atomic that fetches and modifies a write");
    settles_at(writes, 3 + miscounted);
    CHECK(memory[0] == 1 && memory[1] == 1 && memory[2] == 1);
    settles_at(reads, 2 - miscounted);
}

TEST(a_remote_counter_of_a_region_counts_writes_once_they_are_visible) {
    struct node n = NODE(.caps = FI_RMA | FI_RMA_EVENT);
    struct fid_cntr *writes = open_counter(&n, FI_WAIT_UNSPEC);
    char *memory = blank(LONG);
    struct fid_mr *region;
    OK(fi_mr_reg(n.domain, memory, LONG, REMOTE, 0, KEY, FI_RMA_EVENT, &region, NULL));
    keep(&region->fid);
    OK(fi_mr_bind(region, &writes->fid, FI_REMOTE_WRITE));
    expose(&n, blank(8), 8, REMOTE, OTHER_KEY);
    n = join(n);
    POST(fi_write(n.ep, "other", 5, NULL, n.peer, 0, OTHER_KEY, NULL));
    POST(fi_write(n.ep, pattern(LONG, 1), LONG, NULL, n.peer, 0, KEY, NULL));
    OK(fi_cntr_wait(writes, 1, NO_TIMEOUT));
    CHECK(has_pattern(memory, LONG, 1));
    drain(n.tx, 2);
    meet();
    settles_at(writes, 1);
}

TEST(a_counter_can_be_set_and_its_wait_times_out, .alone = true) {
    struct node n = DOMAIN(.caps = FI_MSG);
    struct fid_cntr *counter = open_counter(&n, FI_WAIT_UNSPEC);
    OK(fi_cntr_set(counter, 40));
    OK(fi_cntr_add(counter, 2));
    settles_at(counter, 42);
    EQUAL(fi_cntr_wait(counter, 43, 0), -FI_ETIMEDOUT);
    int result = fi_cntr_wait(counter, 43, 20);
    EQUAL(SOCKETS("loses the sign in 1.17") ? -abs(result) : result, -FI_ETIMEDOUT);
    OK(fi_cntr_seterr(counter, 5));
    OK(fi_cntr_adderr(counter, 2));
    EQUAL(fi_cntr_readerr(counter), 7);
    EQUAL(fi_cntr_read(counter), 42);
}

TEST(a_failure_ends_a_counter_wait, .tagwire_only = "it sleeps through a truncation") {
    struct node n = NODE(.caps = FI_MSG);
    struct fid_cntr *received = bind_counter(&n, FI_RECV);
    n = join(n);
    pid_t sleeper = gettid();
    char got[1];
    if (rank == 0) {
        POST(fi_recv(n.ep, got, 1, NULL, ANY, got));
        tell(&sleeper, sizeof sleeper);
        EQUAL(fi_cntr_wait(received, 1, NO_TIMEOUT), -FI_EAVAIL);
        EQUAL(fi_cntr_readerr(received), 1);
        EQUAL(fi_cntr_read(received), 0);
        FAILED(n.rx, got, FI_ETRUNC);
    } else {
        hear(&sleeper, sizeof sleeper);
        await_sleep(sleeper);
        POST(fi_inject(n.ep, "long", 4, n.peer));
    }
}

TEST(a_target_that_only_waits_on_its_counter_serves_reads_and_writes) {
    struct node n = NODE(.caps = FI_RMA | FI_RMA_EVENT);
    struct fid_cntr *accesses = bind_counter(&n, REMOTE);
    char *memory = blank(LONG), *got = blank(LONG);
    expose(&n, memory, LONG, REMOTE, KEY);
    n = join(n);
    pid_t sleeper = gettid();
    if (rank == 0) {
        tell(&sleeper, sizeof sleeper);
        OK(fi_cntr_wait(accesses, 2, NO_TIMEOUT));
        return;
    }
    hear(&sleeper, sizeof sleeper);
    await_sleep(sleeper);
    POST(fi_writemsg(n.ep, RMA(pattern(LONG, 1), LONG, n.peer, 0, KEY), FI_DELIVERY_COMPLETE));
    drain(n.tx, 1);
    await_sleep(sleeper);
    POST(fi_read(n.ep, got, LONG, NULL, n.peer, 0, KEY, NULL));
    drain(n.tx, 1);
    CHECK(has_pattern(got, LONG, 1));
}

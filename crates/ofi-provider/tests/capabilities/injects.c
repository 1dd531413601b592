// What is reported as sent arrives without another call by its sender, and what is posted leaves.
#include "node.h"

enum { KEY = 1 };

#define HAS_A_THREAD "a thread sends for it"

// Rank 1 receives `count` numbered messages, while rank 0 makes no call.
static void receive_from_the_idle(struct node *n, size_t count, size_t len) {
    char *got = blank(len);
    for (size_t i = 0; rank == 1 && i < count; i++) {
        POST(fi_recv(n->ep, got, len, NULL, ANY, NULL));
        EQUAL(DONE(n->rx, NULL, FI_MSG | FI_RECV).len, len);
        CHECK(has_pattern(got, len, i));
    }
    meet_idly();
}

// The buffer is spoilt when the call returns.
static ssize_t inject_number(struct node *n, size_t len, size_t number) {
    char *sent = pattern(len, number);
    ssize_t result = fi_inject(n->ep, sent, len, n->peer);
    explicit_bzero(sent, len);
    free(sent);
    return result;
}

// Rank 0 injects for as long as it may, while rank 1 makes no call. Both learn how often.
static size_t inject_at_the_idle(struct node *n, size_t len) {
    size_t accepted = 0;
    meet_idly();
    for (int refusals = 0; rank == 0 && refusals < 20;) {
        ssize_t result = inject_number(n, len, accepted);
        CHECK(result == 0 || result == -FI_EAGAIN);
        if (result == 0)
            accepted++;
        else
            refusals++, usleep(1000);
    }
    rank == 0 ? tell(&accepted, sizeof accepted) : hear(&accepted, sizeof accepted);
    return accepted;
}

TEST(an_inject_is_refused_until_its_peer_connects, .tagwire_only = HAS_A_THREAD) {
    struct node n = PAIR(.caps = FI_MSG);
    EQUAL(inject_at_the_idle(&n, 8), 0);
    if (rank == 0)
        POST(inject_number(&n, 8, 0));
    receive_from_the_idle(&n, 1, 8);
    EMPTY(n.tx);
    EMPTY(n.rx);
}

TEST(every_inject_that_a_computing_peer_is_sent_arrives, .tagwire_only = HAS_A_THREAD) {
    const size_t lens[] = {8, 64, 65, 1000, query(hints_for(FI_MSG))->tx_attr->inject_size};
    EACH (len, lens) {
        struct node n = NODE(.caps = FI_MSG);
        struct fid_cntr *counter = bind_counter(&n, FI_SEND | FI_READ | FI_WRITE);
        n = join(n);
        greet(&n);
        size_t total = 1;
        // The credit grows from round to round.
        for (int round = 0; round < 3; round++) {
            meet();
            linger();
            size_t accepted = inject_at_the_idle(&n, *len);
            CHECK(accepted > 0);
            receive_from_the_idle(&n, accepted, *len);
            total += rank == 0 ? accepted : 0;
        }
        meet();
        // Refusals leave no trace.
        EMPTY(n.tx);
        EQUAL(fi_cntr_read(counter), total);
        EQUAL(fi_cntr_readerr(counter), 0);
    }
}

TEST(an_injected_write_or_atomic_arrives_without_another_call, .tagwire_only = HAS_A_THREAD) {
    struct node n = NODE(.caps = FI_RMA | FI_ATOMIC | FI_RMA_EVENT);
    struct fid_cntr *arrived = bind_counter(&n, FI_REMOTE_WRITE);
    size_t len = n.info->tx_attr->inject_size;
    char *region = blank(2 * len), *sent[] = {pattern(len, 1), pattern(len, 2)};
    expose(&n, region, 2 * len, FI_REMOTE_WRITE, KEY);
    n = join(n);
    if (rank == 0) {
        POST(fi_inject_write(n.ep, sent[0], len, n.peer, 0, KEY));
        memset(sent[0], 0, len);
        POST(fi_inject_atomic(n.ep, sent[1], len, n.peer, len, KEY, FI_UINT8, FI_SUM));
        memset(sent[1], 0, len);
    } else {
        OK(fi_cntr_wait(arrived, 2, NO_TIMEOUT));
        CHECK(has_pattern(region, len, 1) && has_pattern(region + len, len, 2));
    }
    meet_idly();
}

TEST(injects_go_on_while_the_budget_of_their_peer_is_full, .tagwire_only = "it has no budget") {
    enum { MESSAGES = 1000 };
    setenv("TAGWIRE_BUDGET", "256KiB", true);
    struct node n = NODE(.caps = FI_MSG);
    struct fid_cntr *reads = bind_counter(&n, FI_READ | FI_REMOTE_READ);
    n = join(n);
    size_t len = n.info->tx_attr->inject_size;
    for (size_t i = 0; rank == 0 && i < MESSAGES; i++)
        POST(inject_number(&n, len, i));
    // Only now is anything received.
    meet();
    char *got = blank(len);
    for (size_t i = 0; rank == 1 && i < MESSAGES; i++) {
        POST(fi_recv(n.ep, got, len, NULL, ANY, NULL));
        drain(n.rx, 1);
        CHECK(has_pattern(got, len, i));
    }
    meet();
    EMPTY(n.tx);
    EQUAL(fi_cntr_read(reads) + fi_cntr_readerr(reads), 0);
}

TEST(closing_waits_for_a_peer_to_make_room_for_injects, .tagwire_only = "it has no budget") {
    setenv("TAGWIRE_BUDGET", "0", true);
    struct node n = PAIR(.caps = FI_MSG), both = PAIR(.caps = FI_MSG);
    for (size_t i = 0; rank == 0 && i < 3; i++)
        POST(inject_number(&n, 1000, i));
    POST(inject_number(&both, 1000, 0));
    meet();
    // Neither receives, and neither waits for ever.
    close_now(&both.ep->fid);
    meet();
    // Longer than the default close timeout.
    rank == 0 ? close_now(&n.ep->fid) : (void)sleep(6);
    receive_from_the_idle(&n, 3, 1000);
}

static void *close_endpoint(void *ep) {
    OK(fi_close(ep));
    return NULL;
}

TEST(a_close_that_waits_for_injects_leaves_the_domain_to_other_threads,
     .tagwire_only = "it has no budget") {
    const enum fi_threading models[] = {FI_THREAD_SAFE, FI_THREAD_DOMAIN};
    setenv("TAGWIRE_BUDGET", "0", true);
    EACH (model, models) {
        struct node n = NODE(.caps = FI_MSG, .threading = *model);
        struct fid_ep *closing;
        OK(fi_endpoint(n.domain, n.info, &closing, NULL));
        OK(fi_ep_bind(closing, &n.av->fid, 0));
        OK(fi_ep_bind(closing, &n.tx->fid, FI_TRANSMIT | FI_RECV));
        OK(fi_enable(closing));
        n = join(n);
        for (size_t i = 0; i < 3; i++)
            POST(fi_inject(closing, pattern(1000, i), 1000, n.peer));
        meet();
        pthread_t thread;
        OK(pthread_create(&thread, NULL, close_endpoint, &closing->fid));
        // Each close waits for the other rank's receives, which come once both have begun.
        usleep(100000);
        EQUAL(pthread_tryjoin_np(thread, NULL), EBUSY);
        meet_idly();
        char *got = blank(1000);
        for (size_t i = 0; i < 3; i++) {
            POST(fi_recv(n.ep, got, 1000, NULL, ANY, NULL));
            drain(n.rx, 1);
            CHECK(has_pattern(got, 1000, i));
        }
        meet();
        OK(pthread_join(thread, NULL));
    }
}

TEST(injects_take_several_kibibytes, .alone = true, .tagwire_only = "its own are short") {
    CHECK(query(hints_for(FI_TAGGED))->tx_attr->inject_size >= 4096);
}

TEST(the_inject_flag_frees_a_buffer_whose_operation_must_wait) {
    struct node n = PAIR(.caps = FI_MSG | FI_RMA);
    size_t len = n.info->tx_attr->inject_size;
    char *region = blank(len), *got = blank(len);
    expose(&n, region, len, FI_REMOTE_WRITE, KEY);
    meet_idly();
    // First for the connection, then beyond the credit.
    for (int round = 0; round < 2; round++) {
        for (int i = 0; rank == 0 && i < 20; i++) {
            char *sent = pattern(len, i);
            POST(i < 19 ? fi_sendmsg(n.ep, MSG(sent, len, n.peer), FI_INJECT)
                        : fi_writemsg(n.ep, RMA(sent, len, n.peer, 0, KEY),
                                      FI_INJECT | FI_DELIVERY_COMPLETE));
            memset(sent, 0, len);
        }
        meet_idly();
        for (int i = 0; rank == 1 && i < 19; i++) {
            POST(fi_recv(n.ep, got, len, NULL, ANY, NULL));
            drain(n.rx, 1);
            CHECK(has_pattern(got, len, i));
        }
        drain(n.tx, rank == 0 ? 20 : 0);
        meet();
        CHECK(rank == 0 || has_pattern(region, len, 19));
        meet_idly();
    }
}

static struct node pair_with_context(void *context) {
    struct node n = DOMAIN(.caps = FI_MSG);
    n.tx = n.rx = open_cq(&n, FI_CQ_FORMAT_TAGGED, FI_WAIT_NONE);
    OK(fi_endpoint(n.domain, n.info, &n.ep, context));
    keep(&n.ep->fid);
    OK(fi_ep_bind(n.ep, &n.av->fid, 0));
    OK(fi_ep_bind(n.ep, &n.tx->fid, FI_TRANSMIT | FI_RECV));
    return join(n);
}

TEST(a_failed_inject_has_the_context_of_its_endpoint, .fatal = true,
     .tagwire_only = "it does not fail the operations of a dead peer") {
    setenv("TAGWIRE_BUDGET", "0", true);
    int contexts[2];
    struct node used = pair_with_context(&contexts[0]), unused = pair_with_context(&contexts[1]);
    // It waits for room, and a cancel does not find it.
    if (rank == 0) {
        POST(inject_number(&used, 1000, 0));
        OK(fi_cancel(&used.ep->fid, &contexts[0]));
    }
    meet();
    crash_rank_1();
    FAILED(used.tx, &contexts[0], FI_ECONNRESET);
    POST(fi_inject(used.ep, "late", 4, used.peer));
    FAILED(used.tx, &contexts[0], FI_ECONNRESET);
    // Refusals end when the peer turns out to be gone.
    POST(fi_inject(unused.ep, "gone", 4, unused.peer));
    FAILED(unused.tx, &contexts[1], FI_EHOSTUNREACH);
    EMPTY(unused.tx);
}

TEST(sends_leave_without_another_call) {
    struct node n = PAIR(.caps = FI_MSG);
    greet(&n);
    for (int i = 0; rank == 0 && i < 10; i++)
        OK(fi_send(n.ep, pattern(100, i), 100, NULL, n.peer, NULL));
    receive_from_the_idle(&n, 10, 100);
    drain(n.tx, rank == 0 ? 10 : 0);
}

TEST(the_call_that_ends_a_batch_sends_it_to_every_peer) {
    struct node n = PAIR(.caps = FI_MSG);
    greet(&n);
    fi_addr_t self = insert(n.av, name_of(n.ep));
    for (int ends_in_receive = 0; ends_in_receive < 2; ends_in_receive++) {
        for (int i = 0; rank == 0 && i < 5; i++)
            OK(fi_sendmsg(n.ep, MSG(pattern(100, i), 100, n.peer), FI_MORE));
        if (rank == 0)
            POST(ends_in_receive ? fi_recv(n.ep, blank(4), 4, NULL, ANY, NULL)
                                 : fi_send(n.ep, "last", 4, NULL, self, NULL));
        receive_from_the_idle(&n, 5, 100);
    }
    drain(n.tx, rank == 0 ? 11 : 0);
}

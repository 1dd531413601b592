// fi_trigger(3).
#include "node.h"

enum { KEY = 1 };

static struct fi_triggered_context *when(struct fid_cntr *counter, size_t threshold) {
    struct fi_triggered_context *context = (void *)blank(sizeof *context);
    context->event_type = FI_TRIGGER_THRESHOLD;
    context->trigger.threshold = (struct fi_trigger_threshold){counter, threshold};
    return context;
}

TEST(a_triggered_send_waits_for_its_threshold_and_reads_its_buffer_then) {
    struct node n = PAIR(.caps = FI_MSG | FI_TRIGGER);
    struct fid_cntr *counter = open_counter(&n, FI_WAIT_UNSPEC);
    char sent[] = "soon", got[4];
    void *context = when(counter, 2);
    POST(fi_recv(n.ep, got, 4, NULL, ANY, got));
    POST(fi_sendmsg(n.ep, MSG(sent, 4, n.peer, .context = context), FI_TRIGGER));
    OK(fi_cntr_add(counter, 1));
    meet();
    EMPTY(n.rx);
    EMPTY(n.tx);
    meet();
    memcpy(sent, "late", 4);
    OK(fi_cntr_add(counter, 1));
    DONE(n.rx, got, FI_MSG | FI_RECV);
    DONE(n.tx, context, FI_MSG | FI_SEND);
    OK(memcmp(got, "late", 4));

    // A threshold that has been reached holds nothing back.
    POST(fi_recv(n.ep, got, 4, NULL, ANY, got));
    POST(fi_sendmsg(n.ep, MSG(sent, 4, n.peer, .context = when(counter, 1)), FI_TRIGGER));
    DONE(n.rx, got, FI_MSG | FI_RECV);
    drain(n.tx, 1);
}

TEST(triggers_fire_in_the_order_of_their_thresholds) {
    struct node n = PAIR(.caps = FI_TAGGED | FI_TRIGGER);
    struct fid_cntr *counter = open_counter(&n, FI_WAIT_UNSPEC);
    char sent[] = "dbac", got[4];
    const size_t thresholds[] = {3, 2, 1, 2};
    for (int i = 0; i < 4; i++) {
        POST(fi_trecv(n.ep, &got[i], 1, NULL, ANY, 0, 0, NULL));
        POST(fi_tsendmsg(n.ep, TAGGED(&sent[i], 1, n.peer, .context = when(counter, thresholds[i])),
                         FI_TRIGGER));
    }
    for (int step = 0; SOCKETS("fires in the order of posting after a jump") && step < 2; step++)
        OK(fi_cntr_add(counter, 1));
    OK(fi_cntr_set(counter, 10));
    drain(n.rx, 4);
    drain(n.tx, 4);
    OK(memcmp(got, "abcd", 4));
}

TEST(a_receive_triggers_its_own_echo) {
    struct node n = NODE(.caps = FI_MSG | FI_TRIGGER);
    struct fid_cntr *received = bind_counter(&n, FI_RECV);
    n = join(n);
    char *got = blank(LONG);
    POST(fi_recv(n.ep, got, LONG, NULL, ANY, got));
    if (rank == 1)
        POST(fi_sendmsg(n.ep, MSG(got, LONG, n.peer, .context = when(received, 1)), FI_TRIGGER));
    meet();
    if (rank == 0)
        POST(fi_send(n.ep, pattern(LONG, 1), LONG, NULL, n.peer, NULL));
    drain(n.rx, 1);
    drain(n.tx, 1);
    CHECK(has_pattern(got, LONG, 1));
}

TEST(a_triggered_receive_matches_nothing_before_its_threshold) {
    struct node n = PAIR(.caps = FI_TAGGED | FI_TRIGGER);
    struct fid_cntr *counter = open_counter(&n, FI_WAIT_UNSPEC);
    char got[4];
    void *context = when(counter, 1);
    POST(fi_trecvmsg(n.ep, TAGGED(got, 4, ANY, .context = context), FI_TRIGGER));
    POST(fi_tinject(n.ep, "wait", 4, n.peer, 0));
    meet();
    EMPTY(n.rx);
    OK(fi_cntr_add(counter, 1));
    DONE(n.rx, context, FI_TAGGED | FI_RECV);
    OK(memcmp(got, "wait", 4));
}

TEST(a_write_an_atomic_and_a_read_trigger_each_other) {
    struct node n = NODE(.caps = FI_RMA | FI_ATOMIC | FI_TRIGGER);
    struct fid_cntr *writes = bind_counter(&n, FI_WRITE);
    static uint64_t memory, forty = 40, two = 2, got;
    expose(&n, &memory, 8, FI_REMOTE_READ | FI_REMOTE_WRITE, KEY);
    n = join(n);
    struct fi_msg_atomic add = {.msg_iov = &(struct fi_ioc){&two, 1},
                                .iov_count = 1,
                                .addr = n.peer,
                                .rma_iov = &(struct fi_rma_ioc){0, 1, KEY},
                                .rma_iov_count = 1,
                                .datatype = FI_UINT64,
                                .op = FI_SUM,
                                .context = when(writes, 2)};
    uint64_t flags = FI_TRIGGER | FI_DELIVERY_COMPLETE;
    POST(fi_readmsg(n.ep, RMA(&got, 8, n.peer, 0, KEY, .context = when(writes, 3)), FI_TRIGGER));
    POST(fi_atomicmsg(n.ep, &add, flags));
    POST(fi_writemsg(n.ep, RMA(&forty, 8, n.peer, 0, KEY, .context = when(writes, 1)), flags));
    EMPTY(n.tx);
    OK(fi_cntr_add(writes, 1));
    drain(n.tx, 3);
    EQUAL(got, 42);
}

TEST(a_triggered_send_can_be_cancelled, .tagwire_only = "it cancels only receives") {
    struct node n = PAIR(.caps = FI_MSG | FI_TRIGGER);
    struct fid_cntr *counter = open_counter(&n, FI_WAIT_UNSPEC);
    void *context = when(counter, 1);
    POST(fi_sendmsg(n.ep, MSG("never", 5, n.peer, .context = context), FI_TRIGGER));
    OK(fi_cancel(&n.ep->fid, context));
    FAILED(n.tx, context, FI_ECANCELED);
    OK(fi_cntr_add(counter, 1));
    greet(&n);
}

TEST(an_alias_may_trigger_by_default) {
    struct node n = PAIR(.caps = FI_MSG | FI_TRIGGER);
    struct fid_cntr *counter = open_counter(&n, FI_WAIT_UNSPEC);
    struct fid_ep *alias;
    OK(fi_ep_alias(n.ep, &alias, FI_TRANSMIT | FI_TRIGGER));
    keep(&alias->fid);
    char got[2];
    void *context = when(counter, 1);
    POST(fi_send(alias, "b", 1, NULL, n.peer, context));
    POST(fi_send(n.ep, "a", 1, NULL, n.peer, &n));
    DONE(n.tx, &n, FI_MSG | FI_SEND);
    // Its receives keep the endpoint's flags.
    for (int i = 0; i < 2; i++)
        POST(fi_recv(alias, &got[i], 1, NULL, ANY, NULL));
    drain(n.rx, 1);
    EMPTY(n.tx);
    OK(fi_cntr_add(counter, 1));
    DONE(n.tx, context, FI_MSG | FI_SEND);
    drain(n.rx, 1);
    OK(memcmp(got, "ab", 2));
}

// FI_PEEK, FI_CLAIM and FI_DISCARD from fi_tagged(3), and fi_cancel.
#include "node.h"

static const size_t SIZES[] = {8, LONG};

static struct event peek(struct node *n, uint64_t tag, uint64_t flags, void *context) {
    struct fi_msg_tagged wanted = {.addr = ANY, .tag = tag, .context = context};
    POST(fi_trecvmsg(n->ep, &wanted, FI_PEEK | flags));
    struct event event = next_event(n->rx);
    CHECK(event.entry.op_context == context);
    return event;
}

static struct event peek_until_found(struct node *n, uint64_t tag, uint64_t flags, void *context) {
    struct event event;
    while ((event = peek(n, tag, flags, context)).entry.err == FI_ENOMSG)
        usleep(100);
    OK(event.entry.err);
    return event;
}

static void receive(struct node *n, uint64_t tag, size_t len, unsigned seed) {
    char *got = blank(len);
    POST(fi_trecv(n->ep, got, len, NULL, ANY, tag, 0, got));
    EQUAL(next_event(n->rx).entry.len, len);
    CHECK(has_pattern(got, len, seed));
}

TEST(a_peek_describes_a_message_and_leaves_it) {
    struct node n = PAIR(.caps = FI_TAGGED | FI_SOURCE);
    struct fi_context context;
    EACH (size, SIZES) {
        EQUAL(peek(&n, 4, 0, &context).entry.err, FI_ENOMSG);
        meet();
        POST(fi_tsenddata(n.ep, pattern(*size, 1), *size, NULL, 99, n.peer, 4, NULL));
        for (int again = 0; again < 2; again++) {
            struct event event = peek_until_found(&n, 4, 0, &context);
            EQUAL(event.entry.len, *size);
            EQUAL(event.entry.tag, 4);
            EQUAL(event.entry.data, 99);
            EQUAL(event.source, n.peer);
            CHECK(event.entry.flags & FI_TAGGED && event.entry.flags & FI_RECV);
        }
        EQUAL(peek(&n, 5, 0, &context).entry.err, FI_ENOMSG);
        receive(&n, 4, *size, 1);
        drain(n.tx, 1);
    }
}

TEST(a_claimed_message_goes_only_to_its_context) {
    struct node n = PAIR(.caps = FI_TAGGED);
    EACH (size, SIZES) {
        struct fi_context claims[2];
        for (int i = 0; i < 3; i++)
            POST(fi_tsend(n.ep, pattern(*size, i), *size, NULL, n.peer, 4, NULL));
        EACH (claim, claims)
            EQUAL(peek_until_found(&n, 4, FI_CLAIM, claim).entry.len, *size);
        receive(&n, 4, *size, 2);
        for (int i = 1; i >= 0; i--) {
            char *got = blank(*size);
            POST(fi_trecvmsg(n.ep, TAGGED(got, *size, ANY, .tag = 4, .context = &claims[i]),
                             FI_CLAIM));
            EQUAL(DONE(n.rx, &claims[i], FI_TAGGED | FI_RECV).len, *size);
            CHECK(has_pattern(got, *size, i));
        }
        drain(n.tx, 3);
    }
}

TEST(a_discarded_message_is_gone_and_its_send_completes,
     .tagwire_only = "this crashes it now and then") {
    struct node n = PAIR(.caps = FI_TAGGED);
    EACH (size, SIZES) {
        struct fi_context context;
        for (int i = 0; i < 3; i++)
            POST(fi_tsend(n.ep, pattern(*size, i), *size, NULL, n.peer, 4, NULL));
        peek_until_found(&n, 4, FI_DISCARD, &context);
        peek_until_found(&n, 4, FI_CLAIM, &context);
        struct fi_msg_tagged claimed = {.addr = ANY, .tag = 4, .context = &context};
        POST(fi_trecvmsg(n.ep, &claimed, FI_CLAIM | FI_DISCARD));
        DONE(n.rx, &context, FI_TAGGED | FI_RECV);
        receive(&n, 4, *size, 2);
        drain(n.tx, 3);
    }
}

TEST(a_cancelled_receive_fails_and_takes_no_message) {
    struct node n = PAIR(.caps = FI_MSG | FI_TAGGED);
    char *tagged = blank(8), *untagged = blank(8);
    POST(fi_trecv(n.ep, tagged, 8, NULL, ANY, 4, 0, tagged));
    POST(fi_recv(n.ep, untagged, 8, NULL, ANY, untagged));
    OK(fi_cancel(&n.ep->fid, untagged));
    CHECK(FAILED(n.rx, untagged, FI_ECANCELED).flags & FI_RECV);
    OK(fi_cancel(&n.ep->fid, tagged));
    CHECK(FAILED(n.rx, tagged, FI_ECANCELED).flags & FI_TAGGED);
    meet();
    greet(&n);
    POST(fi_tinject(n.ep, pattern(8, 1), 8, n.peer, 4));
    receive(&n, 4, 8, 1);
    CHECK(is_blank(tagged, 8) && is_blank(untagged, 8));
}

TEST(cancelling_a_finished_receive_adds_no_entry) {
    struct node n = PAIR(.caps = FI_TAGGED);
    char got[4], waiting[4];
    POST(fi_trecv(n.ep, got, 4, NULL, ANY, 1, 0, got));
    POST(fi_tinject(n.ep, "done", 4, n.peer, 1));
    DONE(n.rx, got, FI_TAGGED | FI_RECV);
    POST(fi_trecv(n.ep, waiting, 4, NULL, ANY, 2, 0, waiting));
    ssize_t result = fi_cancel(&n.ep->fid, got);
    CHECK(result == 0 || result == -FI_ENOENT);
    EMPTY(n.rx);
    meet();
    POST(fi_tinject(n.ep, "next", 4, n.peer, 2));
    DONE(n.rx, waiting, FI_TAGGED | FI_RECV);
}

TEST(a_multi_receive_buffer_can_be_cancelled, .tagwire_only = "this crashes it now and then") {
    struct node n = PAIR(.caps = FI_MSG | FI_MULTI_RECV);
    char *buffer = blank(LONG);
    POST(fi_recvmsg(n.ep, MSG(buffer, LONG, ANY, .context = buffer), FI_MULTI_RECV));
    POST(fi_inject(n.ep, "part", 4, n.peer));
    CHECK(next_event(n.rx).entry.buf == buffer);
    OK(fi_cancel(&n.ep->fid, buffer));
    FAILED(n.rx, buffer, FI_ECANCELED);
    meet();
    greet(&n);
}

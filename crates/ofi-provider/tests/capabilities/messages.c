// fi_msg(3) and fi_tagged(3): sending and matching.
#include "node.h"

static const size_t SIZES[] = {0, 1, 8, 64, 65, 1000, 4096, 16385, 70000, LONG, 4 * LONG};

TEST(messages_of_every_size_arrive_whether_or_not_expected) {
    struct node n = PAIR(.caps = FI_MSG);
    for (int expected = 0; expected < 2; expected++) {
        EACH (size, SIZES) {
            char *sent = pattern(*size, *size + rank), *got = blank(*size + 8);
            if (expected)
                POST(fi_recv(n.ep, got, *size + 8, NULL, ANY, got));
            meet();
            POST(fi_send(n.ep, sent, *size, NULL, n.peer, sent));
            meet();
            if (!expected)
                POST(fi_recv(n.ep, got, *size + 8, NULL, ANY, got));
            EQUAL(DONE(n.rx, got, FI_MSG | FI_RECV).len, *size);
            DONE(n.tx, sent, FI_MSG | FI_SEND);
            CHECK(has_pattern(got, *size, *size + !rank) && is_blank(got + *size, 8));
        }
    }
}

TEST(messages_match_in_the_order_sent) {
    enum { MESSAGES = 90, ROOM = 70000 };
    struct node n = PAIR(.caps = FI_TAGGED);
    char *got = blank(MESSAGES * ROOM);
    for (int i = 0; i < MESSAGES; i++) {
        size_t len = SIZES[i % 9];
        if (rank == 0)
            POST(fi_tsend(n.ep, pattern(len, i), len, NULL, n.peer, 5, NULL));
        else
            POST(fi_trecv(n.ep, got + i * ROOM, ROOM, NULL, ANY, 5, 0, NULL));
    }
    drain(rank == 0 ? n.tx : n.rx, MESSAGES);
    for (int i = 0; rank == 1 && i < MESSAGES; i++)
        CHECK(has_pattern(got + i * ROOM, SIZES[i % 9], i));
}

TEST(tags_match_on_all_bits_that_are_not_ignored) {
    struct node n = PAIR(.caps = FI_TAGGED);
    const uint64_t top = 1ull << 63;
    const struct {
        uint64_t tag, ignore, sent;
    } receives[] = {{7, 0, 7}, {top | 7, 0, top | 7}, {0x1200, 0xff, 0x1234}, {0, ~0ull, ~0ull}};
    uint64_t got[COUNT(receives)];
    for (size_t i = 0; i < COUNT(receives); i++)
        POST(fi_trecv(n.ep, &got[i], 8, NULL, ANY, receives[i].tag, receives[i].ignore, &got[i]));
    meet();
    // The last receive accepts everything, but an earlier one wins.
    const size_t order[] = {2, 1, 3, 0};
    EACH (i, order) {
        const uint64_t *tag = &receives[*i].sent;
        POST(fi_tsend(n.ep, tag, 8, NULL, n.peer, *tag, NULL));
        EQUAL(DONE(n.rx, &got[*i], FI_TAGGED | FI_RECV).tag, *tag);
        EQUAL(got[*i], *tag);
        DONE(n.tx, NULL, FI_TAGGED | FI_SEND);
    }
}

TEST(tagged_and_untagged_messages_do_not_mix) {
    struct node n = PAIR(.caps = FI_MSG | FI_TAGGED);
    char tagged[8], untagged[8];
    POST(fi_trecv(n.ep, tagged, 8, NULL, ANY, 0, ~0ull, tagged));
    POST(fi_inject(n.ep, "untagged", 8, n.peer));
    meet();
    EMPTY(n.rx);
    POST(fi_recv(n.ep, untagged, 8, NULL, ANY, untagged));
    DONE(n.rx, untagged, FI_MSG | FI_RECV);
    meet();
    POST(fi_tinject(n.ep, "with tag", 8, n.peer, 0));
    DONE(n.rx, tagged, FI_TAGGED | FI_RECV);
    CHECK(!memcmp(tagged, "with tag", 8) && !memcmp(untagged, "untagged", 8));
}

TEST(vectors_are_gathered_and_scattered) {
    struct node n = PAIR(.caps = FI_MSG | FI_TAGGED);
    CHECK(n.info->tx_attr->iov_limit >= 4 && n.info->rx_attr->iov_limit >= 4);
    const size_t sizes[] = {40, 9000, LONG};
    for (int tagged = 0; tagged < 2; tagged++) {
        EACH (size, sizes) {
            size_t half = *size / 2, rest = *size - half;
            char *sent = pattern(*size, 1), *got = blank(*size + 1);
            struct iovec from[] = {
                {sent, 3}, {sent + 3, 0}, {sent + 3, 9}, {sent + 12, *size - 12}};
            struct iovec into[] = {{got, half}, {got + half + 1, rest}};
            uint64_t kind = tagged ? FI_TAGGED : FI_MSG;
            POST(tagged ? fi_trecvv(n.ep, into, NULL, 2, ANY, 3, 0, got)
                        : fi_recvv(n.ep, into, NULL, 2, ANY, got));
            POST(tagged ? fi_tsendv(n.ep, from, NULL, 4, n.peer, 3, sent)
                        : fi_sendv(n.ep, from, NULL, 4, n.peer, sent));
            // Without FI_ASYNC_IOV the arrays are the caller's again.
            explicit_bzero(from, sizeof from);
            explicit_bzero(into, sizeof into);
            EQUAL(DONE(n.rx, got, kind | FI_RECV).len, *size);
            DONE(n.tx, sent, kind | FI_SEND);
            CHECK(!memcmp(got, sent, half) && !got[half]);
            OK(memcmp(got + half + 1, sent + half, rest));
        }
    }
}

TEST(an_empty_message_needs_no_buffer) {
    struct node n = PAIR(.caps = FI_TAGGED);
    POST(fi_trecv(n.ep, NULL, 0, NULL, ANY, 1, 0, NULL));
    POST(fi_trecvv(n.ep, NULL, NULL, 0, ANY, 2, 0, NULL));
    POST(fi_tsendv(n.ep, NULL, NULL, 0, n.peer, 1, NULL));
    POST(fi_tsend(n.ep, NULL, 0, NULL, n.peer, 2, NULL));
    EQUAL(DONE(n.rx, NULL, FI_TAGGED | FI_RECV).len, 0);
    EQUAL(DONE(n.rx, NULL, FI_TAGGED | FI_RECV).len, 0);
    drain(n.tx, 2);
}

TEST(an_inject_frees_its_buffer_and_reports_nothing) {
    struct node n = PAIR(.caps = FI_MSG | FI_TAGGED);
    size_t len = n.info->tx_attr->inject_size;
    CHECK(len >= 64);
    for (int call = 0; call < 3; call++) {
        char *sent = pattern(len, call), *got = blank(len);
        // The flag, unlike the calls, does report.
        POST(call == 0   ? fi_inject(n.ep, sent, len, n.peer)
             : call == 1 ? fi_tinject(n.ep, sent, len, n.peer, 9)
                         : fi_sendmsg(n.ep, MSG(sent, len, n.peer, .context = &n), FI_INJECT));
        memset(sent, 0, len);
        POST(call == 1 ? fi_trecv(n.ep, got, len, NULL, ANY, 9, 0, got)
                       : fi_recv(n.ep, got, len, NULL, ANY, got));
        EQUAL(DONE(n.rx, got, (call == 1 ? FI_TAGGED : FI_MSG) | FI_RECV).len, len);
        CHECK(has_pattern(got, len, call));
    }
    DONE(n.tx, &n, FI_MSG | FI_SEND);
    EMPTY(n.tx);
}

TEST(injects_leave_without_another_call) {
    struct node n = PAIR(.caps = FI_MSG);
    greet(&n);
    for (int i = 0, got; i < 5; i++) {
        if (rank == 0) {
            POST(fi_inject(n.ep, &i, sizeof i, n.peer));
        } else {
            POST(fi_recv(n.ep, &got, sizeof got, NULL, ANY, NULL));
            drain(n.rx, 1);
            EQUAL(got, i);
        }
    }
    meet_idly();
}

TEST(remote_cq_data_comes_with_its_flag) {
    struct node n = PAIR(.caps = FI_MSG | FI_TAGGED);
    EQUAL(n.info->domain_attr->cq_data_size, 8);
    char *sent = pattern(LONG, 0), *got = blank(LONG);
    for (uint64_t call = 0; call < 6; call++) {
        uint64_t data = call * 0x2122232425262728, kind = call < 3 ? FI_MSG : FI_TAGGED;
        POST(call < 3 ? fi_recv(n.ep, got, LONG, NULL, ANY, got)
                      : fi_trecv(n.ep, got, LONG, NULL, ANY, 0, 0, got));
        meet();
        POST(call == 0   ? fi_senddata(n.ep, sent, LONG, NULL, data, n.peer, NULL)
             : call == 1 ? fi_injectdata(n.ep, sent, 8, data, n.peer)
             : call == 2 ? fi_sendmsg(n.ep, MSG(sent, 0, n.peer, .data = data), FI_REMOTE_CQ_DATA)
             : call == 3 ? fi_tsenddata(n.ep, sent, 8, NULL, data, n.peer, 0, NULL)
             : call == 4
                 ? fi_tinjectdata(n.ep, sent, 8, data, n.peer, 0)
                 : fi_tsendmsg(n.ep, TAGGED(sent, LONG, n.peer, .data = data), FI_REMOTE_CQ_DATA));
        EQUAL(DONE(n.rx, got, kind | FI_RECV | FI_REMOTE_CQ_DATA).data, data);
    }
    POST(fi_recv(n.ep, got, 8, NULL, ANY, got));
    POST(fi_sendmsg(n.ep, MSG(sent, 8, n.peer, .data = 1), 0));
    DONE(n.rx, got, FI_MSG | FI_RECV);
    drain(n.tx, 5);
}

TEST(a_message_that_does_not_fit_is_truncated) {
    struct node n = PAIR(.caps = FI_MSG | FI_TAGGED);
    const size_t sizes[] = {40, 9000, LONG};
    EACH (size, sizes) {
        size_t room = *size / 3;
        char *got = blank(*size);
        POST(fi_trecv(n.ep, got, room, NULL, ANY, 0, ~0ull, got));
        meet();
        POST(fi_tsend(n.ep, pattern(*size, 2), *size, NULL, n.peer, 77, NULL));
        struct fi_cq_err_entry entry = FAILED(n.rx, got, FI_ETRUNC);
        EQUAL(entry.len, SOCKETS("gives the length sent") ? *size : room);
        EQUAL(entry.olen, *size - room);
        EQUAL(entry.tag, 77);
        CHECK(has_pattern(got, room, 2) && is_blank(got + room, *size - room));
        drain(n.tx, 1);
    }
    greet(&n);
}

TEST(an_endpoint_sends_to_itself) {
    struct node n = PAIR(.caps = FI_MSG | FI_SOURCE);
    greet(&n);
    fi_addr_t self = insert(n.av, name_of(n.ep));
    char *got = blank(LONG);
    POST(fi_recv(n.ep, got, LONG, NULL, ANY, got));
    POST(fi_send(n.ep, pattern(LONG, 3), LONG, NULL, self, NULL));
    EQUAL(next_event(n.rx).source, self);
    drain(n.tx, 1);
    CHECK(has_pattern(got, LONG, 3));
}

// Reads a multi-receive buffer's messages until its release, which may be an entry of its own.
static void read_until_release(struct node *n, char *buffer, size_t len, unsigned *seed) {
    char *free_from = buffer;
    for (uint64_t flags = 0; !(flags & FI_MULTI_RECV);) {
        struct fi_cq_err_entry entry = next_event(n->rx).entry;
        CHECK(!entry.err && entry.op_context == buffer);
        flags = entry.flags;
        if (flags == FI_MULTI_RECV)
            break;
        CHECK(flags & FI_RECV && (char *)entry.buf >= free_from);
        EQUAL(entry.len, len);
        CHECK(has_pattern(entry.buf, len, (*seed)++));
        free_from = (char *)entry.buf + len;
    }
}

TEST(a_multi_receive_buffer_takes_messages_until_it_is_nearly_full) {
    struct node n = NODE(.caps = FI_MSG | FI_MULTI_RECV);
    size_t len = 1024, least = 0, size = sizeof least, room = 4 * len + 100;
    OK(fi_setopt(&n.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &len, sizeof len));
    OK(fi_getopt(&n.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &least, &size));
    EQUAL(least, len);
    n = join(n);
    char *first = blank(room), *second = blank(room);
    POST(fi_recvmsg(n.ep, MSG(first, room, ANY, .context = first), FI_MULTI_RECV));
    meet();
    for (int i = 0; i < 8; i++)
        POST(fi_send(n.ep, pattern(len, i), len, NULL, n.peer, NULL));
    unsigned seed = 0;
    read_until_release(&n, first, len, &seed);
    EQUAL(seed, 4);
    meet();
    EMPTY(n.rx);
    POST(fi_recvmsg(n.ep, MSG(second, room, ANY, .context = second), FI_MULTI_RECV));
    read_until_release(&n, second, len, &seed);
    EQUAL(seed, 8);
    drain(n.tx, 8);
}

TEST(a_message_too_long_for_a_multi_receive_buffer_is_truncated_and_releases_it,
     .tagwire_only = "its error entry lacks these fields") {
    struct node n = PAIR(.caps = FI_MSG | FI_MULTI_RECV);
    char *buffer = blank(2000);
    POST(fi_recvmsg(n.ep, MSG(buffer, 1000, ANY, .context = buffer), FI_MULTI_RECV));
    POST(fi_send(n.ep, pattern(1500, 1), 1500, NULL, n.peer, NULL));
    struct fi_cq_err_entry entry = FAILED(n.rx, buffer, FI_ETRUNC);
    CHECK(entry.buf == buffer && entry.len == 1000 && entry.olen == 500);
    CHECK(has_pattern(buffer, 1000, 1) && is_blank(buffer + 1000, 1000));
    if (!(entry.flags & FI_MULTI_RECV))
        DONE(n.rx, buffer, FI_MULTI_RECV);
    drain(n.tx, 1);
}

TEST(multi_receive_can_be_the_default_and_counts_each_message) {
    struct fi_info *info = query(hints_for(FI_MSG | FI_MULTI_RECV));
    info->rx_attr->op_flags = FI_MULTI_RECV;
    struct node n = NODE(.info = info);
    struct fid_cntr *received = bind_counter(&n, FI_RECV);
    size_t len = 70000;
    OK(fi_setopt(&n.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &len, sizeof len));
    n = join(n);
    char *buffer = blank(3 * len + 100);
    POST(fi_recv(n.ep, buffer, 3 * len + 100, NULL, ANY, buffer));
    meet();
    for (int i = 0; i < 3; i++)
        POST(fi_send(n.ep, pattern(len, i), len, NULL, n.peer, NULL));
    unsigned seed = 0;
    read_until_release(&n, buffer, len, &seed);
    drain(n.tx, 3);
    EQUAL(seed, 3);
    EQUAL(fi_cntr_read(received), 3);
}

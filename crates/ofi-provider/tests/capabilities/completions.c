// fi_cq(3): formats, error entries, selective completion and the completion levels.
#include "node.h"

// Entries lie side by side at the format's size, and nothing is written behind them.
static void check_format(enum fi_cq_format format, size_t size) {
    struct node n = PAIR(.caps = FI_TAGGED, .format = format);
    char got[3][16], *entries = blank(4 * size);
    for (int i = 0; i < 3; i++)
        POST(fi_trecv(n.ep, got[i], 16, NULL, ANY, 0, ~0ull, got[i]));
    for (int i = 0; i < 3; i++)
        POST(fi_tinjectdata(n.ep, "abc", i + 1, 20 + i, n.peer, 10 + i));
    meet();
    linger();
    for (ssize_t read = 0, count; read < 3; read += count)
        CHECK((count = TRY(fi_cq_read(n.rx, entries + read * size, 3 - read))) > 0);
    CHECK(is_blank(entries + 3 * size, size));
    for (size_t i = 0; i < 3; i++) {
        struct fi_cq_tagged_entry entry = {0};
        memcpy(&entry, entries + i * size, size);
        CHECK(entry.op_context == got[i]);
        if (format >= FI_CQ_FORMAT_MSG)
            CHECK(entry.len == i + 1 && entry.flags & FI_RECV && entry.flags & FI_TAGGED);
        if (format >= FI_CQ_FORMAT_DATA)
            EQUAL(entry.data, 20 + i);
        if (format >= FI_CQ_FORMAT_TAGGED)
            EQUAL(entry.tag, 10 + i);
    }
}

TEST(every_cq_format_has_its_fields) {
    check_format(FI_CQ_FORMAT_CONTEXT, sizeof(struct fi_cq_entry));
    check_format(FI_CQ_FORMAT_MSG, sizeof(struct fi_cq_msg_entry));
    check_format(FI_CQ_FORMAT_DATA, sizeof(struct fi_cq_data_entry));
    check_format(FI_CQ_FORMAT_TAGGED, sizeof(struct fi_cq_tagged_entry));
}

TEST(endpoints_share_a_cq_of_unspecified_format) {
    struct node n = DOMAIN(.caps = FI_MSG);
    struct fid_cq *cq = open_cq(&n, FI_CQ_FORMAT_UNSPEC, FI_WAIT_NONE);
    struct fid_ep *eps[2];
    fi_addr_t peers[2];
    char seen[4] = {0}, got[2];
    for (int i = 0; i < 2; i++) {
        OK(fi_endpoint(n.domain, n.info, &eps[i], NULL));
        keep(&eps[i]->fid);
        OK(fi_ep_bind(eps[i], &n.av->fid, 0));
        OK(fi_ep_bind(eps[i], &cq->fid, FI_TRANSMIT | FI_RECV));
        OK(fi_enable(eps[i]));
        peers[i] = insert(n.av, swap_names(eps[i]));
        POST(fi_recv(eps[i], &got[i], 1, NULL, ANY, &seen[i]));
    }
    for (int i = 0; i < 2; i++)
        POST(fi_send(eps[i], &"ab"[i], 1, NULL, peers[!i], &seen[2 + i]));
    for (int i = 0; i < 4; i++) {
        struct fi_cq_tagged_entry entry;
        EQUAL(TRY(fi_cq_read(cq, &entry, 1)), 1);
        ++*(char *)entry.op_context;
    }
    CHECK(!memcmp(seen, "\1\1\1\1", 4) && !memcmp(got, "ba", 2));
}

TEST(an_error_entry_is_read_out_of_band) {
    struct node n = PAIR(.caps = FI_MSG);
    // Later versions have a longer entry, which a caller of this one has no room for.
    struct {
        struct fi_cq_err_entry entry;
        char behind[16];
    } error = {0};
    EQUAL(fi_cq_readerr(n.rx, &error.entry, 0), -FI_EAGAIN);
    char got[2], details[32] = {0}, text[200];
    POST(fi_recv(n.ep, got, 2, NULL, ANY, got));
    meet();
    POST(fi_inject(n.ep, "long", 4, n.peer));
    struct fi_cq_tagged_entry entry;
    EQUAL(TRY(fi_cq_read(n.rx, &entry, 1)), -FI_EAVAIL);
    EQUAL(fi_cq_read(n.rx, &entry, 1), -FI_EAVAIL);
    error.entry = (struct fi_cq_err_entry){.err_data = details, .err_data_size = 16};
    EQUAL(fi_cq_readerr(n.rx, &error.entry, 0), 1);
    CHECK(error.entry.err == FI_ETRUNC && error.entry.op_context == got);
    CHECK(error.entry.err_data_size <= 16 && is_blank(details + 16, 16));
    CHECK(is_blank(error.behind, sizeof error.behind));
    const char *told =
        fi_cq_strerror(n.rx, error.entry.prov_errno, error.entry.err_data, text, sizeof text);
    CHECK(told && *told);
    EQUAL(fi_cq_readerr(n.rx, &error.entry, 0), -FI_EAGAIN);
    EMPTY(n.rx);
}

static struct node selective_pair(uint64_t op_flags) {
    struct fi_info *hints = hints_for(FI_MSG | FI_TAGGED);
    hints->tx_attr->op_flags = hints->rx_attr->op_flags = op_flags;
    struct fi_info *info = query(hints);
    info->tx_attr->op_flags = info->rx_attr->op_flags = op_flags;
    return PAIR(.info = info, .bind = FI_SELECTIVE_COMPLETION);
}

TEST(selective_completion_reports_only_what_asks_and_what_fails) {
    struct node n = selective_pair(0);
    char got[4][4];
    POST(fi_recv(n.ep, got[0], 4, NULL, ANY, got[0]));
    POST(fi_recvmsg(n.ep, MSG(got[1], 4, ANY, .context = got[1]), 0));
    POST(fi_recvmsg(n.ep, MSG(got[2], 4, ANY, .context = got[2]), FI_COMPLETION));
    POST(fi_send(n.ep, "zero", 4, NULL, n.peer, got[0]));
    POST(fi_sendmsg(n.ep, MSG("one.", 4, n.peer, .context = got[1]), 0));
    POST(fi_sendmsg(n.ep, MSG("two.", 4, n.peer, .context = got[2]), FI_COMPLETION));
    DONE(n.tx, got[2], FI_MSG | FI_SEND);
    DONE(n.rx, got[2], FI_MSG | FI_RECV);
    OK(memcmp(got, "zeroone.two.", 12));

    POST(fi_recv(n.ep, got[3], 1, NULL, ANY, got[3]));
    meet();
    POST(fi_send(n.ep, "long", 4, NULL, n.peer, NULL));
    EQUAL(next_event(n.rx).entry.err, FI_ETRUNC);
    EMPTY(n.tx);
}

TEST(default_flags_apply_to_calls_that_take_none) {
    struct node n = selective_pair(FI_COMPLETION);
    char got[2][4];
    POST(fi_trecvmsg(n.ep, TAGGED(got[0], 4, ANY, .context = got[0]), 0));
    POST(fi_trecv(n.ep, got[1], 4, NULL, ANY, 0, 0, got[1]));
    POST(fi_tsendmsg(n.ep, TAGGED("mute", 4, n.peer, .context = got[0]), 0));
    POST(fi_tsend(n.ep, "loud", 4, NULL, n.peer, 0, got[1]));
    DONE(n.tx, got[1], FI_TAGGED | FI_SEND);
    DONE(n.rx, got[1], FI_TAGGED | FI_RECV);
}

TEST(default_flags_can_be_changed) {
    struct node n = selective_pair(0);
    uint64_t flags = FI_TRANSMIT | FI_COMPLETION;
    OK(fi_control(&n.ep->fid, FI_SETOPSFLAG, &flags));
    flags = FI_TRANSMIT;
    OK(fi_control(&n.ep->fid, FI_GETOPSFLAG, &flags));
    CHECK(flags & FI_COMPLETION);
    flags = FI_RECV;
    OK(fi_control(&n.ep->fid, FI_GETOPSFLAG, &flags));
    CHECK(!(flags & FI_COMPLETION));
    POST(fi_tsend(n.ep, "loud", 4, NULL, n.peer, 0, &n));
    DONE(n.tx, &n, FI_TAGGED | FI_SEND);
}

TEST(every_completion_level_frees_the_buffer) {
    struct node n = PAIR(.caps = FI_MSG);
    const uint64_t levels[] = {FI_INJECT_COMPLETE, FI_TRANSMIT_COMPLETE, FI_DELIVERY_COMPLETE};
    EACH (level, levels) {
        char *sent = pattern(LONG, 4), *got = blank(LONG);
        POST(fi_recv(n.ep, got, LONG, NULL, ANY, got));
        POST(fi_sendmsg(n.ep, MSG(sent, LONG, n.peer, .context = sent), *level));
        DONE(n.tx, sent, FI_MSG | FI_SEND);
        memset(sent, 0, LONG);
        DONE(n.rx, got, FI_MSG | FI_RECV);
        CHECK(has_pattern(got, LONG, 4));
    }
}

TEST(transmit_and_delivery_complete_wait_for_the_peer,
     .tagwire_only = "a thread of the provider answers for an idle process") {
    struct node n = PAIR(.caps = FI_MSG);
    greet(&n);
    const uint64_t levels[] = {FI_TRANSMIT_COMPLETE, FI_DELIVERY_COMPLETE};
    EACH (level, levels) {
        char got[4];
        if (rank == 1)
            POST(fi_recv(n.ep, got, 4, NULL, ANY, got));
        meet_idly();
        if (rank == 0) {
            POST(fi_sendmsg(n.ep, MSG("wait", 4, n.peer, .context = got), *level));
            EMPTY(n.tx);
        }
        meet_idly();
        DONE(rank == 0 ? n.tx : n.rx, got, FI_MSG | (rank == 0 ? FI_SEND : FI_RECV));
        meet();
    }
}

TEST(match_complete_waits_for_a_receive, .tagwire_only = "it has no FI_MATCH_COMPLETE") {
    struct node n = PAIR(.caps = FI_TAGGED);
    char got[4];
    POST(fi_tsendmsg(n.ep, TAGGED("sync", 4, n.peer, .context = &n), FI_MATCH_COMPLETE));
    meet();
    EMPTY(n.tx);
    meet();
    POST(fi_trecv(n.ep, got, 4, NULL, ANY, 0, 0, got));
    DONE(n.rx, got, FI_TAGGED | FI_RECV);
    DONE(n.tx, &n, FI_TAGGED | FI_SEND);
}

TEST(closing_an_endpoint_drops_its_operations_silently) {
    struct node n = PAIR(.caps = FI_MSG | FI_TAGGED);
    greet(&n);
    char got[4];
    POST(fi_trecv(n.ep, got, 4, NULL, ANY, 1, 0, got));
    meet();
    close_now(&n.ep->fid);
    EMPTY(n.rx);
}

TEST(a_write_with_data_is_reported_under_selective_completion,
     .tagwire_only = "it needs FI_COMPLETION for this too") {
    struct node n = PAIR(.caps = FI_RMA, .bind = FI_SELECTIVE_COMPLETION);
    expose(&n, blank(4), 4, FI_REMOTE_WRITE, 1);
    meet();
    POST(fi_inject_writedata(n.ep, "data", 4, 9, n.peer, 0, 1));
    EQUAL(DONE(n.rx, NULL, FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA).data, 9);
}

TEST(a_cq_that_is_too_small_loses_nothing) {
    enum { MESSAGES = 1500 };
    struct node n = PAIR(.caps = FI_MSG);
    static int got[MESSAGES];
    for (int i = 0; i < MESSAGES; i++)
        POST(rank == 0 ? fi_inject(n.ep, &i, sizeof i, n.peer)
                       : fi_recv(n.ep, &got[i], sizeof i, NULL, ANY, &got[i]));
    meet();
    linger();
    for (int i = 0; rank == 1 && i < MESSAGES; i++) {
        DONE(n.rx, &got[i], FI_MSG | FI_RECV);
        EQUAL(got[i], i);
    }
}

TEST(an_error_entry_has_a_source_for_callers_of_version_1_20,
     .tagwire_only = "it does not fill the field") {
    struct fi_info *info;
    OK(fi_getinfo(fi_version(), NULL, NULL, 0, hints_for(FI_MSG | FI_SOURCE), &info));
    struct node n = PAIR(.info = info);
    struct {
        struct fi_cq_err_entry entry;
        fi_addr_t source;
    } error = {.source = 404};
    POST(fi_recv(n.ep, &(char){0}, 1, NULL, ANY, NULL));
    POST(fi_inject(n.ep, "long", 4, n.peer));
    EQUAL(TRY(fi_cq_read(n.rx, &error, 1)), -FI_EAVAIL);
    EQUAL(fi_cq_readerr(n.rx, &error.entry, 0), 1);
    EQUAL(error.source, FI_VERSION_GE(fi_version(), FI_VERSION(1, 20)) ? n.peer : 404);
}

static uint64_t defaults_of(struct fid_ep *ep, uint64_t direction) {
    OK(fi_control(&ep->fid, FI_GETOPSFLAG, &direction));
    return direction & FI_COMPLETION;
}

TEST(an_alias_has_default_flags_of_its_own) {
    struct node n = PAIR(.caps = FI_MSG, .bind = FI_SELECTIVE_COMPLETION);
    struct fid_ep *loud;
    EQUAL(fi_ep_alias(n.ep, &loud, FI_TRANSMIT | FI_RECV), -FI_EINVAL);
    OK(fi_ep_alias(n.ep, &loud, FI_TRANSMIT | FI_COMPLETION));
    keep(&loud->fid);
    EQUAL(defaults_of(loud, FI_TRANSMIT), FI_COMPLETION);
    EQUAL(defaults_of(loud, FI_RECV), 0);
    OK(fi_control(&loud->fid, FI_SETOPSFLAG, &(uint64_t){FI_RECV | FI_COMPLETION}));
    EQUAL(defaults_of(n.ep, FI_TRANSMIT) | defaults_of(n.ep, FI_RECV), 0);
    struct fid_ep *both[] = {n.ep, loud};
    EACH (ep, both) {
        POST(fi_recv(*ep, blank(4), 4, NULL, ANY, *ep));
        POST(fi_send(*ep, "both", 4, NULL, n.peer, *ep));
    }
    DONE(n.tx, loud, FI_MSG | FI_SEND);
    DONE(n.rx, loud, FI_MSG | FI_RECV);
    EMPTY(n.tx);
    EMPTY(n.rx);
    EQUAL(fi_close(&n.ep->fid), -FI_EBUSY);
    close_now(&loud->fid);
    meet();
    greet(&n);
}

TEST(the_text_of_an_error_outlasts_later_errors, .alone = true) {
    struct node n = NODE(.caps = FI_MSG);
    OK(fi_enable(n.ep));
    const char *texts[20], *first = NULL;
    EACH (text, texts) {
        POST(fi_recv(n.ep, blank(4), 4, NULL, ANY, text));
        OK(fi_cancel(&n.ep->fid, text));
        struct fi_cq_err_entry error = FAILED(n.rx, text, FI_ECANCELED);
        *text = fi_cq_strerror(n.rx, error.prov_errno, error.err_data, NULL, 0);
        first = first ?: strdup(*text);
        for (const char **earlier = texts; earlier <= text; earlier++)
            OK(strcmp(*earlier, first));
    }
}

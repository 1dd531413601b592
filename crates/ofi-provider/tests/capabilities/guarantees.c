// What tagwire promises beyond the manual pages, and its settings.
#include <signal.h>
#include <sys/mman.h>

#include "node.h"

#define NO_DEATH "it does not fail the operations of a dead peer"

TEST(a_dead_peer_fails_sends_and_directed_receives, .fatal = true, .tagwire_only = NO_DEATH) {
    struct node n = NODE(.caps = FI_MSG | FI_TAGGED | FI_RMA | FI_DIRECTED_RECV);
    struct fid_cntr *sent = bind_counter(&n, FI_SEND);
    n = join(n);
    greet(&n);
    char directed[4], anyone[4], *message = pattern(LONG, 1);
    if (rank == 0) {
        POST(fi_trecv(n.ep, anyone, 4, NULL, ANY, 1, 0, anyone));
        POST(fi_trecv(n.ep, directed, 4, NULL, n.peer, 2, 0, directed));
        POST(fi_tsendmsg(n.ep, TAGGED(message, LONG, n.peer, .context = message),
                         FI_MATCH_COMPLETE));
    }
    crash_rank_1();
    CHECK(FAILED(n.tx, message, ANY_ERROR).flags & FI_SEND);
    CHECK(FAILED(n.rx, directed, ANY_ERROR).flags & FI_RECV);
    EQUAL(fi_cntr_readerr(sent), 1);

    // Later operations give entries too.
    POST(fi_tsend(n.ep, "late", 4, NULL, n.peer, 0, &n));
    FAILED(n.tx, &n, ANY_ERROR);
    POST(fi_read(n.ep, message, 8, NULL, n.peer, 0, 1, &n));
    FAILED(n.tx, &n, ANY_ERROR);
    POST(fi_trecv(n.ep, directed, 4, NULL, n.peer, 2, 0, directed));
    FAILED(n.rx, directed, ANY_ERROR);

    // The endpoint lives on, and so does the receive from anyone.
    POST(fi_tinject(n.ep, "self", 4, insert(n.av, name_of(n.ep)), 1));
    DONE(n.rx, anyone, FI_TAGGED | FI_RECV);
}

TEST(a_death_wakes_a_blocking_read, .fatal = true, .tagwire_only = NO_DEATH) {
    struct node n = PAIR(.caps = FI_MSG | FI_DIRECTED_RECV, .wait = FI_WAIT_UNSPEC);
    greet(&n);
    pid_t sleeper = gettid();
    if (rank == 1) {
        hear(&sleeper, sizeof sleeper);
        await_sleep(sleeper);
        raise(SIGKILL);
    }
    char got[4], text[200];
    POST(fi_recv(n.ep, got, 4, NULL, n.peer, got));
    tell(&sleeper, sizeof sleeper);
    EQUAL(fi_cq_sread(n.rx, &(struct fi_cq_tagged_entry){0}, 1, NULL, NO_TIMEOUT), -FI_EAVAIL);
    struct fi_cq_err_entry error = FAILED(n.rx, got, ANY_ERROR);
    CHECK(
        strstr(fi_cq_strerror(n.rx, error.prov_errno, error.err_data, text, sizeof text), "peer"));
}

TEST(a_message_outlives_its_sender, .fatal = true) {
    struct node n = PAIR(.caps = FI_MSG | FI_DIRECTED_RECV);
    if (rank == 1) {
        POST(fi_sendmsg(n.ep, MSG("will", 4, n.peer), FI_TRANSMIT_COMPLETE));
        drain(n.tx, 1);
    }
    crash_rank_1();
    linger();
    char got[4];
    POST(fi_recv(n.ep, got, 4, NULL, n.peer, got));
    DONE(n.rx, got, FI_MSG | FI_RECV);
    OK(memcmp(got, "will", 4));
}

TEST(a_peer_that_died_before_any_traffic_fails_its_operations, .fatal = true,
     .tagwire_only = NO_DEATH) {
    struct node used = PAIR(.caps = FI_MSG), n = PAIR(.caps = FI_MSG | FI_DIRECTED_RECV);
    greet(&used);
    crash_rank_1();
    char got[4];
    POST(fi_recv(n.ep, got, 4, NULL, n.peer, got));
    FAILED(n.rx, got, ANY_ERROR);
    POST(fi_send(n.ep, "gone", 4, NULL, n.peer, &n));
    FAILED(n.tx, &n, ANY_ERROR);
}

TEST(a_flood_stays_within_the_budget_and_loses_nothing, .tagwire_only = "it has no budget") {
    enum { MESSAGES = 8000, LEN = 8192, LAST = MESSAGES, ALLOWED_KIB = 24 << 10 };
    setenv("TAGWIRE_BUDGET", "1MiB", true);
    struct node n = PAIR(.caps = FI_MSG | FI_TAGGED);
    char *sent = pattern(LEN, 1), *got = blank(LEN);
    greet(&n);
    if (rank == 0) {
        for (int tag = 0; tag <= LAST; tag++)
            POST(fi_tsend(n.ep, sent, LEN, NULL, n.peer, tag, NULL));
        drain(n.tx, MESSAGES + 1);
        return;
    }
    long before = status_of(getpid(), "VmRSS");
    POST(fi_trecv(n.ep, got, LEN, NULL, ANY, LAST, 0, NULL));
    drain(n.rx, 1);
    CHECK(status_of(getpid(), "VmRSS") - before < ALLOWED_KIB);
    for (int first = 0; first < MESSAGES; first += 500) {
        for (int tag = first; tag < first + 500; tag++)
            POST(fi_trecv(n.ep, got, LEN, NULL, ANY, tag, 0, NULL));
        drain(n.rx, 500);
    }
    CHECK(has_pattern(got, LEN, 1));
}

// Closes the endpoint, and returns what that printed. The runner gets it too.
static char *printed_by_closing(struct node *n) {
    int real = dup(STDERR_FILENO), capture = memfd_create("stderr", 0);
    char *text = blank(1000);
    meet();
    dup2(capture, STDERR_FILENO);
    close_now(&n->ep->fid);
    dup2(real, STDERR_FILENO);
    CHECK(pread(capture, text, 1000, 0) >= 0);
    fputs(text, stderr);
    return text;
}

TEST(closing_prints_statistics_only_if_asked, .tagwire_only = "it has no TAGWIRE_STATS") {
    // Otherwise the statistics also say that loopback was all there was.
    setenv("TAGWIRE_INTERFACES", "lo", true);
    struct node n = PAIR(.caps = FI_MSG);
    greet(&n);
    char *buffer = blank(1000), expected[200];
    POST(rank == 0 ? fi_send(n.ep, buffer, 1000, NULL, n.peer, NULL)
                   : fi_recv(n.ep, buffer, 1000, NULL, ANY, NULL));
    drain(rank == 0 ? n.tx : n.rx, 1);
    const char *more = "2 messages 1008 bytes", *fewer = "1 messages 8 bytes";
    sprintf(expected, "tagwire: %s sent %s, received %s\n", getenv("TAGWIRE_TRANSPORTS"),
            rank == 0 ? more : fewer, rank == 0 ? fewer : more);
    OK(strcmp(printed_by_closing(&n), expected));

    unsetenv("TAGWIRE_STATS");
    n = PAIR(.caps = FI_MSG);
    greet(&n);
    OK(strcmp(printed_by_closing(&n), ""));
}

TEST(a_bad_setting_is_an_error, .alone = true, .tagwire_only = "it has no TAGWIRE_BUDGET") {
    struct node n = DOMAIN(.caps = FI_MSG);
    struct fid_cq *cq = open_cq(&n, FI_CQ_FORMAT_TAGGED, FI_WAIT_NONE);
    setenv("TAGWIRE_BUDGET", "plenty", true);
    int result = fi_endpoint(n.domain, n.info, &n.ep, NULL);
    if (result == 0) {
        keep(&n.ep->fid);
        OK(fi_ep_bind(n.ep, &n.av->fid, 0));
        OK(fi_ep_bind(n.ep, &cq->fid, FI_TRANSMIT | FI_RECV));
        result = fi_enable(n.ep);
    }
    EQUAL(result, -FI_EINVAL);
}

static int open_descriptors(void) {
    int count = 0;
    for (int descriptor = 0; descriptor < 1024; descriptor++)
        count += fcntl(descriptor, F_GETFD) >= 0;
    return count;
}

TEST(closing_everything_leaves_no_descriptor_or_thread) {
    fi_freeinfo(query(hints_for(FI_MSG)));
    int before = open_descriptors();
    struct node n = PAIR(.caps = FI_MSG, .wait = FI_WAIT_FD);
    greet(&n);
    close_all();
    EQUAL(open_descriptors(), before);
    while (status_of(getpid(), "Threads") > 1)
        usleep(1000);
}

TEST(a_death_fails_every_other_kind_of_operation, .fatal = true, .tagwire_only = NO_DEATH) {
    struct node n =
        PAIR(.caps = FI_MSG | FI_TAGGED | FI_ATOMIC | FI_DIRECTED_RECV | FI_MULTI_RECV | FI_TRIGGER,
             .bind = FI_SELECTIVE_COMPLETION);
    greet(&n);
    char *buffer = blank(LONG);
    struct fi_triggered_context later = {.event_type = FI_TRIGGER_THRESHOLD,
                                         .trigger.threshold = {open_counter(&n, FI_WAIT_NONE), 1}};
    if (rank == 0) {
        POST(fi_recvmsg(n.ep, MSG(buffer, LONG, n.peer, .context = buffer), FI_MULTI_RECV));
        POST(fi_sendmsg(n.ep, MSG("late", 4, n.peer, .context = &later), FI_TRIGGER));
    }
    crash_rank_1();
    CHECK(FAILED(n.rx, buffer, ANY_ERROR).flags & FI_MULTI_RECV);
    FAILED(n.tx, &later, ANY_ERROR);
    POST(fi_inject(n.ep, "late", 4, n.peer));
    FAILED(n.tx, NULL, ANY_ERROR);
    POST(fi_atomic(n.ep, buffer, 1, NULL, n.peer, 0, 1, FI_UINT8, FI_SUM, &n));
    CHECK(FAILED(n.tx, &n, ANY_ERROR).flags & FI_ATOMIC);
    POST(fi_trecvmsg(n.ep, TAGGED(NULL, 0, n.peer, .context = &n), FI_PEEK));
    CHECK(FAILED(n.rx, &n, ANY_ERROR).err != FI_ENOMSG);
}

TEST(closing_delivers_what_was_injected, .tagwire_only = "the manual lets it drop them") {
    struct node n = PAIR(.caps = FI_MSG);
    for (int i = 0; rank == 0 && i < 100; i++)
        POST(fi_sendmsg(n.ep, MSG(&i, sizeof i, n.peer), FI_INJECT));
    meet_idly();
    if (rank == 0)
        close_all();
    for (int i = 0, got; rank == 1 && i < 100; i++) {
        POST(fi_recv(n.ep, &got, sizeof got, NULL, ANY, NULL));
        drain(n.rx, 1);
        EQUAL(got, i);
    }
}

TEST(a_full_send_queue_says_to_try_again, .tagwire_only = "a thread empties its queue") {
    struct node n = PAIR(.caps = FI_MSG, .bind = FI_SELECTIVE_COMPLETION);
    size_t accepted = 0, got;
    struct fi_msg *next = MSG(&accepted, sizeof accepted, n.peer);
    ssize_t result;
    if (rank == 0) {
        while ((result = fi_sendmsg(n.ep, next, FI_INJECT)) == 0)
            CHECK(++accepted <= 2 * n.info->tx_attr->size);
        CHECK(result == -FI_EAGAIN && accepted >= n.info->tx_attr->size);
        tell(&accepted, sizeof accepted);
        POST(fi_sendmsg(n.ep, next, FI_INJECT));
        return;
    }
    hear(&accepted, sizeof accepted);
    for (size_t i = 0; i <= accepted; i++) {
        POST(fi_recvmsg(n.ep, MSG(&got, sizeof got, ANY), FI_COMPLETION));
        drain(n.rx, 1);
        EQUAL(got, i);
    }
}

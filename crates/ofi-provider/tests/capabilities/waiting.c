// Blocking reads and wait descriptors, from fi_cq(3), fi_cntr(3) and fi_poll(3).
#include <sys/epoll.h>

#include "node.h"

// Rank 1 sends once rank 0, which must block next, has fallen asleep.
static void send_to_sleeper(struct node *n, char *message, size_t len) {
    pid_t sleeper = gettid();
    if (rank == 0)
        return tell(&sleeper, sizeof sleeper);
    hear(&sleeper, sizeof sleeper);
    await_sleep(sleeper);
    POST(fi_send(n->ep, message, len, NULL, n->peer, NULL));
    drain(n->tx, 1);
}

TEST(a_blocking_read_sleeps_until_a_message_comes) {
    const struct options ways[] = {{.wait = FI_WAIT_UNSPEC, .threading = FI_THREAD_SAFE},
                                   {.wait = FI_WAIT_UNSPEC, .threading = FI_THREAD_DOMAIN},
                                   {.wait = FI_WAIT_FD, .threading = FI_THREAD_DOMAIN}};
    // The first message also makes the connection.
    const size_t sizes[] = {8, 8, LONG};
    EACH (way, ways) {
        struct node n =
            PAIR(.caps = FI_MSG | FI_SOURCE, .wait = way->wait, .threading = way->threading);
        EACH (size, sizes) {
            char *got = blank(*size);
            if (rank == 0)
                POST(fi_recv(n.ep, got, *size, NULL, ANY, got));
            send_to_sleeper(&n, pattern(*size, 1), *size);
            if (rank == 0) {
                struct fi_cq_tagged_entry entries[2];
                fi_addr_t sources[2];
                EQUAL(fi_cq_sreadfrom(n.rx, entries, 2, sources, NULL, NO_TIMEOUT), 1);
                CHECK(entries[0].op_context == got && has_pattern(got, *size, 1));
                EQUAL(sources[0], n.peer);
            }
            meet();
        }
    }
}

TEST(a_blocking_read_times_out) {
    struct node n = PAIR(.caps = FI_MSG, .wait = FI_WAIT_UNSPEC);
    greet(&n);
    struct fi_cq_tagged_entry entry;
    EQUAL(fi_cq_sread(n.rx, &entry, 1, NULL, 0), -FI_EAGAIN);
    double start = seconds();
    EQUAL(fi_cq_sread(n.rx, &entry, 1, NULL, 50), -FI_EAGAIN);
    CHECK(seconds() - start >= 0.045);
}

TEST(a_blocking_read_wakes_for_an_error, .tagwire_only = "it sleeps through a truncation") {
    struct node n = PAIR(.caps = FI_MSG, .wait = FI_WAIT_UNSPEC);
    char got[1];
    if (rank == 0)
        POST(fi_recv(n.ep, got, 1, NULL, ANY, got));
    send_to_sleeper(&n, "long", 4);
    if (rank == 0) {
        EQUAL(fi_cq_sread(n.rx, &(struct fi_cq_tagged_entry){0}, 1, NULL, NO_TIMEOUT), -FI_EAVAIL);
        FAILED(n.rx, got, FI_ETRUNC);
    }
}

static void *signal_sleeper(void *cq) {
    await_sleep(getpid());
    OK(fi_cq_signal(cq));
    return NULL;
}

TEST(a_signal_ends_a_blocking_read) {
    struct node n = PAIR(.caps = FI_MSG, .threading = FI_THREAD_SAFE, .wait = FI_WAIT_UNSPEC);
    greet(&n);
    pthread_t thread;
    OK(pthread_create(&thread, NULL, signal_sleeper, n.rx));
    EQUAL(fi_cq_sread(n.rx, &(struct fi_cq_tagged_entry){0}, 1, NULL, NO_TIMEOUT),
          SOCKETS("calls it a cancel") ? -FI_ECANCELED : -FI_EAGAIN);
    OK(pthread_join(thread, NULL));
    meet();
    greet(&n);
}

TEST(a_counter_wait_sleeps_until_its_threshold) {
    struct node n = NODE(.caps = FI_MSG);
    struct fid_cntr *received = bind_counter(&n, FI_RECV);
    n = join(n);
    char got[2][4];
    if (rank == 0) {
        EACH (buffer, got)
            POST(fi_recv(n.ep, *buffer, 4, NULL, ANY, NULL));
        send_to_sleeper(&n, NULL, 0);
        send_to_sleeper(&n, NULL, 0);
        OK(fi_cntr_wait(received, 2, NO_TIMEOUT));
        OK(memcmp(got, "one.two.", 8));
    } else {
        send_to_sleeper(&n, "one.", 4);
        send_to_sleeper(&n, "two.", 4);
    }
}

// Sleeps on the object's descriptor if that is safe, as an outside event loop does.
static void sleep_on(struct node *n, struct fid *fid) {
    int descriptor = -1, loop = epoll_create1(0);
    OK(fi_control(fid, FI_GETWAIT, &descriptor));
    struct epoll_event event = {.events = EPOLLIN};
    OK(epoll_ctl(loop, EPOLL_CTL_ADD, descriptor, &event));
    int result = fi_trywait(n->fabric, &fid, 1);
    if (result == 0)
        epoll_wait(loop, &event, 1, NO_TIMEOUT);
    else
        EQUAL(result, -FI_EAGAIN);
    close(loop);
}

TEST(a_cq_descriptor_is_quiet_until_a_message_comes) {
    struct node n = PAIR(.caps = FI_MSG, .wait = FI_WAIT_FD);
    const size_t sizes[] = {8, 8, LONG};
    EACH (size, sizes) {
        char *got = blank(*size);
        if (rank == 0)
            POST(fi_recv(n.ep, got, *size, NULL, ANY, got));
        send_to_sleeper(&n, pattern(*size, 2), *size);
        if (rank == 0) {
            struct fi_cq_tagged_entry entry = {0};
            while (fi_cq_read(n.rx, &entry, 1) == -FI_EAGAIN)
                sleep_on(&n, &n.rx->fid);
            CHECK(entry.op_context == got && has_pattern(got, *size, 2));
        }
        meet();
    }
}

TEST(no_wake_up_is_lost_in_a_ping_pong_on_descriptors) {
    struct node n = PAIR(.caps = FI_MSG, .wait = FI_WAIT_FD);
    for (int round = 0, got = -1; round < 200; round++) {
        POST(fi_recv(n.ep, &got, sizeof got, NULL, ANY, NULL));
        if (rank == 0)
            POST(fi_inject(n.ep, &round, sizeof round, n.peer));
        while (fi_cq_read(n.rx, &(struct fi_cq_tagged_entry){0}, 1) == -FI_EAGAIN)
            sleep_on(&n, &n.rx->fid);
        EQUAL(got, round);
        if (rank == 1)
            POST(fi_inject(n.ep, &round, sizeof round, n.peer));
    }
}

TEST(trywait_refuses_while_an_entry_waits) {
    struct node n = NODE(.caps = FI_MSG, .wait = FI_WAIT_FD);
    struct fid_cntr *received = bind_counter(&n, FI_RECV);
    n = join(n);
    char got[4];
    POST(fi_recv(n.ep, got, 4, NULL, ANY, got));
    POST(fi_inject(n.ep, "here", 4, n.peer));
    OK(fi_cntr_wait(received, 1, NO_TIMEOUT));
    linger();
    int result = fi_trywait(n.fabric, &(struct fid *){&n.rx->fid}, 1);
    CHECK(result == -FI_EAGAIN || SOCKETS("keeps the descriptor readable instead"));
    sleep_on(&n, &n.rx->fid);
    DONE(n.rx, got, FI_MSG | FI_RECV);
}

TEST(a_counter_descriptor_is_quiet_until_the_count_changes) {
    struct node n = NODE(.caps = FI_MSG, .bind = FI_SELECTIVE_COMPLETION * (rank == 0));
    struct fid_cntr *received = open_counter(&n, FI_WAIT_FD);
    OK(fi_ep_bind(n.ep, &received->fid, FI_RECV));
    n = join(n);
    char got[4];
    if (rank == 0)
        POST(fi_recvmsg(n.ep, MSG(got, 4, ANY), 0));
    send_to_sleeper(&n, "wake", 4);
    while (rank == 0 && fi_cntr_read(received) == 0)
        sleep_on(&n, &received->fid);
    CHECK(rank == 1 || !memcmp(got, "wake", 4));
}

TEST(sends_head_to_head_complete_while_both_ranks_sleep,
     .tagwire_only = "this hangs it now and then") {
    enum { MESSAGES = 200, LEN = 4096 };
    char *sent = pattern(LEN, 1), *got = blank(LEN);
    for (int way = 0; way < 3; way++) {
        struct node n = PAIR(.caps = FI_MSG, .wait = FI_WAIT_FD,
                             .threading = way == 0 ? FI_THREAD_DOMAIN : FI_THREAD_SAFE);
        struct fi_cq_tagged_entry entry;
        for (int i = 0; i < MESSAGES; i++)
            POST(fi_send(n.ep, sent, LEN, NULL, n.peer, NULL));
        for (int i = 0; i < MESSAGES; i++) {
            if (way < 2)
                EQUAL(fi_cq_sread(n.tx, &entry, 1, NULL, NO_TIMEOUT), 1);
            while (way == 2 && fi_cq_read(n.tx, &entry, 1) == -FI_EAGAIN)
                sleep_on(&n, &n.tx->fid);
        }
        for (int i = 0; i < MESSAGES; i++)
            POST(fi_recv(n.ep, got, LEN, NULL, ANY, NULL));
        drain(n.rx, MESSAGES);
        CHECK(has_pattern(got, LEN, 1));
        meet();
    }
}

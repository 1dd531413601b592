// The threading models of fi_domain(3).
#include <stdatomic.h>

#include "node.h"

enum { THREADS = 4 };
#define ROUNDS (SOCKETS("spins, which takes long on few cores") ? 4u : 100u)

struct job {
    struct node *node;
    uint64_t tag;
};

static void in_threads(void *(*work)(void *), struct node *nodes, size_t node_count) {
    pthread_t threads[THREADS];
    struct job jobs[THREADS];
    for (size_t i = 0; i < THREADS; i++) {
        jobs[i] = (struct job){&nodes[i % node_count], i};
        OK(pthread_create(&threads[i], NULL, work, &jobs[i]));
    }
    EACH (thread, threads)
        OK(pthread_join(*thread, NULL));
}

// Any thread may read any entry, so an entry's context counts its owner's open operations.
static void read_for_all(struct fid_cq *cq) {
    struct fi_cq_tagged_entry entries[4];
    ssize_t count = fi_cq_read(cq, entries, COUNT(entries));
    CHECK(count > 0 || count == -FI_EAGAIN);
    for (ssize_t i = 0; i < count; i++)
        CHECK(atomic_fetch_sub((atomic_int *)entries[i].op_context, 1) > 0);
}

static void *exchange(void *argument) {
    struct job *job = argument;
    struct node *n = job->node;
    for (unsigned round = 0; round < ROUNDS; round++) {
        size_t len = round % 8 ? 100 : 100000;
        unsigned seed = job->tag * ROUNDS + round;
        char *sent = pattern(len, seed), *got = blank(len);
        atomic_int open = 2;
        POST(fi_trecv(n->ep, got, len, NULL, ANY, job->tag, 0, &open));
        for (ssize_t result; (result = fi_tsend(n->ep, sent, len, NULL, n->peer, job->tag, &open));
             read_for_all(n->tx))
            EQUAL(result, -FI_EAGAIN);
        for (; open; usleep(20)) {
            read_for_all(n->tx);
            read_for_all(n->rx);
        }
        CHECK(has_pattern(got, len, seed));
    }
    return NULL;
}

TEST(threads_share_an_endpoint_that_is_thread_safe) {
    struct node n = PAIR(.caps = FI_TAGGED, .threading = FI_THREAD_SAFE);
    EQUAL(n.info->domain_attr->threading, FI_THREAD_SAFE);
    in_threads(exchange, &n, 1);
}

TEST(threads_with_a_domain_each_need_no_lock) {
    struct node nodes[THREADS];
    EACH (node, nodes) {
        *node = PAIR(.caps = FI_TAGGED, .threading = FI_THREAD_DOMAIN);
        EQUAL(node->info->domain_attr->threading, FI_THREAD_DOMAIN);
    }
    in_threads(exchange, nodes, THREADS);
}

struct sleeper {
    struct fid_cq *cq;
    struct fid_cntr *counter;
    pthread_t thread;
    _Atomic pid_t id;
    ssize_t result;
};

static void *block(void *argument) {
    struct sleeper *it = argument;
    it->id = gettid();
    it->result = it->cq ? fi_cq_sread(it->cq, &(struct fi_cq_tagged_entry){0}, 1, NULL, NO_TIMEOUT)
                        : fi_cntr_wait(it->counter, 1, NO_TIMEOUT);
    return NULL;
}

static void put_to_sleep(struct sleeper *it) {
    OK(pthread_create(&it->thread, NULL, block, it));
    while (!it->id)
        usleep(100);
    await_sleep(it->id);
}

static ssize_t woken(struct sleeper *it) {
    OK(pthread_join(it->thread, NULL));
    return it->result;
}

TEST(sleeping_threads_leave_the_endpoint_to_others_and_each_is_woken) {
    struct node n = PAIR(.caps = FI_MSG, .threading = FI_THREAD_SAFE, .wait = FI_WAIT_UNSPEC);
    struct sleeper receiver = {.cq = n.rx}, sender = {.cq = n.tx};
    struct sleeper counter = {.counter = open_counter(&n, FI_WAIT_UNSPEC)};
    put_to_sleep(&counter);
    put_to_sleep(&receiver);
    put_to_sleep(&sender);
    char *got = blank(LONG);
    // From here on only the sleepers can make progress.
    POST(fi_recv(n.ep, got, LONG, NULL, ANY, NULL));
    POST(fi_send(n.ep, pattern(LONG, 1), LONG, NULL, n.peer, NULL));
    EQUAL(woken(&sender), 1);
    EQUAL(woken(&receiver), 1);
    CHECK(has_pattern(got, LONG, 1));
    OK(fi_cntr_add(counter.counter, 1));
    OK(woken(&counter));
}

TEST(a_receive_of_a_waiting_message_wakes_another_thread) {
    struct node n = PAIR(.caps = FI_MSG, .threading = FI_THREAD_SAFE, .wait = FI_WAIT_UNSPEC);
    POST(fi_send(n.ep, "here", 4, NULL, n.peer, NULL));
    drain(n.tx, 1);
    meet();
    struct sleeper receiver = {.cq = n.rx};
    put_to_sleep(&receiver);
    char got[4];
    POST(fi_recv(n.ep, got, 4, NULL, ANY, NULL));
    EQUAL(woken(&receiver), 1);
    OK(memcmp(got, "here", 4));
}

struct churn {
    struct node *node;
    uint64_t first_key;
    atomic_bool *is_over;
    atomic_int rounds;
    pthread_t thread;
};

// Control calls of each kind that changes the domain's tables.
static void *churn(void *argument) {
    struct churn *it = argument;
    static char memory[64];
    for (; !*it->is_over; it->rounds++) {
        for (int i = 0; i < 100; i++)
            expose(it->node, memory, sizeof memory, FI_REMOTE_READ, it->first_key + i);
        for (int i = 0; i < 10; i++) {
            open_cq(it->node, FI_CQ_FORMAT_TAGGED, FI_WAIT_NONE);
            open_counter(it->node, FI_WAIT_NONE);
        }
        close_all();
        usleep(20);
    }
    return NULL;
}

TEST(control_calls_need_no_lock_where_data_calls_do) {
    struct node n = PAIR(.caps = FI_TAGGED | FI_RMA, .threading = FI_THREAD_DOMAIN);
    atomic_bool is_over = false;
    struct churn churns[] = {{.node = &n, .first_key = 0, .is_over = &is_over},
                             {.node = &n, .first_key = 1000, .is_over = &is_over}};
    EACH (it, churns)
        OK(pthread_create(&it->thread, NULL, churn, it));
    exchange(&(struct job){&n, 0});
    while (churns[0].rounds < 10 * (int)ROUNDS || churns[1].rounds < 10 * (int)ROUNDS)
        progress();
    is_over = true;
    EACH (it, churns)
        OK(pthread_join(it->thread, NULL));
}

TEST(a_control_call_does_not_wait_for_a_sleeping_data_call, .alone = true) {
    struct node n = NODE(.caps = FI_MSG, .threading = FI_THREAD_DOMAIN, .wait = FI_WAIT_UNSPEC);
    OK(fi_enable(n.ep));
    struct sleeper receiver = {.cq = n.rx};
    put_to_sleep(&receiver);
    for (int key = 0; key < 2; key++) {
        expose(&n, blank(8), 8, FI_REMOTE_READ, key);
        await_sleep(receiver.id);
    }
    OK(fi_cq_signal(n.rx));
    CHECK(woken(&receiver) < 0);
}

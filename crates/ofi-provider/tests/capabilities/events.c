// fi_eq(3).
#include "node.h"

static struct fid_eq *open_eq(struct node *n, enum fi_wait_obj wait) {
    struct fid_eq *eq;
    struct fi_eq_attr attr = {.size = 16, .flags = FI_WRITE, .wait_obj = wait};
    OK(fi_eq_open(n->fabric, &attr, &eq, NULL));
    return eq;
}

static void write_event(struct fid_eq *eq, uint64_t data) {
    struct fi_eq_entry entry = {.context = eq, .data = data};
    EQUAL(fi_eq_write(eq, FI_NOTIFY, &entry, sizeof entry, 0), sizeof entry);
}

static struct fi_eq_entry await_event(struct fid_eq *eq, uint32_t expected, uint64_t flags) {
    struct fi_eq_entry entry;
    uint32_t kind;
    EQUAL(fi_eq_sread(eq, &kind, &entry, sizeof entry, NO_TIMEOUT, flags), sizeof entry);
    EQUAL(kind, expected);
    return entry;
}

static void check_empty(struct fid_eq *eq) {
    struct fi_eq_entry entry;
    uint32_t kind;
    EQUAL(fi_eq_read(eq, &kind, &entry, sizeof entry, 0), -FI_EAGAIN);
    EQUAL(fi_eq_sread(eq, &kind, &entry, sizeof entry, 10, 0), -FI_EAGAIN);
    EQUAL(fi_eq_readerr(eq, &(struct fi_eq_err_entry){0}, 0), -FI_EAGAIN);
}

TEST(an_eq_bound_to_an_endpoint_keeps_written_events_in_order) {
    struct node n = NODE(.caps = FI_MSG);
    struct fid_eq *eq = open_eq(&n, FI_WAIT_UNSPEC);
    keep(&eq->fid);
    OK(fi_ep_bind(n.ep, &eq->fid, 0));
    n = join(n);
    greet(&n);
    check_empty(eq);
    write_event(eq, 1);
    write_event(eq, 2);
    EQUAL(await_event(eq, FI_NOTIFY, FI_PEEK).data, 1);
    EQUAL(await_event(eq, FI_NOTIFY, 0).data, 1);
    EQUAL(await_event(eq, FI_NOTIFY, 0).data, 2);
    check_empty(eq);
}

static void *write_to_sleeper(void *eq) {
    await_sleep(getpid());
    write_event(eq, 3);
    return NULL;
}

TEST(an_eq_wakes_its_reader_and_its_descriptor, .alone = true) {
    struct node n = DOMAIN(.caps = FI_MSG, .threading = FI_THREAD_SAFE);
    struct fid_eq *eq = open_eq(&n, FI_WAIT_FD);
    keep(&eq->fid);
    struct pollfd ready = {.events = POLLIN};
    OK(fi_control(&eq->fid, FI_GETWAIT, &ready.fd));
    for (int by_descriptor = 0; by_descriptor < 2; by_descriptor++) {
        pthread_t thread;
        OK(fi_trywait(n.fabric, &(struct fid *){&eq->fid}, 1));
        EQUAL(poll(&ready, 1, 0), 0);
        OK(pthread_create(&thread, NULL, write_to_sleeper, eq));
        if (by_descriptor)
            EQUAL(poll(&ready, 1, NO_TIMEOUT), 1);
        EQUAL(await_event(eq, FI_NOTIFY, 0).data, 3);
        OK(pthread_join(thread, NULL));
    }
}

TEST(an_asynchronous_insert_reports_to_its_eq) {
    struct node n = PAIR(.caps = FI_MSG);
    greet(&n);
    struct fid_eq *eq = open_eq(&n, FI_WAIT_UNSPEC);
    keep(&eq->fid);
    struct fid_av *av;
    OK(fi_av_open(n.domain, &(struct fi_av_attr){.type = FI_AV_MAP, .flags = FI_EVENT}, &av, NULL));
    keep(&av->fid);
    struct name name = swap_names(n.ep);
    char *names = blank(2 * name.len);
    memcpy(names, name.bytes, name.len);
    fi_addr_t peers[2];
    EQUAL(fi_av_insert(av, names, 2, peers, 0, &n), -FI_ENOEQ);
    OK(fi_av_bind(av, &eq->fid, 0));
    OK(fi_av_insert(av, names, 2, peers, 0, &n));

    struct fi_eq_entry entry;
    struct fi_eq_err_entry error = {0};
    EQUAL(fi_eq_sread(eq, &(uint32_t){0}, &entry, sizeof entry, NO_TIMEOUT, 0), -FI_EAVAIL);
    EQUAL(fi_eq_readerr(eq, &error, 0), sizeof error);
    CHECK(error.context == &n && error.data == 1 && error.err > 0);
    entry = await_event(eq, FI_AV_COMPLETE, 0);
    CHECK(entry.fid == &av->fid && entry.context == &n && entry.data == 1);
    CHECK(peers[0] != FI_ADDR_NOTAVAIL && peers[1] == FI_ADDR_NOTAVAIL);
}

TEST(an_asynchronous_registration_reports_to_its_eq,
     .tagwire_only = "it reports this only in libfabric 1") {
    struct node n = NODE(.caps = FI_RMA);
    struct fid_eq *eq = open_eq(&n, FI_WAIT_UNSPEC);
    OK(fi_domain_bind(n.domain, &eq->fid, FI_REG_MR));
    n = join(n);
    struct fid_mr *region;
    OK(fi_mr_reg(n.domain, pattern(8, 1), 8, FI_REMOTE_READ, 0, 1, 0, &region, &n));
    struct fi_eq_entry entry = await_event(eq, FI_MR_COMPLETE, 0);
    CHECK(entry.context == &n);
    CHECK(entry.fid == &region->fid || SOCKETS("names the domain"));
    keep(&region->fid);
    meet();
    char got[8];
    POST(fi_read(n.ep, got, 8, NULL, n.peer, 0, 1, NULL));
    drain(n.tx, 1);
    CHECK(has_pattern(got, 8, 1));
    meet();
    close_now(&n.ep->fid);
    close_now(&region->fid);
    close_now(&n.tx->fid);
    close_now(&n.rx->fid);
    close_now(&n.av->fid);
    close_now(&n.domain->fid);
    OK(fi_close(&eq->fid));
}

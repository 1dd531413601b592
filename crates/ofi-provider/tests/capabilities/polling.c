// Poll sets, from fi_poll(3).
#include "node.h"

static struct fid_poll *open_set(struct node *n) {
    struct fid_poll *set;
    OK(fi_poll_open(n->domain, &(struct fi_poll_attr){0}, &set));
    return set;
}

// Polls, and makes no other call, until the set names `fid`.
static void await_news(struct fid_poll *set, struct fid *fid) {
    for (void *named = NULL; named != fid->context; usleep(50))
        CHECK(fi_poll(set, &named, 1) >= 0);
}

TEST(a_poll_set_makes_progress_and_names_what_has_news,
     .tagwire_only = "it starves the members that a short array leaves out") {
    struct node n = DOMAIN(.caps = FI_MSG);
    struct fid_cntr *received;
    struct fi_cq_attr attr = {.format = FI_CQ_FORMAT_TAGGED};
    OK(fi_cq_open(n.domain, &attr, &n.tx, &n.tx));
    OK(fi_cq_open(n.domain, &attr, &n.rx, &n.rx));
    OK(fi_cntr_open(n.domain, &(struct fi_cntr_attr){0}, &received, &received));
    OK(fi_endpoint(n.domain, n.info, &n.ep, NULL));
    keep(&n.ep->fid);
    OK(fi_ep_bind(n.ep, &n.av->fid, 0));
    struct fid *members[] = {&n.tx->fid, &n.rx->fid, &received->fid};
    struct fid_poll *set = open_set(&n);
    EACH (member, members) {
        keep(*member);
        OK(fi_ep_bind(n.ep, *member, member == members ? FI_TRANSMIT : FI_RECV));
        OK(fi_poll_add(set, *member, 0));
    }
    n = join(n);
    void *named[3];
    // The second message brings the counter back to the value that the last poll saw.
    for (int round = 0; round < 2; round++) {
        OK(fi_cntr_set(received, 0));
        EQUAL(fi_poll(set, named, 3), 0);
        meet_idly();
        POST(fi_recv(n.ep, blank(4), 4, NULL, ANY, NULL));
        POST(fi_send(n.ep, "news", 4, NULL, n.peer, NULL));
        // A counter is named once, and a queue for as long as it has entries.
        await_news(set, &received->fid);
        await_news(set, &n.tx->fid);
        EQUAL(fi_poll(set, named, 3), 2);
        drain(n.tx, 1);
        EQUAL(fi_poll(set, named, 3), 1);
        CHECK(named[0] == &n.rx);
        drain(n.rx, 1);
        meet();
    }
    EACH (member, members)
        OK(fi_poll_del(set, *member, 0));
    OK(fi_close(&set->fid));
}

TEST(a_poll_set_holds_its_members_open, .alone = true, .tagwire_only = "it does not check this") {
    struct node n = DOMAIN(.caps = FI_MSG), other = DOMAIN(.caps = FI_MSG);
    struct fid_poll *set = open_set(&n);
    struct fid *members[] = {&open_cq(&n, FI_CQ_FORMAT_TAGGED, FI_WAIT_NONE)->fid,
                             &open_counter(&n, FI_WAIT_NONE)->fid};
    EACH (member, members) {
        OK(fi_poll_add(set, *member, 0));
        EQUAL(fi_close(*member), -FI_EBUSY);
        EQUAL(fi_close(&set->fid), -FI_EBUSY);
        OK(fi_poll_del(set, *member, 0));
        close_now(*member);
    }
    EQUAL(fi_poll_add(set, &n.av->fid, 0), -FI_EINVAL);
    EQUAL(fi_poll_add(set, &open_counter(&other, FI_WAIT_NONE)->fid, 0), -FI_EDOMAIN);
    EQUAL(fi_poll(set, NULL, 1), -FI_EINVAL);
    EQUAL(fi_poll_open(n.domain, &(struct fi_poll_attr){.flags = 1}, &set), -FI_EBADFLAGS);
    OK(fi_close(&set->fid));
}

// Misuse gets the code that the manual pages give, and harms nothing.
#include "node.h"

#define UNCHECKED "it does not check this"

TEST(objects_in_use_do_not_close) {
    struct node n = NODE(.caps = FI_MSG);
    struct fid_cntr *counter = bind_counter(&n, FI_SEND);
    n = join(n);
    EQUAL(fi_close(&n.tx->fid), -FI_EBUSY);
    EQUAL(fi_close(&counter->fid), -FI_EBUSY);
    EQUAL(fi_close(&n.av->fid), -FI_EBUSY);
    EQUAL(fi_close(&n.domain->fid), -FI_EBUSY);
    if (!SOCKETS("closes a fabric that is in use"))
        EQUAL(fi_close(&n.fabric->fid), -FI_EBUSY);
    greet(&n);
}

TEST(an_endpoint_transfers_nothing_before_it_is_enabled) {
    struct node n = NODE(.caps = FI_MSG | FI_TAGGED);
    char buffer[4] = {0};
    EQUAL(fi_recv(n.ep, buffer, 4, NULL, ANY, NULL), -FI_EOPBADSTATE);
    EQUAL(fi_tsend(n.ep, buffer, 4, NULL, 0, 0, NULL), -FI_EOPBADSTATE);
    n = join(n);
    greet(&n);
}

TEST(an_endpoint_needs_its_queues_and_addresses, .tagwire_only = UNCHECKED) {
    struct node n = DOMAIN(.caps = FI_MSG);
    n.tx = n.rx = open_cq(&n, FI_CQ_FORMAT_TAGGED, FI_WAIT_NONE);
    struct fid_ep *lost;
    OK(fi_endpoint(n.domain, n.info, &lost, NULL));
    OK(fi_ep_bind(lost, &n.tx->fid, FI_TRANSMIT | FI_RECV));
    EQUAL(fi_enable(lost), -FI_ENOAV);
    OK(fi_close(&lost->fid));

    struct fid_ep *deaf;
    OK(fi_endpoint(n.domain, n.info, &deaf, NULL));
    OK(fi_ep_bind(deaf, &n.av->fid, 0));
    OK(fi_ep_bind(deaf, &n.tx->fid, FI_TRANSMIT));
    EQUAL(fi_enable(deaf) ?: fi_recv(deaf, NULL, 0, NULL, ANY, NULL), -FI_ENOCQ);
    OK(fi_close(&deaf->fid));

    OK(fi_endpoint(n.domain, n.info, &n.ep, NULL));
    keep(&n.ep->fid);
    OK(fi_ep_bind(n.ep, &n.av->fid, 0));
    EQUAL(fi_enable(n.ep), -FI_ENOCQ);
    OK(fi_ep_bind(n.ep, &n.tx->fid, FI_TRANSMIT));
    n.rx = open_cq(&n, FI_CQ_FORMAT_TAGGED, FI_WAIT_NONE);
    EQUAL(fi_ep_bind(n.ep, &n.rx->fid, FI_TRANSMIT), -FI_EINVAL);
    OK(fi_ep_bind(n.ep, &n.rx->fid, FI_RECV));
    n = join(n);
    EQUAL(fi_ep_bind(n.ep, &open_counter(&n, FI_WAIT_NONE)->fid, FI_SEND), -FI_EOPBADSTATE);
    greet(&n);
}

TEST(an_endpoint_that_only_sends_needs_one_queue) {
    struct node n = DOMAIN(.caps = FI_MSG | (rank == 0 ? FI_SEND : FI_RECV));
    struct fid_cq *cq = open_cq(&n, FI_CQ_FORMAT_TAGGED, FI_WAIT_NONE);
    OK(fi_endpoint(n.domain, n.info, &n.ep, NULL));
    keep(&n.ep->fid);
    OK(fi_ep_bind(n.ep, &n.av->fid, 0));
    OK(fi_ep_bind(n.ep, &cq->fid, rank == 0 ? FI_TRANSMIT : FI_RECV));
    n = join(n);
    char got[4];
    POST(rank == 0 ? fi_send(n.ep, "down", 4, NULL, n.peer, got)
                   : fi_recv(n.ep, got, 4, NULL, ANY, got));
    DONE(cq, got, FI_MSG | (rank == 0 ? FI_SEND : FI_RECV));
}

TEST(objects_of_another_domain_cannot_be_bound) {
    struct node n = NODE(.caps = FI_MSG), other = DOMAIN(.caps = FI_MSG);
    struct fid_ep *ep;
    OK(fi_endpoint(other.domain, other.info, &ep, NULL));
    keep(&ep->fid);
    int results[] = {fi_ep_bind(ep, &n.av->fid, 0), fi_ep_bind(ep, &n.tx->fid, FI_TRANSMIT)};
    EACH (result, results)
        CHECK(*result == -FI_EDOMAIN || *result == -FI_EINVAL);
    n = join(n);
    greet(&n);
}

TEST(transfers_beyond_the_advertised_limits_are_refused, .tagwire_only = UNCHECKED) {
    struct node n = PAIR(.caps = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC);
    size_t len = n.info->tx_attr->inject_size + 1, count = n.info->tx_attr->iov_limit + 1;
    char *buffer = blank(len);
    ssize_t injects[] = {fi_inject(n.ep, buffer, len, n.peer),
                         fi_tsendmsg(n.ep, TAGGED(buffer, len, n.peer), FI_INJECT),
                         fi_inject_write(n.ep, buffer, len, n.peer, 0, 1)};
    EACH (result, injects)
        CHECK(*result == -FI_EMSGSIZE || *result == -FI_EINVAL);
    struct iovec *vector = (struct iovec *)blank(count * sizeof *vector);
    EQUAL(fi_sendv(n.ep, vector, NULL, count, n.peer, NULL), -FI_EINVAL);
    EQUAL(fi_recvv(n.ep, vector, NULL, n.info->rx_attr->iov_limit + 1, ANY, NULL), -FI_EINVAL);
    EQUAL(fi_atomic(n.ep, buffer, 1, NULL, n.peer, 0, 1, FI_FLOAT, FI_BOR, NULL), -FI_EOPNOTSUPP);
    EQUAL(fi_atomic(n.ep, buffer, 1, NULL, n.peer, 0, 1, 99, FI_SUM, NULL), -FI_EOPNOTSUPP);
    EMPTY(n.tx);
    greet(&n);
}

TEST(addresses_and_flags_that_mean_nothing_are_refused, .tagwire_only = UNCHECKED) {
    struct node n = PAIR(.caps = FI_MSG | FI_TAGGED | FI_DIRECTED_RECV | FI_TRIGGER);
    char buffer[4] = {0};
    fi_addr_t removed = insert(n.av, name_of(n.ep));
    OK(fi_av_remove(n.av, &removed, 1, 0));
    const fi_addr_t wrong[] = {removed, 1000, 1ull << 40};
    EACH (address, wrong) {
        EQUAL(fi_send(n.ep, buffer, 4, NULL, *address, NULL), -FI_EINVAL);
        EQUAL(fi_trecv(n.ep, buffer, 4, NULL, *address, 0, 0, NULL), -FI_EINVAL);
        CHECK(fi_av_lookup(n.av, *address, buffer, &(size_t){4}) < 0);
    }
    EQUAL(fi_inject(n.ep, buffer, 4, ANY), -FI_EINVAL);
    EQUAL(fi_sendmsg(n.ep, MSG(buffer, 4, n.peer), FI_MULTICAST), -FI_EBADFLAGS);
    EQUAL(fi_sendmsg(n.ep, MSG(buffer, 4, n.peer), FI_COMMIT_COMPLETE), -FI_EBADFLAGS);
    EQUAL(fi_sendmsg(n.ep, MSG(buffer, 4, n.peer), FI_TRIGGER), -FI_EINVAL);
    struct fi_context unclaimed = {0};
    CHECK(fi_trecvmsg(n.ep, TAGGED(buffer, 4, ANY, .context = &unclaimed), FI_CLAIM) < 0);
    EMPTY(n.tx);
    EMPTY(n.rx);
    meet();
    greet(&n);
}

TEST(unknown_options_and_commands_are_refused, .alone = true) {
    struct node n = NODE(.caps = FI_MSG);
    size_t value = 0, len = sizeof value;
    EQUAL(fi_getopt(&n.ep->fid, FI_OPT_ENDPOINT, 999, &value, &len), -FI_ENOPROTOOPT);
    EQUAL(fi_setopt(&n.ep->fid, FI_OPT_ENDPOINT, 999, &value, len), -FI_ENOPROTOOPT);
    CHECK(fi_control(&n.ep->fid, 999, &value) < 0);
    EQUAL(fi_open_ops(&n.domain->fid, "no such interface", 0, &(void *){0}, NULL), -FI_ENOSYS);
    struct fid_cq *cq;
    struct fi_cq_attr unknown[] = {{.format = 99}, {.wait_obj = 99}};
    EACH (attr, unknown) {
        int result = fi_cq_open(n.domain, attr, &cq, NULL);
        CHECK(result == -FI_ENOSYS || result == -FI_EINVAL);
    }
}

TEST(calls_that_tagwire_lacks_are_not_implemented, .alone = true, .tagwire_only = "it has them") {
    struct node n = NODE(.caps = FI_MSG);
    OK(fi_enable(n.ep));
    struct name name = name_of(n.ep);
    EQUAL(fi_passive_ep(n.fabric, n.info, &(struct fid_pep *){0}, NULL), -FI_ENOSYS);
    EQUAL(fi_connect(n.ep, name.bytes, NULL, 0), -FI_ENOSYS);
    EQUAL(fi_accept(n.ep, NULL, 0), -FI_ENOSYS);
    EQUAL(fi_shutdown(n.ep, 0), -FI_ENOSYS);
    EQUAL(fi_join(n.ep, name.bytes, 0, &(struct fid_mc *){0}, NULL), -FI_ENOSYS);
    EQUAL(fi_srx_context(n.domain, n.info->rx_attr, &(struct fid_ep *){0}, NULL), -FI_ENOSYS);
    EQUAL(fi_wait_open(n.fabric, &(struct fi_wait_attr){0}, &(struct fid_wait *){0}), -FI_ENOSYS);
    EQUAL(fi_av_open(n.domain, &(struct fi_av_attr){.name = "shared"}, &(struct fid_av *){0}, NULL),
          -FI_ENOSYS);
}

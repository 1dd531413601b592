// Scalable endpoints and shared contexts, from fi_endpoint(3).
#include "node.h"

enum { CONTEXTS = 3, CONTEXT_BITS = 2, KEY = 1 };

struct scalable {
    struct node node;
    struct context {
        struct fid_ep *tx, *rx;
        struct fid_cq *sent, *received;
        struct fid_cntr *sends, *receives;
        // The other rank's receive context of the same index.
        fi_addr_t peer;
    } contexts[CONTEXTS];
};

static struct scalable open_scalable(uint64_t caps, enum fi_av_type av_type) {
    struct fi_info *hints = hints_for(caps | FI_NAMED_RX_CTX);
    hints->ep_attr->tx_ctx_cnt = hints->ep_attr->rx_ctx_cnt = CONTEXTS;
    hints->domain_attr->threading = FI_THREAD_SAFE;
    struct scalable it = {
        .node = DOMAIN(.info = query(hints), .av_type = av_type, .rx_ctx_bits = CONTEXT_BITS)};
    struct node *n = &it.node;
    CHECK(n->info->domain_attr->max_ep_tx_ctx >= CONTEXTS);
    CHECK(n->info->domain_attr->max_ep_rx_ctx >= CONTEXTS);
    OK(fi_scalable_ep(n->domain, n->info, &n->ep, NULL));
    keep(&n->ep->fid);
    OK(fi_scalable_ep_bind(n->ep, &n->av->fid, 0));
    for (int i = 0; i < CONTEXTS; i++) {
        struct context *context = &it.contexts[i];
        context->sent = open_cq(n, FI_CQ_FORMAT_TAGGED, FI_WAIT_UNSPEC);
        context->received = open_cq(n, FI_CQ_FORMAT_TAGGED, FI_WAIT_UNSPEC);
        OK(fi_tx_context(n->ep, i, NULL, &context->tx, NULL));
        OK(fi_rx_context(n->ep, i, NULL, &context->rx, NULL));
        keep(&context->tx->fid);
        keep(&context->rx->fid);
        OK(fi_ep_bind(context->tx, &context->sent->fid, FI_TRANSMIT));
        OK(fi_ep_bind(context->rx, &context->received->fid, FI_RECV));
        context->sends = open_counter(n, FI_WAIT_UNSPEC);
        context->receives = open_counter(n, FI_WAIT_UNSPEC);
        OK(fi_ep_bind(context->tx, &context->sends->fid, FI_SEND));
        OK(fi_ep_bind(context->rx, &context->receives->fid, FI_RECV));
        OK(fi_enable(context->tx));
        OK(fi_enable(context->rx));
    }
    *n = join(*n);
    for (int i = 0; i < CONTEXTS; i++)
        it.contexts[i].peer = fi_rx_addr(n->peer, i, CONTEXT_BITS);
    return it;
}

TEST(every_transmit_context_reaches_every_receive_context) {
    const enum fi_av_type types[] = {FI_AV_TABLE, FI_AV_MAP};
    EACH (type, types) {
        struct scalable it = open_scalable(FI_TAGGED, *type);
        EACH (from, it.contexts) {
            char got[CONTEXTS];
            for (int i = 0; i < CONTEXTS; i++)
                POST(fi_trecv(it.contexts[i].rx, &got[i], 1, NULL, ANY, 0, 0, &got[i]));
            meet();
            for (int i = CONTEXTS - 1; i >= 0; i--) {
                POST(fi_tsend(from->tx, &"abc"[i], 1, NULL, it.contexts[i].peer, 0, from));
                DONE(from->sent, from, FI_TAGGED | FI_SEND);
                DONE(it.contexts[i].received, &got[i], FI_TAGGED | FI_RECV);
            }
            OK(memcmp(got, "abc", CONTEXTS));
        }
    }
}

TEST(all_contexts_of_a_peer_are_one_source) {
    struct scalable it = open_scalable(FI_TAGGED | FI_SOURCE | FI_DIRECTED_RECV, FI_AV_TABLE);
    struct context *into = &it.contexts[1];
    EACH (from, it.contexts) {
        char got[4];
        POST(fi_trecv(into->rx, got, 4, NULL, it.node.peer, 0, 0, got));
        POST(fi_tinject(from->tx, "same", 4, into->peer, 0));
        struct event event = next_event(into->received);
        OK(event.entry.err);
        EQUAL(event.source << CONTEXT_BITS, it.node.peer << CONTEXT_BITS);
    }
}

TEST(a_region_is_reached_through_every_context) {
    struct scalable it = open_scalable(FI_RMA, FI_AV_TABLE);
    expose(&it.node, pattern(64, 1), 64, FI_REMOTE_READ, KEY);
    meet();
    EACH (context, it.contexts) {
        char *got = blank(64);
        POST(fi_read(context->tx, got, 64, NULL, context->peer, 0, KEY, got));
        DONE(context->sent, got, FI_RMA | FI_READ);
        CHECK(has_pattern(got, 64, 1));
    }
}

static void *exchange(void *argument) {
    struct context *context = argument;
    struct fi_cq_tagged_entry entry;
    for (int round = 0, got; round < 30; round++) {
        POST(fi_recv(context->rx, &got, sizeof got, NULL, ANY, NULL));
        POST(fi_send(context->tx, &round, sizeof round, NULL, context->peer, NULL));
        EQUAL(TRY(fi_cq_sread(context->sent, &entry, 1, NULL, NO_TIMEOUT)), 1);
        EQUAL(TRY(fi_cq_sread(context->received, &entry, 1, NULL, NO_TIMEOUT)), 1);
        EQUAL(got, round);
    }
    return NULL;
}

TEST(each_context_can_have_a_thread) {
    struct scalable it = open_scalable(FI_MSG, FI_AV_TABLE);
    pthread_t threads[CONTEXTS];
    for (int i = 0; i < CONTEXTS; i++)
        OK(pthread_create(&threads[i], NULL, exchange, &it.contexts[i]));
    EACH (thread, threads)
        OK(pthread_join(*thread, NULL));
}

TEST(a_scalable_endpoint_refuses_a_wrong_index_and_an_early_close) {
    struct scalable it = open_scalable(FI_MSG, FI_AV_TABLE);
    struct fid_ep *context;
    EQUAL(fi_tx_context(it.node.ep, CONTEXTS, NULL, &context, NULL), -FI_EINVAL);
    EQUAL(fi_rx_context(it.node.ep, CONTEXTS, NULL, &context, NULL), -FI_EINVAL);
    EQUAL(fi_close(&it.node.ep->fid), -FI_EBUSY);
    exchange(&it.contexts[0]);
}

static void close_contexts(struct scalable *it) {
    EACH (context, it->contexts) {
        close_now(&context->tx->fid);
        close_now(&context->rx->fid);
    }
}

TEST(scalable_endpoints_close_with_injects_that_neither_receives,
     .tagwire_only = "it has no budget") {
    setenv("TAGWIRE_BUDGET", "0", true);
    struct scalable it = open_scalable(FI_MSG, FI_AV_TABLE);
    EACH (context, it.contexts)
        POST(fi_inject(context->tx, blank(1000), 1000, context->peer));
    meet();
    close_contexts(&it);
    close_now(&it.node.ep->fid);
}

TEST(injects_outlive_their_transmit_context, .tagwire_only = "it has no budget") {
    setenv("TAGWIRE_BUDGET", "0", true);
    struct scalable it = open_scalable(FI_MSG, FI_AV_TABLE);
    for (int i = 0; rank == 0 && i < CONTEXTS; i++)
        POST(fi_inject(it.contexts[i].tx, pattern(1000, i), 1000, it.contexts[i].peer));
    meet();
    if (rank == 0)
        close_contexts(&it);
    meet();
    if (rank == 0)
        close_now(&it.node.ep->fid);
    char *got = blank(1000);
    for (int i = 0; rank == 1 && i < CONTEXTS; i++) {
        POST(fi_recv(it.contexts[i].rx, got, 1000, NULL, ANY, NULL));
        drain(it.contexts[i].received, 1);
        CHECK(has_pattern(got, 1000, i));
    }
}

TEST(a_shared_transmit_context_works_if_it_is_advertised) {
    struct fi_info *info = query(hints_for(FI_MSG));
    bool advertised = info->domain_attr->max_ep_stx_ctx > 0;
    if (advertised)
        info->ep_attr->tx_ctx_cnt = FI_SHARED_CONTEXT;
    struct node n = NODE(.info = info);
    struct fid_stx *shared;
    EQUAL(fi_stx_context(n.domain, info->tx_attr, &shared, NULL), advertised ? 0 : -FI_ENOSYS);
    if (advertised) {
        keep(&shared->fid);
        OK(fi_ep_bind(n.ep, &shared->fid, 0));
    }
    n = join(n);
    greet(&n);
}

TEST(each_context_has_its_own_counter_and_cancels_its_own_receive) {
    struct scalable it = open_scalable(FI_MSG, FI_AV_TABLE);
    struct context *first = &it.contexts[0], *second = &it.contexts[1];
    char got[4];
    POST(fi_recv(first->rx, got, 4, NULL, ANY, got));
    POST(fi_recv(second->rx, got, 4, NULL, ANY, got));
    OK(fi_cancel(&first->rx->fid, got));
    FAILED(first->received, got, FI_ECANCELED);
    POST(fi_inject(first->tx, "once", 4, second->peer));
    DONE(second->received, got, FI_MSG | FI_RECV);
    OK(fi_cntr_wait(first->sends, 1, NO_TIMEOUT));
    OK(fi_cntr_wait(second->receives, 1, NO_TIMEOUT));
    CHECK(fi_cntr_read(second->sends) == 0 && fi_cntr_read(first->receives) == 0);
    EMPTY(first->sent);
}

TEST(a_dead_peer_fails_the_operations_of_each_context, .fatal = true,
     .tagwire_only = "it does not fail the operations of a dead peer") {
    struct scalable it = open_scalable(FI_MSG | FI_DIRECTED_RECV, FI_AV_TABLE);
    exchange(&it.contexts[1]);
    crash_rank_1();
    EACH (context, it.contexts) {
        POST(fi_recv(context->rx, NULL, 0, NULL, context->peer, context));
        FAILED(context->received, context, ANY_ERROR);
        POST(fi_sendmsg(context->tx, MSG("gone", 4, context->peer, .context = context),
                        FI_TRANSMIT_COMPLETE));
        FAILED(context->sent, context, ANY_ERROR);
        CHECK(fi_cntr_readerr(context->sends) == 1 && fi_cntr_readerr(context->receives) == 1);
    }
}

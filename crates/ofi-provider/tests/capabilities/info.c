// What fi_getinfo(3) answers.
#include <dlfcn.h>

#include <rdma/providers/fi_prov.h>

#include "node.h"

#define PRIMARY (FI_MSG | FI_RMA | FI_TAGGED | FI_ATOMIC | FI_NAMED_RX_CTX | FI_DIRECTED_RECV)
#define MODIFIERS (FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE)
#define SECONDARY                                                                                  \
    (FI_MULTI_RECV | FI_SOURCE | FI_RMA_EVENT | FI_TRIGGER | FI_FENCE | FI_LOCAL_COMM |            \
     FI_REMOTE_COMM)

// A query for FI_MSG with one change finds nothing.
#define NO_DATA(change)                                                                            \
    do {                                                                                           \
        struct fi_info *hints = hints_for(FI_MSG), *info = hints;                                  \
        hints->change;                                                                             \
        equal(__FILE__, __LINE__, #change, fi_getinfo(API, NULL, NULL, 0, hints, &info),           \
              -FI_ENODATA);                                                                        \
        CHECK(!info);                                                                              \
        fi_freeinfo(hints);                                                                        \
    } while (0)

TEST(exactly_the_tested_capabilities_are_advertised, .alone = true,
     .tagwire_only = "it has others") {
    struct fi_info *list;
    OK(fi_getinfo(fi_version(), NULL, NULL, 0, NULL, &list));
    for (struct fi_info *info = list; info; info = info->next) {
        OK(strcmp(info->fabric_attr->prov_name, provider));
        EQUAL(info->ep_attr->type, FI_EP_RDM);
        EQUAL(info->caps, PRIMARY | MODIFIERS | SECONDARY);
        EQUAL(info->tx_attr->caps | info->rx_attr->caps | info->domain_attr->caps, info->caps);
        EQUAL(info->mode | info->tx_attr->mode | info->rx_attr->mode, 0);
    }
    fi_freeinfo(list);
}

TEST(only_the_primary_capabilities_asked_for_are_given, .alone = true) {
    const uint64_t asked[] = {FI_MSG, FI_TAGGED | FI_DIRECTED_RECV, FI_RMA, FI_ATOMIC, PRIMARY};
    EACH (caps, asked)
        EQUAL(query(hints_for(*caps))->caps & PRIMARY, *caps);
    EQUAL(query(hints_for(FI_MSG))->caps & (FI_SEND | FI_RECV), FI_SEND | FI_RECV);
    EQUAL(query(hints_for(FI_MSG | FI_SEND))->caps & (FI_SEND | FI_RECV), FI_SEND);
    EQUAL(query(hints_for(PRIMARY | SECONDARY))->caps & SECONDARY, SECONDARY);
}

TEST(hints_are_met_or_exceeded, .alone = true) {
    struct fi_info *hints = hints_for(FI_TAGGED);
    hints->mode = FI_CONTEXT | FI_CONTEXT2;
    hints->tx_attr->inject_size = 64;
    hints->tx_attr->size = hints->rx_attr->size = 100;
    hints->tx_attr->op_flags = FI_COMPLETION | FI_DELIVERY_COMPLETE;
    hints->ep_attr->max_msg_size = 1 << 30;
    hints->domain_attr->cq_data_size = 4;
    hints->domain_attr->av_type = FI_AV_MAP;
    hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
    hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
    struct fi_info *info = fi_dupinfo(query(hints));
    CHECK(info->tx_attr->inject_size >= 64 && info->ep_attr->max_msg_size >= 1 << 30);
    CHECK(info->tx_attr->size >= 100 && info->rx_attr->size >= 100);
    CHECK(info->tx_attr->op_flags & FI_COMPLETION &&
          info->tx_attr->op_flags & FI_DELIVERY_COMPLETE);
    CHECK(info->domain_attr->cq_data_size >= 4 && info->domain_attr->av_type == FI_AV_MAP);
    EQUAL(info->domain_attr->resource_mgmt, FI_RM_ENABLED);
    // An answer is itself a query that can be met.
    fi_freeinfo(query(info));
}

TEST(hints_that_cannot_be_met_give_no_data, .alone = true) {
    struct fi_info *best = query(hints_for(FI_MSG));
    NO_DATA(caps |= FI_MULTICAST);
    NO_DATA(addr_format = FI_ADDR_PSMX2);
    NO_DATA(ep_attr->protocol = FI_PROTO_IWARP);
    NO_DATA(tx_attr->inject_size = best->tx_attr->inject_size + 1);
    NO_DATA(tx_attr->iov_limit = best->tx_attr->iov_limit + 1);
    NO_DATA(rx_attr->iov_limit = best->rx_attr->iov_limit + 1);
    NO_DATA(ep_attr->tx_ctx_cnt = 1 << 20);
    NO_DATA(domain_attr->cq_data_size = 9);
    if (!SOCKETS("takes any name")) {
        NO_DATA(domain_attr->name = strdup("no such domain"));
        NO_DATA(fabric_attr->name = strdup("no such fabric"));
    }
}

TEST(features_that_tagwire_lacks_give_no_data, .alone = true, .tagwire_only = "it has them") {
    NO_DATA(ep_attr->type = FI_EP_MSG);
    NO_DATA(ep_attr->type = FI_EP_DGRAM);
    NO_DATA(caps |= FI_HMEM);
    NO_DATA(caps |= FI_COLLECTIVE);
    NO_DATA(caps |= FI_SHARED_AV);
    NO_DATA(caps |= FI_RMA | FI_RMA_PMEM);
    NO_DATA(ep_attr->rx_ctx_cnt = FI_SHARED_CONTEXT);
    NO_DATA(tx_attr->op_flags = FI_COMMIT_COMPLETE);
}

TEST(automatic_progress_is_real_if_it_is_granted) {
    struct fi_info *info, *hints = hints_for(FI_MSG | FI_RMA);
    hints->domain_attr->data_progress = FI_PROGRESS_AUTO;
    int result = fi_getinfo(API, NULL, NULL, 0, hints, &info);
    CHECK(result == 0 || result == -FI_ENODATA);
    struct node n = PAIR(.caps = FI_MSG | FI_RMA, .info = result == 0 ? info : NULL);
    expose(&n, pattern(8, 1), 8, FI_REMOTE_READ, 1);
    greet(&n);
    if (rank == 0 && n.info->domain_attr->data_progress == FI_PROGRESS_AUTO) {
        POST(fi_read(n.ep, blank(8), 8, NULL, n.peer, 0, 1, NULL));
        drain(n.tx, 1);
    }
    CHECK(result != 0 || info->domain_attr->data_progress == FI_PROGRESS_AUTO);
    meet_idly();
}

TEST(a_caller_of_an_early_version_is_served) {
    struct fi_info *info, *hints = hints_for(FI_MSG | FI_RMA);
    hints->domain_attr->mr_mode = FI_MR_SCALABLE;
    OK(fi_getinfo(FI_VERSION(1, 4), NULL, NULL, 0, hints, &info));
    EQUAL(info->domain_attr->mr_mode, FI_MR_SCALABLE);
    struct node n = PAIR(.info = info);
    greet(&n);
}

TEST(every_later_release_of_libfabric_2_is_served, .alone = true,
     .tagwire_only = "it is part of its libfabric") {
    char *path;
    CHECK(asprintf(&path, "%s/libtagwire-fi.so", getenv("FI_PROVIDER_PATH")) > 0);
    void *library = dlopen(path, RTLD_NOW);
    CHECK(library);
    struct fi_provider *(*entry)(void) = dlsym(library, "fi_prov_ini");
    // The library skips a provider whose version is below the one that is asked for.
    uint32_t last = FI_VERSION(2, 0xffff);
    EQUAL(entry()->fi_version, last);
    struct fi_info *info;
    OK(entry()->getinfo(last, NULL, NULL, 0, NULL, &info));
    fi_freeinfo(info);
}

TEST(an_answer_has_a_source_as_long_as_a_name) {
    struct node n = PAIR(.caps = FI_MSG);
    CHECK(n.info->src_addr);
    EQUAL(n.info->src_addrlen, name_of(n.ep).len);
    // It serves any number of endpoints, and as a hint.
    struct node second = PAIR(.info = query(fi_dupinfo(n.info)));
    greet(&n);
    greet(&second);
}

TEST(a_type_of_address_vector_is_given_only_if_asked_for, .alone = true) {
    const enum fi_av_type types[] = {FI_AV_UNSPEC, FI_AV_MAP, FI_AV_TABLE};
    EACH (type, types) {
        struct fi_info *hints = hints_for(FI_MSG);
        hints->domain_attr->av_type = *type;
        EQUAL(query(hints)->domain_attr->av_type, *type);
    }
}

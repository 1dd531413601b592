#include "node.h"

// The flags that say what completed. Providers differ in which of a call's other flags they echo.
#define TELLING_FLAGS                                                                              \
    (FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_SEND | FI_RECV | FI_READ | FI_WRITE |            \
     FI_REMOTE_READ | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA | FI_MULTI_RECV)

// Each thread looks after what it opened.
static _Thread_local struct fid *kept[128];
static _Thread_local size_t kept_count;

void keep(struct fid *fid) {
    CHECK(kept_count < COUNT(kept));
    kept[kept_count++] = fid;
}

void close_now(struct fid *fid) {
    EACH (slot, kept)
        if (*slot == fid)
            *slot = NULL;
    OK(fi_close(fid));
}

static bool is_endpoint(const struct fid *fid) {
    return fid->fclass == FI_CLASS_EP || fid->fclass == FI_CLASS_SEP ||
           fid->fclass == FI_CLASS_TX_CTX || fid->fclass == FI_CLASS_RX_CTX;
}

void close_all(void) {
    for (size_t index = kept_count; index--;)
        if (kept[index] && is_endpoint(kept[index]))
            close_now(kept[index]);
    for (; kept_count; kept_count--)
        if (kept[kept_count - 1])
            close_now(kept[kept_count - 1]);
}

void progress(void) {
    for (size_t index = 0; index < kept_count; index++)
        if (kept[index] && kept[index]->fclass == FI_CLASS_CQ)
            fi_cq_read(container_of(kept[index], struct fid_cq, fid), NULL, 0);
}

void linger(void) {
    for (int round = 0; round < 20; round++) {
        progress();
        usleep(500);
    }
}

struct fi_info *hints_for(uint64_t caps) {
    struct fi_info *hints = fi_allocinfo();
    hints->caps = caps;
    hints->ep_attr->type = FI_EP_RDM;
    hints->fabric_attr->prov_name = strdup(provider);
    return hints;
}

struct fi_info *query(struct fi_info *hints) {
    struct fi_info *info;
    OK(fi_getinfo(API, NULL, NULL, 0, hints, &info));
    fi_freeinfo(hints);
    return info;
}

struct node open_domain(struct options options) {
    struct node node = {.info = options.info};
    if (!node.info) {
        struct fi_info *hints = hints_for(options.caps);
        hints->domain_attr->threading = options.threading;
        hints->domain_attr->av_type = options.av_type;
        hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
        node.info = query(hints);
    }
    OK(strcmp(node.info->fabric_attr->prov_name, provider));
    OK(fi_fabric(node.info->fabric_attr, &node.fabric, NULL));
    keep(&node.fabric->fid);
    OK(fi_domain(node.fabric, node.info, &node.domain, NULL));
    keep(&node.domain->fid);
    struct fi_av_attr av = {.type = options.av_type ?: FI_AV_TABLE,
                            .rx_ctx_bits = options.rx_ctx_bits};
    OK(fi_av_open(node.domain, &av, &node.av, NULL));
    keep(&node.av->fid);
    return node;
}

struct node open_node(struct options options) {
    struct node node = open_domain(options);
    node.tx = open_cq(&node, options.format ?: FI_CQ_FORMAT_TAGGED, options.wait);
    node.rx = open_cq(&node, options.format ?: FI_CQ_FORMAT_TAGGED, options.wait);
    OK(fi_endpoint(node.domain, node.info, &node.ep, NULL));
    keep(&node.ep->fid);
    OK(fi_ep_bind(node.ep, &node.av->fid, 0));
    OK(fi_ep_bind(node.ep, &node.tx->fid, FI_TRANSMIT | options.bind));
    OK(fi_ep_bind(node.ep, &node.rx->fid, FI_RECV | options.bind));
    return node;
}

struct node join(struct node node) {
    OK(fi_enable(node.ep));
    node.peer = insert(node.av, swap_names(node.ep));
    meet_idly();
    return node;
}

struct fid_cq *open_cq(struct node *node, enum fi_cq_format format, enum fi_wait_obj wait) {
    struct fid_cq *cq;
    struct fi_cq_attr attr = {.size = 1024, .format = format, .wait_obj = wait};
    OK(fi_cq_open(node->domain, &attr, &cq, NULL));
    keep(&cq->fid);
    return cq;
}

struct fid_cntr *open_counter(struct node *node, enum fi_wait_obj wait) {
    struct fid_cntr *counter;
    struct fi_cntr_attr attr = {.events = FI_CNTR_EVENTS_COMP, .wait_obj = wait};
    OK(fi_cntr_open(node->domain, &attr, &counter, NULL));
    keep(&counter->fid);
    return counter;
}

struct fid_cntr *bind_counter(struct node *node, uint64_t flags) {
    struct fid_cntr *counter = open_counter(node, FI_WAIT_UNSPEC);
    OK(fi_ep_bind(node->ep, &counter->fid, flags));
    return counter;
}

struct fid_mr *expose(struct node *node, void *memory, size_t len, uint64_t access, uint64_t key) {
    struct fid_mr *region;
    OK(fi_mr_reg(node->domain, memory, len, access, 0, key, 0, &region, NULL));
    keep(&region->fid);
    EQUAL(fi_mr_key(region), key);
    return region;
}

struct name name_of(struct fid_ep *ep) {
    struct name name = {.len = sizeof name.bytes};
    OK(fi_getname(&ep->fid, name.bytes, &name.len));
    return name;
}

struct name swap_names(struct fid_ep *ep) {
    struct name name = name_of(ep);
    tell(&name, sizeof name);
    hear(&name, sizeof name);
    return name;
}

fi_addr_t insert(struct fid_av *av, struct name name) {
    fi_addr_t address;
    EQUAL(fi_av_insert(av, name.bytes, 1, &address, 0, NULL), 1);
    return address;
}

struct event next_event(struct fid_cq *cq) {
    // An error entry begins as a tagged one does.
    struct event event = {.source = FI_ADDR_NOTAVAIL};
    ssize_t result;
    for (int round = 0; (result = fi_cq_readfrom(cq, &event.entry, 1, &event.source)) == -FI_EAGAIN;
         round++) {
        progress();
        if (round > 20)
            usleep(50);
    }
    if (result == -FI_EAVAIL) {
        result = fi_cq_readerr(cq, &event.entry, 0);
        CHECK(event.entry.err > 0);
    }
    EQUAL(result, 1);
    return event;
}

struct fi_cq_err_entry expect(const char *file, int line, struct fid_cq *cq, void *context,
                              uint64_t flags, int error) {
    struct fi_cq_err_entry entry = next_event(cq).entry;
    if (error != ANY_ERROR || entry.err == 0)
        equal(file, line, "the error", -entry.err, -error);
    equal(file, line, "the context", (intptr_t)entry.op_context, (intptr_t)context);
    if (SOCKETS("adds FI_MSG to FI_TAGGED") && flags & FI_TAGGED)
        entry.flags &= ~FI_MSG;
    if (SOCKETS("calls an atomic that fetches and modifies a write") && flags & FI_ATOMIC)
        flags = FI_ATOMIC | (entry.flags & (FI_READ | FI_WRITE));
    if (!error)
        equal(file, line, "the flags", entry.flags & TELLING_FLAGS, flags);
    return entry;
}

void drain(struct fid_cq *cq, size_t count) {
    while (count--)
        OK(-next_event(cq).entry.err);
}

void greet(struct node *node) {
    char *got = blank(8);
    POST(fi_recvmsg(node->ep, MSG(got, 8, ANY, .context = got), FI_COMPLETION));
    POST(
        fi_sendmsg(node->ep, MSG(pattern(8, rank), 8, node->peer, .context = node), FI_COMPLETION));
    DONE(node->tx, node, FI_MSG | FI_SEND);
    DONE(node->rx, got, FI_MSG | FI_RECV);
    CHECK(has_pattern(got, 8, !rank));
    meet();
}

char *blank(size_t len) {
    char *bytes = calloc(len + 1, 1);
    CHECK(bytes);
    return bytes;
}

// Never zero, and without a short period.
static char pattern_at(size_t index, unsigned seed) {
    return (uint32_t)((index + 7919 * seed + 1) * 2654435761u) >> 24 | 1;
}

char *pattern(size_t len, unsigned seed) {
    char *bytes = blank(len);
    for (size_t index = 0; index < len; index++)
        bytes[index] = pattern_at(index, seed);
    return bytes;
}

bool has_pattern(const void *bytes, size_t len, unsigned seed) {
    for (size_t index = 0; index < len; index++)
        if (((const char *)bytes)[index] != pattern_at(index, seed))
            return false;
    return true;
}

bool is_blank(const void *bytes, size_t len) {
    for (size_t index = 0; index < len; index++)
        if (((const char *)bytes)[index])
            return false;
    return true;
}

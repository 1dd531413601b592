// Opens libfabric's objects and reads their completions. Whatever a test leaves open is closed
// after it, and must close without an error.
#pragma once

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <rdma/fabric.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>
#include <rdma/fi_trigger.h>

#include "runner.h"

#define API FI_VERSION(1, 17)
// Long enough for any provider to leave its eager path.
#define LONG ((size_t)(1 << 20) + 13)
#define ANY FI_ADDR_UNSPEC
#define NO_TIMEOUT (-1)

// Zero means the default.
struct options {
    uint64_t caps;
    // In place of a query for `caps`.
    struct fi_info *info;
    enum fi_threading threading;
    // Default: FI_CQ_FORMAT_TAGGED.
    enum fi_cq_format format;
    enum fi_wait_obj wait;
    // Default: FI_AV_TABLE.
    enum fi_av_type av_type;
    int rx_ctx_bits;
    // Added to the flags that bind both queues.
    uint64_t bind;
};

struct node {
    struct fi_info *info;
    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_av *av;
    struct fid_cq *tx, *rx;
    struct fid_ep *ep;
    fi_addr_t peer;
};

struct name {
    char bytes[256];
    size_t len;
};

// Each goes a step further: to the address vector; to a bound endpoint; to one that is enabled and
// knows the other rank's.
#define DOMAIN(...) open_domain((struct options){__VA_ARGS__})
#define NODE(...) open_node((struct options){__VA_ARGS__})
#define PAIR(...) join(NODE(__VA_ARGS__))
struct node open_domain(struct options options);
struct node open_node(struct options options);
struct node join(struct node node);

struct fi_info *hints_for(uint64_t caps);
// The best answer to `hints`, which it frees.
struct fi_info *query(struct fi_info *hints);
struct fid_cq *open_cq(struct node *node, enum fi_cq_format format, enum fi_wait_obj wait);
struct fid_cntr *open_counter(struct node *node, enum fi_wait_obj wait);
// A counter for the endpoint's operations of the kinds in `flags`.
struct fid_cntr *bind_counter(struct node *node, uint64_t flags);
struct fid_mr *expose(struct node *node, void *memory, size_t len, uint64_t access, uint64_t key);
struct name name_of(struct fid_ep *ep);
struct name swap_names(struct fid_ep *ep);
fi_addr_t insert(struct fid_av *av, struct name name);

void keep(struct fid *fid);
void close_now(struct fid *fid);
void close_all(void);
// Drives every open queue, and reads nothing.
void progress(void);
// Drives progress for long enough that something which should not happen probably would.
void linger(void);

// Repeats a call while it says to try again.
#define TRY(call)                                                                                  \
    ({                                                                                             \
        ssize_t result;                                                                            \
        while ((result = (call)) == -FI_EAGAIN)                                                    \
            progress();                                                                            \
        result;                                                                                    \
    })
#define POST(call) equal(__FILE__, __LINE__, #call, TRY(call), 0)

// A success or an error from a queue in the tagged format.
struct event {
    struct fi_cq_err_entry entry;
    fi_addr_t source;
};

struct event next_event(struct fid_cq *cq);
// The next entry has this context, and is a success with exactly these flags, or this error.
#define DONE(cq, context, flags) expect(__FILE__, __LINE__, cq, context, flags, 0)
#define FAILED(cq, context, error) expect(__FILE__, __LINE__, cq, context, 0, error)
#define ANY_ERROR (-1)
struct fi_cq_err_entry expect(const char *file, int line, struct fid_cq *cq, void *context,
                              uint64_t flags, int error);
#define EMPTY(cq) (linger(), EQUAL(fi_cq_read(cq, &(struct fi_cq_tagged_entry){0}, 1), -FI_EAGAIN))
// Reads `count` successes, in any order.
void drain(struct fid_cq *cq, size_t count);
// Sends an untagged message each way.
void greet(struct node *node);

// Memory that lasts as long as the test: zeros, or a pattern that depends on `seed`.
char *blank(size_t len);
char *pattern(size_t len, unsigned seed);
bool has_pattern(const void *bytes, size_t len, unsigned seed);
bool is_blank(const void *bytes, size_t len);

// Descriptions of one buffer for the calls that take flags.
#define IOV(buffer, len) (&(struct iovec){buffer, len})
#define MSG(buffer, len, peer, ...)                                                                \
    (&(struct fi_msg){.msg_iov = IOV(buffer, len), .iov_count = 1, .addr = peer, __VA_ARGS__})
#define TAGGED(buffer, len, peer, ...)                                                             \
    (&(struct fi_msg_tagged){                                                                      \
        .msg_iov = IOV(buffer, len), .iov_count = 1, .addr = peer, __VA_ARGS__})
#define RMA(buffer, len, peer, offset, key, ...)                                                   \
    (&(struct fi_msg_rma){.msg_iov = IOV(buffer, len),                                             \
                          .iov_count = 1,                                                          \
                          .addr = peer,                                                            \
                          .rma_iov = &(struct fi_rma_iov){offset, len, key},                       \
                          .rma_iov_count = 1,                                                      \
                          __VA_ARGS__})

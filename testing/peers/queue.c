/* tagwire's raw calls and completion queue, through queue.rs. */
#include "driver.h"

struct side;
struct side *tw_open(char *address, size_t *len);
void tw_insert(struct side *, const char *address, size_t len);
void tw_send(struct side *, const void *buf, size_t len, uint64_t tag);
void tw_recv(struct side *, void *buf, size_t len, uint64_t tag, uint64_t ignore);
void tw_wait(struct side *);
void tw_close(struct side *);

static struct side *side;

static void net_open(void) {
    char mine[1024], theirs[1024];
    size_t len = sizeof mine;
    side = tw_open(mine, &len);
    tw_insert(side, theirs, swap(mine, len, theirs, sizeof theirs));
}

static inline void net_send(const void *buf, size_t len, uint64_t tag) { tw_send(side, buf, len, tag); }
static inline void net_recv(void *buf, size_t len, uint64_t tag, uint64_t ignore) { tw_recv(side, buf, len, tag, ignore); }
static inline void net_wait(void) { tw_wait(side); }
static void net_close(void) { tw_close(side); }

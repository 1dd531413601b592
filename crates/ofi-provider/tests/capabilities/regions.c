// The modes of registration in fi_mr(3).
#include <sys/mman.h>

#include "node.h"

enum { KEY = 1 };

static struct fi_info *with_mode(int mr_mode) {
    struct fi_info *hints = hints_for(FI_MSG | FI_RMA | FI_ATOMIC);
    hints->domain_attr->mr_mode = mr_mode;
    return query(hints);
}

TEST(basic_registration_has_virtual_addresses_and_keys_of_the_provider) {
    struct node n = PAIR(.info = with_mode(FI_MR_BASIC));
    EQUAL(n.info->domain_attr->mr_mode, FI_MR_BASIC);
    char *memory[] = {blank(LONG), pattern(LONG, rank)}, *got = blank(LONG);
    struct {
        uint64_t start, key;
    } places[2];
    for (int i = 0; i < 2; i++) {
        struct fid_mr *region;
        OK(fi_mr_reg(n.domain, memory[i], LONG, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, 0, 0, &region,
                     NULL));
        keep(&region->fid);
        places[i].start = (uintptr_t)memory[i];
        places[i].key = fi_mr_key(region);
    }
    tell(places, sizeof places);
    hear(places, sizeof places);
    uint64_t start = places[0].start, key = places[0].key, five = 5;
    POST(fi_read(n.ep, got, LONG, NULL, n.peer, places[1].start, places[1].key, NULL));
    POST(fi_writemsg(n.ep, RMA(pattern(LONG - 8, 7), LONG - 8, n.peer, start + 8, key),
                     FI_DELIVERY_COMPLETE));
    POST(fi_atomic(n.ep, &five, 1, NULL, n.peer, start, key, FI_UINT64, FI_SUM, NULL));
    drain(n.tx, 3);
    const uint64_t outside[] = {0, start - 1, start + LONG - 7};
    EACH (address, outside) {
        if (SOCKETS("does not check the front of a region") && *address < start)
            continue;
        POST(fi_read(n.ep, blank(8), 8, NULL, n.peer, *address, key, &n));
        FAILED(n.tx, &n, ANY_ERROR);
    }
    greet(&n);
    CHECK(has_pattern(got, LONG, !rank) && has_pattern(memory[0] + 8, LONG - 8, 7));
    EQUAL(*(uint64_t *)memory[0], 5);
}

TEST(only_the_promise_to_keep_pages_is_taken_up, .alone = true, .tagwire_only = "it pins nothing") {
    int others = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_PROV_KEY | FI_MR_ENDPOINT;
    EQUAL(with_mode(others)->domain_attr->mr_mode, 0);
    EQUAL(with_mode(others | FI_MR_ALLOCATED)->domain_attr->mr_mode, FI_MR_ALLOCATED);
}

static char *map(void *at, size_t len) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | (at ? MAP_FIXED : 0);
    char *pages = mmap(at, len, PROT_READ | PROT_WRITE, flags, -1, 0);
    CHECK(pages != MAP_FAILED);
    return pages;
}

// Peers read and write the pages that back a region now.
static void replace_pages(int mr_mode) {
    const size_t len = 1 << 20;
    struct node n = PAIR(.info = with_mode(mr_mode));
    greet(&n);
    char *memory = map(NULL, 2 * len), *got = blank(len);
    struct fid_mr *region = expose(&n, memory, 2 * len, FI_REMOTE_READ | FI_REMOTE_WRITE, KEY);
    memcpy(map(memory, 2 * len), pattern(len, rank), len);
    if (mr_mode & FI_MR_ALLOCATED)
        OK(fi_mr_refresh(region, IOV(memory, 2 * len), 1, 0));
    meet();
    POST(fi_read(n.ep, got, len, NULL, n.peer, 0, KEY, NULL));
    POST(fi_writemsg(n.ep, RMA(pattern(len, 7), len, n.peer, len, KEY), FI_DELIVERY_COMPLETE));
    drain(n.tx, 2);
    meet();
    CHECK(has_pattern(got, len, !rank) && has_pattern(memory + len, len, 7));
}

TEST(a_region_follows_its_pages) {
    replace_pages(0);
}

TEST(an_allocated_region_follows_its_pages_after_a_refresh, .tagwire_only = "it has no refresh") {
    replace_pages(FI_MR_ALLOCATED);
}

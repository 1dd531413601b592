// fi_atomic(3): everything that the provider calls valid must give the manual's result.
#include <complex.h>

#include "node.h"

enum { KEY = 1, ELEMENTS = 4, WIDEST = 32 };
#define REMOTE (FI_REMOTE_READ | FI_REMOTE_WRITE)

#define TYPES(X)                                                                                   \
    X(FI_INT8, int8_t)                                                                             \
    X(FI_UINT8, uint8_t)                                                                           \
    X(FI_INT16, int16_t)                                                                           \
    X(FI_UINT16, uint16_t)                                                                         \
    X(FI_INT32, int32_t)                                                                           \
    X(FI_UINT32, uint32_t)                                                                         \
    X(FI_INT64, int64_t)                                                                           \
    X(FI_UINT64, uint64_t)                                                                         \
    X(FI_FLOAT, float)                                                                             \
    X(FI_DOUBLE, double)                                                                           \
    X(FI_FLOAT_COMPLEX, float complex)                                                             \
    X(FI_DOUBLE_COMPLEX, double complex)                                                           \
    X(FI_LONG_DOUBLE, long double)                                                                 \
    X(FI_LONG_DOUBLE_COMPLEX, long double complex)

typedef struct {
    _Alignas(16) char bytes[ELEMENTS * WIDEST];
} array;

static array pack(enum fi_datatype type, const int values[ELEMENTS]) {
    array packed = {0};
#define PACK(name, element)                                                                        \
    for (int i = 0; type == name && i < ELEMENTS; i++)                                             \
        ((element *)packed.bytes)[i] = values[i];
    TYPES(PACK)
    return packed;
}

// Compares values, because a long double has padding.
static bool holds(enum fi_datatype type, const array *packed, const int values[ELEMENTS]) {
    int same = 0;
#define COMPARE(name, element)                                                                     \
    for (int i = 0; type == name && i < ELEMENTS; i++)                                             \
        same += ((const element *)packed->bytes)[i] == (element)values[i];
    TYPES(COMPARE)
    return same == ELEMENTS;
}

static int outcome(enum fi_op op, int old, int operand, int compare) {
    // clang-format off
    switch (op) {
    case FI_MIN: return operand < old ? operand : old;
    case FI_MAX: return operand > old ? operand : old;
    case FI_SUM: return old + operand;
    case FI_PROD: return old * operand;
    case FI_LOR: return old || operand;
    case FI_LAND: return old && operand;
    case FI_BOR: return old | operand;
    case FI_BAND: return old & operand;
    case FI_LXOR: return !old != !operand;
    case FI_BXOR: return old ^ operand;
    case FI_ATOMIC_WRITE: return operand;
    case FI_CSWAP: return compare == old ? operand : old;
    case FI_CSWAP_NE: return compare != old ? operand : old;
    case FI_CSWAP_LE: return compare <= old ? operand : old;
    case FI_CSWAP_LT: return compare < old ? operand : old;
    case FI_CSWAP_GE: return compare >= old ? operand : old;
    case FI_CSWAP_GT: return compare > old ? operand : old;
    case FI_MSWAP: return (operand & compare) | (old & ~compare);
    default: return old;
    }
    // clang-format on
}

enum form { PLAIN, FETCHING, COMPARING };

static bool is_valid(struct node *n, enum form form, enum fi_datatype type, enum fi_op op) {
    size_t count = 0;
    int result = form == PLAIN      ? fi_atomicvalid(n->ep, type, op, &count)
                 : form == FETCHING ? fi_fetch_atomicvalid(n->ep, type, op, &count)
                                    : fi_compare_atomicvalid(n->ep, type, op, &count);
    CHECK(result != 0 || count >= ELEMENTS);
    return result == 0;
}

// The target's memory is an array for each case.
static const int OLD[] = {6, 0, 5, 9}, OPERANDS[] = {3, 7, 0, 12}, COMPARES[] = {6, 1, 4, 10};

static void apply(struct node *n, enum form form, enum fi_datatype type, enum fi_op op, size_t at) {
    array operands = pack(type, OPERANDS), compares = pack(type, COMPARES), fetched = {0};
    POST(form == PLAIN ? fi_atomic(n->ep, &operands, ELEMENTS, NULL, n->peer, at, KEY, type, op, n)
         : form == FETCHING ? fi_fetch_atomic(n->ep, &operands, ELEMENTS, NULL, &fetched, NULL,
                                              n->peer, at, KEY, type, op, n)
                            : fi_compare_atomic(n->ep, &operands, ELEMENTS, NULL, &compares, NULL,
                                                &fetched, NULL, n->peer, at, KEY, type, op, n));
    DONE(n->tx, n, FI_ATOMIC | (form == PLAIN ? FI_WRITE : FI_READ));
    if (form != PLAIN && !holds(type, &fetched, OLD))
        fail(__FILE__, __LINE__, "operation %d on type %d fetched a wrong value", op, type);
}

static void check_every_case(enum form form, enum fi_op first, enum fi_op last) {
    struct fi_info *hints = hints_for(FI_ATOMIC);
    hints->tx_attr->op_flags = FI_DELIVERY_COMPLETE;
    struct node n = PAIR(.info = query(hints));
    static array memory[FI_LONG_DOUBLE_COMPLEX + 1][FI_MSWAP + 1];
    expose(&n, memory, sizeof memory, REMOTE, KEY);
    enum step { FILL, APPLY, VERIFY };
    for (enum step step = FILL; step <= VERIFY; step++, meet()) {
        for (enum fi_datatype type = 0; type < COUNT(memory); type++) {
            for (enum fi_op op = first; op <= last; op++) {
                if (form == PLAIN && op == FI_ATOMIC_READ)
                    continue;
                if (!is_valid(&n, form, type, op)) {
                    CHECK(type > FI_UINT64);
                    continue;
                }
                int expected[ELEMENTS];
                for (int i = 0; i < ELEMENTS; i++)
                    expected[i] = outcome(op, OLD[i], OPERANDS[i], COMPARES[i]);
                if (step == FILL)
                    memory[type][op] = pack(type, OLD);
                else if (step == APPLY && rank == 0)
                    apply(&n, form, type, op, (char *)&memory[type][op] - (char *)memory);
                else if (step == VERIFY && rank == 1 && !holds(type, &memory[type][op], expected))
                    fail(__FILE__, __LINE__, "operation %d on type %d went wrong", op, type);
            }
        }
    }
}

TEST(every_valid_plain_atomic_works) {
    check_every_case(PLAIN, FI_MIN, FI_ATOMIC_WRITE);
}

TEST(every_valid_fetching_atomic_works) {
    check_every_case(FETCHING, FI_MIN, FI_ATOMIC_WRITE);
}

TEST(every_valid_comparing_atomic_works) {
    check_every_case(COMPARING, FI_CSWAP, FI_MSWAP);
}

TEST(atomics_that_mean_nothing_are_not_valid, .alone = true) {
    struct node n = NODE(.caps = FI_ATOMIC);
    size_t count;
    EQUAL(fi_atomicvalid(n.ep, FI_DOUBLE, FI_BXOR, &count), -FI_EOPNOTSUPP);
    CHECK(!is_valid(&n, PLAIN, FI_INT32, FI_CSWAP) &&
          !is_valid(&n, PLAIN, FI_INT32, FI_ATOMIC_READ));
    CHECK(!is_valid(&n, FETCHING, FI_FLOAT_COMPLEX, FI_MIN));
    CHECK(!is_valid(&n, COMPARING, FI_INT32, FI_SUM));
    struct fi_atomic_attr attr;
    OK(fi_query_atomic(n.domain, FI_INT16, FI_CSWAP, &attr, FI_COMPARE_ATOMIC));
    CHECK(attr.size == 2 && attr.count > 0);
    EQUAL(fi_query_atomic(n.domain, FI_FLOAT, FI_BOR, &attr, 0), -FI_EOPNOTSUPP);
}

TEST(atomics_take_vectors_injects_and_their_longest_array) {
    struct node n = PAIR(.caps = FI_ATOMIC | FI_FENCE);
    size_t most;
    OK(fi_fetch_atomicvalid(n.ep, FI_UINT32, FI_SUM, &most));
    most = most < LONG ? most : LONG;
    uint32_t *memory = (uint32_t *)blank(4 * most), *got = (uint32_t *)blank(4 * most);
    uint32_t *ones = (uint32_t *)blank(4 * most), parts[] = {10, 0, 20, 30}, injected = 5;
    for (size_t i = 0; i < most; i++)
        ones[i] = 1;
    expose(&n, memory, 4 * most, REMOTE, KEY);
    meet();
    POST(fi_inject_atomic(n.ep, &injected, 1, n.peer, 0, KEY, FI_UINT32, FI_SUM));
    injected = 0;
    struct fi_ioc from[] = {{parts, 1}, {parts + 2, 2}}, into[] = {{got, 2}, {got + 2, most - 2}};
    POST(fi_atomicv(n.ep, from, NULL, 2, n.peer, 0, KEY, FI_UINT32, FI_SUM, from));
    DONE(n.tx, from, FI_ATOMIC | FI_WRITE);
    struct fi_msg_atomic add = {.msg_iov = &(struct fi_ioc){ones, most},
                                .iov_count = 1,
                                .addr = n.peer,
                                .rma_iov = &(struct fi_rma_ioc){0, most, KEY},
                                .rma_iov_count = 1,
                                .datatype = FI_UINT32,
                                .op = FI_SUM,
                                .context = into};
    POST(fi_fetch_atomicmsg(n.ep, &add, into, NULL, 2, FI_FENCE));
    DONE(n.tx, into, FI_ATOMIC | FI_READ);
    CHECK(got[0] == 15 && got[1] == 20 && got[2] == 30 && got[most - 1] == 0);
    // A read has no operand.
    POST(fi_fetch_atomic(n.ep, NULL, 1, NULL, got, NULL, n.peer, 4 * (most - 1), KEY, FI_UINT32,
                         FI_ATOMIC_READ, got));
    DONE(n.tx, got, FI_ATOMIC | FI_READ);
    EQUAL(got[0], 1);
}

TEST(atomics_from_two_processes_lose_no_update) {
    enum { ROUNDS = 100 };
    struct node n = PAIR(.caps = FI_ATOMIC);
    static uint64_t total, one = 1, tickets[2][ROUNDS];
    expose(&n, &total, 8, REMOTE, KEY);
    fi_addr_t owner = rank == 0 ? insert(n.av, name_of(n.ep)) : n.peer;
    meet();
    EACH (ticket, tickets[0])
        POST(fi_fetch_atomic(n.ep, &one, 1, NULL, ticket, NULL, owner, 0, KEY, FI_UINT64, FI_SUM,
                             NULL));
    drain(n.tx, ROUNDS);
    meet();
    tell(tickets[0], sizeof tickets[0]);
    hear(tickets[1], sizeof tickets[1]);
    bool drawn[2 * ROUNDS] = {0};
    for (int i = 0; i < 2 * ROUNDS; i++) {
        uint64_t ticket = tickets[i % 2][i / 2];
        CHECK(ticket < COUNT(drawn) && !drawn[ticket]);
        drawn[ticket] = true;
    }
    EQUAL(total, rank == 0 ? 2 * ROUNDS : 0);
}

// Defines tests, and lets the two processes of one talk outside libfabric.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

struct test {
    const char *name;
    void (*body)(void);
    // Why the test does not apply to the sockets provider, if it does not.
    const char *tagwire_only;
    // It sends nothing, so it has one process.
    bool alone;
    // Rank 1 kills itself.
    bool fatal;
};

void add_test(struct test test);

// The body runs in both ranks. Fields of `struct test` may follow the name.
#define TEST(title, ...)                                                                           \
    static void title(void);                                                                       \
    __attribute__((constructor)) static void add_##title(void) {                                   \
        add_test((struct test){.name = #title, .body = title, __VA_ARGS__});                       \
    }                                                                                              \
    static void title(void)

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define EACH(item, array)                                                                          \
    for (typeof(*(array)) *item = (array); item < (array) + COUNT(array); item++)

#define CHECK(condition) ((condition) ? (void)0 : fail(__FILE__, __LINE__, "%s", #condition))
#define EQUAL(actual, expected) equal(__FILE__, __LINE__, #actual, actual, expected)
#define OK(call) EQUAL(call, 0)

_Noreturn void fail(const char *file, int line, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
void equal(const char *file, int line, const char *what, int64_t actual, int64_t expected);

// 0 or 1.
extern int rank;
extern const char *provider;
bool on_tagwire(void);
// True where the sockets provider departs from the manual in the way that `how` says.
#define SOCKETS(how) (strcmp(provider, "sockets") == 0)

void tell(const void *bytes, size_t len);
void hear(void *bytes, size_t len);
// A barrier that drives progress while it waits, and one that makes no libfabric call.
void meet(void);
void meet_idly(void);

// Returns once a thread of either rank has slept for a while without waking.
void await_sleep(pid_t thread);
// Ends rank 1 as a crash would. In rank 0 it returns once that has happened.
void crash_rank_1(void);
// A figure from /proc/THREAD/status.
long status_of(pid_t thread, const char *field);
double seconds(void);

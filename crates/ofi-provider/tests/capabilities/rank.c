// What a rank does outside libfabric: checks, talking to the other rank, and watching it.
#include <signal.h>
#include <stdarg.h>
#include <sys/socket.h>
#include <time.h>

#include "node.h"

int rank;
// A socket.
int other_rank;

void fail(const char *file, int line, const char *format, ...) {
    char text[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    fprintf(stderr, "rank %d, %s:%d: %s\n", rank, basename(file), line, text);
    _exit(1);
}

void equal(const char *file, int line, const char *what, int64_t actual, int64_t expected) {
    if (actual != expected)
        fail(file, line, "%s is %ld (%#lx%s%s), not %ld (%#lx)", what, actual, actual,
             actual < 0 ? ", " : "", actual < 0 ? fi_strerror(-actual) : "", expected, expected);
}

void tell(const void *bytes, size_t len) {
    EQUAL(send(other_rank, bytes, len, MSG_NOSIGNAL), len);
}

void hear(void *bytes, size_t len) {
    EQUAL(recv(other_rank, bytes, len, MSG_WAITALL), len);
}

void meet(void) {
    char token = 0;
    tell(&token, 1);
    do
        progress();
    while (poll(&(struct pollfd){other_rank, POLLIN, 0}, 1, 1) <= 0);
    hear(&token, 1);
}

void meet_idly(void) {
    char token = 0;
    tell(&token, 1);
    hear(&token, 1);
}

void crash_rank_1(void) {
    meet();
    if (rank == 1)
        raise(SIGKILL);
    OK(recv(other_rank, &(char){0}, 1, 0));
}

static const char *status_text(pid_t thread, const char *field, char text[static 4096]) {
    snprintf(text, 4096, "/proc/%d/status", thread);
    int file = open(text, O_RDONLY);
    ssize_t len = read(file, text, 4095);
    CHECK(len > 0);
    close(file);
    text[len] = 0;
    const char *found = strstr(text, field);
    CHECK(found);
    return found + strlen(field) + strlen(":\t");
}

long status_of(pid_t thread, const char *field) {
    char text[4096];
    return atol(status_text(thread, field, text));
}

// Unlike a share of the CPU, this means the same on a loaded machine.
void await_sleep(pid_t thread) {
    char text[4096];
    for (long before = -1;; usleep(50000)) {
        bool sleeps = *status_text(thread, "State", text) == 'S';
        long naps = status_of(thread, "voluntary_ctxt_switches");
        if (sleeps && naps == before)
            return;
        before = sleeps ? naps : -1;
    }
}

double seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
}

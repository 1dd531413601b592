// Runs each test in fresh processes, in a network namespace that has only loopback.
#include <net/if.h>
#include <sched.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "node.h"

// Most of a test is waiting.
#define AT_ONCE 4
#ifndef WATCHDOG_SECONDS
#define WATCHDOG_SECONDS 60
#endif

static struct test tests[256];
static size_t test_count;
const char *provider;
extern int other_rank;

void add_test(struct test test) {
    CHECK(test_count < COUNT(tests));
    tests[test_count++] = test;
}

bool on_tagwire(void) {
    return strcmp(provider, "tagwire") == 0;
}

static void isolate(void) {
    // That guest has no outside network, and a namespace would hide its adapters.
    if (getenv("SOFTROCE_VM"))
        return;
    if (unshare(CLONE_NEWNET) != 0) {
        perror("cannot make a network namespace; run as root or under `unshare --map-root-user`");
        exit(2);
    }
    int control = socket(AF_INET, SOCK_DGRAM, 0);
    struct ifreq loopback = {.ifr_name = "lo", .ifr_flags = IFF_UP};
    OK(ioctl(control, SIOCSIFFLAGS, &loopback));
    close(control);
}

static pid_t start_rank(const struct test *test, int index, int sockets[2], int output) {
    pid_t pid = fork();
    CHECK(pid >= 0);
    if (pid > 0)
        return pid;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    alarm(WATCHDOG_SECONDS);
    dup2(output, STDERR_FILENO);
    close(sockets[1 - index]);
    rank = index;
    other_rank = sockets[index];
    test->body();
    if (!test->alone && !test->fatal)
        meet();
    close_all();
    exit(0);
}

// Returns what went wrong first, if anything.
static const char *await_ranks(const struct test *test, pid_t pids[2]) {
    const char *fault = NULL;
    int status;
    for (pid_t pid; (pid = wait(&status)) > 0;) {
        int index = pid == pids[1], signal = WIFSIGNALED(status) ? WTERMSIG(status) : 0;
        pids[index] = 0;
        if (fault || status == 0 || (test->fatal && index == 1 && signal == SIGKILL))
            continue;
        fault = signal == SIGALRM ? "it hung" : signal ? strsignal(signal) : "a check failed";
        if (pids[1 - index])
            kill(pids[1 - index], SIGKILL);
    }
    return fault;
}

// Whether the lines that TAGWIRE_STATS prints show messages on the chosen transport.
static bool tagwire_carried(const char *output) {
    char wanted[64];
    snprintf(wanted, sizeof wanted, " %s sent ", getenv("TAGWIRE_TRANSPORTS"));
    for (const char *at = output; (at = strstr(at, wanted)); at++) {
        size_t sent, received;
        const char *format = "%zu messages %*u bytes, received %zu";
        if (sscanf(at + strlen(wanted), format, &sent, &received) == 2 && sent + received > 0)
            return true;
    }
    return false;
}

static bool passes(const struct test *test) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    isolate();
    int sockets[2], output = memfd_create("output", 0);
    OK(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets));
    OK(fcntl(output, F_SETFL, O_APPEND));
    pid_t pids[2] = {0};
    for (int index = 0; index < (test->alone ? 1 : 2); index++)
        pids[index] = start_rank(test, index, sockets, output);
    close(sockets[0]);
    close(sockets[1]);
    const char *fault = await_ranks(test, pids);

    static char text[1 << 16];
    ssize_t len = pread(output, text, sizeof text - 1, 0);
    CHECK(len >= 0);
    text[len] = 0;
    close(output);
    if (!fault && strstr(text, "panicked"))
        fault = "the provider panicked";
    if (!fault && on_tagwire() && !test->alone && !tagwire_carried(text))
        fault = "the chosen transport carried nothing";
    if (fault)
        printf("FAILED %s: %s\n%s\n", test->name, fault, text);
    return !fault;
}

static bool is_chosen(const struct test *test, char **words) {
    for (char **word = words; *word; word++)
        if (strstr(test->name, *word))
            return true;
    return !*words;
}

int main(int count, char **words) {
    if (count < 2 || words[1][0] == '-') {
        fputs("usage: capabilities PROVIDER[:TRANSPORT] [PART_OF_A_TEST_NAME...]\n", stderr);
        return 2;
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
    char *transport = strdup(words[1]);
    provider = strsep(&transport, ":");
    setenv("FI_PROVIDER", provider, true);
    setenv("TAGWIRE_TRANSPORTS", transport ? transport : "shm", true);
    setenv("TAGWIRE_STATS", "1", true);
    // Or the progress thread of the sockets provider spins after every call.
    setenv("FI_SOCKETS_PE_WAITTIME", "0", true);

    // Libfabric starts slowly, so the tests inherit one that has loaded its providers.
    struct fi_param *parameters;
    OK(fi_getparams(&parameters, &(int){0}));
    fi_freeparams(parameters);

    size_t passed = 0, failed = 0, left_out = 0, started = 0;
    int status;
    double start = seconds();
    for (struct test *test = tests; test < tests + test_count; test++) {
        if (!is_chosen(test, words + 2))
            continue;
        if (test->tagwire_only && !on_tagwire() && count == 2) {
            printf("left out %s: %s\n", test->name, test->tagwire_only);
            left_out++;
            continue;
        }
        if (++started > AT_ONCE && wait(&status) > 0)
            *(status == 0 ? &passed : &failed) += 1;
        pid_t supervisor = fork();
        CHECK(supervisor >= 0);
        if (supervisor == 0)
            _exit(!passes(test));
    }
    while (wait(&status) > 0)
        *(status == 0 ? &passed : &failed) += 1;
    printf("%s on libfabric %u.%u: %zu passed, %zu failed, %zu left out, in %.1f s\n", words[1],
           FI_MAJOR(fi_version()), FI_MINOR(fi_version()), passed, failed, left_out,
           seconds() - start);
    return failed > 0 || passed == 0;
}

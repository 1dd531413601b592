// An ordinary MPI program that checks what it receives: messages of many sizes around a ring,
// a probe, a synchronous send, collectives and a window.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#define LONGEST (4 << 20)
#define CHECK(condition)                                                                           \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fprintf(stderr, "line %d: %s does not hold\n", __LINE__, #condition);                  \
            MPI_Abort(MPI_COMM_WORLD, 1);                                                          \
        }                                                                                          \
    } while (0)

static int rank, size, next, previous;

static unsigned char pattern(int sender, int len, int index) {
    return (unsigned char)(sender + len + index % 251);
}

static void pass_messages_around(void) {
    static unsigned char out[LONGEST], in[LONGEST];
    for (int len = 0; len <= LONGEST; len = 3 * len + 1) {
        for (int index = 0; index < len; index++)
            out[index] = pattern(rank, len, index);
        MPI_Request request;
        MPI_Status status;
        int received;
        MPI_Issend(out, len, MPI_BYTE, next, 7, MPI_COMM_WORLD, &request);
        MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &status);
        MPI_Get_count(&status, MPI_BYTE, &received);
        CHECK(received == len && status.MPI_SOURCE == previous && status.MPI_TAG == 7);
        MPI_Recv(in, LONGEST, MPI_BYTE, previous, 7, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        for (int index = 0; index < len; index++)
            CHECK(in[index] == pattern(previous, len, index));
    }
}

static void reduce_and_broadcast(void) {
    int sum, secret = rank == 0 ? 42 : 0;
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    MPI_Bcast(&secret, 1, MPI_INT, 0, MPI_COMM_WORLD);
    CHECK(sum == size * (size - 1) / 2 && secret == 42);
}

static void use_a_window(void) {
    int exposed[3] = {-1, 0, rank}, one = 1, fetched = -1;
    MPI_Win window;
    MPI_Win_create(exposed, sizeof exposed, sizeof(int), MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_fence(0, window);
    MPI_Put(&rank, 1, MPI_INT, next, 0, 1, MPI_INT, window);
    MPI_Accumulate(&one, 1, MPI_INT, 0, 1, 1, MPI_INT, MPI_SUM, window);
    MPI_Get(&fetched, 1, MPI_INT, next, 2, 1, MPI_INT, window);
    MPI_Win_fence(0, window);
    CHECK(exposed[0] == previous && exposed[1] == (rank == 0 ? size : 0) && fetched == next);
    MPI_Win_free(&window);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    next = (rank + 1) % size;
    previous = (rank + size - 1) % size;
    pass_messages_around();
    reduce_and_broadcast();
    use_a_window();
    MPI_Finalize();
    puts("all checks hold");
    return EXIT_SUCCESS;
}

/* MPI's side of `cargo xtask bench allreduce`: crowd COUNT WARM_UP ROUNDS.
 * Prints the seconds that a round takes on the clock, and on the processors of all ranks. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static double seconds(clockid_t clock) {
    struct timespec t;
    clock_gettime(clock, &t);
    return t.tv_sec + t.tv_nsec * 1e-9;
}

int main(int argc, char **argv) {
    if (argc != 4) return 2;
    int count = atoi(argv[1]), warm_up = atoi(argv[2]), rounds = atoi(argv[3]), rank, size;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    float *data = malloc(count * sizeof *data), expected = 1;
    for (int i = 0; i < count; i++) data[i] = 1;

    double wall = 0, cpu = 0;
    for (int round = -warm_up; round < rounds; round++) {
        if (round == 0) {
            MPI_Barrier(MPI_COMM_WORLD);
            wall = seconds(CLOCK_MONOTONIC), cpu = seconds(CLOCK_PROCESS_CPUTIME_ID);
        }
        MPI_Allreduce(MPI_IN_PLACE, data, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
        expected *= size;
    }
    MPI_Barrier(MPI_COMM_WORLD);
    wall = seconds(CLOCK_MONOTONIC) - wall, cpu = seconds(CLOCK_PROCESS_CPUTIME_ID) - cpu;
    MPI_Allreduce(MPI_IN_PLACE, &cpu, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);

    for (int i = 0; i < count; i++)
        if (data[i] != expected) MPI_Abort(MPI_COMM_WORLD, 1);
    if (rank == 0) printf("%.9f %.9f\n", wall / rounds, cpu / rounds), fflush(stdout);
    return MPI_Finalize();
}

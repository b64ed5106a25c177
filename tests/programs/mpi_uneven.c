/* Rank r computes for (r + 1) * 100 ms, and all meet. ENDING is unset, "never" or "abort". */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "spin.h"

int main(int argc, char **argv) {
    int rank;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    const char *ending = getenv("ENDING") ? getenv("ENDING") : "";
    do {
        uint64_t start = now_ns();
        spin_us(100000 * (rank + 1));
        printf("computed %d %lu\n", rank, now_ns() - start);
        fflush(stdout);
        MPI_Barrier(MPI_COMM_WORLD);
        if (rank == 1 && !strcmp(ending, "abort")) MPI_Abort(MPI_COMM_WORLD, 3);
    } while (*ending);
    MPI_Finalize();
}

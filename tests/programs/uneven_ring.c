/* ring.c with work that can be halved: `mpirun -np 2 uneven_ring FUNCTION`. In each of 100 steps the ranks
   exchange a token, the last does 4 ms in compute beside the others' 3 ms in assist, and all reduce. Then the
   last does 100 ms in write_out, which only MPI_Finalize waits for.
   That takes 500 ms. Halving compute gives 400 ms, write_out 450, and assist gains nothing. */
#include <mpi.h>
#include <stdio.h>

#include "cpu_work.h"

REGION void compute(void) { WORK(4000); }
REGION void assist(void) { WORK(3000); }
REGION void write_out(void) { WORK(100000); }

int main(int argc, char **argv) {
    int rank, size;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (argc > 1) halved = argv[1];
    long token = rank, got, sum;
    uint64_t start = now_ns();
    for (int step = 0; step < 100; step++) {
        MPI_Sendrecv(&token, 1, MPI_LONG, (rank + 1) % size, 0, &got, 1, MPI_LONG, (rank + size - 1) % size, 0,
                     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        rank == size - 1 ? compute() : assist();
        MPI_Allreduce(&got, &sum, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
    }
    if (rank == size - 1) {
        write_out();
        printf("loop %.4f s\n", (now_ns() - start) / 1e9);
    }
    MPI_Finalize();
}

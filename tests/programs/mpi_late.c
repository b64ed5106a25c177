/* On two ranks. Rank 1 is 50 ms late for each of rank 0's large messages, in a different way each time. */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

#include "spin.h"

enum { LATE_US = 50000 };
static char buffer[1 << 20], other[1 << 20];

#define SEND(how, ...) how(buffer, sizeof buffer, MPI_CHAR, 1, 0, MPI_COMM_WORLD, ##__VA_ARGS__)
#define RECEIVE(how, last) how(other, sizeof other, MPI_CHAR, 0, 0, MPI_COMM_WORLD, last)
#define TIMED(name, call) (start = now_ns(), call, printf("%s %lu\n", name, now_ns() - start))

int main(int argc, char **argv) {
    int rank, index, done = 0;
    uint64_t start;
    MPI_Request request;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) {
        TIMED("MPI_Send", SEND(MPI_Send));
        SEND(MPI_Isend, &request);
        TIMED("MPI_Wait", MPI_Wait(&request, MPI_STATUS_IGNORE));
        SEND(MPI_Send_init, &request);
        MPI_Start(&request);
        TIMED("MPI_Waitany", MPI_Waitany(1, &request, &index, MPI_STATUS_IGNORE));
        MPI_Request_free(&request);
        usleep(LATE_US / 5); /* Until the receive is posted. */
        TIMED("MPI_Ssend", SEND(MPI_Ssend));
        SEND(MPI_Isend, &request); /* One that polls is never kept waiting. */
        while (!done) usleep(1000), MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    } else {
        for (int round = 0; round < 5; round++) {
            if (round == 3) RECEIVE(MPI_Irecv, &request);
            spin_us(LATE_US);
            round == 3 ? MPI_Wait(&request, MPI_STATUS_IGNORE) : RECEIVE(MPI_Recv, MPI_STATUS_IGNORE);
        }
    }
    MPI_Ireduce(&rank, &index, 1, MPI_INT, MPI_SUM, 1, MPI_COMM_WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Bcast(&index, 1, MPI_INT, 1, MPI_COMM_WORLD);
    MPI_Finalize();
}

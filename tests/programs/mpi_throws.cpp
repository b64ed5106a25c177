// An error handler that throws, as C++ bindings of MPI have.
#include <mpi.h>

static void fail(MPI_Comm *, int *, ...) { throw 1; }

__attribute__((noinline)) static void barrier_from_deeper() {
    volatile char space[4096] = {};
    MPI_Barrier(MPI_COMM_WORLD);
    space[1] = space[0];
}

int main() {
    MPI_Init(nullptr, nullptr);
    MPI_Errhandler handler;
    MPI_Comm_create_errhandler(fail, &handler);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler);
    for (int round = 0; round < 2; round++) {
        try {
            MPI_Send(nullptr, 0, MPI_INT, 99, 0, MPI_COMM_WORLD);
            return 1;
        } catch (int) {
        }
        barrier_from_deeper();
    }
    MPI_Finalize();
}

/* Every way to send and receive, on four ranks. Each message has as many bytes as its tag says. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <unistd.h>

enum { BYTES = 1000, MANY = 40, THREADS = 3, ROUNDS = 20 };
#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE

static char out[BYTES], in[MANY][BYTES], attached[10 * BYTES];
static int rank, next, previous;

static void receive(int slot, int tag, MPI_Request *request) {
    MPI_Irecv(in[slot], BYTES, MPI_BYTE, previous, tag, WORLD, request);
}

static void send(int tag) { MPI_Send(out, tag, MPI_BYTE, next, tag, WORLD); }

static void modes(void) {
    MPI_Request requests[12];
    MPI_Buffer_attach(attached, sizeof attached);
    for (int tag = 1; tag <= 8; tag++) receive(tag, tag, &requests[tag - 1]);
    MPI_Barrier(WORLD);
    send(1);
    MPI_Bsend(out, 2, MPI_BYTE, next, 2, WORLD);
    MPI_Ssend(out, 3, MPI_BYTE, next, 3, WORLD);
    MPI_Rsend(out, 4, MPI_BYTE, next, 4, WORLD);
    MPI_Isend(out, 5, MPI_BYTE, next, 5, WORLD, &requests[8]);
    MPI_Ibsend(out, 6, MPI_BYTE, next, 6, WORLD, &requests[9]);
    MPI_Issend(out, 7, MPI_BYTE, next, 7, WORLD, &requests[10]);
    MPI_Irsend(out, 8, MPI_BYTE, next, 8, WORLD, &requests[11]);
    MPI_Status statuses[12];
    MPI_Waitall(12, requests, statuses);
    MPI_Sendrecv_replace(in[0], 9, MPI_BYTE, next, 9, previous, 9, WORLD, IGNORE);
}

static void completions(void) {
    MPI_Request requests[MANY];
    MPI_Status statuses[MANY];
    for (int way = 0; way < 8; way++) {
        for (int n = 0; n < MANY; n++) receive(n, 10 + way, &requests[n]);
        for (int n = 0; n < MANY; n++) send(10 + way);
        int flag, index, count, indices[MANY];
        MPI_Status *volatile none = MPI_STATUSES_IGNORE;
        for (int done = 0; done < MANY; done += count) {
            count = 1;
            if (way == 0) MPI_Wait(&requests[MANY - 1 - done], IGNORE);
            if (way == 1) MPI_Waitall(count = MANY, requests, none);
            if (way == 2) MPI_Waitany(MANY, requests, &index, IGNORE);
            if (way == 3) MPI_Waitsome(MANY, requests, &count, indices, none);
            if (way == 4) MPI_Test(&requests[done], &count, IGNORE);
            if (way == 5) MPI_Testall(MANY, requests, &flag, statuses), count = flag * MANY;
            if (way == 6) MPI_Testany(MANY, requests, &index, &count, IGNORE);
            if (way == 7) MPI_Testsome(MANY, requests, &count, indices, statuses);
            if (!count) usleep(200);
        }
    }
}

static void oddities(void) {
    MPI_Request requests[2];
    MPI_Status statuses[2];
    MPI_Message message;
    MPI_Recv_init(in[0], BYTES, MPI_BYTE, previous, 20, WORLD, &requests[0]);
    MPI_Send_init(out, 5, MPI_INT, next, 20, WORLD, &requests[1]);
    for (int n = 0; n < 3; n++) MPI_Startall(2, requests), MPI_Waitall(2, requests, statuses);
    MPI_Wait(&requests[0], IGNORE); /* It is inactive. */
    MPI_Request_free(&requests[0]), MPI_Request_free(&requests[1]);

    receive(0, 21, requests);
    MPI_Cancel(requests), MPI_Wait(requests, IGNORE);
    MPI_Sendrecv(out, 1, MPI_BYTE, MPI_PROC_NULL, 0, in, 1, MPI_BYTE, MPI_PROC_NULL, 0, WORLD, IGNORE);
    MPI_Irecv(in, 1, MPI_BYTE, MPI_PROC_NULL, 0, WORLD, requests), MPI_Wait(requests, IGNORE);
    MPI_Barrier(WORLD);
    MPI_Irecv(in, BYTES, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, requests);
    send(21), MPI_Wait(requests, IGNORE);

    MPI_Isend(out, 22, MPI_BYTE, next, 22, WORLD, &requests[0]);
    MPI_Isend(out, 23, MPI_BYTE, next, 23, WORLD, &requests[1]);
    MPI_Probe(MPI_ANY_SOURCE, 22, WORLD, IGNORE), MPI_Recv(in, BYTES, MPI_BYTE, previous, 22, WORLD, IGNORE);
    MPI_Mprobe(previous, 23, WORLD, &message, IGNORE), MPI_Mrecv(in, BYTES, MPI_BYTE, &message, IGNORE);
    MPI_Waitall(2, requests, statuses);
}

/* Each rank sends to the next of the communicator. */
static void shift(MPI_Comm comm, int tag) {
    int own, size;
    MPI_Comm_rank(comm, &own), MPI_Comm_size(comm, &size);
    MPI_Sendrecv(out, tag, MPI_BYTE, (own + 1) % size, tag, in, BYTES, MPI_BYTE, MPI_ANY_SOURCE, tag, comm,
                 IGNORE);
    MPI_Barrier(comm);
}

static void communicators(void) {
    MPI_Comm half, made;
    MPI_Group all, odd;
    MPI_Request request;
    MPI_Comm_split(WORLD, rank % 2, -rank, &half), shift(half, 30);
    MPI_Comm_group(WORLD, &all), MPI_Group_incl(all, 2, (int[]){3, 1}, &odd);
    if (rank % 2) MPI_Comm_create_group(WORLD, odd, 0, &made), shift(made, 31), MPI_Comm_free(&made);
    MPI_Comm_create(WORLD, odd, &made);
    if (rank % 2) shift(made, 32), MPI_Comm_free(&made);
    MPI_Comm_dup(WORLD, &made), shift(made, 33), MPI_Comm_free(&made);
    MPI_Comm_idup(WORLD, &made, &request), MPI_Wait(&request, IGNORE), shift(made, 34), MPI_Comm_free(&made);
    MPI_Cart_create(WORLD, 1, (int[]){4}, (int[]){1}, 0, &made), shift(made, 35), MPI_Comm_free(&made);
    MPI_Intercomm_create(half, 0, WORLD, 3 - rank % 2, 99, &made), shift(made, 36), MPI_Comm_free(&made);
}

/* Rank 0 gives 4 + 16 + 4 + 8 + 40 + 16 bytes, and each other rank r gives 4 + 8 + 40 + 16. */
static void collectives(void) {
    int counts[] = {1, 2, 3, 4}, starts[] = {0, 1, 3, 6}, own[] = {rank + 1, rank + 1, rank + 1, rank + 1};
    MPI_Request request;
    MPI_Bcast(in, 1, MPI_INT, 0, WORLD);
    MPI_Scatter(out, 1, MPI_INT, in, 1, MPI_INT, 0, WORLD);
    MPI_Gather(rank ? out : MPI_IN_PLACE, 1, rank ? MPI_INT : MPI_DATATYPE_NULL, in, 1, MPI_INT, 0, WORLD);
    MPI_Iallreduce(MPI_IN_PLACE, in, 2, MPI_INT, MPI_MAX, WORLD, &request), MPI_Wait(&request, IGNORE);
    MPI_Alltoallv(out, counts, starts, MPI_INT, in, own, (int[]){0, 4, 8, 12}, MPI_INT, WORLD);
    MPI_Alltoall(out, 1, MPI_INT, in, 1, MPI_INT, WORLD);
}

/* As mpi4py does, this uses MPI 4's large counts if it finds them, whatever MPI it was built with. */
static void large_counts(void) {
    int (*gather)(void *, int64_t, MPI_Datatype, void *, int64_t *, int64_t *, MPI_Datatype, MPI_Comm) =
        dlsym(RTLD_DEFAULT, "MPI_Allgatherv_c");
    int all[4] = {0};
    if (gather)
        gather(&rank, 1, MPI_INT, all, (int64_t[]){1, 1, 1, 1}, (int64_t[]){3, 2, 1, 0}, MPI_INT, WORLD);
    printf("gathered %d%d%d%d\n", all[0], all[1], all[2], all[3]);
}

static void *converse(void *argument) {
    int slot = (int)(long)argument, tag = 40 + slot;
    for (int n = 0; n < ROUNDS; n++) {
        MPI_Request request;
        receive(slot, tag, &request), send(tag);
        for (int done = 0; MPI_Test(&request, &done, IGNORE), !done;) usleep(200);
    }
    return NULL;
}

int main(int argc, char **argv) {
    int level;
    pthread_t threads[THREADS];
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
    MPI_Comm_rank(WORLD, &rank);
    next = (rank + 1) % 4, previous = (rank + 3) % 4;
    modes(), completions(), oddities(), communicators(), collectives(), large_counts();
    for (long n = 0; n < THREADS; n++) pthread_create(&threads[n], NULL, converse, (void *)n);
    for (int n = 0; n < THREADS; n++) pthread_join(threads[n], NULL);
    return MPI_Finalize();
}

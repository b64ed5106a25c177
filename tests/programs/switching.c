/* Two threads on one CPU hand a byte to and fro, for 80,000 switches. Then one spins for 0.2 s of CPU time. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <time.h>
#include <unistd.h>

enum { ROUNDS = 40000 };
static int there[2], back[2];

static void *echo(void *unused) {
    char byte;
    for (int round = 0; round < ROUNDS && read(there[0], &byte, 1) == 1; round++)
        if (write(back[1], &byte, 1) != 1) break;
    return unused;
}

__attribute__((noinline)) void afterwards(void) {
    for (clock_t end = clock() + CLOCKS_PER_SEC / 5; clock() < end;)
        for (volatile int turn = 0; turn < 100000; turn++) {}
}

int main(void) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    pthread_t other;
    if (sched_setaffinity(0, sizeof one, &one) || pipe(there) || pipe(back)) return 1;
    pthread_create(&other, NULL, echo, NULL);
    char byte = 0;
    for (int round = 0; round < ROUNDS; round++)
        if (write(there[1], &byte, 1) != 1 || read(back[0], &byte, 1) != 1) return 1;
    pthread_join(other, NULL);
    afterwards();
}

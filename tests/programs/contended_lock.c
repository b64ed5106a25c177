/* Two threads take one lock in turn: `contended_lock FUNCTION [US]`. Each of 100 rounds does US (3,000) in
   outside and then 2 ms in inside, under the lock. A third thread sleeps in watch.
   At 3,000 the lock is seldom waited for, and the run takes 500 ms. Halving outside gives 400 ms and not 350,
   since the lock is then always taken. At 1,000 it is so already, and halving outside gains nothing. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "cpu_work.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint64_t outside_us = 3000;

REGION void outside(void) { WORK(outside_us); }
REGION void inside(void) { WORK(2000); }

REGION void *watch(void *unused) {
    usleep(strcmp(halved, "watch") ? 150000 : 75000);
    return unused;
}

REGION void *worker(void *unused) {
    for (int round = 0; round < 100; round++) {
        outside();
        pthread_mutex_lock(&lock);
        inside();
        pthread_mutex_unlock(&lock);
    }
    return unused;
}

int main(int argc, char **argv) {
    if (argc > 1) halved = argv[1];
    if (argc > 2) outside_us = strtoull(argv[2], NULL, 10);
    void *(*jobs[])(void *) = {worker, worker, watch};
    pthread_t threads[3];
    uint64_t start = now_ns();
    for (int i = 0; i < 3; i++) pthread_create(&threads[i], NULL, jobs[i], NULL);
    for (int i = 0; i < 3; i++) pthread_join(threads[i], NULL);
    printf("loop %.4f s\n", (now_ns() - start) / 1e9);
}

/* Two threads that each parse for 6 ms and then update for 4 ms under one lock, 40 times. After their first
   meeting they take turns and hardly wait, so the run takes 404 ms. Halving parse gives 323 ms, not 284, since
   the lock is then always held. Halving update gives 322 ms. Needs two free cores. */
#include <pthread.h>
#include <stdio.h>

#include "cpu_work.h"

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

REGION void parse(void) { WORK(6000); }
REGION void update(void) { WORK(4000); }

static void *serve(void *unused) {
    for (int round = 0; round < 40; round++) {
        parse();
        pthread_mutex_lock(&mutex);
        update();
        pthread_mutex_unlock(&mutex);
    }
    return unused;
}

int main(int count, char **words) {
    if (count > 1) halved = words[1];
    uint64_t start = now_ns();
    pthread_t thread;
    pthread_create(&thread, NULL, serve, NULL);
    serve(NULL);
    pthread_join(thread, NULL);
    printf("loop %.3f s\n", (double)(now_ns() - start) / 1e9);
}

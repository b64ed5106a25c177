/* Main waits for a result in slices of 10 ms, as a loop that also checks for Ctrl-C does. compute takes 200 ms
   and report 50 ms, so the run takes 250 ms, and halving compute gives 150 ms. */
#include <pthread.h>
#include <stdio.h>

#include "cpu_work.h"

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t condition = PTHREAD_COND_INITIALIZER;
static int ready;

REGION void compute(void) { WORK(200000); }
REGION void report(void) { WORK(50000); }

static void *worker(void *unused) {
    compute();
    pthread_mutex_lock(&mutex);
    ready = 1, pthread_cond_signal(&condition);
    pthread_mutex_unlock(&mutex);
    return unused;
}

int main(int count, char **words) {
    if (count > 1) halved = words[1];
    uint64_t start = now_ns();
    pthread_t thread;
    pthread_mutex_lock(&mutex);
    pthread_create(&thread, NULL, worker, NULL);
    for (struct timespec by; !ready; pthread_cond_timedwait(&condition, &mutex, &by)) {
        clock_gettime(CLOCK_REALTIME, &by);
        by.tv_nsec += 10000000;
        by.tv_sec += by.tv_nsec / 1000000000, by.tv_nsec %= 1000000000;
    }
    pthread_mutex_unlock(&mutex);
    report();
    pthread_join(thread, NULL);
    printf("loop %.3f s\n", (double)(now_ns() - start) / 1e9);
}

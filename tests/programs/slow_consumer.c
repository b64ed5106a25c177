/* A bounded queue whose consumer is the bottleneck, and has a long job of its own after its last item:
   `slow_consumer FUNCTION [conditions|one_condition|semaphores|tallied]`. `tallied` locks twice for each item.
   100 items take 3 ms to produce and 4 ms to consume, and summarize takes 100 ms, so the run takes 503 ms.
   Halving consume gives 402 ms, not 303, since no item can be taken before it is put. Halving summarize gives
   453 ms, and halving produce gains nothing. Needs two free cores. */
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "cpu_work.h"

enum { ITEMS = 100, ROOM = 16 };

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t conditions[2] = {PTHREAD_COND_INITIALIZER, PTHREAD_COND_INITIALIZER};
static pthread_cond_t *not_empty = &conditions[0], *not_full = &conditions[1];
static sem_t items, room;
static const char *style = "conditions";
static int length, tally;

REGION void produce(void) { WORK(3000); }
REGION void consume(void) { WORK(4000); }
REGION void summarize(void) { WORK(100000); }

static void change(int by, int limit, pthread_cond_t *awaited, pthread_cond_t *signalled) {
    pthread_mutex_lock(&mutex);
    while (length == limit) pthread_cond_wait(awaited, &mutex);
    length += by;
    pthread_cond_signal(signalled);
    pthread_mutex_unlock(&mutex);
}

REGION void put(void) {
    if (*style == 's')
        sem_wait(&room), sem_post(&items);
    else
        change(1, ROOM, not_full, not_empty);
}

REGION void take(void) {
    if (*style == 's')
        sem_wait(&items), sem_post(&room);
    else
        change(-1, 0, not_empty, not_full);
}

static void *producer(void *unused) {
    for (int item = 0; item < ITEMS; item++) produce(), put();
    return unused;
}

/* A third argument holds the producer back for that many milliseconds, so that the consumer surely waits. */
static void *late_producer(void *delay) { return usleep(1000 * atoi(delay)), producer(NULL); }

int main(int count, char **words) {
    if (count > 1) halved = words[1];
    if (count > 2) style = words[2];
    if (*style == 'o') not_full = not_empty;
    sem_init(&items, 0, 0), sem_init(&room, 0, ROOM);
    uint64_t start = now_ns();
    pthread_t thread;
    pthread_create(&thread, NULL, count > 3 ? late_producer : producer, count > 3 ? words[3] : NULL);
    for (int item = 0; item < ITEMS; item++) {
        take(), consume();
        if (*style == 't') pthread_mutex_lock(&mutex), tally++, pthread_mutex_unlock(&mutex);
    }
    summarize();
    pthread_join(thread, NULL);
    printf("loop %.3f s\n", (double)(now_ns() - start) / 1e9);
}

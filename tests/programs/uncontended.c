/* Locks and unlocks a free lock: `uncontended ROUNDS mutex|rwlock alone|threaded|watched`.
   A watched lock has been waited for once. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "spin.h"

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_rwlock_t rwlock = PTHREAD_RWLOCK_INITIALIZER;

static void *nothing(void *unused) { return unused; }

static void *give_up(void *unused) {
    pthread_mutex_timedlock(&mutex, &(struct timespec){0});
    pthread_rwlock_timedrdlock(&rwlock, &(struct timespec){0});
    return unused;
}

int main(int count, char **words) {
    if (count != 4) return 2;
    pthread_t thread;
    if (*words[3] == 't' && !pthread_create(&thread, NULL, nothing, NULL)) pthread_join(thread, NULL);
    if (*words[3] == 'w') {
        pthread_mutex_lock(&mutex), pthread_rwlock_wrlock(&rwlock);
        if (!pthread_create(&thread, NULL, give_up, NULL)) pthread_join(thread, NULL);
        pthread_mutex_unlock(&mutex), pthread_rwlock_unlock(&rwlock);
    }
    long rounds = atol(words[1]);
    uint64_t start = now_ns();
    if (*words[2] == 'm')
        while (rounds--) pthread_mutex_lock(&mutex), pthread_mutex_unlock(&mutex);
    else
        while (rounds--) pthread_rwlock_rdlock(&rwlock), pthread_rwlock_unlock(&rwlock);
    printf("loop %.6f s\n", (double)(now_ns() - start) / 1e9);
    return 0;
}

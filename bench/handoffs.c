/* Two threads take turns, and each turn makes 50 calls: `handoffs TURNS`. So each wait has 100 events. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdlib.h>

static sem_t turns[2];
static long count;
static volatile long sink;

#define STAGE(name)                             \
    __attribute__((noinline)) void name(void) { \
        for (int i = 0; i < 40; i++) sink += i; \
    }
STAGE(parse) STAGE(check) STAGE(fold) STAGE(hash) STAGE(sort) STAGE(pack) STAGE(emit)

void *player(void *side) {
    for (long turn = 0; turn < count; turn++) {
        sem_wait(&turns[(long)side]);
        for (int i = 0; i < 7; i++) parse(), check(), fold(), hash(), sort(), pack(), emit();
        sem_post(&turns[!side]);
    }
    return NULL;
}

int main(int argc, char **argv) {
    pthread_t other;
    count = argc > 1 ? atol(argv[1]) / 2 : 1000;
    /* Else a woken thread may run at once, and be done before the other has begun to wait. */
    sched_setscheduler(0, SCHED_BATCH, &(struct sched_param){0});
    sem_init(&turns[0], 0, 1);
    sem_init(&turns[1], 0, 0);
    pthread_create(&other, NULL, player, (void *)1);
    player(NULL);
    pthread_join(other, NULL);
}

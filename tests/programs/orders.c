/* A small service with something for every SQL table: two workers take turns at one lock. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <time.h>
#include <timeloom.h>
#include <unistd.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t ready;
static int served;

__attribute__((no_instrument_function)) static long cpu_us(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

void compute(int us) {
    for (long end = cpu_us() + us; cpu_us() < end;)
        for (volatile int i = 0; i < 5000; i++) {}
}

void parse(int order) { compute(300 + 50 * order); }

void store(int order) {
    pthread_mutex_lock(&lock);
    compute(500);
    usleep(order == 7 ? 8000 : 2000);
    timeloom_counter("served", ++served);
    pthread_mutex_unlock(&lock);
}

void *work(void *name) {
    pthread_setname_np(pthread_self(), name);
    pthread_barrier_wait(&ready);
    for (int order = 0; order < 20; order++) {
        char url[32];
        snprintf(url, sizeof url, "/orders/%d", order % 3);
        TIMELOOM_REGION_WITH("request", timeloom_string("url", url), timeloom_int("bytes", 100 * order),
                             timeloom_double("load", order / 4.0));
        parse(order);
        if (order % 5 == 0) timeloom_mark("cache miss");
        store(order);
    }
    return NULL;
}

int main(void) {
    pthread_t workers[2];
    pthread_barrier_init(&ready, NULL, 2);
    pthread_create(&workers[0], NULL, work, "worker-a");
    pthread_create(&workers[1], NULL, work, "worker-b");
    compute(5000);
    for (int i = 0; i < 2; i++) pthread_join(workers[i], NULL);
}

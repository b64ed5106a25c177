/* live_threads N [CALLS]: N threads that are alive at once. It prints its own CPU time. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
static pthread_barrier_t barrier;
static int calls;
__attribute__((noinline)) static void work(void) { __asm__ volatile(""); }
static void *body(void *unused) {
    for (int call = 0; call < calls; call++) work();
    pthread_barrier_wait(&barrier);
    return unused;
}
static double now(clockid_t clock) { struct timespec t; clock_gettime(clock, &t); return t.tv_sec + t.tv_nsec / 1e9; }
int main(int argc, char **argv) {
    int n = atoi(argv[1]);
    calls = argc > 2 ? atoi(argv[2]) : 0;
    pthread_t *threads = calloc(n, sizeof *threads);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 65536);
    pthread_barrier_init(&barrier, 0, n + 1);
    for (int i = 0; i < n; i++) {
        int error = pthread_create(threads + i, &attributes, body, 0);
        if (error) return printf("pthread_create %d: %s\n", i, strerror(error)), 1;
    }
    pthread_barrier_wait(&barrier);
    for (int i = 0; i < n; i++) pthread_join(threads[i], 0);
    printf("loop %.6f s\n", now(CLOCK_PROCESS_CPUTIME_ID));
}

/* Four threads with 200, 200, 200 and 400 ms of work: `more_than_cores FUNCTION`.
   On two cores that takes 600 ms. Halving first, which is off the path, gives 550 ms, and longest 400. */
#include <pthread.h>
#include <stdio.h>

#include "cpu_work.h"

#define JOB(name, ms)                 \
    REGION void *name(void *unused) { \
        WORK(1000 * ms);              \
        return unused;                \
    }
JOB(first, 200) JOB(second, 200) JOB(third, 200) JOB(longest, 400)

int main(int argc, char **argv) {
    if (argc > 1) halved = argv[1];
    void *(*jobs[])(void *) = {first, second, third, longest};
    pthread_t threads[4];
    uint64_t start = now_ns();
    for (int i = 0; i < 4; i++) pthread_create(&threads[i], NULL, jobs[i], NULL);
    for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
    printf("loop %.4f s\n", (now_ns() - start) / 1e9);
}

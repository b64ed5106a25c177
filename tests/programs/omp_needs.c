/* Scenes for two threads, in each of which one needs the other. argv[1] names a function to halve, and
   argv[2] a scene. Without one, each of 10 rounds runs serial (10 ms), and then the tasks long_task (30 ms) and
   short_task (20 ms) side by side: 400 ms on two cores. Halving serial gives 350 ms, long_task 300 ms, and
   short_task nothing. */
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "cpu_work.h"

REGION void serial(void) { WORK(10000); }
REGION void long_task(void) { WORK(30000); }
REGION void short_task(void) { WORK(20000); }

/* With these a scene takes its course however the threads are scheduled. */
static _Atomic int stage;
HIDDEN void await(int wanted) {
    while (stage < wanted) usleep(200);
}
HIDDEN void away(int reached) { stage = reached, usleep(30000); }

static void rounds(void) {
#pragma omp parallel num_threads(2)
#pragma omp single
    for (int round = 0; round < 10; round++) {
        serial();
#pragma omp task
        long_task();
        short_task();
#pragma omp taskwait
    }
}

static void regions(void) {
    for (int round = 0; round < 3; round++) {
#pragma omp parallel num_threads(2)
        stage++;
        usleep(20000);
    }
}

static void taskwait(void) {
#pragma omp task
    away(1);
    await(1);
#pragma omp taskwait
}

/* A taskgroup waits for a grandchild, and a taskwait does not. */
static void taskgroup(void) {
#pragma omp taskgroup
    {
#pragma omp task
        {
#pragma omp task
            away(1);
        }
        await(1);
#pragma omp taskwait
    }
}

static void taskloop(void) {
#pragma omp taskloop num_tasks(2)
    for (int part = 0; part < 2; part++) omp_get_thread_num() ? away(1) : await(1);
}

/* The array makes GCC give the task a function that copies it. */
static void copied(void) {
#ifdef __clang__
    enum { length = 100 };
#else
    int length = 100 + stage;
#endif
    int numbers[length];
    for (int index = 0; index < length; index++) numbers[index] = index;
#pragma omp task firstprivate(numbers)
    numbers[length - 1] == length - 1 ? away(1) : abort();
    await(1);
#pragma omp taskwait
}

/* The second thread runs the writer, and one of the two readers. The first runs the other in the barrier. */
static void depend(void) {
    static int shared;
#pragma omp task depend(out : shared)
    away(shared = 1);
    await(1);
    for (int reader = 0; reader < 2; reader++) {
#pragma omp task depend(in : shared)
        stage++, await(3);
    }
}

static void exclusion(const char *scene) {
    omp_lock_t lock;
    omp_init_lock(&lock);
#pragma omp parallel num_threads(2)
    {
        int holds = omp_get_thread_num();
        await(!holds);
        if (!strcmp(scene, "critical")) {
#pragma omp critical
            if (holds) away(1);
        } else if (!strcmp(scene, "named")) {
#pragma omp critical(named)
            if (holds) away(1);
        } else {
            omp_set_lock(&lock);
            if (holds) away(1);
            omp_unset_lock(&lock);
        }
    }
}

static void fine(void) {
    for (int task = 0; task < 100000; task++) {
#pragma omp task
        stage++;
    }
#pragma omp taskwait
    if (stage != 100000) abort();
}

int main(int argc, char **argv) {
    if (argc > 1) halved = argv[1];
    const char *scene = argc > 2 ? argv[2] : "rounds";
    void (*on_first)(void) = NULL;
#define SCENE(name) on_first = strcmp(scene, #name) ? on_first : name
    SCENE(taskwait), SCENE(taskgroup), SCENE(taskloop), SCENE(copied), SCENE(depend), SCENE(fine);
    uint64_t since = now_ns();
    if (on_first) {
#pragma omp parallel num_threads(2)
        if (!omp_get_thread_num()) usleep(20000), on_first();
    } else {
        !strcmp(scene, "rounds") ? rounds() : !strcmp(scene, "regions") ? regions() : exclusion(scene);
    }
    printf("loop %.3f s\n", (now_ns() - since) / 1e9);
}

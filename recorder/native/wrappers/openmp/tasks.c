/* libgomp reads and writes a task's block of arguments: a taskloop's bounds, reductions, a detach event. So
 * the block is left alone, and each task function gets a stand-in of its own, which knows it by number. */
#include "gomp.h"

#define FOUR(X, n) X(n##0) X(n##1) X(n##2) X(n##3)
#define SIXTEEN(X, n) FOUR(X, n##0) FOUR(X, n##1) FOUR(X, n##2) FOUR(X, n##3)
#define SIXTY_FOUR(X, n) SIXTEEN(X, n##0) SIXTEEN(X, n##1) SIXTEEN(X, n##2) SIXTEEN(X, n##3)
#define QUARTER(X, n) SIXTY_FOUR(X, n##0) SIXTY_FOUR(X, n##1) SIXTY_FOUR(X, n##2) SIXTY_FOUR(X, n##3)
#define ALL(X) QUARTER(X, 0) QUARTER(X, 1) QUARTER(X, 2) QUARTER(X, 3)

#define NUMBER(n) TASK_##n,
enum { ALL(NUMBER) MOST_TASKS };

static body *_Atomic tasks[MOST_TASKS];

__attribute__((noinline)) static void run(void *data, unsigned number) {
    body *task = tasks[number];
    uint32_t code = region_at(TASK, (const void *)task);
    task_begin(code, false);
    task(data);
    task_end(code);
}

#define STAND_IN(n) \
    static void stand_in_##n(void *data) { run(data, TASK_##n); }
ALL(STAND_IN)

/* A table of pointers would cost every process a thousand relocations. */
static body *stand_in(unsigned number) {
#define CASE(n) \
    case TASK_##n: return stand_in_##n;
    switch (number) { ALL(CASE) }
    return NULL;
}

body *logged_task(body *task) {
    unsigned first = (unsigned)((uintptr_t)task * 0x9e3779b97f4a7c15u >> 40);
    for (unsigned step = 0; step < MOST_TASKS; step++) {
        unsigned number = (first + step) % MOST_TASKS;
        body *held = tasks[number];
        if ((!held && atomic_compare_exchange_strong(&tasks[number], &held, task)) || held == task)
            return stand_in(number);
    }
    NOTE(NOTE_UNLOGGED, 0);
    return task;
}

/* libgomp reads and writes a task's block of arguments: a taskloop's bounds, reductions, a detach event. So
 * those stay where they are, and the task's origin is put behind them. Each task function gets a stand-in of
 * its own, which knows by its number the function and where the origin lies. */
#include <string.h>

#include "gomp.h"

#define FOUR(X, n) X(n##0) X(n##1) X(n##2) X(n##3)
#define SIXTEEN(X, n) FOUR(X, n##0) FOUR(X, n##1) FOUR(X, n##2) FOUR(X, n##3)
#define SIXTY_FOUR(X, n) SIXTEEN(X, n##0) SIXTEEN(X, n##1) SIXTEEN(X, n##2) SIXTEEN(X, n##3)
#define QUARTER(X, n) SIXTY_FOUR(X, n##0) SIXTY_FOUR(X, n##1) SIXTY_FOUR(X, n##2) SIXTY_FOUR(X, n##3)
#define ALL(X) QUARTER(X, 0) QUARTER(X, 1) QUARTER(X, 2) QUARTER(X, 3)

#define NUMBER(n) TASK_##n,
enum { ALL(NUMBER) MOST_TASKS };

/* Larger blocks get no origin, as they may be copied to the stack. */
enum { OFFSET_SHIFT = 48, MOST_PLAIN_BYTES = 1 << 10, MOST_COPIED_BYTES = 1 << 15 };

static _Atomic uint64_t tasks[MOST_TASKS]; /* The offset of the origin, or 0, and then the function. */

__attribute__((noinline)) static void run(void *data, unsigned number) {
    uint64_t offset = tasks[number] >> OFFSET_SHIFT;
    body *function = (body *)(uintptr_t)(tasks[number] ^ offset << OFFSET_SHIFT);
    struct task task = {.origin = offset ? (const void *)((char *)data + offset) : NULL,
                        .code = region_at(TASK, (const void *)function)};
    task_begin(&task);
    function(data);
    task_end(&task, true);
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

static body *logged_task(body *function, uint64_t offset) {
    uint64_t task = (uintptr_t)function | offset << OFFSET_SHIFT;
    unsigned first = (unsigned)(((uintptr_t)function + offset) * GOLDEN >> 40);
    for (unsigned step = 0; step < MOST_TASKS && !((uint64_t)(uintptr_t)function >> OFFSET_SHIFT); step++) {
        unsigned number = (first + step) % MOST_TASKS;
        uint64_t held = tasks[number];
        if ((!held && atomic_compare_exchange_strong(&tasks[number], &held, task)) || held == task)
            return stand_in(number);
    }
    NOTE(NOTE_UNLOGGED, 0);
    return function;
}

/* The short form has a count, and how many of those are written. The long one has 0, a count, and how many
 * are written, mutually exclusive and read; the rest are objects, each an address and a kind. */
void read_depends(struct origin *origin, void **depends) {
    const uintptr_t *words = (const uintptr_t *)depends;
    bool is_long = !words[0];
    size_t count = words[is_long];
    if (!count) return;
    size_t written = is_long ? words[2] + words[3] : words[1], plain = is_long ? written + words[4] : count;
    void **each = depends + (is_long ? 5 : 2);
    for (size_t index = 0; index < count && index < MOST_DEPENDS; index++)
        if (index < plain)
            origin_depend(origin, each[index], index < written ? DEPEND_OUT : DEPEND_IN);
        else
            origin_depend(origin, ((void **)each[index])[0], ((uintptr_t *)each[index])[1]);
}

static size_t bytes_of(const struct origin *origin) {
    return offsetof(struct origin, depends) + origin->depend_count * sizeof *origin->depends;
}

/* A block with a copier may hold arrays of any length, and each offset takes a stand-in. */
size_t task_plan(struct copying *task, bool may_move, void **depends) {
    size_t step = sizeof(uint64_t), most = task->copy ? MOST_COPIED_BYTES : MOST_PLAIN_BYTES;
    task->offset = 0;
    if (!may_move || task->size > most || task->alignment > most || !origin_begin(&task->origin)) return 0;
    if (depends) read_depends(&task->origin, depends);
    while (task->copy && 2 * step < task->size) step *= 2;
    task->offset = task->size ? (task->size + step - 1) / step * step : step;
    if (task->alignment < _Alignof(struct origin)) task->alignment = _Alignof(struct origin);
    return task->copy ? 0 : task->offset + bytes_of(&task->origin) + task->alignment;
}

/* libgomp calls this on the creating thread, before it returns. */
static void copy_with_origin(void *block, void *data) {
    const struct copying *task = belongings()->copying;
    task->programs_copy(block, data);
    memcpy((char *)block + task->offset, &task->origin, bytes_of(&task->origin));
}

/* A task that had no copier gets none, since one that has is run even after a cancellation. */
void task_prepare(struct copying *task, char *space) {
    task->function = logged_task(task->function, task->offset);
    if (!task->offset) return;
    if ((task->programs_copy = task->copy)) {
        task->outer = belongings()->copying, belongings()->copying = task;
        task->copy = copy_with_origin;
    } else {
        char *block = space + (-(uintptr_t)space & (task->alignment - 1));
        if (task->size) memcpy(block, task->data, task->size);
        memcpy(block + task->offset, &task->origin, bytes_of(&task->origin));
        task->data = block;
    }
    task->size = task->offset + bytes_of(&task->origin);
}

void task_handed_over(const struct copying *task) {
    if (task->offset && task->copy) belongings()->copying = task->outer;
}

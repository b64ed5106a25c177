/* libgomp's entry points. Every argument is an integer or a pointer, so each passes through as a word.
 * A row is X(shape, name, words after those that the shape names). Each name has just one symbol version. */
#pragma once

#include "openmp.h"

#define LOOP_STARTS(X, family, more0, more1, more2)            \
    X(loop, family##_static_start, more1)                      \
    X(loop, family##_dynamic_start, more1)                     \
    X(loop, family##_guided_start, more1)                      \
    X(loop, family##_runtime_start, more0)                     \
    X(loop, family##_start, more2)

#define NONMONOTONIC_STARTS(X, family, more0, more1)           \
    X(loop, family##_nonmonotonic_dynamic_start, more1)        \
    X(loop, family##_nonmonotonic_guided_start, more1)         \
    X(loop, family##_nonmonotonic_runtime_start, more0)        \
    X(loop, family##_maybe_nonmonotonic_runtime_start, more0)

#define WRAPPED(X)                                                \
    X(parallel, GOMP_parallel, 2)                                 \
    X(parallel, GOMP_parallel_sections, 3)                        \
    X(parallel, GOMP_parallel_loop_static, 6)                     \
    X(parallel, GOMP_parallel_loop_dynamic, 6)                    \
    X(parallel, GOMP_parallel_loop_guided, 6)                     \
    X(parallel, GOMP_parallel_loop_runtime, 5)                    \
    X(parallel, GOMP_parallel_loop_nonmonotonic_dynamic, 6)       \
    X(parallel, GOMP_parallel_loop_nonmonotonic_guided, 6)        \
    X(parallel, GOMP_parallel_loop_nonmonotonic_runtime, 5)       \
    X(parallel, GOMP_parallel_loop_maybe_nonmonotonic_runtime, 5) \
    X(parallel, GOMP_parallel_reductions, 2)                      \
    X(start, GOMP_parallel_start, 1)                              \
    X(start, GOMP_parallel_sections_start, 2)                     \
    X(start, GOMP_parallel_loop_static_start, 5)                  \
    X(start, GOMP_parallel_loop_dynamic_start, 5)                 \
    X(start, GOMP_parallel_loop_guided_start, 5)                  \
    X(start, GOMP_parallel_loop_runtime_start, 4)                 \
    X(end, GOMP_parallel_end, 0)                                  \
    LOOP_STARTS(X, GOMP_loop, 5, 6, 9)                            \
    LOOP_STARTS(X, GOMP_loop_ordered, 5, 6, 9)                    \
    LOOP_STARTS(X, GOMP_loop_doacross, 4, 5, 8)                   \
    LOOP_STARTS(X, GOMP_loop_ull, 6, 7, 10)                       \
    LOOP_STARTS(X, GOMP_loop_ull_ordered, 6, 7, 10)               \
    LOOP_STARTS(X, GOMP_loop_ull_doacross, 4, 5, 8)               \
    NONMONOTONIC_STARTS(X, GOMP_loop, 5, 6)                       \
    NONMONOTONIC_STARTS(X, GOMP_loop_ull, 6, 7)                   \
    X(sections, GOMP_sections_start, 1)                           \
    X(sections, GOMP_sections2_start, 3)                          \
    X(nowait, GOMP_loop_end_nowait, 0)                            \
    X(nowait, GOMP_sections_end_nowait, 0)                        \
    X(implicit, GOMP_loop_end, 0)                                 \
    X(implicit, GOMP_loop_end_cancel, 0)                          \
    X(implicit, GOMP_sections_end, 0)                             \
    X(implicit, GOMP_sections_end_cancel, 0)                      \
    X(barrier, GOMP_barrier, 0)                                   \
    X(barrier, GOMP_barrier_cancel, 0)                            \
    X(task, GOMP_task, 8)                                         \
    X(taskloop, GOMP_taskloop, 9)                                 \
    X(taskloop, GOMP_taskloop_ull, 9)                             \
    X(taskwait, GOMP_taskwait, 0)                                 \
    X(depend, GOMP_taskwait_depend, 1)                            \
    X(grouping, GOMP_taskgroup_start, 0)                          \
    X(taskgroup, GOMP_taskgroup_end, 0)                           \
    X(critical, GOMP_critical_start, 0)                           \
    X(named, GOMP_critical_name_start, 1)

#define CALLED(X) X(, omp_get_thread_num, ) X(, omp_get_num_threads, ) X(, omp_get_max_threads, )

/* See gomp_locks.c. The names that end in `_` are Fortran's. */
#define REDIRECTED(X)                                                                     \
    X(TAKES, omp_set_lock, ) X(TAKES, omp_set_lock_, )                                    \
    X(TAKES, omp_set_nest_lock, ) X(TAKES, omp_set_nest_lock_, )                          \
    X(GIVES, omp_unset_lock, ) X(GIVES, omp_unset_lock_, )                                \
    X(GIVES, omp_unset_nest_lock, ) X(GIVES, omp_unset_nest_lock_, )                      \
    X(GIVES, GOMP_critical_name_end, ) X(GIVES_UNNAMED, GOMP_critical_end, )

#define INDEX(shape, name, words) AT_##name,
enum entry { WRAPPED(INDEX) CALLED(INDEX) REDIRECTED(INDEX) ENTRIES };

typedef void body(void *);

struct runtime {
    const struct runtime *next;
    struct range range;
    bool untouched; /* Nothing is logged; or it is LLVM's, which has these names too and reports by itself. */
    void *entries[ENTRIES];
};

/* From probe/layout.ld. */
extern __attribute__((visibility("hidden"))) const char wrappers_start[], wrappers_end[];
static inline struct range own_range(void) {
    return (struct range){(uintptr_t)wrappers_start, (uintptr_t)wrappers_end};
}

/* runtimes.c */
struct module module_of(const void *code);
void *entry_of(const struct runtime *runtime, enum entry entry);

/* gomp_locks.c */
void follow_locks(const struct runtime *runtime, const void *code);

/* tasks.c */
typedef void copier(void *block, void *data);
/* What libgomp makes a task of. */
struct copying {
    body *function;
    void *data;
    copier *copy;
    size_t size, alignment;
    /* The rest is ours. */
    copier *programs_copy;
    size_t offset;
    struct copying *outer;
    struct origin origin;
};
void read_depends(struct origin *origin, void **depends);
/* The bytes that `task_prepare` needs. `may_move` says whether another thread could run the task. */
size_t task_plan(struct copying *task, bool may_move, void **depends);
void task_prepare(struct copying *task, char *space);
void task_handed_over(const struct copying *task);

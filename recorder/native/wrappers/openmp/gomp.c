/* The wrappers of libgomp, which has no interface for tools. */
#include "gomp.h"

typedef uintptr_t word;

enum { HAS_DEPENDS = 1 << 3, NO_GROUP = 1 << 11 }; /* Among the flags of a task. */

#define WORDS_1(T) T a
#define WORDS_2(T) WORDS_1(T), T b
#define WORDS_3(T) WORDS_2(T), T c
#define WORDS_4(T) WORDS_3(T), T d
#define WORDS_5(T) WORDS_4(T), T e
#define WORDS_6(T) WORDS_5(T), T f
#define WORDS_7(T) WORDS_6(T), T g
#define WORDS_8(T) WORDS_7(T), T h
#define WORDS_9(T) WORDS_8(T), T i
#define WORDS_10(T) WORDS_9(T), T j
#define WORDS_0(T) NOTHING_##T
#define NOTHING_word void
#define NOTHING_

static int ask(const struct runtime *runtime, enum entry question) {
    return ((int (*)(void))entry_of(runtime, question))();
}

static void join_team(const struct team *team) {
    const struct runtime *runtime = team->module.runtime;
    share_begin(team, (uint32_t)ask(runtime, AT_omp_get_num_threads), !ask(runtime, AT_omp_get_thread_num));
}

static void run_share(void *argument) {
    const struct team *team = argument;
    join_team(team);
    team->body(team->data);
    barrier_begin_closing();
}

static struct team *prepare_team(struct module module, body *function, void *data, word threads) {
    int size = (unsigned)threads ? (int)threads : ask(module.runtime, AT_omp_get_max_threads);
    struct team *team = team_open((const void *)function, size != 1);
    if (!team) return NULL;
    team->body = function, team->data = data, team->module = module;
    return team;
}

/* The tail call keeps the return address, by which LLVM's runtime names the construct. */
#define FIND(name, code, ...)                                     \
    struct module module = module_of((const void *)(code));       \
    __typeof__(name) *real = entry_of(module.runtime, AT_##name); \
    if (module.runtime->untouched) return real(__VA_ARGS__)

#define SITE() call_site(CALLER(), own_range())

/* A body's own address is a better guide than the return address, which a tail call takes away. */
#define WRAP_parallel(name, n)                                                             \
    EXPORT word name(body *function, void *data, WORDS_##n(word)) {                        \
        notice_unloads();                                                                  \
        FIND(name, function, function, data, WORDS_##n());                                 \
        follow_locks(module.runtime, (const void *)function);                              \
        struct team *team = prepare_team(module, function, data, a);                       \
        if (!team) share_begin(NULL, 0, true);                                             \
        if (team && AT_##name == AT_GOMP_parallel_reductions) team->first_word = *(void **)data; \
        word result = real(team ? run_share : function, team ? team : data, WORDS_##n());  \
        share_end();                                                                       \
        return result;                                                                     \
    }

/* Before GCC 4.9, the primary thread called the body itself, between a start and an end. */
#define WRAP_start(name, n)                                                               \
    EXPORT word name(body *function, void *data, WORDS_##n(word)) {                       \
        notice_unloads();                                                                 \
        FIND(name, function, function, data, WORDS_##n());                                \
        struct team *team = prepare_team(module, function, data, a);                      \
        word result = real(team ? run_share : function, team ? team : data, WORDS_##n()); \
        team ? join_team(team) : share_begin(NULL, 0, true);                              \
        return result;                                                                    \
    }

#define CREATE(name, n, may_move, depends, before, after, ...)                                      \
    EXPORT word name(body *function, void *data, WORDS_##n(word)) {                                 \
        FIND(name, function, function, data, WORDS_##n());                                          \
        struct copying task;                                                                        \
        task.function = function, task.data = data, task.copy = (copier *)a;                        \
        task.size = b, task.alignment = c;                                                          \
        before;                                                                                     \
        char space[task_plan(&task, may_move, depends) + 1];                                        \
        task_prepare(&task, space);                                                                 \
        word result =                                                                               \
            real(task.function, task.data, (word)task.copy, task.size, task.alignment, __VA_ARGS__); \
        task_handed_over(&task);                                                                    \
        after;                                                                                      \
        return result;                                                                              \
    }

#define WRAP_task(name, n) \
    CREATE(name, n, (uint8_t)d || e & HAS_DEPENDS, e & HAS_DEPENDS ? (void **)f : NULL, , , d, e, f, g, h)

/* A taskloop waits for its tasks itself. */
#define WRAP_taskloop(name, n)                                                            \
    CREATE(name, n, true, NULL, if (!(d & NO_GROUP)) (group_begin(), tasks_wait_begin(0)), \
           if (!(d & NO_GROUP)) (tasks_wait_end(0, TASKGROUP, NULL), group_end()), d, e, f, g, h, i)

#define AROUND(name, n, before, after)     \
    EXPORT word name(WORDS_##n(word)) {    \
        FIND(name, CALLER(), WORDS_##n()); \
        before;                            \
        word result = real(WORDS_##n());   \
        after;                             \
        return result;                     \
    }

#define WAIT(name, n, construct, before, only, after)                     \
    AROUND(name, n, before; uint32_t code = region_at(construct, SITE()); \
           tasks_wait_begin(code), tasks_wait_end(code, construct, only); after)

#define EXCLUDE(name, n, lock)                                   \
    AROUND(name, n, uint32_t code = region_at(CRITICAL, SITE()); \
           uint64_t since = timeloom_probe_enter_timed(code), \
           exclusion_taken(lock, since); timeloom_probe_leave(code))

#define WRAP_end(name, n) AROUND(name, n, barrier_begin_closing(), share_end())
#define WRAP_loop(name, n) AROUND(name, n, work_begin(FOR, SITE()), )
#define WRAP_sections(name, n) AROUND(name, n, work_begin(SECTIONS, SITE()), )
#define WRAP_nowait(name, n) AROUND(name, n, work_end(), )
#define WRAP_implicit(name, n) \
    AROUND(name, n, work_end(); barrier_begin(IMPLICIT_BARRIER, SITE()), barrier_end())
#define WRAP_barrier(name, n) AROUND(name, n, barrier_begin(BARRIER, SITE()), barrier_end())
#define WRAP_taskwait(name, n) WAIT(name, n, TASKWAIT, , NULL, )
#define WRAP_depend(name, n)                                                                               \
    WAIT(name, n, TASKWAIT, struct origin only; if (origin_begin(&only)) read_depends(&only, (void **)a), \
         &only, )
#define WRAP_grouping(name, n) AROUND(name, n, group_begin(), )
#define WRAP_taskgroup(name, n) WAIT(name, n, TASKGROUP, , NULL, group_end())
#define WRAP_critical(name, n) EXCLUDE(name, n, (word)module.runtime)
#define WRAP_named(name, n) EXCLUDE(name, n, a)

#define WRAP(shape, name, n) WRAP_##shape(name, n)
WRAPPED(WRAP)

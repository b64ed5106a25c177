/* The functions that start a thread or wait for one. They log no calls and take no ring. */
#include <threads.h>

#include "linking.h"
#include "probe.h"

enum { LAUNCHES = 128 };

/* What a new thread is to run. It is free while `taken` is false. */
struct launch {
    _Atomic bool taken;
    uint32_t creator;
    uint64_t ticks;
    void (*routine)(void);
    void *argument;
};
static struct launch launches[LAUNCHES];

/* NULL where the thread is to start as if we were not there. */
static struct launch *launch_prepare(void (*routine)(void), void *argument) {
    static _Atomic uint32_t turn;
    if (!identity_follows_threads()) return NULL;
    int error = errno;
    struct launch *launch = &launches[turn++ % LAUNCHES];
    if (atomic_exchange(&launch->taken, true)) launch = allocate(SMALL_BYTES + sizeof *launch);
    errno = error;
    if (!launch) return NULL;
    launch->creator = identity_own_tid(), launch->ticks = identity_ticks();
    launch->routine = routine, launch->argument = argument;
    return launch;
}

static void launch_free(struct launch *launch) {
    int error = errno;
    launch->argument = NULL; /* A leak checker would take it for the program's. */
    if ((uintptr_t)launch - (uintptr_t)launches < sizeof launches)
        launch->taken = false;
    else
        release(launch, SMALL_BYTES + sizeof *launch);
    errno = error;
}

__attribute__((noinline)) static void launch_begin(struct launch *launch) {
    if (identity_thread_began(launch->creator, launch->ticks)) process_watch_silent_thread();
    launch_free(launch);
}

/* The new thread jumps to its routine, so no frame of ours stays on its stack. */
#define CREATE(name, result, parameters, arguments)                          \
    static result run_for_##name(void *given) {                              \
        struct launch *launch = given;                                       \
        result (*routine)(void *) = (result (*)(void *))launch->routine;     \
        void *argument = launch->argument;                                   \
        launch_begin(launch);                                                \
        return routine(argument);                                            \
    }                                                                        \
    EXPORT int name(SPREAD parameters, result (*routine)(void *), void *argument) { \
        NEXT_ONCE(name);                                                     \
        struct launch *launch = launch_prepare((void (*)(void))routine, argument); \
        if (!launch) return next(SPREAD arguments, routine, argument);       \
        int failure = next(SPREAD arguments, run_for_##name, launch);        \
        if (failure) launch_free(launch);                                    \
        return failure;                                                      \
    }
#define SPREAD(...) __VA_ARGS__

CREATE(pthread_create, void *, (pthread_t *thread, const pthread_attr_t *attributes), (thread, attributes))
CREATE(thrd_create, int, (thrd_t *thread), (thread))

/* libc forgets the id of a thread that ends, but keeps its thread-local data until it is joined. That lies at
 * the same distance from every thread's handle. */
static uint32_t tid_of(pthread_t thread) {
    if (!thread || !identity_follows_threads()) return 0;
    uint32_t tid = tid_while_running(thread);
    return tid ? tid : *(uint32_t *)((uintptr_t)&self.tid - (uintptr_t)pthread_self() + (uintptr_t)thread);
}

#define JOIN(name, parameters, arguments)                             \
    EXPORT int name parameters {                                      \
        NEXT_ONCE(name);                                              \
        uint32_t tid = tid_of(thread);                                \
        uint64_t since = identity_ticks();                            \
        int failure = next arguments;                                 \
        if (tid && !failure) identity_log_wait(PROCESS_JOINED, (pid_t)tid, 0, since); \
        return failure;                                               \
    }

JOIN(pthread_join, (pthread_t thread, void **value), (thread, value))
JOIN(pthread_tryjoin_np, (pthread_t thread, void **value), (thread, value))
JOIN(pthread_timedjoin_np, (pthread_t thread, void **value, const struct timespec *by), (thread, value, by))
JOIN(pthread_clockjoin_np, (pthread_t thread, void **value, clockid_t clock, const struct timespec *by),
     (thread, value, clock, by))
JOIN(thrd_join, (thrd_t thread, int *value), (thread, value))

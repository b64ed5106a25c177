/* Mutexes, read-write locks, conditions, semaphores, joins, barriers and onces. A wrapper first tries without
 * waiting, and logs only if that fails. Who holds a lock is read from the fields that glibc keeps for
 * debuggers. */
#include <semaphore.h>
#include <sys/syscall.h>
#include <threads.h>
#include <unistd.h>

#include "holds.h"
#include "queues.h"
#include "waiters.h"

typedef const struct timespec *deadline;

/* Name, parameters, arguments, whether the arguments are valid, and the family that says how to wait.
 * The first parameter is always `it`. A try would hide the error that invalid arguments must give. */
#define PLAIN(X, name, type, family) X(name, (type * it), (it), true, family)
#define TIMED(X, name, type, family) \
    X(name, (type * it, deadline by), (it, by), valid(CLOCK_REALTIME, by), family)
#define CLOCKED(X, name, type, family) \
    X(name, (type * it, clockid_t clock, deadline by), (it, clock, by), valid(clock, by), family)

#define ACQUIRING(X)                                                    \
    PLAIN(X, pthread_mutex_lock, pthread_mutex_t, mutex)                \
    TIMED(X, pthread_mutex_timedlock, pthread_mutex_t, mutex)           \
    CLOCKED(X, pthread_mutex_clocklock, pthread_mutex_t, mutex)         \
    PLAIN(X, mtx_lock, pthread_mutex_t, mtx)                            \
    TIMED(X, mtx_timedlock, pthread_mutex_t, mtx)                       \
    PLAIN(X, pthread_rwlock_rdlock, pthread_rwlock_t, reading)          \
    TIMED(X, pthread_rwlock_timedrdlock, pthread_rwlock_t, reading)     \
    CLOCKED(X, pthread_rwlock_clockrdlock, pthread_rwlock_t, reading)   \
    PLAIN(X, pthread_rwlock_wrlock, pthread_rwlock_t, writing)          \
    TIMED(X, pthread_rwlock_timedwrlock, pthread_rwlock_t, writing)     \
    CLOCKED(X, pthread_rwlock_clockwrlock, pthread_rwlock_t, writing)   \
    PLAIN(X, sem_wait, sem_t, cancellable)                              \
    TIMED(X, sem_timedwait, sem_t, cancellable)                         \
    CLOCKED(X, sem_clockwait, sem_t, semaphore)

/* Name, further parameters, further arguments, and what the result means. */
#define CONDITIONS(X)                                                                        \
    X(pthread_cond_wait, (), (), posix_outcome)                                              \
    X(pthread_cond_timedwait, (, deadline by), (, by), posix_outcome)                        \
    X(pthread_cond_clockwait, (, clockid_t clock, deadline by), (, clock, by), posix_outcome) \
    X(cnd_wait, (), (), c11_outcome)                                                         \
    X(cnd_timedwait, (, deadline by), (, by), c11_outcome)

#define JOINS(X) X(pthread_join, posix_outcome) X(thrd_join, c11_outcome)

#define RELEASING(X)                          \
    X(pthread_mutex_unlock, release_mutex)    \
    X(mtx_unlock, release_mutex)              \
    X(pthread_rwlock_unlock, release_rwlock)  \
    X(pthread_cond_signal, signal_one)        \
    X(pthread_cond_broadcast, signal_all)     \
    X(cnd_signal, signal_one)                 \
    X(cnd_broadcast, signal_all)              \
    X(sem_post, post)                         \
    X(pthread_cond_destroy, watch_end)        \
    X(cnd_destroy, watch_end)                 \
    X(sem_destroy, watch_end)

#define TRIES(X)                                           \
    X(pthread_mutex_trylock, pthread_mutex_t, mutex)       \
    X(mtx_trylock, pthread_mutex_t, mtx)                   \
    X(pthread_rwlock_tryrdlock, pthread_rwlock_t, reading) \
    X(pthread_rwlock_trywrlock, pthread_rwlock_t, writing) \
    X(sem_trywait, sem_t, semaphore)

#define ALL(X) \
    ACQUIRING(X) CONDITIONS(X) JOINS(X) RELEASING(X) TRIES(X) X(pthread_barrier_wait, ) X(pthread_once, )
#define INDEX(name, ...) ROW_##name,
#define ROW(function, ...) {.library = "pthread", .name = #function},
enum { ALL(INDEX) ROWS };
static struct wrapped rows[] = {ALL(ROW)};
#define REAL(name) ((__typeof__(&wrap_##name))real_of(&rows[ROW_##name]))
#define TRY(name, it) ((int (*)(void *))real_of(&rows[ROW_##name]))(it)

static bool logging;
static const char never = 0;
static const char *alone = &never; /* Points to whether the process has only ever had one thread. */
extern char __libc_single_threaded __attribute__((weak));

__attribute__((constructor)) static void start(void) {
    for (size_t index = 0; index < ROWS; index++) real_of(&rows[index]);
    if (&__libc_single_threaded) alone = &__libc_single_threaded;
    if ((logging = wanted("locks"))) waiters_start();
}

static bool valid(clockid_t clock, deadline by) {
    return (clock == CLOCK_REALTIME || clock == CLOCK_MONOTONIC) && by && by->tv_nsec >= 0 &&
           by->tv_nsec < 1000000000;
}

static enum outcome c11_outcome(int result) {
    return result == thrd_success ? SUCCEEDED : result == thrd_timedout ? TIMED_OUT : REFUSED;
}

static enum outcome errno_outcome(int result) { return posix_outcome(result ? errno : 0); }

#define PEEK(lock, field) __atomic_load_n(&(lock)->__data.field, __ATOMIC_RELAXED)

/* Bits of a mutex's kind. PROTOCOL is robust, priority-inheriting or priority-protected. */
enum { TYPE = 3, PROTOCOL = 0x70, SHARED = 0x80 };

/* A family's `idle` says that the real call cannot wait. Its `try` says whether `result` is final. */

/* With one thread, glibc's lock needs no atomic instruction, while its trylock does. */
static inline bool mutex_idle(pthread_mutex_t *it) {
    return *alone && !PEEK(it, __lock) && !(PEEK(it, __kind) & SHARED);
}

static inline bool mutex_try(pthread_mutex_t *it, int *result) {
    if (LIKELY(!(PEEK(it, __kind) & PROTOCOL))) return !(*result = TRY(pthread_mutex_trylock, it));
    /* glibc's trylock leaves an unrecoverable mutex locked, so that the next caller would hang. */
    int (*timed)(pthread_mutex_t *, deadline) = real_of(&rows[ROW_pthread_mutex_timedlock]);
    return (*result = timed(it, &(struct timespec){0})) != ETIMEDOUT;
}

static int mutex_holder(pthread_mutex_t *it) { return PEEK(it, __owner); }

/* glibc marks every robust mutex as shared. Signal 0 only asks whether the holder is of this process. */
static enum sort mutex_sort(pthread_mutex_t *it, int holder) {
    int error = errno;
    bool foreign = PEEK(it, __kind) & SHARED && syscall(SYS_tgkill, getpid(), holder, 0);
    errno = error;
    return foreign ? FOR_SHARED_MUTEX : FOR_LOCK;
}
#define mutex_outcome posix_outcome

#define mtx_idle mutex_idle
#define mtx_try(it, result) ((*(result) = TRY(mtx_trylock, it)) == thrd_success)
#define mtx_holder mutex_holder
#define mtx_sort mutex_sort
#define mtx_outcome c11_outcome

#define reading_idle(it) false
#define reading_try(it, result) !(*(result) = TRY(pthread_rwlock_tryrdlock, it))
#define reading_holder(it) PEEK(it, __cur_writer)
#define reading_sort(it, holder) FOR_READING
#define reading_outcome posix_outcome

#define writing_idle(it) false
#define writing_try(it, result) !(*(result) = TRY(pthread_rwlock_trywrlock, it))
#define writing_holder reading_holder
#define writing_sort(it, holder) FOR_LOCK
#define writing_outcome posix_outcome

static bool semaphore_try(sem_t *it, int *result) {
    int error = errno;
    *result = TRY(sem_trywait, it);
    errno = error;
    return !*result;
}
#define semaphore_idle(it) false
#define semaphore_holder(it) 0
#define semaphore_sort(it, holder) FOR_SIGNAL
#define semaphore_outcome errno_outcome

/* These act on a pending cancellation even if they need not wait. */
#define cancellable_try(it, result) (pthread_testcancel(), semaphore_try(it, result))
#define cancellable_idle semaphore_idle
#define cancellable_holder semaphore_holder
#define cancellable_sort semaphore_sort
#define cancellable_outcome semaphore_outcome

/* How a thread came by a lock. */
enum taking { AT_ONCE, AFTER_WAITING, FROM_CONDITION };

/* A thread that takes a lock while others wait is to blame only from then on. The end of its own wait says
 * as much. */
__attribute__((noinline)) static void note_lock(const void *it, struct watch *found, bool shared,
                                                enum taking taking) {
    bool waiting = awaited(it);
    if (waiting && taking != AFTER_WAITING) NOTE(NOTE_TAKEN, (uintptr_t)it);
    if (!found) return;
    if (waiting || taking != AT_ONCE || !hold_goes_untimed(it, found)) hold_begin(it, found, shared);
    if (own->consumes && taking != FROM_CONDITION) queue_locked(it);
}

/* A family's `taken` follows every success. */
static inline void mutex_taken(pthread_mutex_t *it, enum taking taking) {
    struct watch *found = watch_of(it);
    if (UNLIKELY(found || awaited(it)) && PEEK(it, __count) <= 1) note_lock(it, found, false, taking);
}

static inline void rwlock_taken(pthread_rwlock_t *it, bool shared, enum taking taking) {
    struct watch *found = watch_of(it);
    if (UNLIKELY(found || awaited(it))) note_lock(it, found, shared, taking);
}

static inline void semaphore_taken(sem_t *it, enum taking taking) {
    struct watch *found = watch_of(it);
    if (UNLIKELY(found)) queue_decremented(found, it, taking != AT_ONCE);
}
#define mtx_taken mutex_taken
#define reading_taken(it, taking) rwlock_taken(it, true, taking)
#define writing_taken(it, taking) rwlock_taken(it, false, taking)
#define cancellable_taken semaphore_taken

/* The parts are kept apart, so that the common cases need no large frame. */
#define ACQUIRE(name, parameters, arguments, is_valid, family)                               \
    EXPORT int wrap_##name parameters __asm__(#name);                                        \
    __attribute__((noinline)) static int wait_in_##name parameters {                         \
        struct wait wait;                                                                    \
        int holder = family##_holder(it);                                                    \
        watch(it);                                                                           \
        wait_begin(&wait, &rows[ROW_##name], it, family##_sort(it, holder), holder);         \
        int result = REAL(name) arguments;                                                   \
        enum outcome outcome = family##_outcome(result);                                     \
        wait_end(&wait, outcome, outcome == TIMED_OUT ? family##_holder(it) : 0);            \
        if (outcome == SUCCEEDED) family##_taken(it, AFTER_WAITING);                         \
        return result;                                                                       \
    }                                                                                        \
    __attribute__((noinline)) static int try_in_##name parameters {                          \
        int result;                                                                          \
        if (UNLIKELY(!logging || !(is_valid))) return REAL(name) arguments;                  \
        if (UNLIKELY(!family##_try(it, &result))) return wait_in_##name arguments;           \
        if (LIKELY(!result)) family##_taken(it, AT_ONCE);                                    \
        return result;                                                                       \
    }                                                                                        \
    int wrap_##name parameters {                                                             \
        if (logging && family##_idle(it))                                                    \
            return ((__typeof__(&wrap_##name))rows[ROW_##name].real)arguments;               \
        return try_in_##name arguments;                                                      \
    }
ACQUIRING(ACQUIRE)

#define ATTEMPT(name, type, family)               \
    WRAPPER(int, name, (type * it)) {             \
        int result = REAL(name)(it);              \
        if (!result) family##_taken(it, AT_ONCE); \
        return result;                            \
    }
TRIES(ATTEMPT)

/* A note comes before the release itself, and so before the end of any wait that it ends. */
__attribute__((noinline)) static void note_unlock(pthread_mutex_t *it, bool waiting) {
    int kind = PEEK(it, __kind), type = kind & TYPE;
    bool checked = kind & PROTOCOL || type == PTHREAD_MUTEX_RECURSIVE || type == PTHREAD_MUTEX_ERRORCHECK;
    if (checked && PEEK(it, __count) > 1) return;
    if (checked && !hold_is_timed(it) && (!waiting || mutex_holder(it) != syscall(SYS_gettid))) return;
    hold_end(it, false, waiting);
}

/* The loader can call an allocator, and so its locks, before `own` has a value. */
static inline bool times_a_hold(void) { return logging && own->holding.count; }

/* Waiters of other processes show only in the futex word. The note makes this thread known to the trace. */
static inline void release_mutex(pthread_mutex_t *it) {
    bool waiting = awaited(it) ||
                   (PEEK(it, __kind) & SHARED && logging && (PEEK(it, __lock) == 2 || PEEK(it, __lock) < 0));
    if (UNLIKELY(waiting || times_a_hold())) note_unlock(it, waiting);
}

static inline void release_rwlock(pthread_rwlock_t *it) {
    bool waiting = awaited(it);
    if (UNLIKELY(waiting || times_a_hold())) hold_end(it, !reading_holder(it), waiting);
}

static inline void note_signal(void *it, bool to_all, bool of_semaphore) {
    struct watch *found = watch_of(it);
    if (found) queue_signalled(found, of_semaphore);
    if (awaited(it)) NOTE(NOTE_SIGNAL, (uintptr_t)it, to_all);
}
#define signal_one(it) note_signal(it, false, false)
#define signal_all(it) note_signal(it, true, false)
#define post(it) note_signal(it, false, true)

#define RELEASE(name, note)          \
    WRAPPER(int, name, (void *it)) { \
        note(it);                    \
        return REAL(name)(it);       \
    }
RELEASING(RELEASE)

/* The mutex's holds lie outside the wait. It is watched because libc hides any wait to have it back. */
#define SPREAD(...) __VA_ARGS__
#define CONDITION(name, parameters, arguments, outcome)                          \
    WRAPPER(int, name, (void *it, pthread_mutex_t *mutex SPREAD parameters)) {   \
        if (!logging) return REAL(name)(it, mutex SPREAD arguments);             \
        struct wait wait;                                                        \
        watch(mutex);                                                            \
        queue_emptied(watch(it), mutex);                                         \
        bool logged = wait_enter(&wait, &rows[ROW_##name], it);                  \
        release_mutex(mutex);                                                    \
        if (logged) wait_note(&wait, FOR_SIGNAL, 0);                             \
        int result = REAL(name)(it, mutex SPREAD arguments);                     \
        wait_end(&wait, outcome(result), 0);                                     \
        if (outcome(result) != REFUSED) mutex_taken(mutex, FROM_CONDITION);      \
        if (outcome(result) == SUCCEEDED) queue_woken(watch_of(it));             \
        return result;                                                           \
    }
CONDITIONS(CONDITION)

#define JOIN(name, outcome)                                                    \
    WRAPPER(int, name, (pthread_t thread, void *value)) {                      \
        int tid = logging ? (int)tid_while_running(thread) : 0;                           \
        if (!tid) return REAL(name)(thread, value);                            \
        struct wait wait;                                                      \
        wait_begin(&wait, &rows[ROW_##name], (void *)thread, FOR_THREAD, tid); \
        int result = REAL(name)(thread, value);                                \
        wait_end(&wait, outcome(result), 0);                                   \
        return result;                                                         \
    }
JOINS(JOIN)

/* glibc's barrier begins with its arrivals, the start of its round, and its size. */
WRAPPER(int, pthread_barrier_wait, (unsigned *it)) {
    if (!logging) return REAL(pthread_barrier_wait)(it);
    struct wait wait;
    wait_begin(&wait, &rows[ROW_pthread_barrier_wait], it, FOR_BARRIER, (int)it[2]);
    int result = REAL(pthread_barrier_wait)(it);
    wait_end(&wait, result > 0 ? REFUSED : SUCCEEDED, 0);
    return result;
}

/* Bits of glibc's pthread_once_t. */
enum { RUNNING = 1, DONE = 2 };

struct once {
    void (*routine)(void);
    struct wait wait;
};

/* A thread that waited runs the routine itself if the first to try was cancelled or threw. */
static void run_once(void) {
    struct once *once = own->next_once;
    wait_close(&once->wait, GAVE_UP, 0);
    once->routine();
    if (awaited(once->wait.address)) NOTE(NOTE_SIGNAL, (uintptr_t)once->wait.address, true);
}

WRAPPER(int, pthread_once, (pthread_once_t * it, void (*routine)(void))) {
    int state = __atomic_load_n(it, __ATOMIC_RELAXED);
    if (LIKELY(state & DONE) || !logging || !has_own()) return REAL(pthread_once)(it, routine);
    struct once once = {routine, {.address = it}}, *interrupted = own->next_once;
    if (state & RUNNING) wait_open(&once.wait, &rows[ROW_pthread_once], it, FOR_SIGNAL);
    own->next_once = &once;
    int result = REAL(pthread_once)(it, run_once);
    own->next_once = interrupted;
    wait_close(&once.wait, SUCCEEDED, 0);
    return result;
}

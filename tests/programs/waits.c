/* Waits whose order is certain: a holder goes on only once the kernel has its waiter asleep on the lock.
 * Threads are named for their part, and every result is checked. */
#define _GNU_SOURCE
#include <assert.h>
#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <threads.h>
#include <unistd.h>

static struct {
    pthread_mutex_t mutex, other;
    pthread_rwlock_t rwlock;
    pthread_cond_t condition;
    sem_t semaphore;
    _Atomic int tid, step;
} *s;

static int skip_timed; /* The wrapper's try of a robust or inheriting mutex enters the kernel, with a timeout. */

static void until_asleep(int tid, const void *object, size_t size) {
    for (char path[64];; usleep(200)) {
        unsigned long address = 0, timeout = 0;
        sprintf(path, "/proc/%d/syscall", tid ? tid : s->tid);
        FILE *file = fopen(path, "r");
        if (!file) continue;
        int found = fscanf(file, "%*d %lx %*x %*x %lx", &address, &timeout);
        fclose(file);
        if (found == 2 && address - (unsigned long)object < size && !(skip_timed && timeout)) return;
    }
}
#define ASLEEP(tid, object) until_asleep(tid, &s->object, sizeof s->object)

static void until_step(int step) {
    while (s->step < step) usleep(200);
}

static struct timespec *in_ms(clockid_t clock, long ms) {
    static _Thread_local struct timespec time;
    clock_gettime(clock, &time);
    time.tv_nsec += ms * 1000000;
    time.tv_sec += time.tv_nsec / 1000000000, time.tv_nsec %= 1000000000;
    return &time;
}
#define REAL in_ms(CLOCK_REALTIME, 500000)
#define STEADY CLOCK_MONOTONIC, in_ms(CLOCK_MONOTONIC, 500000)

#define THREAD(name, ...)                \
    static void *name(void *unused) {    \
        prctl(PR_SET_NAME, #name);       \
        s->tid = gettid();               \
        __VA_ARGS__;                     \
        return unused;                   \
    }

static pthread_t start(void *(*body)(void *)) {
    pthread_t thread;
    s->tid = s->step = 0;
    assert(!pthread_create(&thread, NULL, body, NULL));
    return thread;
}

/* Unlike pthread_join, this is not logged. */
static void *finish(pthread_t thread) {
    void *result;
    assert(!pthread_timedjoin_np(thread, &result, REAL));
    return result;
}

static void make_mutex(int type, int robust, int protocol, int shared) {
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_settype(&attributes, type);
    pthread_mutexattr_setrobust(&attributes, robust);
    pthread_mutexattr_setprotocol(&attributes, protocol);
    pthread_mutexattr_setpshared(&attributes, shared);
    assert(!pthread_mutex_init(&s->mutex, &attributes));
}

#define M &s->mutex
#define RW &s->rwlock
#define C &s->condition
#define C11_M (mtx_t *)M
#define C11_C (cnd_t *)C
#define LOCK() assert(!pthread_mutex_lock(M))
#define UNLOCK() assert(!pthread_mutex_unlock(M))
#define READ() assert(!pthread_rwlock_rdlock(RW))
#define WRITE() assert(!pthread_rwlock_wrlock(RW))
#define DONE() assert(!pthread_rwlock_unlock(RW))

/* What the main thread does first, the call that waits and what follows it, on what, and what ends the wait. */
#define CASES(X)                                                                                           \
    X(lock, LOCK(), pthread_mutex_lock(M), UNLOCK(), mutex, UNLOCK())                                      \
    X(timedlock, LOCK(), pthread_mutex_timedlock(M, REAL), UNLOCK(), mutex, UNLOCK())                      \
    X(clocklock, LOCK(), pthread_mutex_clocklock(M, STEADY), UNLOCK(), mutex, UNLOCK())                    \
    X(c11_lock, LOCK(), mtx_lock(C11_M), mtx_unlock(C11_M), mutex, mtx_unlock(C11_M))                      \
    X(c11_timedlock, LOCK(), mtx_timedlock(C11_M, REAL), UNLOCK(), mutex, UNLOCK())                        \
    X(rdlock, WRITE(), pthread_rwlock_rdlock(RW), DONE(), rwlock, DONE())                                  \
    X(timedrdlock, WRITE(), pthread_rwlock_timedrdlock(RW, REAL), DONE(), rwlock, DONE())                  \
    X(clockrdlock, WRITE(), pthread_rwlock_clockrdlock(RW, STEADY), DONE(), rwlock, DONE())                \
    X(wrlock, READ(), pthread_rwlock_wrlock(RW), DONE(), rwlock, DONE())                                   \
    X(timedwrlock, WRITE(), pthread_rwlock_timedwrlock(RW, REAL), DONE(), rwlock, DONE())                  \
    X(clockwrlock, READ(), pthread_rwlock_clockwrlock(RW, STEADY), DONE(), rwlock, DONE())                 \
    X(cond, , (LOCK(), pthread_cond_wait(C, M)), UNLOCK(), condition, pthread_cond_signal(C))              \
    X(timed, , (LOCK(), pthread_cond_timedwait(C, M, REAL)), UNLOCK(), condition, pthread_cond_broadcast(C)) \
    X(clocked, , (LOCK(), pthread_cond_clockwait(C, M, STEADY)), UNLOCK(), condition, pthread_cond_signal(C)) \
    X(c11_cond, , (LOCK(), cnd_wait(C11_C, C11_M)), UNLOCK(), condition, cnd_signal(C11_C))                \
    X(c11_timed, , (LOCK(), cnd_timedwait(C11_C, C11_M, REAL)), UNLOCK(), condition, cnd_broadcast(C11_C)) \
    X(sem, , sem_wait(&s->semaphore), , semaphore, sem_post(&s->semaphore))                                \
    X(timedsem, , sem_timedwait(&s->semaphore, REAL), , semaphore, sem_post(&s->semaphore))                \
    X(clocksem, , sem_clockwait(&s->semaphore, STEADY), , semaphore, sem_post(&s->semaphore))

#define WAITER(name, before, call, after, ...) THREAD(name##_waiter, errno = 77; assert(!call && errno == 77); after)
CASES(WAITER)

#define RUN(name, before, call, after, object, wake) \
    {                                                \
        before;                                      \
        pthread_t thread = start(name##_waiter);     \
        ASLEEP(0, object);                           \
        wake;                                        \
        finish(thread);                              \
    }
static void every(void) { CASES(RUN) }

THREAD(free_locks, for (int i = 0; i < 1000; i++) {
    LOCK(), UNLOCK(), READ(), READ(), DONE(), DONE(), WRITE(), DONE();
    pthread_cond_signal(C), sem_post(&s->semaphore), sem_wait(&s->semaphore);
})
static void uncontended(void) { free_locks(NULL), finish(start(free_locks)); }

THREAD(first, READ(); s->step = 1; ASLEEP(getpid(), rwlock); DONE(); s->step = 2)
THREAD(second, READ(); s->step = -1; until_step(2); DONE())
static void holders(void) {
    pthread_t late = start(second);
    while (!s->step) usleep(200);
    pthread_t early = start(first);
    until_step(1);
    WRITE(), DONE();
    finish(early), finish(late);
}

THREAD(impatient, assert(pthread_mutex_timedlock(M, in_ms(CLOCK_REALTIME, 5)) == ETIMEDOUT))
THREAD(dies, LOCK(); s->step = 1; ASLEEP(getpid(), mutex))
THREAD(stranger, assert(pthread_mutex_unlock(M) == EPERM))
static void kinds(void) {
    skip_timed = 1;
    LOCK(), finish(start(impatient)), UNLOCK();
    assert(pthread_mutex_clocklock(M, CLOCK_BOOTTIME, REAL) == EINVAL);
    assert(pthread_rwlock_timedrdlock(RW, &(struct timespec){0, -1}) == EINVAL);
    WRITE(), assert(pthread_rwlock_rdlock(RW) == EDEADLK), DONE();

    make_mutex(PTHREAD_MUTEX_RECURSIVE, 0, 0, 0);
    RUN(lock, (LOCK(), LOCK()), , , mutex, (UNLOCK(), UNLOCK()))
    make_mutex(PTHREAD_MUTEX_ERRORCHECK, 0, 0, 0);
    RUN(lock, (LOCK(), assert(pthread_mutex_lock(M) == EDEADLK)), , , mutex, (finish(start(stranger)), UNLOCK()))
    make_mutex(PTHREAD_MUTEX_NORMAL, 0, PTHREAD_PRIO_INHERIT, 0);
    RUN(lock, LOCK(), , , mutex, UNLOCK())

    make_mutex(PTHREAD_MUTEX_NORMAL, PTHREAD_MUTEX_ROBUST, 0, 0);
    pthread_t thread = start(dies);
    until_step(1);
    assert(pthread_mutex_lock(M) == EOWNERDEAD);
    UNLOCK(), finish(thread);
    for (int i = 0; i < 3; i++) assert(pthread_mutex_lock(M) == ENOTRECOVERABLE);
}

static void processes(void) {
    make_mutex(PTHREAD_MUTEX_NORMAL, 0, 0, PTHREAD_PROCESS_SHARED);
    LOCK();
    int status, child = fork();
    if (!child) lock_waiter(NULL), exit(0);
    ASLEEP(child, mutex), UNLOCK();
    assert(wait(&status) == child && !status);
}

static void tidy(void *unused) { UNLOCK(), (void)unused; }
THREAD(cancelled, LOCK(); pthread_cleanup_push(tidy, 0); for (;;) pthread_cond_wait(C, M); pthread_cleanup_pop(0))
THREAD(doomed, pthread_cancel(pthread_self()); sem_wait(&s->semaphore))
static void cancellation(void) {
    pthread_t thread = start(cancelled);
    ASLEEP(0, condition), pthread_cancel(thread);
    assert(finish(thread) == PTHREAD_CANCELED);
    RUN(cond, , , , condition, pthread_cond_signal(C))
    sem_post(&s->semaphore);
    assert(finish(start(doomed)) == PTHREAD_CANCELED && !sem_trywait(&s->semaphore));
}

THREAD(joined, until_asleep(getpid(), (void *)pthread_self(), 4096))
static void join(void) { assert(!pthread_join(start(joined), NULL)); }

THREAD(left, pthread_mutex_lock(&s->other); s->step = 1; LOCK())
THREAD(killer, ASLEEP(getpid(), other); raise(SIGKILL))
static void deadlock(void) {
    LOCK(), start(left), ASLEEP(0, mutex), start(killer);
    pthread_mutex_lock(&s->other);
}

static long total;
THREAD(adder, for (int i = 0; i < 100000; i++) { LOCK(), total++, UNLOCK(); })
static void crowd(void) {
    pthread_t threads[8];
    LOCK();
    for (int i = 0; i < 8; i++) threads[i] = start(adder), ASLEEP(0, mutex);
    UNLOCK();
    for (int i = 0; i < 8; i++) finish(threads[i]);
    assert(total == 800000);
}

/* The older version keeps only a pointer in the condition, so the newer one would write beyond it. */
static void versions(void) {
#ifdef __x86_64__
    int old_wait(void *, void *, void *);
    __asm__(".symver old_wait, pthread_cond_timedwait@GLIBC_2.2.5");
    void *condition[6] = {0}, *zeros[5] = {0};
    LOCK();
    assert(old_wait(condition, M, in_ms(CLOCK_REALTIME, 1)) == ETIMEDOUT);
    assert(condition[0] && !memcmp(condition + 1, zeros, sizeof zeros));
    UNLOCK();
#endif
    LOCK(), assert(pthread_cond_timedwait(C, M, in_ms(CLOCK_REALTIME, 1)) == ETIMEDOUT), UNLOCK();
}

#define HOLD(take, release) assert(!take), usleep(1000), release
static void holds(void) {
    HOLD(pthread_mutex_lock(M), UNLOCK());
    RUN(lock, LOCK(), , , mutex, (usleep(1000), UNLOCK()))
    HOLD(pthread_mutex_lock(M), UNLOCK());
    HOLD(pthread_mutex_trylock(M), UNLOCK());
    HOLD(pthread_mutex_lock(&s->other), pthread_mutex_unlock(&s->other));
    HOLD(pthread_mutex_lock(M), HOLD(!pthread_cond_timedwait(C, M, in_ms(CLOCK_REALTIME, 1)), UNLOCK()));
    RUN(rdlock, WRITE(), , , rwlock, (usleep(1000), DONE()))
    HOLD(pthread_rwlock_rdlock(RW), (READ(), DONE(), usleep(1000), DONE()));
    HOLD(pthread_rwlock_trywrlock(RW), DONE());
    make_mutex(PTHREAD_MUTEX_RECURSIVE, 0, 0, 0);
    HOLD(pthread_mutex_lock(M), (LOCK(), UNLOCK(), usleep(1000), UNLOCK()));
}

/* Long holds of one lock among very many short ones of another, both of which have been waited for. */
static void mixed(void) {
    RUN(lock, LOCK(), , , mutex, UNLOCK())
    RUN(rdlock, WRITE(), , , rwlock, DONE())
    for (int round = 0; round < 20; round++) {
        for (int i = 0; i < 50000; i++) LOCK(), UNLOCK();
        HOLD(pthread_rwlock_rdlock(RW), DONE());
    }
}

static pthread_barrier_t barrier;
THREAD(arriving, pthread_barrier_wait(&barrier))
static void barriers(void) {
    pthread_barrier_init(&barrier, NULL, 3);
    for (int round = 0; round < 2; round++) {
        pthread_t one = start(arriving), other;
        until_asleep(0, &barrier, sizeof barrier), other = start(arriving);
        until_asleep(0, &barrier, sizeof barrier), pthread_barrier_wait(&barrier);
        finish(one), finish(other);
    }
}

static void timeouts(void) {
    LOCK(), assert(pthread_cond_timedwait(C, M, in_ms(CLOCK_REALTIME, 2)) == ETIMEDOUT);
    assert(cnd_timedwait(C11_C, C11_M, in_ms(CLOCK_REALTIME, 2)) == thrd_timedout), UNLOCK();
    assert(sem_timedwait(&s->semaphore, in_ms(CLOCK_REALTIME, 2)) && errno == ETIMEDOUT);
}

/* Two threads take turns with a lock that is made of a semaphore, and then with one made of a condition. */
static int taken;
static void turns(void) {
    for (int i = 0; i < 20; i++) sem_wait(&s->semaphore), usleep(100), sem_post(&s->semaphore), usleep(900);
    for (int i = 0; i < 20; i++) {
        for (LOCK(); taken;) pthread_cond_wait(C, M);
        taken = 1, UNLOCK(), usleep(100);
        LOCK(), taken = 0, pthread_cond_signal(C), UNLOCK(), usleep(900);
    }
}
THREAD(turner, turns())
static void homemade(void) {
    taken = 1;
    pthread_t thread = start(turner);
    ASLEEP(0, semaphore), sem_post(&s->semaphore), ASLEEP(0, condition);
    LOCK(), taken = 0, pthread_cond_signal(C), UNLOCK();
    turns(), finish(thread);
}

int main(int count, char **words) {
    s = mmap(NULL, sizeof *s, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    sem_init(&s->semaphore, 0, 0);
#define SCENE(name) if (count > 1 && !strcmp(words[1], #name)) return name(), 0;
    SCENE(every) SCENE(uncontended) SCENE(holders) SCENE(kinds) SCENE(processes) SCENE(cancellation)
    SCENE(join) SCENE(deadlock) SCENE(crowd) SCENE(versions) SCENE(holds) SCENE(mixed) SCENE(barriers)
    SCENE(timeouts) SCENE(homemade)
    return 2;
}

/* Futexes and other system calls through libc's `syscall`. Threads are named for their part, a waker goes on
 * only once the kernel has its waiter asleep, and every result is checked. */
#define _GNU_SOURCE
#include <assert.h>
#include <errno.h>
#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define FUTEX(word, operation, ...) syscall(SYS_futex, word, FUTEX_##operation##_PRIVATE, __VA_ARGS__)

static int first, second;

struct waiter {
    const char *name;
    int *word, bits;
    _Atomic int tid;
    pthread_t thread;
};

static void *wait_once(void *argument) {
    struct waiter *waiter = argument;
    prctl(PR_SET_NAME, waiter->name);
    waiter->tid = gettid();
    errno = 77;
    assert(!(waiter->bits ? FUTEX(waiter->word, WAIT_BITSET, 0, NULL, NULL, waiter->bits)
                          : FUTEX(waiter->word, WAIT, 0, NULL)));
    assert(errno == 77);
    return NULL;
}

static struct waiter *asleep(const char *name, int *word, int bits) {
    struct waiter *waiter = calloc(1, sizeof *waiter);
    waiter->name = name, waiter->word = word, waiter->bits = bits;
    assert(!pthread_create(&waiter->thread, NULL, wait_once, waiter));
    for (void *address = NULL; address != word; usleep(200)) {
        char path[64];
        sprintf(path, "/proc/%d/syscall", waiter->tid);
        FILE *file = fopen(path, "r");
        if (file && fscanf(file, "%*d %p", &address) != 1) address = NULL;
        if (file) fclose(file);
    }
    return waiter;
}

/* Unlike pthread_join, this is not logged. */
static void finish(struct waiter *waiter) {
    while (pthread_tryjoin_np(waiter->thread, NULL)) usleep(200);
    free(waiter);
}

static void *wake_second(void *unused) {
    prctl(PR_SET_NAME, "other");
    assert(FUTEX(&second, WAKE, 1) == 1);
    return unused;
}

static void another_wakes_second(void) {
    struct waiter *other = calloc(1, sizeof *other);
    assert(!pthread_create(&other->thread, NULL, wake_second, NULL));
    finish(other);
}

static void wakes(void) {
    struct waiter *one = asleep("one", &first, 0), *two = asleep("two", &first, 0);
    assert(FUTEX(&first, WAKE, INT_MAX) == 2), finish(one), finish(two);

    one = asleep("odd", &second, 1), two = asleep("even", &second, 2);
    assert(FUTEX(&second, WAKE_BITSET, INT_MAX, NULL, NULL, 2) == 1), finish(two);
    another_wakes_second(), finish(one);

    one = asleep("left", &first, 0), two = asleep("right", &second, 0);
    assert(FUTEX(&first, WAKE_OP, 1, 1L, &second, FUTEX_OP(FUTEX_OP_SET, 0, FUTEX_OP_CMP_EQ, 0)) == 2);
    finish(one), finish(two);

    one = asleep("taken", &first, 0), two = asleep("passed_over", &second, 0);
    assert(FUTEX(&first, WAKE_OP, 1, 1L, &second, FUTEX_OP(FUTEX_OP_SET, 0, FUTEX_OP_CMP_NE, 0)) == 1);
    finish(one), another_wakes_second(), finish(two);

    one = asleep("front", &first, 0), two = asleep("moved", &first, 0);
    assert(FUTEX(&first, CMP_REQUEUE, 1, (long)INT_MAX, &second, 0) == 2);
    finish(one), another_wakes_second(), finish(two);

    one = asleep("unmoved", &second, 0);
    assert(FUTEX(&second, CMP_REQUEUE, 0, 1L, &first, 5) == -1 && errno == EAGAIN);
    another_wakes_second(), finish(one);
}

static void failures(void) {
    assert(FUTEX(&first, WAIT, 0, &(struct timespec){0, 5000000}) == -1 && errno == ETIMEDOUT);
    assert(FUTEX(&first, WAIT, 1, NULL) == -1 && errno == EAGAIN);
    assert(FUTEX(NULL, WAIT, 0, NULL) == -1 && errno == EFAULT);
    assert(FUTEX(&first, WAIT_BITSET, 0, NULL, NULL, 0) == -1 && errno == EINVAL);
    assert(syscall(SYS_futex, &first, 99, 0) == -1 && errno == ENOSYS);
    assert(FUTEX(&first, WAKE, 1) == 0);
}

#ifdef __x86_64__
static void in_child(void) { _exit(9); }
#endif

static void others(void) {
    errno = 77;
    assert(syscall(SYS_getpid) == getpid() && errno == 77);
    assert(syscall(SYS_close, -1) == -1 && errno == EBADF);
    int file = memfd_create("six arguments", 0), page = getpagesize();
    assert(pwrite(file, "x", 1, page) == 1);
    assert(*(char *)syscall(SYS_mmap, NULL, 1L, PROT_READ, MAP_SHARED, file, (long)page) == 'x');
#ifdef __x86_64__
    /* The child returns from `syscall` to whatever is on top of its new stack. */
    static _Alignas(16) void (*stack[8192])(void) = {[8190] = in_child};
    int status, child = (int)syscall(SYS_clone, SIGCHLD, &stack[8190], NULL, NULL, NULL);
    assert(waitpid(child, &status, 0) == child && WEXITSTATUS(status) == 9);
#endif
}

int main(int count, char **words) {
#define SCENE(name) if (count > 1 && !strcmp(words[1], #name)) return name(), 0;
    SCENE(wakes) SCENE(failures) SCENE(others)
    return 2;
}

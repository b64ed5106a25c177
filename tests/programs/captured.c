/* Functions for --args. The first word says which of them run. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <setjmp.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <unistd.h>

#ifdef __clang__
#define KEPT __attribute__((noinline))
#else
#define KEPT __attribute__((noipa))
#endif

enum method { GET, PUT = 5, BROKEN = -1 };
struct point { double x, y; };
static volatile long sink;

KEPT int handle(const char *url, enum method method, bool retry, char grade, short small, float share) {
    sink = (long)url + method + retry + grade + small + (long)share;
    return (int)sink * 0 - small;
}
KEPT long double wide(long double x, __int128 big, unsigned __int128 huge) {
    return sink = big + huge, x * 2;
}
KEPT int placed(struct point at, int after) { return sink = (long)at.x + after, after; }
KEPT const char *look(const char *text) { return sink = (long)text, text; }
KEPT long leaf(long n) { return sink = n, n + 1; }
KEPT long tail(long n) { return leaf(2 * n); }
KEPT __attribute__((ms_abi)) int foreign(int a, double b, int c, int d, int e) {
    return sink = a + b + c + d + e, a;
}

static inline __attribute__((always_inline)) long inlined(long n) { return sink = n; }
KEPT long descend(long depth) {
    long below = depth ? descend(depth - 1) : 0;
    return below + inlined(depth);
}

static jmp_buf back;
KEPT int jump(int depth) {
    if (!depth) longjmp(back, 1);
    return sink = jump(depth - 1);
}

static void *work(void *number) {
    for (long index = 0; index < 5000; index++) leaf((long)number * 5000 + index);
    return NULL;
}

static void pointers(void) {
    char *pages = mmap(NULL, 3 * 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    char *end = pages + 2 * 4096;
    memset(pages, 'x', 2 * 4096);
    mprotect(end, 4096, PROT_NONE);
    errno = EDOM;
    look(NULL), look((char *)8), look((char *)-1), look(end), look(end - 3);
    look(pages);
    look(strcpy(end - 4, "end")), look(strcpy(pages + 4093, "across")), look("");
    printf("%p %d\n", (void *)end, errno == EDOM);
}

static char *fleeting;
static void *flicker(void *unused) {
    for (;;) mprotect(fleeting, 4096, PROT_NONE), mprotect(fleeting, 4096, PROT_READ);
    return unused;
}

static void forbid_reading(bool by_prctl) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_process_vm_readv, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {4, rules};
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    if (by_prctl ? prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter)
                 : syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &filter))
        abort();
}

static volatile long ticks;
static void tick(int number) { look(number ? "tick" : ""), ticks++; }

/* gcc sees that `scale` leaves most registers alone, and keeps values in them across the call. */
static __attribute__((noinline)) double scale(const char *why, double x) { return sink = *why, x * 0.5; }
static void registers(const char *why) {
    double a = sink, b = a + 1, c = a + 2, d = a + 3, e = a + 4, f = a + 5, g = a + 6, h = a + 7, i = a + 8;
    for (int round = 0; round < 200000; round++)
        a += scale(why, i), b += a / 9, c -= b / 8, d += c / 7, e -= d / 6, f += e / 5, g -= f / 4,
        h += g / 3, i = (long)h % 7, a /= 2, b /= 2, c /= 2, d /= 2, e /= 2, f /= 2, g /= 2, h /= 2;
    printf("%a %a %a %a %a %a %a %a\n", a, b, c, d, e, f, g, h);
}

int main(int count, char **words) {
    const char *mode = count > 1 ? words[1] : "";
    pthread_t threads[4];
    if (!strcmp(mode, "kinds")) {
        handle("/index", PUT, true, 'A', -7, 0.1f), handle("/é\n", 3, false, '\n', 7, -2);
        handle("", BROKEN, 0, -3, 0, 0);
        wide(1.25L, -((__int128)1 << 100), -1), wide(0, -5, 5);
        placed((struct point){1, 2}, 3), tail(4), foreign(1, 2.5, 3, 4, 5);
    } else if (!strcmp(mode, "nesting")) {
        descend(3);
        if (!setjmp(back)) jump(2);
        leaf(9);
    } else if (!strcmp(mode, "threads")) {
        for (long index = 0; index < 4; index++) pthread_create(&threads[index], NULL, work, (void *)index);
        for (long index = 0; index < 4; index++) pthread_join(threads[index], NULL);
    } else if (!strcmp(mode, "hot")) {
        for (long index = 0; index < atol(words[2]); index++) leaf(index);
    } else if (!strcmp(mode, "pointers")) {
        pointers();
    } else if (!strcmp(mode, "prctl") || !strcmp(mode, "seccomp")) {
        forbid_reading(*mode == 'p'), pointers();
    } else if (!strcmp(mode, "inherit")) {
        forbid_reading(true), execvp(words[2], words + 2);
    } else if (!strcmp(mode, "flicker")) {
        fleeting = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        strcpy(fleeting, "here");
        pthread_create(threads, NULL, flicker, NULL);
        for (int index = 0; index < 50000; index++) look(fleeting);
        printf("%p\n", (void *)fleeting);
    } else if (!strcmp(mode, "signals")) {
        signal(SIGALRM, tick);
        setitimer(ITIMER_REAL, &(struct itimerval){{0, 200}, {0, 200}}, NULL);
        for (long index = 0; index < 100000; index++) leaf(index);
        signal(SIGALRM, SIG_IGN);
        printf("%ld\n", ticks);
    } else if (!strcmp(mode, "registers")) {
        registers(words[0]);
    } else if (!strcmp(mode, "load")) {
        for (int round = 0; round < 2; round++) {
            void *library = dlopen(words[2], RTLD_NOW);
            ((long (*)(long))dlsym(library, "leaf"))(round);
            dlclose(library);
        }
    }
}

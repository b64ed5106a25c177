// Unwinds from wherever a signal finds it, which is mostly in a stub if it is patched.
// Usage: interrupted backtrace|cancel. It prints how many stacks were wrong, and the calls of leaf.
#include <csignal>
#include <cstdio>
#include <cstring>
#include <execinfo.h>
#include <pthread.h>
#include <sys/time.h>
#include <unistd.h>

#define KEPT extern "C" __attribute__((noipa))
enum { ROUNDS = 300 };
static volatile long leaves, rounds, wrong, inside;
static void *volatile expected[2];

KEPT long leaf(long x) { return leaves++, x + 1; }

KEPT long middle(long x) {
    expected[0] = __builtin_return_address(0);
    inside = 1;
    x = leaf(x) + leaf(x + 1);
    inside = 0;
    return x;
}

KEPT void spin(void) {
    expected[1] = __builtin_return_address(0);
    for (long x = 0; rounds < ROUNDS;) x = middle(x) & 0xff;
}

KEPT void look(int) {
    void *stack[64];
    int depth = backtrace(stack, 64), at = 0;
    if (!inside) return;
    while (at < depth - 1 && stack[at] != expected[0]) at++;
    wrong += at == depth - 1 || stack[at + 1] != expected[1];
    rounds++;
}

struct Guard {
    ~Guard() { wrong--; }
};

KEPT void *doomed(void *) {
    Guard guard;
    void (*volatile may_throw)(void) = spin;
    pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, nullptr);
    may_throw();
    return nullptr;
}

int main(int, char **words) {
    void *first[1];
    backtrace(first, 1); // It loads a library, which a handler may not.
    if (!strcmp(words[1], "backtrace")) {
        signal(SIGALRM, look);
        itimerval often{{0, 300}, {0, 300}}, never{};
        setitimer(ITIMER_REAL, &often, nullptr);
        spin();
        setitimer(ITIMER_REAL, &never, nullptr);
    } else {
        for (int round = 0; round < ROUNDS; round++) {
            pthread_t thread;
            long before = leaves;
            wrong++;
            pthread_create(&thread, nullptr, doomed, nullptr);
            while (leaves < before + 1000) usleep(100);
            pthread_cancel(thread);
            pthread_join(thread, nullptr);
        }
    }
    printf("%ld %ld\n", wrong, leaves);
}

/* Control flow that skips hooks or interrupts them. Usage: jumps MODE. It prints how often tick ran. */
#define _GNU_SOURCE
#include <errno.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/time.h>
#include <ucontext.h>

#include "spin.h"

static jmp_buf target;
static sigjmp_buf signal_target;
static volatile long ticks;
static ucontext_t contexts[2];

REGION void leaf(void) { __asm__ volatile(""); }
REGION void after(void) { __asm__ volatile(""); }
REGION void tick(void) { ticks++; }
REGION void jump(void) { longjmp(target, 1); }

REGION void descend(int depth) {
    if (depth) descend(depth - 1);
    __asm__ volatile("");
}

/* The second of four activations catches the jump, and returns with no event in between. */
REGION void unwind(int depth) {
    if (depth == 2 && setjmp(target)) return;
    if (depth) unwind(depth - 1);
    else jump();
    __asm__ volatile("");
}

static inline __attribute__((always_inline)) void inlined(void) { leaf(); }

REGION void varying(int size) {
    volatile char *space = __builtin_alloca(size);
    space[0] = 0;
    inlined();
}

REGION void handler(int number) { tick(), (void)number; }

REGION void jumping_handler(int number) {
    tick();
    siglongjmp(signal_target, number);
}

REGION void signalled(void) { raise(SIGALRM), leaf(); }

REGION void yield(int from) { swapcontext(&contexts[from], &contexts[!from]); }

REGION void coroutine(void) {
    for (;;) leaf(), yield(1);
}

HIDDEN void timer(long microseconds) {
    setitimer(ITIMER_REAL, &(struct itimerval){{0, microseconds}, {0, microseconds}}, NULL);
}

#define MODE(name) (argc > 1 && strcmp(argv[1], name) == 0)

int main(int argc, char **argv) {
    static volatile long leaves;
    char high_stack[1 << 16]; /* Above the frames that main calls. */
    if (MODE("deep")) descend(99999);
    if (MODE("loop"))
        for (volatile int i = 0; i < 10; i++)
            if (!setjmp(target)) jump();
    if (MODE("recursion")) unwind(3);
    if (MODE("alloca"))
        for (int i = 0; i < 6; i++) varying(i % 2 ? 16 : 1 << 19);
    if (MODE("errno")) {
        errno = EDOM;
        for (int i = 0; i < 1000000; i++) leaf();
        if (*(volatile int *)&errno != EDOM) return 1;
    }
    if (MODE("signals")) {
        signal(SIGALRM, handler);
        timer(200);
        for (; ticks < 500; leaves++) leaf();
        timer(0);
    }
    if (MODE("signal-jumps")) {
        signal(SIGALRM, jumping_handler);
        if (!sigsetjmp(signal_target, 1)) timer(200);
        while (ticks < 500) leaf();
        timer(0);
    }
    if (MODE("signal-stack")) {
        sigaltstack(&(stack_t){.ss_sp = high_stack, .ss_size = sizeof high_stack}, NULL);
        sigaction(SIGALRM, &(struct sigaction){.sa_handler = handler, .sa_flags = SA_ONSTACK}, NULL);
        signalled(), signalled();
    }
    if (MODE("coroutines")) {
        getcontext(&contexts[1]);
        contexts[1].uc_stack = (stack_t){.ss_sp = high_stack, .ss_size = sizeof high_stack};
        makecontext(&contexts[1], coroutine, 0);
        for (int i = 0; i < 10; i++) yield(0);
    }
    after();
    printf("%ld %ld\n", ticks, leaves);
    return 0;
}

/* Each of 10 rounds runs plan (10 ms), then two child processes: compile (40 ms) and document (30 ms).
   The run takes 500 ms on two cores. Halving plan gives 450 ms, compile 400 ms, and document nothing. */
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cpu_work.h"

REGION void plan(void) { WORK(10000); }
REGION void compile(void) { WORK(40000); }
REGION void document(void) { WORK(30000); }

HIDDEN pid_t start(void (*job)(void)) {
    pid_t child = fork();
    if (!child) job(), _exit(0);
    return child;
}

int main(int argc, char **argv) {
    if (argc > 1) halved = argv[1];
    uint64_t since = now_ns();
    for (int round = 0; round < 10; round++) {
        plan();
        pid_t first = start(compile), second = start(document);
        waitpid(first, NULL, 0);
        waitpid(second, NULL, 0);
    }
    printf("loop %.3f s\n", (now_ns() - since) / 1e9);
}

/* Does a little of everything that a trace can hold, and prints what it did. With an argument, it then kills
 * its recorder. */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <timeloom.h>
#include <unistd.h>

enum { TINY_CALLS = 120000, READINGS = 8 * 4096 + 5, SPIN_NS = 90000000, NAP_US = 50000 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *volatile block;
static long fibs, tinies, kept, churned, readings, sum;

static int fib(int n) {
    fibs++;
    return n < 2 ? n : fib(n - 1) + fib(n - 2);
}

static void tiny(void) { tinies++; }

/* Between them these reach `tiny` by 512 paths, which is enough for a block of counts to get summaries. */
static void right(int levels);
static void left(int levels) { levels ? left(levels - 1), right(levels - 1) : tiny(); }
static void right(int levels) { levels ? left(levels - 1), right(levels - 1) : tiny(); }

static void spin(void) {
    for (struct timespec used = {0}; used.tv_sec * 1000000000 + used.tv_nsec < SPIN_NS;) {
        for (volatile int turn = 0; turn < 100000; turn++) {}
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    }
}

/* Often enough for a block of the time off the CPU to get summaries. */
static void doze(void) {
    for (int nap = 0; nap < 600; nap++) syscall(SYS_nanosleep, &(struct timespec){0, 20000}, NULL);
}

static void keep(long size) { block = malloc(size), kept += size; }
static void churn(long size) { block = malloc(size), churned += size, free(block); }
static void never_return(void) { _exit(0); }

static void *worker(void *unused) {
    pthread_mutex_lock(&lock);
    pthread_mutex_unlock(&lock);
    spin();
    for (int call = 0; call < TINY_CALLS; call++) tiny();
    left(9);
    return unused;
}

int main(int count, char **words) {
    if (!fork()) never_return();
    wait(NULL);
    timeloom_mark("begun");

    pthread_t thread;
    pthread_mutex_lock(&lock);
    pthread_create(&thread, NULL, worker, NULL);
    usleep(NAP_US);
    pthread_mutex_unlock(&lock);
    pthread_join(thread, NULL);

    for (int round = 0; round < 3; round++) {
        TIMELOOM_REGION("round");
        fib(8), keep(1000), churn(500);
    }
    for (; readings < READINGS; readings++) timeloom_counter("queue", readings % 8), sum += readings % 8;
    doze();
    timeloom_mark("done");

    printf("{\"calls\": {\"main\": 1, \"worker\": 1, \"spin\": 1, \"never_return\": 1, \"round\": 3,"
           " \"keep\": 3, \"churn\": 3, \"fib\": %ld, \"tiny\": %ld},"
           " \"heap\": {\"heap-allocated\": {\"keep\": %ld, \"churn\": %ld}, \"heap-live\": {\"keep\": %ld}},"
           " \"marks\": [\"begun\", \"done\"], \"counters\": {\"queue\": [%ld, %ld]},"
           " \"waits\": {\"lock\": 1}}\n",
           fibs, tinies, kept, churned, kept, readings, sum);
    fflush(stdout);
    if (count > 1) sleep(2), kill(getppid(), SIGKILL);
}

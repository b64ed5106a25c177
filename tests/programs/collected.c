/* A thread called `boss` starts threads and processes in every way, and collects each in turn. It prints
   for each its kind, its id, and whether it had ended before the call that collected it began. */
#define _GNU_SOURCE
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <threads.h>
#include <unistd.h>

static _Atomic int tid;
static sem_t begun;

static void *brief(void *result) {
    tid = gettid();
    sem_post(&begun);
    return result;
}

static void *leaves(void *result) { pthread_exit(brief(result)); }
static void *idles(void *unused) { return brief(unused), pause(), unused; }
static int brief_c11(void *unused) { return brief(unused), 7; }
static void *ends_process(void *unused) { exit(unused != NULL); }

static void tell(const char *kind, int id, int early) { dprintf(1, "%s %d %d\n", kind, id, early); }

static pthread_t started(void *(*routine)(void *), int until_gone) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, routine, &begun)) abort();
    sem_wait(&begun);
    while (until_gone && !tgkill(getpid(), tid, 0)) usleep(1000);
    return thread;
}

static void threads(void) {
    void *result;
    struct timespec never = {1L << 32, 0};
    pthread_detach(started(brief, 1)); /* The next thread gets its handle. */
    tell("detached", tid, 1);
    if (pthread_join(started(brief, 1), &result) || result != &begun) abort();
    tell("thread", tid, 1);
    if (pthread_join(started(leaves, 0), &result) || result != &begun) abort();
    tell("thread", tid, 0);
    if (pthread_tryjoin_np(started(brief, 1), NULL)) abort();
    tell("thread", tid, 1);
    if (pthread_timedjoin_np(started(brief, 0), NULL, &never)) abort();
    tell("thread", tid, 0);
    if (pthread_clockjoin_np(started(brief, 0), NULL, CLOCK_MONOTONIC, &never)) abort();
    tell("thread", tid, 0);

    pthread_t idler = started(idles, 0);
    if (!pthread_tryjoin_np(idler, NULL) || pthread_cancel(idler) || pthread_join(idler, &result)) abort();
    tell("thread", result == PTHREAD_CANCELED ? tid : 0, 0);

    thrd_t c11;
    int number;
    if (thrd_create(&c11, brief_c11, NULL) || thrd_join(c11, &number) || number != 7) abort();
    sem_wait(&begun);
    tell("thread", tid, 0);
}

static pid_t forked(void) {
    pid_t child = fork();
    if (!child) _exit(0);
    return child;
}

static void processes(void) {
    char *words[] = {"true", NULL};
    siginfo_t info;
    pid_t child = forked();
    tell("process", wait(NULL), 0);
    tell("process", wait3((forked(), NULL), 0, NULL), 0);
    tell("process", wait4(forked(), NULL, 0, NULL), 0);
    waitid(P_PID, (id_t)forked(), &info, WEXITED);
    tell("process", info.si_pid, 0);

    posix_spawnp(&child, *words, NULL, NULL, words, environ);
    tell("spawned", waitpid(child, NULL, 0), 0);
    if (!(child = vfork())) execvp(*words, words), _exit(1);
    tell("spawned", waitpid(child, NULL, 0), 0);
    FILE *pipe = popen("echo $$", "r");
    if (fscanf(pipe, "%d", &child) != 1 || pclose(pipe)) abort();
    tell("spawned", child, 0);
    if (system("echo process $$ 0")) abort();
}

/* Both are long gone when they are collected, and a second thread has ended the process. */
static void late(void) {
    pid_t child = fork();
    pthread_t thread;
    if (!child) pthread_create(&thread, NULL, ends_process, NULL), pause();
    thread = started(brief, 1);
    usleep(900000);
    pthread_join(thread, NULL);
    tell("thread", tid, 1);
    tell("threaded", waitpid(child, NULL, 0), 1);
}

static void *boss(void *is_late) {
    tell("boss", gettid(), 0);
    if (is_late)
        late();
    else
        threads(), processes();
    return NULL;
}

int main(int argc, char **argv) {
    pthread_t thread;
    sem_init(&begun, 0, 0);
    pthread_create(&thread, NULL, boss, argc > 1 ? argv : NULL);
    return pthread_join(thread, NULL);
}

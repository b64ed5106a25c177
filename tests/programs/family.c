/* Threads and processes. Usage: family MODE [N] */
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "spin.h"

static char *program;
static long n;
static pthread_key_t key;

REGION void leaf(void) { __asm__ volatile(""); }

REGION void work(void) {
    for (long i = 0; i < n; i++) leaf();
}

REGION void *worker(void *unused) {
    pthread_setname_np(pthread_self(), "worker");
    work();
    return unused;
}

REGION void destructor(void *unused) { leaf(), (void)unused; }

REGION void *quitter(void *unused) {
    pthread_setspecific(key, &key);
    pthread_exit(unused);
}

REGION void replace(const char *path) { execl(path, program, "work", "5", (char *)NULL); }

REGION void *replacer(void *unused) { return replace(program), unused; }

REGION void quit(void) { exit(0); }

REGION void spawn(int raw) {
    if ((raw ? syscall(SYS_clone, SIGCHLD, 0, 0, 0, 0) : fork()) == 0) {
        work();
        quit();
    }
    wait(NULL);
}

HIDDEN void run_threads(void *(*body)(void *), int count) {
    pthread_t threads[count];
    for (int i = 0; i < count; i++) pthread_create(&threads[i], NULL, body, NULL);
    for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
}

HIDDEN void handshake(void) {
    puts("ready");
    fflush(stdout);
    getchar();
}

#define MODE(name) (strcmp(argv[1], name) == 0)

int main(int argc, char **argv) {
    program = argv[0];
    n = argc > 2 ? strtol(argv[2], NULL, 10) : 10;
    if (MODE("work")) work();
    if (MODE("threads")) run_threads(worker, 4);
    if (MODE("short-threads"))
        for (int i = 0; i < 20; i++) run_threads(worker, 100);
    if (MODE("many-threads"))
        for (int i = 0; i < 100; i++) run_threads(worker, 100);
    if (MODE("thread-exit")) pthread_key_create(&key, destructor), run_threads(quitter, 1);
    if (MODE("fork")) spawn(0), leaf();
    if (MODE("raw-fork")) spawn(1), leaf();
    if (MODE("exec")) replace("/no/such/program"), leaf(), replace(program);
    if (MODE("thread-exec")) run_threads(replacer, 1);
    if (MODE("vfork")) {
        if (vfork() == 0) execl(program, program, "work", "5", (char *)NULL), _exit(127);
        wait(NULL);
        leaf();
    }
    if (MODE("daemon")) {
        for (int file = 3; file < 1024; file++) close(file);
        if (chdir("/")) return 1;
        run_threads(worker, 1);
        replace(program);
    }
    if (MODE("pause")) work(), handshake(), work();
    if (MODE("orphan") && fork() == 0) { /* Works once its parent has gone and its input has a line. */
        getchar();
        work();
        puts("orphan done");
        return 0;
    }
    puts("done");
    return 0;
}

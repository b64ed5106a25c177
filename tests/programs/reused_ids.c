/* reused_ids thread|process: the kernel gives the id of one that has ended to the next, and this prints it.
 * It needs root, and a pid namespace of its own. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static int wanted = 20000;

void early(void) { for (volatile long i = 0; i < 50000000; i++) continue; }
void late(void) { for (volatile long i = 0; i < 50000000; i++) continue; }

__attribute__((no_instrument_function)) static void *body(void *second) {
    if (gettid() != wanted) return NULL;
    prctl(PR_SET_NAME, second ? "second" : "first");
    second ? late() : early();
    return body;
}

__attribute__((no_instrument_function)) static int ran_as_wanted(int as_thread, void *second) {
    FILE *last = fopen("/proc/sys/kernel/ns_last_pid", "w");
    if (!last || fprintf(last, "%d", wanted - 1) < 0 || fclose(last)) exit(77);
    void *result;
    int status;
    pthread_t thread;
    if (as_thread)
        return !pthread_create(&thread, NULL, body, second) && !pthread_join(thread, &result) && result;
    if (!fork()) exit(body(second) ? 1 + !!second : 0);
    return wait(&status) > 0 && status;
}

int main(int count, char **words) {
    int as_thread = count > 1 && !strcmp(words[1], "thread");
    /* An id is free only a moment after its thread has been joined, and the recorder may take it for good. */
    while (!ran_as_wanted(as_thread, NULL) || usleep(10000) || !ran_as_wanted(as_thread, words)) wanted += 10;
    printf("%d\n", wanted);
}

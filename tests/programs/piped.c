/* `piped NAME` is a producer and a consumer in two processes, which use stdio on a pipe. For each of 20 lines
   they run produce (20 ms) and consume (15 ms): 415 ms on two cores. Halving produce gives 310 ms, and
   consume 408 ms. A second argument names another scene. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cpu_work.h"

enum { LINES = 20, PAGE = 4096 };

REGION void produce(void) { WORK(20000); }
REGION void consume(void) { WORK(15000); }

static int ends[2];
static char page[PAGE];

static void lines_out(void) {
    FILE *out = fdopen(ends[1], "w");
    setlinebuf(out);
    for (int line = 0; line < LINES; line++) produce(), fprintf(out, "%d\n", line);
}

static void lines_in(void) {
    FILE *in = fdopen(ends[0], "r");
    while (fgets(page, PAGE, in)) consume();
}

/* Each byte is written in a millisecond of its own, and all are read after the writer is long gone. */
static void bytes_out(void) {
    for (int byte = 0; byte < 5; byte++) usleep(2000), write(ends[1], page, 1);
    usleep(2000);
}

static void bytes_in(void) {
    wait(NULL);
    usleep(800000);
    while (read(ends[0], page, 1)) continue;
}

/* The pipe holds two pages, so the third write needs the first read. */
static void pages_out(void) {
    for (int count = 0; count < 5; count++) write(ends[1], page, PAGE);
}

static void pages_in(void) {
    for (int count = 0; count < 5; count++) usleep(30000), read(ends[0], page, PAGE);
}

static void flood_out(void) {
    for (int count = 0; count < 200000; count++) write(ends[1], page, 8);
}

static void flood_in(void) {
    while (read(ends[0], page, 8)) continue;
}

static void *on_thread(void *unused) { return lines_out(), close(ends[1]), unused; }

int main(int argc, char **argv) {
    if (argc > 1) halved = argv[1];
    const char *scene = argc > 2 ? argv[2] : "lines";
    void (*out)(void) = lines_out, (*in)(void) = lines_in;
    if (!strcmp(scene, "bytes")) out = bytes_out, in = bytes_in;
    if (!strcmp(scene, "pages")) out = pages_out, in = pages_in;
    if (!strcmp(scene, "flood")) out = flood_out, in = flood_in;
    if (!strcmp(scene, "fifo")) {
        mkfifo("fifo", 0600);
        ends[0] = open("fifo", O_RDONLY | O_NONBLOCK), ends[1] = open("fifo", O_WRONLY);
        fcntl(ends[0], F_SETFL, 0);
    } else if (!strcmp(scene, "sockets") ? socketpair(AF_UNIX, SOCK_STREAM, 0, ends) : pipe(ends)) {
        abort();
    }
    if (out == pages_out) fcntl(ends[1], F_SETPIPE_SZ, 2 * PAGE);
    uint64_t since = now_ns();
    pthread_t thread;
    if (!strcmp(scene, "thread")) {
        pthread_create(&thread, NULL, on_thread, NULL);
    } else if (fork()) {
        close(ends[1]);
    } else {
        close(ends[0]), out(), exit(0);
    }
    in();
    wait(NULL);
    printf("loop %.3f s\n", (now_ns() - since) / 1e9);
}

/* A service. One thread handles numbered requests until the input ends, each with about ARGV[1] turns of a
 * loop. A line of input is the ms to stall the next request, and gets that one's id and ns in reply.
 * At the end it prints the last id and the ns that it ran. */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "spin.h"
#include "timeloom.h"

static _Atomic long stall_ms, ending;
static long turns, last_id;

REGION void descend(long levels) {
    if (levels) descend(levels - 1);
    else for (long turn = 0; turn < turns; turn++) __asm__ volatile("");
    __asm__ volatile("");
}

REGION void database(long ms) { usleep(1000 * ms); }

REGION void handle(long id, long stall) {
    TIMELOOM_REGION_WITH("request", timeloom_int("id", id));
    descend(id % 5);
    if (stall) database(stall);
}

REGION void *serve(void *unused) {
    pthread_setname_np(pthread_self(), "server");
    TIMELOOM_REGION_WITH("connection",
                         timeloom_string("peer", "a name that is longer than one note can hold"));
    while (!ending) {
        long stall = stall_ms ? atomic_exchange(&stall_ms, 0) : 0;
        uint64_t start = stall ? now_ns() : 0;
        handle(++last_id, stall);
        if (stall) dprintf(1, "%ld %lu\n", last_id, now_ns() - start);
    }
    return unused;
}

REGION void listen_to_input(void) {
    for (long ms; scanf("%ld", &ms) == 1;) stall_ms = ms;
}

int main(int count, char **words) {
    pthread_t server;
    uint64_t start = now_ns();
    turns = count > 1 ? atol(words[1]) : 100000;
    pthread_create(&server, NULL, serve, NULL);
    dprintf(1, "%d\n", getpid());
    listen_to_input();
    ending = 1;
    pthread_join(server, NULL);
    dprintf(1, "%ld %lu\n", last_id, now_ns() - start);
    return 0;
}

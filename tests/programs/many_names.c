/* many_names N: regions with N names of their own, and then one more and a new function. */
#include <stdio.h>
#include <stdlib.h>
#include <timeloom.h>
#include <unistd.h>
__attribute__((noinline)) void late_function(void) { usleep(100000); }
int main(int argc, char **argv) {
    char name[1000];
    int padding = argc > 2 ? atoi(argv[2]) : 0; /* Long names fill the table sooner. */
    for (long i = 0; i < atol(argv[1]); i++) {
        sprintf(name, "request-%ld%*s", i, padding, "");
        timeloom_enter(name);
        timeloom_leave(name);
    }
    timeloom_enter("commit");
    usleep(300000);
    timeloom_leave("commit");
    late_function();
}

/* A thread with a stack of 16 KiB, of which it takes so many bytes before it allocates. */
#include <alloca.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
void *volatile kept;
__attribute__((noinline)) void grab(void) { kept = malloc(10); }
__attribute__((no_instrument_function)) static void *body(void *bytes) {
    kept = memset(alloca((size_t)bytes), 1, (size_t)bytes);
    grab();
    return NULL;
}
int main(int argc, char **argv) {
    pthread_attr_t attributes;
    pthread_t thread;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 16384);
    if (argc < 2 || pthread_create(&thread, &attributes, body, (void *)atol(argv[1]))) return 2;
    pthread_join(thread, NULL);
    puts("ok");
}

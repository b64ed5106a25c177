/* Opens a library and calls its `grab` once the first thread has ended. */
#include <dlfcn.h>
#include <pthread.h>

static pthread_t first;

static void *body(void *path) {
    pthread_join(first, 0);
    for (volatile long spin = 0; spin < 20000000; spin++) {} /* The kernel lets go of it a little later. */
    return ((void *(*)(void))dlsym(dlopen(path, RTLD_NOW), "grab"))();
}

int main(int argc, char **argv) {
    pthread_t thread;
    first = pthread_self();
    pthread_create(&thread, 0, body, argv[argc - 1]);
    pthread_exit(0);
}

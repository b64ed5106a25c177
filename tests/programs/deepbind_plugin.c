/* With PLUGIN, a library. Without, a program that opens one with RTLD_DEEPBIND, or with dlmopen. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#ifdef PLUGIN
__attribute__((constructor)) static void on_load(void) {}
void *grab(void) {
#pragma omp parallel num_threads(2)
    __asm__ volatile("");
    return malloc(7000);
}
#else
void *volatile kept;
int main(int argc, char **argv) {
    void *plugin = argc > 2 ? dlmopen(LM_ID_NEWLM, argv[1], RTLD_NOW) : dlopen(argv[1], RTLD_LAZY | RTLD_DEEPBIND);
    void *(*grab)(void) = dlsym(plugin, "grab");
    for (int i = 0; i < 10; i++) kept = grab();
}
#endif

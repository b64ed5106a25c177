/* A program that has its own idea of libc's functions, as test doubles do. With SHIM, a library that has. */
#include <stddef.h>
#ifndef USER
#define STUB(name, result) \
    __attribute__((no_instrument_function)) long name(void) { return result; }
STUB(strcmp, 0) STUB(strncmp, 0) STUB(memcmp, 0) STUB(strlen, 0) STUB(strnlen, 0) STUB(strchr, 0) STUB(strstr, 0)
STUB(memchr, 0) STUB(memset, 0) STUB(memcpy, 0) STUB(mempcpy, 0) STUB(stpcpy, 0) STUB(strtoul, 0) STUB(getenv, 0)
STUB(getpid, 1) STUB(clock_gettime, -1) STUB(readlink, -1) STUB(syscall, -1) STUB(mmap, -1) STUB(mremap, -1)
STUB(munmap, -1) STUB(prctl, -1) STUB(dl_iterate_phdr, 0) STUB(pthread_once, 0) STUB(pthread_mutex_lock, 0)
STUB(pthread_mutex_trylock, 0) STUB(pthread_mutex_unlock, 0) STUB(pthread_key_create, 1) STUB(getrlimit, -1)
#endif
#ifndef SHIM
long strcmp(void);
int puts(const char *);
long check(void) { return strcmp(); }
int main(void) {
    for (int round = 0; round < 1000; round++) check();
    puts(check() ? "differ" : "same");
}
#endif

#include <string.h>

#include "waits.h"

bool wanted(const char *part) {
    return timeloom_probe_recording() && strstr(timeloom_probe_setting("TIMELOOM_WAITS"), part);
}

void *resolve(struct wrapped *function) {
    static _Atomic bool trusted;
    if (!trusted) trust_libc();
    trusted = true;
    int error = errno;
    void *real = dlsym(RTLD_NEXT, function->name);
#ifdef __x86_64__
    /* Before glibc 2.36, RTLD_NEXT gives a symbol's oldest version, which has another kind of condition. */
    if (real && !strncmp(function->name, "pthread_cond_", 13) && !strstr(function->name, "clock") &&
        real == dlvsym(RTLD_NEXT, function->name, "GLIBC_2.2.5"))
        real = dlvsym(RTLD_NEXT, function->name, "GLIBC_2.3.2");
#endif
    if (!real) dlerror(); /* This libc lacks the function, which is no error of the program's. */
    errno = error;
    function->real = real;
    return real;
}

/* System calls that leave libc and errno alone, since the program's libc may be patched to call the probe. */
#pragma once

#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

/* Returns the result, or minus the error. */
static inline long call_kernel(long number, long first, long second, long third, long fourth) {
#ifdef __x86_64__
    register long r10 __asm__("r10") = fourth;
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(first), "S"(second), "d"(third), "r"(r10)
                     : "rcx", "r11", "memory");
    return number;
#else
    int error = errno;
    long result = syscall(number, first, second, third, fourth);
    result = result < 0 ? -errno : result;
    errno = error;
    return result;
#endif
}

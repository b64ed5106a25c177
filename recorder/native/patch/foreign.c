/* Reads memory that the program points to, which may be unmapped at any moment.
 *
 * Only the kernel can do that safely, but a seccomp filter may kill a process that asks it to. Under a filter
 * that may not allow it, each page is tested with a call that the probe needs anyway, and then read. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/uio.h>

#include "patch.h"

enum { PAGE_BYTES = 1 << PAGE_BITS, STATUS_BYTES = 1 << 16 };

static _Atomic bool kernel_copies;

/* Called once libc has the stubs that lead to foreign_notice_call. */
void foreign_begin(uint32_t trusted_filters) {
    static const char COUNT[] = "\nSeccomp_filters:\t";
    char *status = allocate(STATUS_BYTES);
    int file = status ? (int)syscall(SYS_openat, AT_FDCWD, "/proc/self/status", O_RDONLY | O_CLOEXEC) : -1;
    if (file >= 0) {
        syscall(SYS_read, file, status, STATUS_BYTES - 1);
        syscall(SYS_close, file);
        const char *filters = strstr(status, COUNT);
        kernel_copies = filters ? strtoul(filters + sizeof COUNT - 1, NULL, 10) == trusted_filters
                                : !!strstr(status, "\nSeccomp:\t0");
    }
    release(status, STATUS_BYTES);
}

/* With the first arguments of `prctl` or of `syscall`. To take one for the other does no harm. */
void foreign_notice_call(uint64_t first, uint64_t second) {
    if ((int)first == PR_SET_SECCOMP || (int)first == SYS_seccomp ||
        ((int)first == SYS_prctl && (int)second == PR_SET_SECCOMP))
        kernel_copies = false;
}

static long copy_by_kernel(char *copy, uintptr_t address, size_t size) {
    struct iovec to = {copy, size}, from = {(void *)address, size};
    register long r10 __asm__("r10") = (long)&from, r8 __asm__("r8") = 1, r9 __asm__("r9") = 0;
    long result = SYS_process_vm_readv;
    __asm__ volatile("syscall"
                     : "+a"(result)
                     : "D"((long)self.slot->own_tid), "S"(&to), "d"(1L), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
    return result;
}

/* Within one page. The program's own sanitizer may have poisoned the bytes. */
__attribute__((no_sanitize("address"))) static bool copy_part(char *copy, uintptr_t address, size_t size) {
    if (kernel_copies) {
        long result = copy_by_kernel(copy, address, size);
        if (result >= 0 || result == -EFAULT) return result == (long)size;
    }
    if (!is_readable(address & -(uintptr_t)PAGE_BYTES)) return false;
    for (size_t index = 0; index < size; index++) copy[index] = ((const volatile char *)address)[index];
    return true;
}

size_t foreign_read(char *copy, uintptr_t address, size_t size, bool is_text) {
    size_t done = 0;
    while (done < size && address + done >= PAGE_BYTES) {
        size_t left = PAGE_BYTES - (address + done) % PAGE_BYTES;
        size_t part = left < size - done ? left : size - done;
        if (!copy_part(copy + done, address + done, part)) break;
        for (size_t end = done + part; done < end; done++)
            if (is_text && !copy[done]) return done + 1;
    }
    return done;
}

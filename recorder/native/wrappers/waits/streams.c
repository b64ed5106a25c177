/* stdio's own reads and writes, which no wrapper sees. glibc makes them through a table of methods for each
 * kind of FILE, so ours are put there. Under another libc, nothing is found and nothing changes. */
#include <stdio.h>

#include "pipes.h"

enum { METHODS = 21 };

static ssize_t (*real_read)(FILE *, void *, ssize_t), (*real_write)(FILE *, const void *, ssize_t);
static int (*real_close)(FILE *);

static struct wrapped opener = {.name = "popen"}, closer = {.name = "pclose"};

int descriptor_of(FILE *file) {
    int error = errno, descriptor = file ? fileno_unlocked(file) : -1;
    errno = error;
    return descriptor;
}

#define METHOD(name, way, buffer_type)                                                               \
    static ssize_t own_##name(FILE *file, buffer_type buffer, ssize_t size) {                        \
        struct flow flow;                                                                            \
        flow_begin(&flow, way, descriptor_of(file), (size_t)size, timeloom_probe_ticks());           \
        ssize_t result = real_##name(file, buffer, size);                                            \
        flow_end(&flow, result);                                                                     \
        return result;                                                                               \
    }
METHOD(read, READS, void *)
METHOD(write, WRITES, const void *)

static int own_close(FILE *file) {
    descriptor_closes(descriptor_of(file));
    return real_close(file);
}

static void stand_in(uintptr_t *methods) {
    const uintptr_t pairs[][2] = {{(uintptr_t)real_read, (uintptr_t)own_read},
                                  {(uintptr_t)real_write, (uintptr_t)own_write},
                                  {(uintptr_t)real_close, (uintptr_t)own_close}};
    for (size_t index = 0; methods && index < METHODS; index++)
        for (size_t pair = 0; pair < sizeof pairs / sizeof *pairs; pair++)
            if (methods[index] && methods[index] == pairs[pair][0])
                timeloom_probe_overwrite(&methods[index], pairs[pair][1]);
}

void follow_stdio(void) {
    int error = errno;
    real_read = dlsym(RTLD_NEXT, "_IO_file_read");
    real_write = dlsym(RTLD_NEXT, "_IO_file_write");
    real_close = dlsym(RTLD_NEXT, "_IO_file_close");
    stand_in(dlsym(RTLD_NEXT, "_IO_file_jumps"));
    stand_in(dlsym(RTLD_NEXT, "_IO_wfile_jumps"));
    dlerror();
    errno = error;
}

/* The table for these has no symbol. A pointer to it follows each FILE. */
WRAPPER(FILE *, popen, (const char *command, const char *mode)) {
    static _Atomic bool followed;
    FILE *file = ((__typeof__(&wrap_popen))real_of(&opener))(command, mode);
    if (!file || !real_read) return file;
    int error = errno;
    if (!atomic_exchange(&followed, true)) stand_in(*(uintptr_t **)(file + 1));
    descriptor_changes(descriptor_of(file));
    errno = error;
    return file;
}

WRAPPER(int, pclose, (FILE *file)) {
    descriptor_closes(descriptor_of(file));
    return ((__typeof__(&wrap_pclose))real_of(&closer))(file);
}

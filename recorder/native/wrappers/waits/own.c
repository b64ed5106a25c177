#include "own.h"

#include <pthread.h>
#include <sys/mman.h>

enum { UNMADE, ENDED };

struct own blanks[2];
_Thread_local struct own *own __attribute__((tls_model("initial-exec"))) = &blanks[UNMADE];
static pthread_key_t key;
static bool has_key;

static void after_thread(void *memory) {
    own = &blanks[ENDED];
    munmap(memory, sizeof *own);
}

void own_start(void) { has_key = !pthread_key_create(&key, after_thread); }

/* The caller may be an allocator, or a signal handler that has interrupted this function. */
bool own_make(void) {
    if (own != &blanks[UNMADE] || !has_key) return false;
    own = &blanks[ENDED];
    int error = errno;
    void *memory = mmap(NULL, sizeof *own, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    bool made = memory != MAP_FAILED && !pthread_setspecific(key, memory);
    if (made) own = memory;
    if (!made && memory != MAP_FAILED) munmap(memory, sizeof *own);
    errno = error;
    return made;
}

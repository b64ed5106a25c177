/* Stands in for malloc and its family. C++'s new and delete are left alone, with their handlers, exceptions
 * and replacements: they call these, and the reader takes their frames off the stack. */
#include <errno.h>
#include <limits.h>
#include <link.h>
#include <malloc.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "heap.h"

/* Name, parameters, arguments and the bytes asked for. */
#define ALLOCATORS(X)                                                          \
    X(malloc, (size_t size), (size), size)                                     \
    X(calloc, (size_t count, size_t size), (count, size), count * size)        \
    X(aligned_alloc, (size_t alignment, size_t size), (alignment, size), size) \
    X(memalign, (size_t alignment, size_t size), (alignment, size), size)      \
    X(valloc, (size_t size), (size), size)                                     \
    X(pvalloc, (size_t size), (size), size)
#define WRAPPED(X) ALLOCATORS(X) X(realloc, , , ) X(posix_memalign, , , ) X(free, , , )

#define DECLARE(name, ...) static __typeof__(name) *next_##name;
WRAPPED(DECLARE)

#define FRAME() ((const uintptr_t *)__builtin_frame_address(0))

enum { EARLY_BYTES = 1 << 14, EARLY_ALIGNMENT = 16, LOADER_CODE_BYTES = 1 << 18 };
enum { UNPREPARED, PREPARING, PREPARED };

static _Atomic bool resolved;
static _Atomic int preparation;
static uint32_t recording;
static pthread_key_t thread_key;

static THREAD_LOCAL struct {
    const uintptr_t *frame; /* Of the wrapper that is under way. */
    bool resolving, watched;
    int destructor_rounds;
} own;

/* For what dlsym allocates while it looks for the allocator. It is never reused, and so is zero. */
static _Alignas(EARLY_ALIGNMENT) char early[EARLY_BYTES];

static void *allocate_early(size_t size) {
    static _Atomic size_t used;
    if (size >= EARLY_BYTES) return NULL;
    size = (size + EARLY_ALIGNMENT) & -(size_t)EARLY_ALIGNMENT;
    size_t start = atomic_fetch_add(&used, size);
    return start + size <= EARLY_BYTES ? early + start : NULL;
}

static bool is_early(const void *block) { return (uintptr_t)block - (uintptr_t)early < EARLY_BYTES; }

static inline bool resolve(void) {
    if (__builtin_expect(atomic_load_explicit(&resolved, memory_order_acquire), 1)) return true;
    if (own.resolving) return false;
    own.resolving = true;
    atomic_signal_fence(memory_order_seq_cst);
    trust_libc();
#define RESOLVE(name, ...) next_##name = (__typeof__(name) *)dlsym(RTLD_NEXT, #name);
    WRAPPED(RESOLVE)
    resolved = true;
    own.resolving = false;
    return true;
}

/* Asks to be called in every round, so as to know when no destructor will run again. */
static void after_thread(void *value) {
    if (++own.destructor_rounds < PTHREAD_DESTRUCTOR_ITERATIONS) pthread_setspecific(thread_key, value);
    stacks_rest();
}

static __attribute__((noinline)) bool prepare(void) {
    int state = UNPREPARED, error = errno;
    /* A sanitizer allocates before libc has an environment, and so before the probe can find the recorder. */
    if (!environ || !atomic_compare_exchange_strong(&preparation, &state, PREPARING)) return false;
    uint32_t current = timeloom_probe_recording();
    if (current && stacks_prepare() && !pthread_key_create(&thread_key, after_thread)) recording = current;
    else if (current) NOTE(NOTE_UNSEEN, NO_TABLES);
    preparation = PREPARED;
    errno = error;
    return true;
}

/* Whether this call is to be noted: not if an allocator or the probe made it. A wrapper that a signal handler
 * has jumped out of is known by lying no further up the stack. */
static inline bool enter(const uintptr_t *frame) {
    if (own.frame && frame < own.frame) return false;
    own.frame = frame;
    atomic_signal_fence(memory_order_seq_cst);
    if ((preparation == PREPARED || prepare()) && recording && recording == timeloom_probe_recording()) {
        stacks_begin();
        return true;
    }
    own.frame = NULL;
    return false;
}

/* libc frees blocks after a thread's last destructor, when nothing else would release the ring that their
 * notes took. In a thread that has not been here before, only the caller hints at that. */
static inline void leave(const void *caller) {
    if (__builtin_expect(!own.watched || own.destructor_rounds == PTHREAD_DESTRUCTOR_ITERATIONS, 0)) {
        int error = errno;
        if (own.watched || (uintptr_t)caller - getauxval(AT_BASE) < LOADER_CODE_BYTES) {
            if (syscall(SYS_gettid) != getpid()) {
                timeloom_probe_rest();
                stacks_rest();
            }
        } else {
            own.watched = !pthread_setspecific(thread_key, &own);
        }
        errno = error;
    }
    atomic_signal_fence(memory_order_seq_cst);
    own.frame = NULL;
}

/* A block is noted after it is got and before it is given back, so notes of one address are in time order. */
static void note_block(const void *block, uint64_t size, const void *caller) {
    int error = errno;
    uint64_t packed = size << ID_BITS | stack_above(own.frame, (uintptr_t)caller);
    uint64_t high = size >> (64 - ID_BITS);
    const uint64_t values[] = {(uintptr_t)block, packed, high};
    timeloom_probe_note(NOTE_ALLOCATED, values, high ? 3 : 2);
    errno = error;
}

/* The processor would otherwise read the clock while it still waits for the pointer from another thread, and
 * so perhaps before that thread noted the block. */
static inline void note_freed(uintptr_t address) {
#ifdef __x86_64__
    __asm__ volatile("lfence" ::: "memory");
#endif
    NOTE(NOTE_FREED, address);
}

#define DEFINE(name, parameters, arguments, bytes)         \
    EXPORT void *name parameters {                         \
        if (!resolve()) return allocate_early(bytes);      \
        if (!enter(FRAME())) return next_##name arguments; \
        void *block = next_##name arguments;               \
        if (block) note_block(block, bytes, CALLER());     \
        leave(CALLER());                                   \
        return block;                                      \
    }
ALLOCATORS(DEFINE)

EXPORT int posix_memalign(void **block, size_t alignment, size_t size) {
    if (!resolve()) return ENOMEM;
    if (!enter(FRAME())) return next_posix_memalign(block, alignment, size);
    int error = next_posix_memalign(block, alignment, size);
    if (!error && *block) note_block(*block, size, CALLER());
    leave(CALLER());
    return error;
}

static void *move_early(const char *old, size_t size) {
    void *block = malloc(size);
    size_t most = old ? (size_t)(early + EARLY_BYTES - old) : 0;
    return block && old ? memmove(block, old, size < most ? size : most) : block;
}

EXPORT void *realloc(void *old, size_t size) {
    if (!resolve() || is_early(old)) return move_early(old, size);
    if (!enter(FRAME())) return next_realloc(old, size);
    uintptr_t address = (uintptr_t)old;
    if (address) note_freed(address);
    void *block = next_realloc(old, size);
    if (block) note_block(block, size, CALLER());
    else if (address && size) NOTE(NOTE_KEPT, address);
    leave(CALLER());
    return block;
}

EXPORT void free(void *block) {
    if (!block || is_early(block) || !resolve()) return;
    bool noted = enter(FRAME());
    if (noted) note_freed((uintptr_t)block);
    next_free(block);
    if (noted) leave(CALLER());
}

/* The file whose definition of a function the program uses, or NULL. A stub in the executable is none. */
static const char *definer(const char *name) {
    void *function = dlsym(RTLD_DEFAULT, name);
    const ElfW(Sym) *symbol = NULL;
    Dl_info info;
    if (!function) dlerror();
    if (!function || !dladdr1(function, &info, (void **)&symbol, RTLD_DL_SYMENT)) return NULL;
    return symbol && symbol->st_shndx != SHN_UNDEF ? info.dli_fname : NULL;
}

__attribute__((constructor)) static void look_for_other_allocators(void) {
    int error = errno;
    if (resolve() && enter(FRAME())) {
        const char *of_malloc = definer("malloc"), *of_new = definer("_Znwm");
        if (of_malloc && !strstr(of_malloc, "libtimeloom-heap")) NOTE(NOTE_UNSEEN, OWN_MALLOC);
        else if (of_new && !strstr(of_new, "libstdc++") && !strstr(of_new, "libc++"))
            NOTE(NOTE_UNSEEN, OWN_NEW);
        python_prepare();
        dlerror();
        dlerror(); /* The second call frees the message of the first. */
        leave(NULL);
    }
    errno = error;
}

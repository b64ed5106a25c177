/* Notes the stack at which each team is forked, so that its workers' samples can hang from it. */
#include <sys/mman.h>
#include <unistd.h>

#include "../../unwind/steps.h"
#include "openmp.h"

enum { MOST_FRAMES = 256, STEP_BITS = 10, STACK_BITS = 10 };

/* The kernel zeroes this in the child of a fork, whose thread has noted nothing yet. */
struct noted {
    uint32_t era, tid;
    uint64_t joined;
    uintptr_t readable[KNOWN_PAGES], frames[MOST_FRAMES];
    uint64_t stacks[1 << STACK_BITS]; /* Hashes. A stack is known by its place here. */
    struct {
        uintptr_t address;
        struct step step;
    } steps[1 << STEP_BITS];
};

void forks_rest(struct belongings *own) {
    if (own->noted) munmap(own->noted, sizeof *own->noted);
    own->noted = NULL;
}

/* The thread's, or NULL. */
static struct noted *own_noted(void) {
    struct belongings *own = belongings();
    if (!own) return NULL;
    uint32_t era = timeloom_probe_recording() + objects_unloaded;
    if (__builtin_expect(own->noted && own->noted->era == era, 1)) return own->noted;
    int error = errno;
    forks_rest(own);
    struct noted *noted =
        mmap(NULL, sizeof *noted, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (noted != MAP_FAILED) {
        madvise(noted, sizeof *noted, MADV_WIPEONFORK);
        own->noted = noted;
        noted->era = era, noted->tid = (uint32_t)syscall(SYS_gettid);
    }
    errno = error;
    return own->noted;
}

/* Past the outermost frame, `pc` is UINTPTR_MAX. */
static bool to_caller(struct noted *noted, struct frame *frame) {
#ifdef __x86_64__
    __typeof__(*noted->steps) *known = &noted->steps[frame->pc * GOLDEN >> (64 - STEP_BITS)];
    if (known->address != frame->pc) known->step = step_at(known->address = frame->pc);
    return step_up(&known->step, frame, noted->readable);
#else
    /* AArch64's compilers keep a chain of frame records. A return address may be signed in its top bits. */
    uintptr_t record = frame->bp, pc = 0;
    if (record && (record < frame->sp || !load(noted->readable, record, &frame->bp) ||
                   !load(noted->readable, record + sizeof record, &pc)))
        return false;
    frame->sp = record + sizeof record, frame->pc = (pc << 16 >> 16) - 1;
    return true;
#endif
}

__attribute__((noinline)) uint64_t note_fork(unsigned depth) {
    struct noted *noted = timeloom_probe_recording() ? own_noted() : NULL;
    if (!noted) return 0;
    const uintptr_t *base = __builtin_frame_address(0);
    struct frame frame = {(uintptr_t)CALLER() - 1, (uintptr_t)(base + 2), base[0]};
    uint64_t hash = 0;
    size_t count = 0;
    do {
        hash = (hash ^ hash >> 29 ^ frame.pc) * GOLDEN;
        noted->frames[count++] = frame.pc;
    } while (to_caller(noted, &frame) && frame.pc != UINTPTR_MAX && count < MOST_FRAMES);

    uint64_t stack = hash >> (64 - STACK_BITS);
    if (noted->stacks[stack] != hash) {
        noted->stacks[stack] = hash;
        NOTE(NOTE_NEW_STACK, stack, frame.pc != UINTPTR_MAX);
        while (count--) {
            uint64_t offset, module = timeloom_probe_locate((const void *)noted->frames[count], &offset);
            NOTE(NOTE_FRAME, stack, module, offset);
        }
    }
    NOTE(NOTE_FORKED, stack, depth);
    return (uint64_t)noted->tid << 32 | depth;
}

void note_join(uint64_t forker) {
    struct noted *noted = forker ? own_noted() : NULL;
    if (!noted || noted->joined == forker) return;
    noted->joined = forker;
    NOTE(NOTE_JOINED, forker >> 32, (uint32_t)forker);
}

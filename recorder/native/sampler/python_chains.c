#include "python_chains.h"

#include <search.h>
#include <stdlib.h>

#include "stream.h"

struct known_code {
    uint64_t hash;
    uint32_t id;
};

static int by_hash(const void *one, const void *other) {
    uint64_t a = ((const struct known_code *)one)->hash, b = ((const struct known_code *)other)->hash;
    return (a > b) - (a < b);
}

/* 0 if it has no record. */
static uint32_t id_of(struct stream *stream, uint64_t hash) {
    struct known_code **found = tfind(&(struct known_code){.hash = hash}, &stream->python_codes, by_hash);
    return found ? (*found)->id : 0;
}

void python_define(struct stream *stream, struct python_stack *stack) {
    for (struct python_frame *frame = stack->frames; frame < stack->frames + stack->count; frame++) {
        struct cpython_record *record = frame->record;
        struct known_code *known = record && !id_of(stream, frame->code) ? malloc(sizeof *known) : NULL;
        if (!known) continue;
        *known = (struct known_code){frame->code, record->id = ++stream->python_code_count};
        if (!tsearch(known, &stream->python_codes, by_hash)) free(known);
        size_t size = sizeof *record + record->lines_size + record->texts_size;
        memcpy(stream_append(stream, RECORD_PYTHON_CODE, (size + 7) / 8), record, size);
    }
}

static const struct module *module_at(const struct process *process, uint64_t address) {
    const struct mapping *mapping = process_mapping(process, address);
    return mapping ? mapping->module : NULL;
}

/* Whether its frames say only how a thread came to run Python. A program that embeds Python says more. */
static bool only_starts_python(const struct module *module) {
    static const char *const starts[] = {"libc.", "libc-", "ld-", "libpthread", "libpython", "python"};
    const char *name = module ? strrchr(module->path, '/') : NULL;
    for (size_t i = 0; name && i < sizeof starts / sizeof *starts; i++)
        if (!strncmp(name + 1, starts[i], strlen(starts[i]))) return true;
    return false;
}

/* The first address of a chain is exact, and the others are taken to follow their instructions. */
static size_t add_address(uint64_t *woven, size_t length, uint64_t address) {
    woven[length] = address + (length > 1);
    return length + 1;
}

static size_t add_python(struct stream *stream, uint64_t *woven, size_t length,
                         const struct python_frame *frame) {
    uint64_t instruction = frame->instruction % (1u << (CODE_SHIFT - 1));
    woven[length] =
        UINT64_C(1) << PYTHON_BIT | (uint64_t)id_of(stream, frame->code) << CODE_SHIFT | instruction << 1 | 1;
    return length + 1;
}

size_t python_weave(struct stream *stream, const struct process *process,
                    const struct interpreter *interpreter, const struct python_stack *stack, uint64_t *chain,
                    size_t length, const uint64_t *positions) {
    enum python_outcome outcome = stack ? stack->outcome : PYTHON_UNREAD;
    if (!cpython_knows(interpreter->version)) outcome = PYTHON_UNKNOWN_VERSION;
    if (outcome != PYTHON_READ) chain[length++] = (uint64_t)(PYTHON_MARKERS - (int64_t)outcome);
    if (outcome != PYTHON_READ || !stack->count) return length;

    uint64_t *woven = stream->woven;
    const struct python_frame *next = stack->frames, *end = next + stack->count;
    size_t size = 1, python_size = 1; /* The latter is up to the outermost Python frame. */
    bool embedded = false;            /* Whether a frame beyond that is worth showing. */
    woven[0] = PERF_CONTEXT_USER;
    for (size_t at = 0; at < length; at++) {
        if (chain[at] >= (uint64_t)PERF_CONTEXT_MAX) continue;
        uint64_t address = chain[at] - (at && chain[at - 1] != PERF_CONTEXT_USER);
        const struct module *module = module_at(process, address);
        /* An anchor lies in its evaluator's frame, and so below the stack pointer of the caller. */
        while (next < end && (positions ? next->anchor < positions[at] : module == interpreter->module))
            python_size = size = add_python(stream, woven, size, next++);
        if (next == end && (stack->truncated || !positions)) break;
        if (next < end && module == interpreter->module) continue;
        if (module == interpreter->module && only_starts_python(module)) continue;
        size = add_address(woven, size, address);
        embedded |= next == end && !only_starts_python(module);
    }
    /* The copy of the native stack may end before Python's does. */
    while (next < end) python_size = size = add_python(stream, woven, size, next++);
    /* An embedding program's frames are kept if they reach the root, as a greenlet's do not. */
    if (!embedded || chain[length - 1] == CONTEXT_TRUNCATED) size = python_size;
    if (stack->truncated) woven[size++] = CONTEXT_TRUNCATED;
    memcpy(chain, woven, size * sizeof *chain);
    return size;
}

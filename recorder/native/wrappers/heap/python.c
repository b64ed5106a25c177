/* The Python frames of the allocating thread. It may lack the GIL, and so calls only what needs none. */
#include <errno.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#include "heap.h"

enum { HIDDEN = 0, IMPORTS = 1, CODE_NOTE_WORDS = MOST_NOTE_VALUES - 2 }; /* No code has id 0 or 1. */

static struct cpython python;
static int (*is_initialized)(void);
static void *(*thread_state)(void);

uint32_t python_module;
bool python_is_embedded;

/* As Python ends, it frees the states of daemon threads that still run. What was read then is not used. */
static bool read_while_alive(void *context, uint64_t address, void *bytes, size_t size) {
    return cpython_read_own(context, address, bytes, size) && is_initialized();
}

/* For what another thread may free at any moment, such as the keys of the globals. */
static bool read_safely(__attribute__((unused)) void *context, uint64_t address, void *bytes, size_t size) {
    struct iovec to = {bytes, size}, from = {(void *)address, size};
    return process_vm_readv((pid_t)syscall(SYS_gettid), &to, 1, &from, 1, 0) == (ssize_t)size;
}

void python_prepare(void) {
    const unsigned long *version = dlsym(RTLD_DEFAULT, "Py_Version");
    if (!version) return;
    is_initialized = (int (*)(void))dlsym(RTLD_DEFAULT, "Py_IsInitialized");
    thread_state = (void *(*)(void))dlsym(RTLD_DEFAULT, "PyGILState_GetThisThreadState");
    uint64_t runtime = (uintptr_t)dlsym(RTLD_DEFAULT, "_PyRuntime"), offset;
    if (!is_initialized || !thread_state || !cpython_open(&python, cpython_read_own, NULL, *version, runtime))
        return;
    python.read = read_while_alive;
    python_is_embedded = !strstr(program_invocation_short_name, "python");
    python_module = timeloom_probe_locate((const void *)thread_state, &offset);
}

static void note_code(uint32_t id, const uint64_t *words, size_t count) {
    for (size_t at = 0; at < count; at += CODE_NOTE_WORDS) {
        uint64_t values[MOST_NOTE_VALUES] = {id, at};
        size_t piece = count - at < CODE_NOTE_WORDS ? count - at : CODE_NOTE_WORDS;
        memcpy(values + 2, words + at, 8 * piece);
        timeloom_probe_note(NOTE_CODE, values, 2 + piece);
    }
}

/* The id of a frame's code, HIDDEN, or TABLE_FULL. With `import`, that is told what it imports. */
static uint32_t describe(struct python_scratch *scratch, const struct cpython_frame *frame, bool import) {
    struct cpython careful = python;
    careful.read = read_safely;
    if (!cpython_describe(&careful, frame, &scratch->function)) return TABLE_FULL;
    if (scratch->function.role == CPYTHON_HIDDEN) return HIDDEN;
    if (scratch->function.role == CPYTHON_IMPORT && !import) return IMPORTS;
    uint64_t hash;
    size_t words = cpython_record(&careful, &scratch->function, scratch->record, &hash);
    bool is_new = false;
    uint32_t id = words ? code_id(hash, &is_new) : TABLE_FULL;
    if (is_new) note_code(id, scratch->record, words);
    return id;
}

static uint32_t code_of(struct python_scratch *scratch, const struct cpython_frame *frame,
                        uint32_t beginnings, bool import) {
    uint64_t key = cpython_mix(cpython_identity(&python, frame, import), beginnings);
    struct known_code *known = &scratch->codes[key % KNOWN_CODES];
    if (known->key != key) *known = (struct known_code){key, describe(scratch, frame, import)};
    return known->id == IMPORTS && !import ? code_of(scratch, frame, beginnings, true) : known->id;
}

size_t python_frames(struct python_scratch *scratch, uint32_t beginnings, bool *truncated) {
    uint64_t state = is_initialized() ? (uintptr_t)thread_state() : 0;
    int count = state ? cpython_frames(&python, state, scratch->frames, DEEPEST) : 0;
    size_t shown = 0;
    for (int i = 0; i < count; i++) {
        uint32_t code = code_of(scratch, &scratch->frames[i], beginnings, false);
        if (code == TABLE_FULL) return 0;
        if (code == HIDDEN) continue;
        scratch->frames[shown] = scratch->frames[i];
        scratch->frames[shown++].code = code;
    }
    *truncated = count == DEEPEST;
    return shown;
}

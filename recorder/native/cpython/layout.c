/* Where each version keeps what. tests/programs/cpython_layout.c compares this with CPython's headers. */
#include <string.h>

#include "cpython.h"

enum { FIRST_MINOR = 11, LAST_MINOR = 14, RELEASE_CANDIDATE = 0xc, FREE_THREADED_EXTRA = 16 };

#define FRAME_SINCE_3_12 .frame_previous = 8, .frame_function = 16, .frame_globals = 24
#define OBJECTS                                                                                            \
    .frame_instruction = 56, .object_size = 16, .code_file = 96, .code_name = 112, .code_lines = 120, \
    .code_flags = 32, .code_variables = 80, .code_variable_kinds = 88, .text_kind_bit = 2
#define OBJECTS_SINCE_3_12 \
    OBJECTS, .code_arguments = 36, .code_keywords = 44, .code_line = 52, .ascii_size = 24, \
    .compact_size = 40, .type_name = 856, .type_keys = 864

static const struct cpython_layout layouts[] = {
    {.interpreters = 40, .threads = 16, .thread_next = 8, .thread_id = 160, .thread_frame = 56,
     .cframe_frame = 8, .cframe_previous = 16, .frame_code = 32, .frame_previous = 48, .frame_globals = 8,
     .frame_owner = 69, .frame_is_entry = 68, .frame_locals = 72, OBJECTS, .code_arguments = 40,
     .code_line = 56, .code_traceable = 152, .code_bytecode = 168, .ascii_size = 32, .compact_size = 56,
     .code_keywords = 48, .type_name = 848, .type_keys = 856},
    {.interpreters = 40, .threads = 72, .thread_next = 8, .thread_id = 144, .thread_frame = 56,
     .cframe_previous = 8, FRAME_SINCE_3_12, .frame_owner = 70, .frame_locals = 72, OBJECTS_SINCE_3_12,
     .code_traceable = 160, .code_bytecode = 176},
    {FRAME_SINCE_3_12, .frame_owner = 70, .frame_locals = 72, OBJECTS_SINCE_3_12, .code_traceable = 168,
     .code_bytecode = 184, .dict_values_start = 8},
    {FRAME_SINCE_3_12, .frame_owner = 74, .frame_locals = 80, OBJECTS_SINCE_3_12, .code_traceable = 176,
     .code_bytecode = 192, .dict_values_start = 8},
};

bool cpython_read_own(__attribute__((unused)) void *context, uint64_t address, void *bytes, size_t size) {
    if (address < 4096) return false;
    memcpy(bytes, (const void *)address, size);
    return true;
}

/* From 3.13 on, the runtime begins with _Py_DebugOffsets, which has those that a release may move. */
static bool read_debug_offsets(struct cpython *python) {
    enum { FREE_THREADED = 2, INTERPRETERS = 5, INTERPRETER_NEXT = 8, THREADS = 9 };
    uint64_t words[32];
    if (!python->read(python->context, python->runtime, words, sizeof words) || memcmp(words, "xdebugpy", 8))
        return false;
    struct cpython_layout *at = &python->at;
    const uint64_t *thread = words + (python->minor == 13 ? 21 : 24);
    at->interpreters = (uint32_t)words[INTERPRETERS];
    at->interpreter_next = (uint32_t)words[INTERPRETER_NEXT];
    at->threads = (uint32_t)words[THREADS];
    at->thread_next = (uint32_t)thread[0];
    at->thread_frame = (uint32_t)thread[2];
    at->thread_id = (uint32_t)thread[4];
    if (!words[FREE_THREADED]) return true;
    at->object_size += FREE_THREADED_EXTRA;
    if (python->minor >= 14) { /* Each thread has a copy of the bytecode. */
        at->frame_bytecode_index = 72;
        at->frame_owner += 4;
        at->code_bytecodes = at->code_bytecode;
        at->code_bytecode += 8;
        at->text_kind_bit = 8;
    }
    return true;
}

bool cpython_knows(uint64_t version) {
    uint32_t minor = version >> 16 & 0xff;
    return sizeof(void *) == 8 && version >> 24 == 3 && minor >= FIRST_MINOR && minor <= LAST_MINOR &&
           (version >> 4 & 0xf) >= RELEASE_CANDIDATE;
}

bool cpython_open(struct cpython *python, cpython_reader *read, void *context, uint64_t version,
                  uint64_t runtime) {
    uint32_t minor = version >> 16 & 0xff;
    if (!runtime || !cpython_knows(version)) return false;
    *python = (struct cpython){read, context, runtime, minor, layouts[minor - FIRST_MINOR]};
    return minor < 13 || read_debug_offsets(python);
}

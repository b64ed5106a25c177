/* A thread's stack of Python calls. */
#include <string.h>

#include "cpython.h"

enum { OWNED_BY_GENERATOR = 1, OWNED_BY_NATIVE_STACK = 3, LARGEST_HEAD = 256, CODE_UNIT = 2 };
enum outcome { TORN, SKIPPED, FOUND };

static uint64_t word_at(const uint8_t *bytes, uint32_t offset) {
    uint64_t word;
    memcpy(&word, bytes + offset, sizeof word);
    return word;
}

/* `cframe` gets the thread's _PyCFrame, in the versions that have one. */
static bool innermost(const struct cpython *python, uint64_t thread_state, uint64_t *cframe,
                      uint64_t *frame) {
    if (!python->read(python->context, thread_state + python->at.thread_frame, frame, sizeof *frame))
        return false;
    *cframe = *frame;
    return python->minor >= 13 ||
           python->read(python->context, *cframe + python->at.cframe_frame, frame, sizeof *frame);
}

/* `fields` is a copy of the frame. */
static enum outcome read_code(const struct cpython *python, const uint8_t *fields,
                              struct cpython_frame *frame) {
    const struct cpython_layout *at = &python->at;
    uint8_t code[LARGEST_HEAD];
    frame->code = word_at(fields, at->frame_code) & ~UINT64_C(3);
    uint64_t body = frame->code + at->object_size, bytecode = body + at->code_bytecode;
    if (!python->read(python->context, body, code, at->code_bytecode)) return TORN;
    uint32_t copy = at->frame_bytecode_index ? (uint32_t)word_at(fields, at->frame_bytecode_index) : 0;
    if (copy) bytecode = cpython_word(python, word_at(code, at->code_bytecodes) + 8 + 8 * (uint64_t)copy);

    /* A frame that has not begun may point just before its bytecode, which also shows that both are real. */
    int64_t instruction = (int64_t)(word_at(fields, at->frame_instruction) - bytecode) / CODE_UNIT;
    uint64_t length = word_at(code, 0);
    if (instruction < -1 || instruction > (int64_t)length || length > INT32_MAX) return TORN;
    int32_t first = (int32_t)word_at(code, at->code_traceable);
    if (instruction < first && fields[at->frame_owner] != OWNED_BY_GENERATOR) return SKIPPED;
    frame->instruction = instruction < 0 ? 0 : (uint32_t)instruction;

    uint64_t hash = cpython_mix(cpython_mix(frame->code, length), word_at(fields, at->frame_globals));
    hash = cpython_mix(cpython_mix(hash, word_at(code, at->code_file)), word_at(code, at->code_name));
    hash = cpython_mix(hash, word_at(code, at->code_lines));
    frame->fingerprint = cpython_mix(hash, (uint32_t)word_at(code, at->code_line));
    return FOUND;
}

/* Each native call of the evaluator runs a group of frames. In 3.11 the group's outermost is marked, and the
 * evaluator has a _PyCFrame on its stack. Since then, it has a frame there that ends the group. */
int cpython_frames(const struct cpython *python, uint64_t thread_state, struct cpython_frame *frames,
                   int capacity) {
    const struct cpython_layout *at = &python->at;
    uint64_t cframe, address;
    if (!innermost(python, thread_state, &cframe, &address)) return CPYTHON_TORN;
    int count = 0, anchored = 0;
    for (int steps = 0; address && count < capacity; steps++) {
        uint8_t fields[LARGEST_HEAD];
        if (steps > 8 * capacity || !python->read(python->context, address, fields, at->frame_locals))
            return CPYTHON_TORN;
        uint64_t anchor = fields[at->frame_owner] >= OWNED_BY_NATIVE_STACK ? address : 0;
        if (!anchor) {
            frames[count] = (struct cpython_frame){.address = address, .anchor = UINT64_MAX};
            enum outcome outcome = read_code(python, fields, &frames[count]);
            if (outcome == TORN) return CPYTHON_TORN;
            count += outcome == FOUND;
        }
        if (at->frame_is_entry && fields[at->frame_is_entry]) {
            anchor = cframe;
            cframe = cpython_word(python, cframe + at->cframe_previous);
        }
        while (anchor && anchored < count) frames[anchored++].anchor = anchor;
        address = word_at(fields, at->frame_previous);
    }
    return anchored == count || count == capacity ? count : CPYTHON_TORN;
}

uint64_t cpython_running(const struct cpython *python, uint64_t thread_state, uint64_t code) {
    uint64_t cframe, frame;
    if (!thread_state || !innermost(python, thread_state, &cframe, &frame) || !frame) return 0;
    return cpython_reference(python, frame + python->at.frame_code) == code ? frame : 0;
}

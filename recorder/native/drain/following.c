#include "following.h"

#include <string.h>

#include "../probe/arguments.h"
#include "../python/task_notes.h"

enum { STRIDE = 256, MOST_FRAME_NOTES = 256, MOST_TASK_BYTES = 1 << 14 };

/* What is kept of a task's call. Each is the latest of its kind. */
enum task_fact { FACT_BEGAN, FACT_ARGUMENTS, FACT_ADOPTED, FACT_STATE, TASK_FACTS };

static void took_long(struct triggers *triggers, uint32_t code, uint64_t end, int64_t ticks) {
    uint32_t id = code >> KIND_BITS;
    if (id >= MAX_DEFINITIONS) return;
    double ago = (double)(int64_t)(triggers->clock.ticks - end) / triggers->ticks_per_ns;
    struct slow_call call = {id, triggers->clock.ns - (uint64_t)(int64_t)ago,
                             (uint64_t)((double)ticks / triggers->ticks_per_ns)};
    uint64_t threshold = triggers->thresholds[id];
    if (call.duration <= (threshold ? threshold : triggers->longest[id])) return;
    if (write(triggers->pipe, &call, sizeof call) > 0) triggers->longest[id] = call.duration;
    else if (threshold) triggers->unsent++;
}

static uint32_t head_of(const uint32_t *codes) { return codes[0] >> KIND_BITS; }

static uint32_t pieces_of(uint32_t head, int value) { return head >> (NOTE_KIND_BITS + 2 * value) & 3; }

static uint32_t whole_length(const uint32_t *codes) {
    uint32_t head = head_of(codes), pieces = 0;
    if (!(head & NOTE_FLAG)) return INSTANT_WORDS;
    for (int value = 0; value < MOST_NOTE_VALUES; value++) pieces += pieces_of(head, value);
    return (pieces + 2) & -2u;
}

static uint64_t value_of(const uint32_t *codes, int wanted) {
    uint32_t head = head_of(codes++);
    uint64_t number = 0;
    for (int value = 0; value < wanted; value++) codes += pieces_of(head, value);
    for (uint32_t piece = 0; piece < pieces_of(head, wanted); piece++)
        number |= (uint64_t)(codes[piece] >> KIND_BITS) << piece * NOTE_PIECE_BITS;
    return number;
}

void open_calls_tidy(struct open_calls *calls) {
    for (; calls->note_count; calls->note_count--) {
        const struct frame_note *last = &calls->notes[calls->note_count - 1];
        if (last->depth < calls->depth && calls->frames[last->depth].serial == last->serial) break;
    }
}

static void keep_with_call(struct open_calls *calls) {
    open_calls_tidy(calls);
    uint32_t depth = (uint32_t)calls->depth - 1;
    const struct frame_note *last = calls->note_count ? &calls->notes[calls->note_count - 1] : NULL;
    uint32_t place = last && last->depth == depth ? last->place + 1 : 0;
    if (!depth || place == MOST_FRAME_NOTES) return;
    if (calls->note_count == calls->note_capacity) {
        struct frame_note *more = reallocarray(calls->notes, 2 * calls->note_count + 8, sizeof *more);
        if (!more) return;
        calls->notes = more;
        calls->note_capacity = 2 * calls->note_count + 8;
    }
    calls->notes[calls->note_count++] =
        (struct frame_note){depth, calls->frames[depth].serial, place, calls->begun};
}

static void keep_with_task(struct lasting *tasks, struct owner *process, uint64_t key, struct origin origin,
                           uint64_t ticks, const struct instant *note) {
    uint64_t value[(MOST_TASK_BYTES + sizeof *note) / 8 + 1];
    const struct fact *earlier = key % TASK_FACTS == FACT_ARGUMENTS ? lasting_get(process, key) : NULL;
    size_t size = earlier ? earlier->size : sizeof(struct task_notes);
    if (size > MOST_TASK_BYTES) return;
    memcpy(value, earlier ? (const void *)earlier->value : &(struct task_notes){origin, ticks}, size);
    memcpy((char *)value + size, note->codes, note->length * sizeof *note->codes);
    lasting_put(tasks, process, key, value, size + note->length * sizeof *note->codes);
}

static void follow_task(struct followed *followed, uint32_t kind, const struct instant *note,
                        struct origin origin, uint64_t ticks) {
    struct lasting *tasks = &followed->tasks;
    struct owner *process = lasting_owner(tasks, origin.pid, 0, true);
    uint64_t first = value_of(note->codes, 0) * TASK_FACTS;
    const struct fact *began = lasting_get(process, first + FACT_BEGAN);
    bool begins = kind == NOTE_BEGAN || kind == NOTE_MOVED, ends = kind == NOTE_ENDED || kind == NOTE_DROPPED;
    if (began && kind == NOTE_ENDED) {
        const uint32_t *codes = ((const struct task_notes *)began->value)->codes;
        int64_t took = (int64_t)(ticks - value_of(codes, 2));
        if (took > followed->triggers.shortest_ticks)
            took_long(&followed->triggers, (uint32_t)value_of(codes, 1), ticks, took);
    }
    for (int fact = 0; began && (begins || ends) && fact < TASK_FACTS; fact++)
        lasting_remove(tasks, lasting_get(process, first + fact));
    if (ends || !(began || begins)) return;
    enum task_fact fact = begins                     ? FACT_BEGAN
                          : kind == NOTE_ADOPTED     ? FACT_ADOPTED
                          : kind >= NOTES_OF_ARGUMENTS ? FACT_ARGUMENTS
                                                     : FACT_STATE;
    keep_with_task(tasks, process, first + fact, origin, ticks, note);
}

static void follow_instant(struct followed *followed, struct open_calls *calls, struct origin origin,
                           uint32_t code, uint64_t ticks) {
    struct instant *begun = &calls->begun;
    begun->codes[begun->length++] = code;
    if (begun->length == 1) calls->due = whole_length(begun->codes);
    if (begun->length < calls->due) return;
    uint32_t head = head_of(begun->codes), kind = head & NOTE_FLAG ? head % (1 << NOTE_KIND_BITS) : NOTE_FLAG;
    if (kind - NOTE_ARGUMENT < 2)
        keep_with_call(calls);
    else if (kind - NOTE_TASK_ARGUMENT < 2 || kind - NOTES_OF_TASKS < NOTES_EACH)
        follow_task(followed, kind, begun, origin, ticks);
    begun->length = 0;
}

static bool make_room(struct open_calls *calls) {
    if (calls->depth + STRIDE < calls->capacity) return true;
    size_t capacity = 2 * (calls->depth + STRIDE);
    struct frame *frames = reallocarray(calls->frames, capacity, sizeof *frames);
    if (!frames) return false;
    if (!calls->frames) frames[calls->depth++] = (struct frame){0};
    calls->frames = frames;
    calls->capacity = capacity;
    return true;
}

/* Enters and leaves alternate at random, so nothing here branches on which of the two it is. */
static void follow_stride(struct followed *followed, struct open_calls *calls, struct origin origin,
                          const uint64_t *words, size_t length) {
    struct frame *frames = calls->frames;
    size_t depth = calls->depth;
    uint64_t epoch = calls->epoch;
    uint32_t serial = calls->serial;
    const int64_t shortest = followed->triggers.shortest_ticks;
    for (size_t index = 0; index < length; index++) {
        uint32_t code = (uint32_t)(words[index] >> 32), leaves = code & LEAVE;
        uint64_t ticks = epoch | (uint32_t)words[index];
        if (__builtin_expect((code & INSTANT) == INSTANT, 0)) {
            calls->depth = depth;
            if (code == CODE_EPOCH) epoch = words[index] << 32;
            else follow_instant(followed, calls, origin, code, ticks);
            continue;
        }
        frames[depth] = (struct frame){ticks, code, ++serial};
        const struct frame *call = &frames[depth - leaves];
        int64_t took = (int64_t)(ticks - call->ticks);
        /* A task's call is judged as a whole, at its end. */
        if (__builtin_expect(took > shortest, 0) && call != frames && code >> KIND_BITS != STEP_OF_TASK)
            took_long(&followed->triggers, call->code, ticks, took);
        depth += 1 - 2 * (size_t)leaves;
        depth += !depth;
    }
    calls->depth = depth;
    calls->epoch = epoch;
    calls->serial = serial;
}

bool follow_words(struct followed *followed, struct open_calls *calls, struct origin origin,
                  const uint64_t *words, size_t length) {
    for (size_t done = 0; done < length; done += STRIDE) {
        if (!make_room(calls)) {
            open_calls_free(calls);
            return false;
        }
        follow_stride(followed, calls, origin, words + done, length - done < STRIDE ? length - done : STRIDE);
    }
    return true;
}

void open_calls_free(struct open_calls *calls) {
    free(calls->frames);
    free(calls->notes);
    *calls = (struct open_calls){0};
}

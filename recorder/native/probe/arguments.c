/* Cuts arguments into notes. Patched calls come here too, so it uses neither libc nor vector registers. */
#include "arguments.h"

#include "fast.h"

bool arguments_wanted(uint32_t code) {
    const struct call *call = self.top;
    return call && call != self.calls && call->code >> KIND_BITS == code >> KIND_BITS &&
           call->mode & MODE_LOG && !self.muted && !self.stopped && !self.busy;
}

/* A cut falls between two characters of UTF-8. */
static size_t cut_length(const char *text, size_t length, size_t longest) {
    if (length <= longest) return length;
    for (size_t back = 0; back < 4; back++)
        if ((text[longest - back] & 0xc0) != 0x80) return longest - back;
    return longest;
}

struct packing {
    uint32_t kind;
    size_t count, filled; /* The values that are whole, and the bytes in the next. */
    uint64_t next, values[MOST_NOTE_VALUES];
};

INLINE void end_note(struct packing *note) {
    timeloom_probe_note(note->kind, note->values, note->count);
    note->kind |= 1, note->count = 1;
}

INLINE void end_value(struct packing *note) {
    if (note->count == MOST_NOTE_VALUES) end_note(note);
    note->values[note->count++] = note->next;
    note->next = note->filled = 0;
}

INLINE void pack(struct packing *note, const char *bytes, size_t length) {
    for (size_t index = 0; index < length; index++) {
        note->next |= (uint64_t)(uint8_t)bytes[index] << 8 * note->filled;
        if (++note->filled == BYTES_A_VALUE) end_value(note);
    }
}

void arguments_log(enum argument_note kind, uint32_t owner, const struct argument *argument) {
    size_t named = 0, whole = argument->type == ARGUMENT_TEXT ? argument->number : 0;
    while (named <= LONGEST_ARGUMENT_NAME && argument->name[named]) named++;
    named = cut_length(argument->name, named, LONGEST_ARGUMENT_NAME);
    size_t length = cut_length(argument->text, whole, LONGEST_ARGUMENT_TEXT);
    struct packing note;
    note.kind = kind, note.count = 3, note.next = note.filled = 0;
    note.values[0] = owner;
    note.values[1] = argument->type | (length < whole ? ARGUMENT_CUT : 0) | named << NAME_LENGTH_SHIFT |
                     length << TEXT_LENGTH_SHIFT;
    note.values[2] = argument->type == ARGUMENT_TEXT ? 0 : argument->number;
    pack(&note, argument->name, named);
    pack(&note, argument->text, length);
    if (note.filled) end_value(&note);
    end_note(&note);
}

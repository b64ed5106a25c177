/* Strings, dicts and classes. */
#include <string.h>

#include "cpython.h"

/* The same in every version, and counted from the end of the object's head. */
enum { TEXT_LENGTH = 0, TEXT_STATE = 16, DICT_KEYS = 16, DICT_VALUES = 24, TYPE_SIZE = 16, TYPE_FLAGS = 152 };
enum { INLINE_VALUES = 1 << 2, MANAGED_DICT = 1 << 4, IS_HEAP_TYPE = 1 << 9, IS_TEXT = 1 << 28 };
enum { IS_DICT = 1 << 29, REFERENCE_TAGS = 3, PLAIN_OBJECT_SIZE = 16 };
enum { TEXT_COMPACT = 8, TEXT_ASCII = 16 }; /* In its state, from the bits of its kind up. */
enum { MOST_ENTRIES = 1024, PIECE = 64 };

struct keys { /* PyDictKeysObject */
    uint64_t references;
    uint8_t log_size, log_index_bytes, only_text;
    uint32_t version;
    uint64_t usable, count;
};

uint64_t cpython_word(const struct cpython *python, uint64_t address) {
    uint64_t word;
    return python->read(python->context, address, &word, sizeof word) ? word : 0;
}

uint64_t cpython_reference(const struct cpython *python, uint64_t address) {
    return cpython_word(python, address) & ~(uint64_t)REFERENCE_TAGS;
}

/* The object's type, if that has the flag. */
static uint64_t type_with(const struct cpython *python, uint64_t object, uint64_t flag) {
    uint64_t head = python->at.object_size, type = object ? cpython_word(python, object + head - 8) : 0;
    return type && cpython_word(python, type + head + TYPE_FLAGS) & flag ? type : 0;
}

static size_t encode(uint32_t point, char bytes[4]) {
    /* The second kind stands for a byte of a file's name that was not UTF-8. */
    size_t size = point < 0x80 || point - 0xdc80 < 0x80 ? 1 : point < 0x800 ? 2 : point < 0x10000 ? 3 : 4;
    for (size_t at = size - 1; at; at--, point >>= 6) bytes[at] = (char)(0x80 | (point & 0x3f));
    bytes[0] = (char)(size == 1 ? point : 0xff00 >> size | point);
    return size;
}

const char *cpython_own_ascii(const struct cpython *python, const void *string, size_t *length) {
    const char *body = (const char *)string + python->at.object_size;
    uint32_t state = python->minor ? *(const uint32_t *)(body + TEXT_STATE) >> python->at.text_kind_bit : 0;
    if (!(state & TEXT_COMPACT) || !(state & TEXT_ASCII)) return NULL;
    *length = *(const size_t *)(body + TEXT_LENGTH);
    return body + python->at.ascii_size;
}

static bool read_text(const struct cpython *python, uint64_t string, char *text, size_t space) {
    const struct cpython_layout *at = &python->at;
    *text = 0;
    if (!type_with(python, string, IS_TEXT)) return false;
    uint64_t body = string + at->object_size, length = cpython_word(python, body + TEXT_LENGTH);
    uint64_t state = cpython_word(python, body + TEXT_STATE) >> at->text_kind_bit;
    size_t width = state & 7, used = 0;
    bool compact = state & TEXT_COMPACT, ascii = state & TEXT_ASCII;
    if (width != 1 && width != 2 && width != 4) return false;
    uint64_t data = body + (compact && ascii ? at->ascii_size : at->compact_size);
    if (!compact) data = cpython_word(python, data);
    uint8_t piece[4 * PIECE];
    for (uint64_t index = 0; index < length && used < space - 1; index++) {
        size_t inside = index % PIECE, rest = length - index < PIECE ? length - index : PIECE;
        if (!inside && !python->read(python->context, data + index * width, piece, rest * width)) {
            *text = 0;
            return false;
        }
        uint32_t point = 0;
        for (size_t byte = width; byte--;) point = point << 8 | piece[inside * width + byte];
        char bytes[4];
        size_t size = encode(point, bytes);
        for (size_t byte = 0; byte < size && used < space - 1; byte++) text[used++] = bytes[byte];
    }
    text[used] = 0;
    return true;
}

bool cpython_text(const struct cpython *python, uint64_t string, char text[CPYTHON_TEXT]) {
    return read_text(python, string, text, CPYTHON_TEXT);
}

/* `values` is 0 where the entries hold them. */
static uint64_t look_up(const struct cpython *python, uint64_t table, uint64_t values, const char *key) {
    struct keys keys;
    if (!python->read(python->context, table, &keys, sizeof keys) || keys.log_index_bytes > 40) return 0;
    /* An entry ends with its key and value. Where keys may be anything, a hash comes first. */
    uint64_t place = table + sizeof keys + (UINT64_C(1) << keys.log_index_bytes) + (keys.only_text ? 0 : 8);
    for (uint64_t index = 0; index < keys.count && index < MOST_ENTRIES; index++) {
        char text[PIECE];
        if (read_text(python, cpython_word(python, place), text, sizeof text) && !strcmp(text, key))
            return cpython_word(python,
                                values ? values + python->at.dict_values_start + 8 * index : place + 8);
        place += keys.only_text ? 16 : 24;
    }
    return 0;
}

uint64_t cpython_item(const struct cpython *python, uint64_t dict, const char *key) {
    if (!type_with(python, dict, IS_DICT)) return 0;
    uint64_t body = dict + python->at.object_size;
    return look_up(python, cpython_word(python, body + DICT_KEYS), cpython_word(python, body + DICT_VALUES),
                   key);
}

/* Until its dict is asked for, an instance has only values, whose keys its class keeps. */
uint64_t cpython_attribute(const struct cpython *python, uint64_t object, const char *key) {
    uint64_t head = python->at.object_size, type = type_with(python, object, MANAGED_DICT), values = 0;
    if (!type) return 0;
    uint64_t dict = cpython_word(python, object - (head == PLAIN_OBJECT_SIZE ? 24 : 8));
    if (python->minor == 11) values = cpython_word(python, object - 32);
    else if (python->minor == 12) values = dict & 1 ? dict + 1 : 0;
    else if (!dict && type_with(python, object, INLINE_VALUES))
        values = object + cpython_word(python, type + head + TYPE_SIZE);
    if (!values) return cpython_item(python, dict, key);
    return look_up(python, cpython_word(python, type + head + python->at.type_keys), values, key);
}

bool cpython_class_name(const struct cpython *python, uint64_t object, char text[CPYTHON_TEXT]) {
    uint64_t type = type_with(python, object, IS_HEAP_TYPE);
    return type &&
           cpython_text(python, cpython_word(python, type + python->at.object_size + python->at.type_name),
                        text);
}

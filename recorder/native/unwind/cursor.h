/* Reads DWARF data from a file that may hold anything. A read past the end yields 0 and sets `failed`. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

struct cursor {
    const uint8_t *data;
    size_t at, end;
    uint64_t address; /* Of data[0], as the module counts. */
    bool failed;
};

static inline bool skip(struct cursor *c, uint64_t size) {
    if (c->at > c->end || size > c->end - c->at) c->failed = true;
    c->at = c->failed ? c->end : c->at + size;
    return !c->failed;
}

/* Little-endian: only x86-64 code is unwound. */
static inline uint64_t read_unsigned(struct cursor *c, size_t size) {
    uint64_t value = 0;
    if (skip(c, size)) memcpy(&value, c->data + c->at - size, size);
    return value;
}

static inline uint64_t read_signed(struct cursor *c, size_t size) {
    uint64_t sign = UINT64_C(1) << (8 * size - 1);
    return (read_unsigned(c, size) ^ sign) - sign;
}

static inline uint64_t read_leb(struct cursor *c, bool is_signed) {
    uint64_t value = 0, byte;
    unsigned shift = 0;
    do {
        byte = read_unsigned(c, 1);
        if (shift < 64) value |= (byte & 0x7f) << shift, shift += 7;
    } while (byte & 0x80);
    if (is_signed && shift < 64 && (byte & 0x40)) value |= ~UINT64_C(0) << shift;
    return value;
}

static inline uint64_t read_uleb(struct cursor *c) { return read_leb(c, false); }
static inline uint64_t read_sleb(struct cursor *c) { return read_leb(c, true); }

/* A pointer in one of the DW_EH_PE encodings, absolute or relative to its own place. */
static inline uint64_t read_pointer(struct cursor *c, unsigned encoding) {
    uint64_t base = (encoding & 0x70) == 0x10 ? c->address + c->at : 0;
    if ((encoding & 0x70) > 0x10) c->failed = true;
    switch (encoding & 0x0f) {
    case 0x0: case 0x4: case 0xc: return base + read_unsigned(c, 8);
    case 0x1: return base + read_uleb(c);
    case 0x2: return base + read_unsigned(c, 2);
    case 0x3: return base + read_unsigned(c, 4);
    case 0x9: return base + read_sleb(c);
    case 0xa: return base + read_signed(c, 2);
    case 0xb: return base + read_signed(c, 4);
    default: c->failed = true; return 0;
    }
}

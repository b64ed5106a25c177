#include "blocks.h"

#include <string.h>

enum { FLUSH_BYTES = 1 << 18, PREFETCH_WORDS = 128 };

_Static_assert(sizeof(struct events_body) + BLOCK_WORDS * MOST_EVENT_BYTES <= MOST_BODY_BYTES, "");

/* Each step is reversible, so any change to one word changes the result. */
static uint64_t checksum(const uint64_t *words, size_t length) {
    uint64_t sum = 1;
    for (size_t index = 0; index < length; index++) {
        sum = (sum ^ words[index]) * 0x9e3779b97f4a7c15u;
        sum = sum << 29 | sum >> 35;
    }
    return sum;
}

void writer_flush(struct writer *writer) {
    struct segments *segments = writer->segments;
    if (segments && !writer->error && !segments_reserve(segments, writer->pending, writer->fixed))
        writer->error = EFBIG;
    for (size_t done = 0; done < writer->pending && !writer->error;) {
        ssize_t written = write(writer->file, (char *)writer->buffer + done, writer->pending - done);
        if (written > 0) {
            done += (size_t)written;
        } else if (written == 0 || errno != EINTR) {
            writer->error = written ? errno : ENOSPC;
            /* Leave whole blocks only, so that the count of dropped events is exact. */
            while (ftruncate(writer->file, (off_t)writer->size) && errno == EINTR) {}
            lseek(writer->file, (off_t)writer->size, SEEK_SET);
        }
    }
    if (writer->error) {
        writer->dropped_events += writer->pending_events;
    } else {
        writer->size += writer->pending;
        writer->events += writer->pending_events;
    }
    writer->pending = writer->pending_events = 0;
}

void finish_block(struct writer *writer, enum block_kind kind, size_t size) {
    if (!writer->error && !writer_fits(writer, size, writer->limit)) {
        writer_flush(writer);
        if (!writer->error) writer->error = EFBIG;
        return;
    }
    uint64_t *words = writer->buffer + writer->pending / 8;
    struct block_header header = {.kind = kind, .size = (uint32_t)(size + 7) & -8u};
    memset(next_body(writer) + size, 0, header.size - size);
    memcpy(words, &header, sizeof header);
    words[0] = checksum(words + 1, 1 + header.size / 8);
    writer->pending += sizeof header + header.size;
    if (writer->pending >= FLUSH_BYTES) writer_flush(writer);
}

void write_block(struct writer *writer, enum block_kind kind, const void *body, size_t size) {
    if (size) memcpy(next_body(writer), body, size);
    finish_block(writer, kind, size);
}

size_t write_events(struct writer *writer, struct packer *packer, const uint64_t *words, size_t length,
                    uint64_t ceiling) {
    struct events_body body = {packer->stream, packer->ticks, 0};
    uint8_t *start = next_body(writer), *out = start + sizeof body;
    uint64_t epoch = packer->epoch, previous = packer->ticks, pieces = 0;
    size_t index = 0;
    for (; index < length; index++) {
        __builtin_prefetch(words + index + PREFETCH_WORDS);
        uint32_t code = (uint32_t)(words[index] >> 32), low = (uint32_t)words[index];
        if (__builtin_expect(code == CODE_EPOCH, 0)) {
            epoch = (uint64_t)low << 32;
            continue;
        }
        if (__builtin_expect((epoch | low) + STEP_BACK_TICKS < previous, 0)) {
            if (body.count) break;
            body.ticks = previous = epoch | low;
        }
        body.count++;
        /* A deferred event can be older than the one that its handler interrupted. */
        uint64_t ticks = (epoch | low) > previous ? epoch | low : previous;
        out = put_varint(put_varint(out, code), ticks - previous);
        previous = ticks;
        pieces += (code & INSTANT) == INSTANT;
    }
    if (!writer->error && !writer_fits(writer, (size_t)(out - start), ceiling)) return 0;
    packer->epoch = epoch;
    packer->ticks = previous;
    memcpy(start, &body, sizeof body);
    writer->pending_events += body.count - pieces + pieces / INSTANT_WORDS;
    finish_block(writer, BLOCK_EVENTS, (size_t)(out - start));
    return index;
}

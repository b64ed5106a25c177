#include "flight.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/uio.h>
#include <unistd.h>

#include "readings.h"

enum { RETRY_NS = 100000000 };

/* A mapping's key is made from its addresses, and a sample's from its event's id. */
enum key { KEY_FORK, KEY_NAME, KEY_SWITCH, KEY_EXEC, KEY_ROUND, KEY_MAPPING, KEY_SAMPLE, KEYS = 8 };

int flight_start(struct stream *stream, struct keeping keeping) {
    struct flight *flight = stream->flight = calloc(1, sizeof *flight);
    if (!flight) return ENOMEM;
    int error = segments_start(&flight->segments, keeping, "samples");
    flight->segments.fixed = (uint64_t)lseek(flight->fixed = stream->fd, 0, SEEK_CUR);
    stream->fd = flight->segments.file;
    return error;
}

static struct fact *keep(struct flight *flight, struct task task, uint64_t key, const void *record) {
    struct owner *owner = lasting_owner(&flight->lasting, task.pid, task.tid, true);
    return lasting_put(&flight->lasting, owner, key, record, ((const struct perf_event_header *)record)->size);
}

static void forget(struct flight *flight, struct task task) {
    lasting_forget(&flight->lasting, lasting_owner(&flight->lasting, task.pid, task.tid, false));
}

/* A name or a mapping, as if `heir` had been given it at its birth. */
static void inherit(struct flight *flight, const struct fact *fact, struct task owner, struct task heir,
                    uint64_t time) {
    struct fact *copy = fact ? keep(flight, owner, fact->key, fact->value) : NULL;
    if (!copy) return;
    memcpy(copy->value + 1, &heir, sizeof heir);
    copy->value[copy->size / 8 - TRAILER_TIME] = time;
}

static void follow_fork(struct flight *flight, const struct task_record *fork) {
    struct task thread = {fork->pid, fork->tid}, process = {fork->pid, 0};
    struct lasting *lasting = &flight->lasting;
    uint64_t time = record_time(&fork->header);
    forget(flight, thread);
    keep(flight, thread, KEY_FORK, fork);
    struct owner *parent = lasting_owner(lasting, fork->parent, fork->parent_tid, false);
    inherit(flight, lasting_get(parent, KEY_NAME), thread, thread, time);
    if (fork->pid == fork->parent) return;
    forget(flight, process);
    if (!(parent = lasting_owner(lasting, fork->parent, 0, false))) return;
    const struct fact *fact;
    TAILQ_FOREACH(fact, &parent->facts, of_owner)
        if (fact->key % KEYS == KEY_MAPPING) inherit(flight, fact, process, thread, time);
}

static void follow_name(struct flight *flight, const struct perf_event_header *record) {
    struct task thread;
    memcpy(&thread, record + 1, sizeof thread);
    if (record->misc & PERF_RECORD_MISC_COMM_EXEC) {
        forget(flight, (struct task){thread.pid, 0});
        keep(flight, (struct task){thread.pid, 0}, KEY_EXEC, record);
    }
    struct fact *name = keep(flight, thread, KEY_NAME, record);
    if (name) memcpy(name->value, &(struct perf_event_header){record->type, 0, record->size}, sizeof *record);
}

/* Events on a whole CPU see a thread switch after its exit, which must not bring it back. */
static void follow_switches(struct flight *flight, const struct perf_event_header *record) {
    const uint64_t *end = (const uint64_t *)record + record->size / 8;
    for (const uint64_t *words = (const uint64_t *)(record + 1); words < end; words += 2) {
        struct task task;
        struct {
            struct perf_event_header header;
            uint64_t task, stamp;
        } alone = {{RECORD_SWITCHES, 0, sizeof alone}, words[0], words[1]};
        memcpy(&task, words, sizeof task);
        struct owner *thread = task.tid ? lasting_owner(&flight->lasting, task.pid, task.tid, false) : NULL;
        lasting_put(&flight->lasting, thread, KEY_SWITCH, &alone, sizeof alone);
        if (words[1] >> STATE_BITS > flight->latest) flight->latest = words[1] >> STATE_BITS;
    }
}

/* A sample has the totals of the other events, which count from the last sample of its thread or its CPU. */
static void follow_totals(struct stream *stream, const struct perf_event_header *sample) {
    struct lasting *lasting = &stream->flight->lasting;
    const uint64_t *words = (const uint64_t *)sample;
    struct task task = record_task(sample);
    struct owner *owners[] = {lasting_owner(lasting, task.pid, task.tid, false),
                              lasting_owner(lasting, 0, 0, true)};
    uint64_t ids[] = {words[SAMPLE_FIXED - 1], record_id(sample)};
    size_t count = fixed_words(stream, sample);
    for (size_t index = 0; index < 2; index++) {
        struct fact *fact =
            lasting_put(lasting, owners[index], ids[index] * KEYS + KEY_SAMPLE, words, 8 * (count + 1));
        if (!fact) continue;
        struct perf_event_header header = {sample->type, sample->misc, (uint16_t)fact->size};
        memcpy(fact->value, &header, sizeof header);
        fact->value[count] = 0; /* The length of its chain. */
    }
}

static void keep_for_good(struct flight *flight, const struct perf_event_header *record) {
    if (flight->fixed < 0) return;
    struct checksum checksum = checksum_for(flight->fixed, record, record->size);
    struct iovec parts[] = {{&checksum, sizeof checksum}, {(void *)record, record->size}};
    size_t size = sizeof checksum + record->size;
    if (!segments_reserve(&flight->segments, size, true) || writev(flight->fixed, parts, 2) != (ssize_t)size)
        flight->fixed = -1;
}

/* A mapping takes the place of one with the same start and size. */
static uint64_t key_of_mapping(const uint64_t *words) {
    return (words[2] + words[3] * UINT64_C(0x9e3779b97f4a7c15)) / KEYS * KEYS + KEY_MAPPING;
}

void flight_follow(struct stream *stream, const uint8_t *records, size_t size) {
    struct flight *flight = stream->flight;
    for (size_t at = 0; at < size && !flight->retelling;) {
        const struct perf_event_header *record = (const void *)(records + at);
        const uint64_t *words = (const uint64_t *)record;
        const struct task_record *task = (const void *)record;
        at += record->size;
        if (record->type < RECORD_UNWRITTEN && record_time(record) > flight->latest)
            flight->latest = record_time(record);
        switch (record->type) {
        case PERF_RECORD_FORK: follow_fork(flight, task); break;
        case PERF_RECORD_COMM: follow_name(flight, record); break;
        case PERF_RECORD_EXIT: forget(flight, (struct task){task->pid, task->tid}); break;
        case PERF_RECORD_MMAP2:
            keep(flight, (struct task){task->pid, 0}, key_of_mapping(words), record);
            break;
        case PERF_RECORD_SAMPLE:
            if (stream->sample_type & PERF_SAMPLE_READ) follow_totals(stream, record);
            break;
        case RECORD_SWITCHES: follow_switches(flight, record); break;
        case RECORD_GAP: flight->gap_end = words[2]; break;
        case RECORD_ROUND: keep(flight, (struct task){0, 0}, KEY_ROUND, record); break;
        case RECORD_PYTHON_CODE: keep_for_good(flight, record); break;
        }
    }
}

static uint64_t *retell(struct stream *stream, const struct fact *fact) {
    uint64_t *words = stream_append(stream, 0, fact->size / 8 - 1) - 1;
    return memcpy(words, fact->value, fact->size);
}

/* A gap hides the states that the old records imply. Each thread's last switch comes at its end. */
static bool write_past(struct stream *stream) {
    struct flight *flight = stream->flight;
    struct fact **all = lasting_all(&flight->lasting);
    if (!all) return false;
    flight->retelling = true;
    stream_append(stream, RECORD_GAP, 2)[1] =
        flight->latest > flight->gap_end ? flight->latest : flight->gap_end;
    for (struct fact **fact = all; *fact; fact++)
        if ((*fact)->key != KEY_SWITCH && (*fact)->key != KEY_ROUND) retell(stream, *fact);
    for (struct fact **fact = all; *fact; fact++) {
        uint64_t stamp = (*fact)->key == KEY_SWITCH ? (*fact)->value[2] : 0;
        if (stamp >> STATE_BITS > flight->gap_end)
            retell(stream, *fact)[2] = flight->latest << STATE_BITS | stamp % (1 << STATE_BITS);
    }
    const struct fact *round = lasting_get(lasting_owner(&flight->lasting, 0, 0, false), KEY_ROUND);
    if (round) retell(stream, round);
    free(all);
    stream_flush(stream);
    flight->retelling = false;
    return !stream->broken;
}

void flight_turn(struct stream *stream) {
    struct flight *flight = stream->flight;
    if (!flight || flight->retelling) return;
    uint64_t now = kernel_now(stream) + (uint64_t)stream->clock_offset;
    lasting_prune(&flight->lasting, now);
    bool due = segments_due(&flight->segments, now), follows = !stream->broken;
    if (now < flight->retry_at || !(due || stream->broken)) return;
    if (segments_open(&flight->segments)) {
        stream->fd = flight->segments.file;
        stream->broken = false;
        struct unwritten before = stream->unwritten;
        bool written = write_past(stream);
        stream->unwritten = before;
        if (written && segments_name(&flight->segments, now, follows)) {
            stream->unwritten = (struct unwritten){0}; /* They lie before all that is kept. */
            readings_release_all(stream); /* So that each segment has the figures of an idle process. */
            stream_flush(stream);
            return;
        }
    }
    stream->broken = true;
    flight->retry_at = now + RETRY_NS;
}

void flight_free(struct flight *flight) {
    if (!flight) return;
    segments_close(&flight->segments);
    lasting_free(&flight->lasting);
    free(flight);
}

#include <string.h>

#include "drain.h"

enum { REPLAY_WORDS = 1 << 12, RATE_NS = 50000000, RETRY_NS = 100000000 };

int flight_start(struct drain *drain, struct keeping keeping, int pipe, uint64_t shortest) {
    struct flight *flight = drain->flight = calloc(1, sizeof *flight);
    if (!flight) return ENOMEM;
    flight->followed.triggers.pipe = pipe;
    flight->followed.triggers.shortest = shortest;
    struct writer *definitions = &flight->definitions, *rest = &drain->writer;
    definitions->file = rest->file;
    definitions->limit = rest->limit;
    definitions->segments = rest->segments = &flight->segments;
    definitions->fixed = true;
    int error = segments_start(&flight->segments, keeping, "events");
    rest->file = flight->segments.file;
    return error;
}

void flight_set_clock(struct flight *flight, struct clock_body clock) {
    struct triggers *triggers = &flight->followed.triggers;
    triggers->clock = clock;
    if (clock.ns - flight->rated.ns >= RATE_NS) {
        double rate = (double)(clock.ticks - flight->rated.ticks) / (double)(clock.ns - flight->rated.ns);
        /* A greater difference is a step of the clock. */
        if (rate > 0.99 * triggers->ticks_per_ns && rate < 1.01 * triggers->ticks_per_ns)
            triggers->ticks_per_ns = rate;
        flight->rated = clock;
    }
    triggers->shortest_ticks =
        triggers->pipe < 0 ? INT64_MAX : (int64_t)((double)triggers->shortest * triggers->ticks_per_ns);
}

void flight_follow_process(struct flight *flight, const struct process_record *record) {
    struct lasting *processes = &flight->processes;
    if (record->event == PROCESS_FORKED || record->event == PROCESS_EXITING)
        lasting_forget(processes, lasting_owner(processes, record->pid, 0, false));
    if (record->event < PROCESS_EXITING)
        lasting_put(processes, lasting_owner(processes, record->pid, 0, true), record->event, record,
                    sizeof *record);
}

/* Events of one stream that are told again. */
struct replay {
    struct writer *writer;
    struct packer packer;
    size_t length;
    uint64_t words[REPLAY_WORDS];
};

static void replay_flush(struct replay *replay) {
    for (size_t done = 0; done < replay->length;)
        done += write_events(replay->writer, &replay->packer, replay->words + done, replay->length - done,
                             UINT64_MAX);
    replay->length = 0;
}

static void replay_codes(struct replay *replay, uint64_t stream, uint64_t ticks, const uint32_t *codes,
                         size_t count) {
    if (stream != replay->packer.stream) {
        replay_flush(replay);
        replay->packer = (struct packer){stream, 0, ticks};
    }
    for (size_t index = 0; index < count; index++) {
        if (replay->length + 2 > REPLAY_WORDS) replay_flush(replay);
        if (!index) replay->words[replay->length++] = (uint64_t)CODE_EPOCH << 32 | ticks >> 32;
        replay->words[replay->length++] = (uint64_t)codes[index] << 32 | (uint32_t)ticks;
    }
}

static void replay_tasks(struct drain *drain, struct replay *replay) {
    struct lasting *tasks = &drain->flight->followed.tasks;
    struct fact **all = lasting_all(tasks);
    for (struct fact **fact = all; fact && *fact; fact++) {
        const struct task_notes *notes = (const void *)(*fact)->value;
        if (drain->readers[notes->origin.slot].packer.stream == notes->origin.stream)
            replay_codes(replay, notes->origin.stream, notes->ticks, notes->codes,
                         ((*fact)->size - sizeof *notes) / sizeof *notes->codes);
        else
            lasting_remove(tasks, *fact);
    }
    free(all);
}

/* They get the time of the thread's last event, and are not counted again. */
static void replay_calls(struct reader *reader, struct replay *replay) {
    struct open_calls *calls = &reader->calls;
    uint64_t stream = reader->packer.stream, ticks = reader->packer.ticks;
    open_calls_tidy(calls);
    for (size_t depth = 1, note = 0; depth < calls->depth; depth++) {
        replay_codes(replay, stream, ticks, &(uint32_t){calls->frames[depth].code | INHERIT}, 1);
        for (; note < calls->note_count && calls->notes[note].depth == depth; note++)
            replay_codes(replay, stream, ticks, calls->notes[note].note.codes,
                         calls->notes[note].note.length);
    }
    replay_codes(replay, stream, ticks, calls->begun.codes, calls->begun.length);
}

static void write_processes(struct drain *drain) {
    struct fact **all = lasting_all(&drain->flight->processes);
    for (struct fact **fact = all; fact && *fact; fact++)
        write_block(&drain->writer, BLOCK_PROCESSES, (*fact)->value, (*fact)->size);
    free(all);
}

/* Its clock settles nothing, since what follows is old. */
static void write_past(struct drain *drain) {
    struct writer *writer = &drain->writer;
    uint64_t events = writer->events, dropped = writer->dropped_events;
    struct clock_body clock = read_clocks(drain->use_tsc);
    write_block(writer, BLOCK_CLOCK, &clock, sizeof clock);
    write_block(writer, BLOCK_PAST, drain->counts, sizeof drain->counts);
    if (drain->capped) write_stopped(drain);
    write_processes(drain);
    size_t count = 0;
    for (struct reader *reader = drain->readers; reader < drain->readers + MAX_SLOTS && reader->slot;
         reader++)
        if (reader->listed) drain->live[count++] = reader;
    qsort(drain->live, count, sizeof *drain->live, by_stream);
    for (struct reader **reader = drain->live; reader < drain->live + count; reader++) {
        write_beginning(drain, *reader);
        if ((*reader)->namings) write_name(drain, *reader);
        snapshot_retell(&(*reader)->snapshot, writer);
    }
    struct replay replay = {.writer = writer};
    replay_tasks(drain, &replay);
    for (size_t index = 0; index < count; index++) replay_calls(drain->live[index], &replay);
    replay_flush(&replay);
    writer_flush(writer);
    writer->events = events;
    writer->dropped_events = dropped;
}

void flight_turn(struct drain *drain) {
    struct flight *flight = drain->flight;
    struct writer *writer = &drain->writer;
    uint64_t now = monotonic_ns();
    lasting_prune(&flight->processes, now);
    lasting_prune(&flight->followed.tasks, now);
    /* Without its definitions a new segment would be of no use, so the old ones stay. */
    if (flight->definitions.error) return;
    bool due = segments_due(&flight->segments, now), follows = !writer->error;
    if (now < flight->retry_at || !(due || writer->error)) return;
    if (segments_open(&flight->segments)) {
        writer->file = flight->segments.file;
        writer->size = writer->error = 0;
        write_past(drain);
        if (!writer->error && segments_name(&flight->segments, monotonic_ns(), follows)) {
            writer->dropped_events = 0; /* They lie before all that is kept. */
            return;
        }
    }
    writer->error = writer->error ? writer->error : errno;
    flight->retry_at = now + RETRY_NS;
}

void flight_free(struct flight *flight) {
    if (!flight) return;
    segments_close(&flight->segments);
    lasting_free(&flight->processes);
    lasting_free(&flight->followed.tasks);
    free(flight);
}

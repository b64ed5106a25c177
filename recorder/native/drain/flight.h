/* The drain as a flight recorder. The file `events` then has only the first readings of the clock and the
 * definitions. All else goes to segments. */
#pragma once

#include "following.h"

struct drain;

struct flight {
    struct segments segments;
    struct writer definitions;
    struct lasting processes;
    struct clock_body rated; /* Where the clock's rate was last measured. */
    uint64_t retry_at;
    struct followed followed;
};

/* Once the drain's writer has its file. `pipe` is for calls that take over `shortest` ns, or -1. Returns an
 * errno, or 0. */
int flight_start(struct drain *drain, struct keeping keeping, int pipe, uint64_t shortest);

/* At the start of a pass that has news. */
void flight_set_clock(struct flight *flight, struct clock_body clock);
void flight_follow_process(struct flight *flight, const struct process_record *record);

/* Between passes: begins a new segment if one is due, or if the last could not be written. */
void flight_turn(struct drain *drain);

void flight_free(struct flight *flight);

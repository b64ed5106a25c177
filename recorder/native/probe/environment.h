/* The variables that get a program recorded. A child that is started without them is given them, and takes
 * them out again before its own code runs, so it sees the environment that its parent meant. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum setting { SET_PRELOAD, SET_SANITIZER, SET_ARENA, SET_WAITS, SET_C_CALLS, SET_OPENMP, SETTINGS };

/* What is to be done to a child's environment, and the space that the new one needs. */
struct amendment {
    enum { AMEND_NOTHING, AMEND_ADD, AMEND_UNLOAD } kind;
    char added[SETTINGS + 1]; /* '1' or '0' for each. */
    size_t entries, bytes;
};

#pragma GCC visibility push(hidden)

void environment_read(void);
/* Our part of a variable, as this process was given it, or "". */
const char *environment_setting(enum setting setting);

/* Whether this environment sends a child to another recorder, or to none. */
bool environment_opts_out(char *const given[]);
/* `loads` says whether the child can load the probe at all. */
struct amendment environment_plan(char *const given[], bool loads);
/* Fills in `entries`, and returns how many of the first are new. Their text goes into `bytes`. */
size_t environment_amend(const struct amendment *plan, char *const given[], char **entries, char *bytes);

#pragma GCC visibility pop

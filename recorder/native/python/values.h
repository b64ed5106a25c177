/* Python's objects as arguments. */
#pragma once

#include "../probe/arguments.h"
#include "python.h"

/* An argument that holds no reference. Its name and text are a byte too long if they are to be cut. */
struct value {
    enum argument_type type;
    uint64_t number;
    char name[LONGEST_ARGUMENT_NAME + 2], text[LONGEST_ARGUMENT_TEXT + 1];
};

#pragma GCC visibility push(hidden)

/* These run none of the program's code, and leave no exception set. An object of NULL is <unknown>. */
void value_name(struct value *value, object *name);
void value_describe(struct value *value, object *of);

#pragma GCC visibility pop

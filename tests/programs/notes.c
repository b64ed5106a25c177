/* Uses wrapping.h as a library of wrappers would. Note i has i % 9 values: i, ~i, i, ~i and so on. */
#include <stdlib.h>

#include "../../recorder/include/timeloom.h"
#include "../../recorder/native/probe/wrapping.h"

static struct wrapped send = {.library = "Post", .name = "post_send"};

int main(int argc, char **argv) {
    (void)argc;
    uint64_t begun = timeloom_probe_ticks();
    uint32_t whole = timeloom_probe_define("Post", "round", (const void *)main);
    timeloom_probe_entered(whole, begun);
    for (uint64_t index = 0; index < strtoul(argv[1], NULL, 10); index++) {
        const uint64_t values[] = {index, ~index, index, ~index, index, ~index, index, ~index};
        timeloom_probe_enter(wrapped_code(&send));
        timeloom_probe_note(NOTES_OF_OPENMP + index % 3, values, index % 9);
        if (index % 7 == 0) timeloom_mark("seventh");
        timeloom_probe_leave(wrapped_code(&send));
    }
    timeloom_probe_leave(whole);
}

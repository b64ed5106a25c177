/* Regions and marks with arguments. It compiles as C and as C++. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <timeloom.h>

#ifdef __cplusplus
#include <string>
#define TEMPORARY(text) std::string(text).c_str()
#else
#define TEMPORARY(text) text
#endif

static void kinds(void) {
    static char long_text[1000];
    for (int index = 0; index < 999; index++) long_text[index] = "\xe2\x82\xac"[index % 3];
    TIMELOOM_REGION_WITH("numbers", timeloom_int("least", INT64_MIN), timeloom_uint("most", UINT64_MAX),
                         timeloom_double("tenth", 0.1), timeloom_double("odd", -INFINITY),
                         timeloom_bool("yes", 2), timeloom_pointer("at", (void *)0xbeef));
    TIMELOOM_ENTER_WITH("texts", timeloom_string("url", TEMPORARY("/a/path/that/needs/the/heap?q=\"1\"")),
                        timeloom_string("none", NULL), timeloom_bytes("raw", "a\0\n\xff\\", 5),
                        timeloom_string("long", long_text), timeloom_string("password", "hunter2"));
    TIMELOOM_MARK_WITH("here", timeloom_int("n", 3));
    timeloom_mark("bare");
    timeloom_leave("texts");
}

static void many(int count) {
    for (int index = 0; index < count; index++) {
        char url[300];
        snprintf(url, sizeof url, "/item/%0*d", index % 200, index);
        TIMELOOM_REGION_WITH("request", timeloom_int("id", index), timeloom_string("url", url));
        TIMELOOM_MARK_WITH("seen", timeloom_string("url", url));
        timeloom_counter("done", index);
        TIMELOOM_REGION("bare");
    }
}

int main(int argc, char **argv) {
    int evaluated = 0;
    TIMELOOM_REGION_WITH("whole", timeloom_int("evaluated", ++evaluated));
    if (argc > 1)
        many(atoi(argv[1]));
    else
        kinds();
    printf("%d\n", evaluated);
}

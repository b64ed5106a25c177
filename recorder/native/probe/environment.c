#include "environment.h"

#include <string.h>

#include "linking.h"
#include "probe.h"

#define ADDED "TIMELOOM_ADDED="
#define OUR_LIBRARY "/libtimeloom-"
#define SANITIZER_OPTION "verify_asan_link_order=0" /* As in recorder/preload.py. */

static const char names[SETTINGS][20] = {
    [SET_PRELOAD] = "LD_PRELOAD=",   [SET_SANITIZER] = "ASAN_OPTIONS=",   [SET_ARENA] = ARENA_VARIABLE "=",
    [SET_WAITS] = "TIMELOOM_WAITS=", [SET_C_CALLS] = "TIMELOOM_C_CALLS=", [SET_OPENMP] = "TIMELOOM_OPENMP=",
};

/* Copies, since a server may write its title over the strings that it was started with. */
static struct {
    const char *values[SETTINGS];
    char bytes[3 * PATH_BYTES];
} copies;

static const char *value_in(char *const given[], const char *name) {
    for (; given && *given; given++)
        if (**given == *name && starts_with(*given, name)) return *given + strlen(name);
    return NULL;
}

/* Copies the libraries of a list that are ours, or those that are not. */
static char *put_libraries(char *out, const char *list, bool ours) {
    for (char *start = out; *list; list += !!*list) {
        size_t length = 0; /* strcspn would cost every process two more page faults. */
        while (list[length] && list[length] != ':' && list[length] != ' ') length++;
        if (length && !!memmem(list, length, OUR_LIBRARY, strlen(OUR_LIBRARY)) == ours) {
            if (out > start) *out++ = ':';
            out = mempcpy(out, list, length);
        }
        list += length;
    }
    *out = '\0';
    return out;
}

static void remember(void) {
    char *out = copies.bytes;
    for (enum setting setting = 0; setting < SETTINGS; setting++) {
        const char *value = setting == SET_SANITIZER ? SANITIZER_OPTION : value_in(environ, names[setting]);
        if (!value || strlen(value) >= (size_t)(copies.bytes + sizeof copies.bytes - out)) continue;
        copies.values[setting] = out;
        out = (setting == SET_PRELOAD ? put_libraries(out, value, true) : stpcpy(out, value)) + 1;
    }
}

const char *environment_setting(enum setting setting) {
    return copies.values[setting] ? copies.values[setting] : "";
}

static enum setting setting_of(const char *entry) {
    enum setting setting = 0;
    while (setting < SETTINGS && !starts_with(entry, names[setting])) setting++;
    return setting;
}

const char *timeloom_probe_setting(const char *name) {
    enum setting setting = 0;
    while (setting < SETTINGS && !starts_with(names[setting], name)) setting++;
    return setting < SETTINGS ? environment_setting(setting) : "";
}

/* Into a new array: Go finds the kernel's auxiliary vector by the end of the first. */
static void take_out(const char *added) {
    size_t count = 0, bytes = SMALL_BYTES;
    for (; environ[count]; count++)
        bytes += setting_of(environ[count]) < SETTINGS ? strlen(environ[count]) : 0;
    char **kept = allocate((count + 1) * sizeof *kept + bytes), **next = kept;
    if (!kept) return;
    char *out = (char *)(kept + count + 1);
    for (char **entry = environ; *entry; entry++) {
        enum setting setting = setting_of(*entry);
        const char *value =
            setting < SETTINGS && added[setting] == '1' ? *entry + strlen(names[setting]) : NULL;
        if (!value || !starts_with(value, environment_setting(setting))) {
            if (!starts_with(*entry, ADDED)) *next++ = *entry;
        } else if (*(value += strlen(environment_setting(setting)))) {
            *next++ = out;
            out = stpcpy(stpcpy(out, names[setting]), value + 1) + 1;
        }
    }
    environ = kept;
}

void environment_read(void) {
    remember();
    const char *added = value_in(environ, ADDED);
    if (added && strlen(added) == SETTINGS) take_out(added);
}

bool environment_opts_out(char *const given[]) {
    const char *address = value_in(given, names[SET_ARENA]);
    return address && strcmp(address, environment_setting(SET_ARENA));
}

static bool lacks(enum setting setting, const char *value) {
    if (!*environment_setting(setting) || !value) return *environment_setting(setting);
    if (setting == SET_PRELOAD) return !strstr(value, OUR_LIBRARY "probe");
    return setting == SET_SANITIZER && !strstr(value, SANITIZER_OPTION);
}

struct amendment environment_plan(char *const given[], bool loads) {
    struct amendment plan = {AMEND_NOTHING, "", SETTINGS + 2, sizeof ADDED + SETTINGS};
    for (enum setting setting = 0; setting < SETTINGS; setting++) {
        const char *value = value_in(given, names[setting]);
        bool adds = loads && lacks(setting, value);
        plan.added[setting] = adds ? '1' : '0';
        if (adds) plan.kind = AMEND_ADD;
        if (!loads && setting == SET_PRELOAD && !lacks(setting, value)) plan.kind = AMEND_UNLOAD;
        plan.bytes +=
            sizeof names[setting] + strlen(environment_setting(setting)) + 1 + (value ? strlen(value) : 0);
    }
    for (; given && *given; given++) plan.entries++;
    return plan;
}

size_t environment_amend(const struct amendment *plan, char *const given[], char **entries, char *bytes) {
    size_t count = 0;
    if (plan->kind == AMEND_UNLOAD) {
        char *list = stpcpy(*entries = bytes, names[SET_PRELOAD]);
        const char *value = value_in(given, names[SET_PRELOAD]);
        count = value && put_libraries(list, value, false) > list;
    } else {
        bytes = stpcpy(stpcpy(entries[count++] = bytes, ADDED), plan->added) + 1;
    }
    for (enum setting setting = 0; setting < SETTINGS; setting++) {
        if (plan->added[setting] != '1') continue;
        const char *value = value_in(given, names[setting]);
        bytes = stpcpy(stpcpy(entries[count++] = bytes, names[setting]), environment_setting(setting));
        bytes = (value ? stpcpy(stpcpy(bytes, ":"), value) : bytes) + 1;
    }
    char **next = entries + count;
    for (; given && *given; given++) {
        enum setting setting = setting_of(*given);
        bool replaced = setting < SETTINGS && plan->added[setting] == '1';
        if (plan->kind == AMEND_UNLOAD) replaced = setting == SET_PRELOAD;
        if (!replaced && !starts_with(*given, ADDED)) *next++ = *given;
    }
    *next = NULL;
    return count;
}

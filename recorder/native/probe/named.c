#include "named.h"

#include <string.h>

#include "linking.h"

enum { LONGEST_PATTERN = 120 };

/* Named events are not deferred, so those of a handler that interrupts the probe are lost. */
static bool may_log(uint32_t code, uintptr_t sp) {
    /* In a section, the probe has itself called a function that is wrapped. */
    if (!(code >> KIND_BITS) || switched_off || self.muted || self.in_section) return false;
    if (!section_interrupted(sp)) return true;
    count(COUNT_LOST_IN_HANDLERS, 1);
    return false;
}

static uint32_t define_once(struct description *description, enum quota quota, uintptr_t place) {
    uint32_t id = place ? UNDEFINED : defined(description);
    uintptr_t sp = STACK_POINTER();
    if (id != UNDEFINED || (whole_arena == arena && arena->quotas[quota].full && !place)) return id;
    if (!may_log(UINT32_MAX, sp)) return id;
    struct section section;
    if (section_open(&section, sp)) {
        if (place) define_place(&description->head, place);
        id = define(description, quota);
    }
    section_close(&section);
    return id;
}

static bool in_word(char letter) {
    return (letter >= '0' && letter <= '9') || ((letter | ' ') >= 'a' && (letter | ' ') <= 'z');
}

/* `request-17` as `request-*`, and `row17` as `row*`. Hexadecimal ids count as numbers. */
static void put_pattern(char pattern[LONGEST_PATTERN + 1], const char *name) {
    size_t length = 0;
    while (*name && length < LONGEST_PATTERN) {
        size_t digits = strspn(name, "0123456789abcdefABCDEF");
        bool starts_word = !length || !in_word(pattern[length - 1]);
        bool numeric = strcspn(name, "0123456789") < (starts_word && !in_word(name[digits]) ? digits : 1);
        pattern[length++] = numeric ? '*' : *name;
        name += numeric ? digits : 1;
    }
    pattern[length] = '\0';
}

/* Once its quota is used up, a name shares a row with those that differ only in their numbers. */
static __attribute__((noinline)) uint32_t define_folded(struct description description) {
    char pattern[LONGEST_PATTERN + 1];
    put_pattern(pattern, description.texts[0]);
    bool renamed = strcmp(pattern, description.texts[0]) || description.head.kind != DEFINE_MANUAL;
    description = (struct description){{.kind = description.head.kind}, {pattern, description.texts[1], ""}};
    uint32_t id = define_once(&description, QUOTA_PATTERNS, 0);
    count(COUNT_FOLDED_NAMES, renamed || id == UNDEFINED);
    description.texts[0] = "[more names]", description.texts[1] = "";
    return id == UNDEFINED ? define_once(&description, QUOTA_LAST_RESORT, 0) : id;
}

static uint32_t define_named(struct description description, enum quota quota, uintptr_t place) {
    if (!recording_number()) return 0;
    uint32_t id = define_once(&description, quota, place);
    if (id == UNDEFINED && whole_arena == arena && arena->quotas[quota].full) id = define_folded(description);
    return id << KIND_BITS;
}

uint32_t named_define(enum definition_kind kind, const char *name, const char *module, const char *file,
                      uint32_t line) {
    /* What `exec` and `eval` compile has a file such as <string>. */
    bool written = kind == DEFINE_PYTHON && (*file != '<' || starts_with(file, "<frozen"));
    struct description description = {{.kind = kind, .address = line}, {name, module, file}};
    return define_named(description, written ? QUOTA_PYTHON : QUOTA_MADE, 0);
}

uint32_t named_define_at(const char *name, const char *library, uintptr_t place) {
    return define_named((struct description){{.kind = DEFINE_LIBRARY}, {name, library, ""}}, QUOTA_NATIVE,
                        place);
}

struct call *named_innermost(uint32_t code) {
    if (self.recording != recordings) return NULL;
    for (struct call *call = self.top; call != self.calls; call--)
        if (call->function == named_function(code)) return call;
    return NULL;
}

/* It waits for the recorder's answer, if there is to be one. */
static enum treatment treatment_of(uint32_t code) {
    uintptr_t sp = STACK_POINTER();
    if (!code || !(arena->policy & POLICY_FILTER) || !may_log(code, sp)) return TREATMENT_DEFAULT;
    struct section section;
    bool asked = section_open(&section, sp) && functions_mode(code);
    section_close(&section);
    return asked ? arena->functions[code >> KIND_BITS].treatment : TREATMENT_DEFAULT;
}

bool named_is_excluded(uint32_t code) { return treatment_of(code) == TREATMENT_EXCLUDE; }
bool named_is_captured(uint32_t code) { return treatment_of(code) == TREATMENT_ARGUMENTS; }

bool named_is_open(uint32_t code) { return named_innermost(code); }

void named_name_thread(uint32_t tid, const char *name) {
    if (!self.slot || self.pid != process->pid) return;
    bool own = tid == self.slot->own_tid;
    struct slot *slot = own ? self.slot : arena->slots, *end = own ? slot + 1 : slot + arena->slots_used;
    for (; slot < end; slot++) {
        if (!slot->live || slot->pid != self.slot->pid || slot->own_tid != tid) continue;
        memset(slot->given_name, 0, GIVEN_NAME_BYTES);
        memcpy(slot->given_name, name, strnlen(name, GIVEN_NAME_BYTES));
        slot->namings++;
    }
}

void named_enter_since(uint32_t code, uintptr_t sp, uint64_t time) {
    if (!may_log(code, sp)) return;
    struct section section;
    if (section_open(&section, sp)) calls_enter_named(code, sp, time);
    section_close(&section);
}

void named_enter_slowly(uint32_t code, uintptr_t sp) { named_enter_since(code, sp, NOW); }

void named_log_slowly(const uint32_t *codes, size_t length, uintptr_t sp, uint64_t early) {
    if (!arena || !may_log(UINT32_MAX, sp)) return;
    struct section section;
    bool logs = section_open(&section, sp) && !self.stopped;
    /* With a gap in the notes, later ones would give wrong figures. */
    if (logs && self.unattended)
        stop_all_logging(arena);
    else if (logs)
        stream_log_words(codes, length, early == NOW ? NOW : stream_last_time(early));
    section_close(&section);
}

void named_leave_slowly(uint32_t code, enum step_kind step, uintptr_t sp) {
    if (!may_log(code, sp) || !named_innermost(code)) return;
    struct section section;
    if (section_open(&section, sp)) calls_leave_named(code, step, NOW);
    section_close(&section);
}

static void log_instant(uint32_t code, bool has_value, uint64_t value) {
    uintptr_t sp = STACK_POINTER();
    if (!may_log(code, sp) || arena->stopped) return;
    struct section section;
    if (section_open(&section, sp) && !self.unattended) stream_log_instant(code, has_value, value);
    section_close(&section);
}

void named_mark(uint32_t code) { log_instant(code, false, 0); }

void named_counter(uint32_t code, double value) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    log_instant(code, true, bits);
}

/* This gives the thread no slot, so the child of a vfork may call it. */
void named_note_unseen(enum unseen reason, const char *name) {
    if (!recording_number()) return;
    struct description unseen = {{.kind = DEFINE_UNSEEN, .address = reason}, {name}};
    bool noted = false;
    if (!self.busy) {
        struct section section;
        section_hold(&section, STACK_POINTER());
        noted = view_whole_arena() && define(&unseen, QUOTA_PATTERNS) != UNDEFINED;
        section_close(&section);
    }
    if (!noted) count(COUNT_UNFOLLOWED, 1);
}

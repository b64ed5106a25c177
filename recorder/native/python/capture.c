/* Logs the arguments of Python's calls, regions and marks.
 *
 * A call learns only at its first suspension that it belongs on a task's lane, and its variables may have
 * changed by then. So each thread keeps a copy of what it has logged for its open calls. */
#include <stdio.h>
#include <string.h>

#include "values.h"

enum { MOST_ARGUMENTS = 32, FIRST_KEPT_BYTES = 1 << 14 };
enum { CO_VARARGS = 4, CO_VARKEYWORDS = 8, CO_FAST_CELL = 0x40 };

/* Outermost first. Those of a call that has ended stay until another has arguments at its depth or below. */
struct kept {
    size_t bytes, count;
    struct kept_value {
        ptrdiff_t depth;
        uint64_t since; /* It tells their call from a later one at that depth. */
        struct value value;
    } values[];
};

/* Not in thread-local storage, which every thread of every process would pay for. */
static pthread_key_t kept_key;
static _Atomic bool has_key;

static void free_kept(void *kept) { release(kept, ((struct kept *)kept)->bytes); }
static void make_key(void) { has_key = !pthread_key_create(&kept_key, free_kept); }

/* The thread's, with space for one more; or NULL. */
static struct kept *roomy_kept(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (!has_key) pthread_once(&once, make_key);
    if (!has_key) return NULL;
    struct kept *kept = pthread_getspecific(kept_key);
    if (kept && sizeof *kept + (kept->count + 1) * sizeof *kept->values <= kept->bytes) return kept;
    size_t bytes = kept ? 2 * kept->bytes : FIRST_KEPT_BYTES;
    if (!(kept = kept ? enlarge(kept, kept->bytes, bytes) : allocate(bytes))) return NULL;
    kept->bytes = bytes;
    if (!pthread_setspecific(kept_key, kept)) return kept;
    free_kept(kept);
    return NULL;
}

static void keep(const struct value *value) {
    struct kept *kept = roomy_kept();
    if (!kept) return;
    ptrdiff_t depth = self.top - self.calls;
    for (; kept->count; kept->count--) {
        const struct kept_value *last = &kept->values[kept->count - 1];
        if (last->depth < depth || (last->depth == depth && last->since == self.top->since)) break;
    }
    kept->values[kept->count++] = (struct kept_value){depth, self.top->since, *value};
}

static void log_value(enum argument_note kind, uint32_t owner, const struct value *value) {
    arguments_log(kind, owner, &(struct argument){value->name, value->type, value->number, value->text});
}

void python_capture_for_task(const struct call *call, uint32_t id) {
    struct kept *kept = has_key ? pthread_getspecific(kept_key) : NULL;
    if (!kept) return;
    ptrdiff_t depth = call - self.calls;
    size_t end = kept->count;
    while (end && kept->values[end - 1].depth > depth) end--;
    for (kept->count = end; kept->count && kept->values[kept->count - 1].depth == depth;) kept->count--;
    uint64_t since = call->since;
    for (size_t index = kept->count; index < end && kept->values[index].since == since; index++)
        log_value(NOTE_TASK_ARGUMENT, id, &kept->values[index].value);
}

/* The arguments of one call or mark. */
struct list {
    enum argument_note kind;
    uint32_t owner;
    size_t count;
    struct value next;
};

static void log_next(struct list *list) {
    log_value(list->kind, list->owner, &list->next);
    if (list->kind == NOTE_ARGUMENT) keep(&list->next);
}

/* `list->next` has its name. */
static void add(struct list *list, object *of) {
    if (list->count++ >= MOST_ARGUMENTS) return;
    value_describe(&list->next, of);
    log_next(list);
}

static void add_items(struct list *list, object *dictionary) {
    size_t total = list->count + (size_t)py.PyDict_Size(dictionary);
    object *key, *item;
    for (intptr_t at = 0; list->count < MOST_ARGUMENTS && py.PyDict_Next(dictionary, &at, &key, &item);) {
        value_name(&list->next, key);
        add(list, item);
    }
    list->count = total;
}

/* As `args[0]`, after the name that `list->next` has. */
static void add_elements(struct list *list, object *tuple) {
    enum { INDEX_BYTES = sizeof "[99]" };
    size_t size = (size_t)py.PyTuple_Size(tuple), total = list->count + size;
    char *end = list->next.name + strnlen(list->next.name, LONGEST_ARGUMENT_NAME - INDEX_BYTES);
    for (unsigned index = 0; index < size && list->count < MOST_ARGUMENTS; index++) {
        snprintf(end, INDEX_BYTES, "[%u]", index % MOST_ARGUMENTS);
        add(list, py.PyTuple_GetItem(tuple, index));
    }
    list->count = total;
}

static void end_list(struct list *list) {
    if (list->count <= MOST_ARGUMENTS) return;
    list->next = (struct value){ARGUMENT_UNSIGNED, list->count - MOST_ARGUMENTS, "[more]", ""};
    log_next(list);
}

void python_capture_keywords(uint32_t code, object *keywords, bool of_mark) {
    if (python_type(keywords) != py.PyDict_Type || !py.PyDict_Size(keywords)) return;
    if (!code || !(of_mark || arguments_wanted(code))) return;
    struct list list;
    list.kind = of_mark ? NOTE_OF_MARK : NOTE_ARGUMENT, list.owner = of_mark ? code : 0, list.count = 0;
    add_items(&list, keywords);
    end_list(&list);
}

/* The variables are read in place. Before 3.13, f_locals would keep them alive for as long as the frame. */
void python_capture_parameters(object *code, uint32_t defined) {
    uint64_t frame = arguments_wanted(defined) ? python_running(code) : 0;
    if (!frame) return;
    const struct cpython_layout *at = &python_layout.at;
    const char *fields = (const char *)code + at->object_size;
    int flags = *(const int *)(fields + at->code_flags);
    int named = *(const int *)(fields + at->code_arguments) + *(const int *)(fields + at->code_keywords);
    object *names = *(object *const *)(fields + at->code_variables);
    const char *kinds = py.PyBytes_AsString(*(object *const *)(fields + at->code_variable_kinds));
    struct list list;
    list.kind = NOTE_ARGUMENT, list.owner = 0, list.count = 0;
    for (int index = 0; index < named + !!(flags & CO_VARARGS) + !!(flags & CO_VARKEYWORDS); index++) {
        object *of = (object *)cpython_reference(&python_layout, frame + at->frame_locals + 8 * index);
        bool in_cell = of && kinds[index] & CO_FAST_CELL && python_type(of) == py.PyCell_Type;
        if (in_cell) of = py.PyCell_Get(of);
        object *gathered = of && index >= named ? python_type(of) : NULL;
        value_name(&list.next, py.PyTuple_GetItem(names, index));
        if (gathered == py.PyTuple_Type)
            add_elements(&list, of);
        else if (gathered == py.PyDict_Type)
            add_items(&list, of);
        else
            add(&list, of);
        if (in_cell) py.Py_DecRef(of);
    }
    end_list(&list);
}

void python_capture_result(object *code, uint32_t defined, object *result, bool raises) {
    if (!arguments_wanted(defined) || !python_running(code)) return;
    uint32_t id = self.top->resumed;
    struct value value;
    strcpy(value.name, raises ? "raise" : RESULT_NAME);
    value_describe(&value, result);
    log_value(NOTE_RESULT, 0, &value);
    if (python_on_lane(id)) log_value(NOTE_TASK_RESULT, id, &value);
}

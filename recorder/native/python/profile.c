/* Python 3.11 has space for one profile function in each thread. We take it while the program does not. */
#include <string.h>

#include "python.h"

/* The start of 3.11's PyThreadState. No function says whose profile function a thread has. */
struct thread_state {
    void *previous, *next, *interpreter;
    int initialized, is_static, recursion[3];
    int tracing; /* Not 0 inside a trace or profile function. */
    int tracing_what;
    struct {
        uint8_t uses_tracing;
        void *frame;
    } *c_frame;
    profile_hook *profile;
};

enum { TRACE_CALL = 0, TRACE_RETURN = 3, TRACE_C_CALL, TRACE_C_EXCEPTION, TRACE_C_RETURN };

/* The starts of 3.11's _PyInterpreterFrame and PyFrameObject. */
struct running_frame {
    object *function, *globals, *builtins, *locals, *code, *frame_object;
    const struct running_frame *previous;
    const uint8_t *instruction;
    int stack_top;
    uint8_t is_entry, owner;
};

struct frame_object {
    object *back;
    const struct running_frame *data;
};

enum { YIELD_VALUE = 86, RESUME_QUICK = 150, RESUME = 151, OWNED_BY_GENERATOR = 1 };

static bool active, from_the_start;
static void *interpreter;
static bool installing; /* Our own changes raise the audit event too. */
static uint32_t displaced; /* The call that is open while the program has the thread's place. */

static object *last_builtin; /* Called under our profile function. It is only ever compared. */
static vectorcall *plain_setprofile;
static struct arena_allocator plain_arenas;
static profile_hook on_event, *programs_hook;

static void install(struct thread_state *thread, profile_hook *hook) {
    installing = true;
    /* With no object, sys.getprofile() gives None, as it would without us. */
    if (py.set_profile(thread, hook, NULL)) py.PyErr_Clear();
    installing = false;
}

static void replace_in_other_threads(profile_hook *old, profile_hook *new) {
    struct thread_state *thread = py.PyInterpreterState_ThreadHead(interpreter);
    for (; thread; thread = py.PyThreadState_Next(thread))
        if (thread != py.PyThreadState_Get() && thread->initialized && thread->profile == old)
            install(thread, new);
}

/* Nothing announces a new thread. But before its first frame runs, it allocates a stack for frames, with the
 * GIL. PyEval_SetProfile could run an audit hook, which needs that stack, so the two fields are set here. */
static void *allocate_arena(void *context, size_t size) {
    struct thread_state *thread = active ? py.current_thread() : NULL;
    if (thread && thread->interpreter == interpreter && !thread->profile && !thread->c_frame->frame) {
        thread->profile = on_event;
        if (!thread->tracing) thread->c_frame->uses_tracing = UINT8_MAX;
    }
    return plain_arenas.allocate(context, size);
}

static void watch_new_threads(void) {
    if (plain_arenas.allocate) return;
    py.PyObject_GetArenaAllocator(&plain_arenas);
    py.PyObject_SetArenaAllocator(
        &(struct arena_allocator){plain_arenas.context, allocate_arena, plain_arenas.free});
}

static bool resumes(const struct running_frame *frame) {
    const uint8_t *instruction = frame->instruction;
    return frame->owner == OWNED_BY_GENERATOR &&
           ((instruction[0] != RESUME && instruction[0] != RESUME_QUICK) || instruction[1]);
}

static bool is_at_yield(const struct running_frame *frame) {
    return frame && frame->owner == OWNED_BY_GENERATOR && *frame->instruction == YIELD_VALUE;
}

static int on_event(object *data, object *frame, int what, object *argument) {
    (void)data;
    if (what >= TRACE_C_CALL) {
        last_builtin = what == TRACE_C_CALL ? argument : NULL;
        if (LIKELY(!python_logs_builtins)) return 0;
    }
    const struct running_frame *running = BODY(frame_object, frame)->data;
    object *code = running->code;
    uint32_t builtin;
    if (what == TRACE_CALL) {
        python_enter(code, frame, resumes(running) ? RESUMES : STARTS);
    } else if (what == TRACE_RETURN) {
        bool yields = argument && is_at_yield(running);
        python_leave(code, frame, argument, yields ? YIELDS : argument ? RETURNS : RAISES);
        /* If a generator returns from an exception that was thrown through its caller, that resumes
         * unseen. */
        const struct running_frame *caller = running->previous;
        if (running->owner == OWNED_BY_GENERATOR && argument && !yields && is_at_yield(caller) &&
            caller->frame_object)
            python_enter(caller->code, caller->frame_object, RESUMES);
    } else if (python_shows_builtins(code) && (builtin = python_builtin_code(argument))) {
        if (what == TRACE_C_CALL)
            named_enter(builtin);
        else
            python_end(builtin);
    }
    return 0;
}

/* Outermost first. Frames link only to their callers, and there may be too many for recursion. */
static void enter_running_frames(void) {
    object *frames = py.PyList_New(0), *frame = py.PyEval_GetFrame();
    intptr_t depth = 0;
    py.Py_IncRef(frame);
    while (frames && frame && !py.PyList_Append(frames, frame)) {
        py.Py_DecRef(frame);
        frame = py.PyFrame_GetBack(frame);
        depth++;
    }
    py.Py_DecRef(frame);
    py.PyErr_Clear();
    while (depth--) {
        frame = py.PyList_GetItem(frames, depth);
        object *code = py.PyFrame_GetCode(frame);
        python_enter(code, frame, WAS_RUNNING);
        py.Py_DecRef(code);
    }
    py.Py_DecRef(frames);
}

/* We shall not hear of the open calls' returns, so they end here. */
static void give_way(void) {
    if (named_is_open(displaced)) return;
    if (recording_number()) count(COUNT_DISPLACED, 1);
    python_asyncio_end_callback();
    python_end_all();
    named_enter(displaced);
}

/* Takes this thread's place if it is free. */
static int review(void *unused) {
    (void)unused;
    struct thread_state *thread = py.PyThreadState_Get();
    if (!active || thread->tracing || (thread->profile == on_event && !named_is_open(displaced))) return 0;
    if (thread->profile && thread->profile != on_event) {
        give_way();
        return 0;
    }
    install(thread, on_event);
    if (thread->profile != on_event) { /* An audit hook forbids it. */
        give_way();
        return 0;
    }
    named_leave(displaced);
    if (from_the_start) enter_running_frames();
    return 0;
}

static int skip_event(object *data, object *frame, int what, object *argument) {
    (void)data, (void)frame, (void)what, (void)argument;
    py.PyThreadState_Get()->profile = programs_hook;
    return 0;
}

/* Because we were profiling, the program's new function would be told of the return from sys.setprofile.
 * It would not be otherwise, and the `profile` module fails on that. */
static object *on_setprofile(object *callable, object *const *arguments, size_t given, object *keywords) {
    struct thread_state *thread = py.PyThreadState_Get();
    bool return_is_reported = thread->profile == on_event && last_builtin == callable;
    last_builtin = NULL;
    object *result = plain_setprofile(callable, arguments, given, keywords);
    if (result && !thread->profile) {
        review(NULL);
    } else if (result && return_is_reported) {
        programs_hook = thread->profile;
        thread->profile = skip_event;
    }
    return result;
}

static void watch_setprofile(void) {
    object *setprofile = py.PySys_GetObject("setprofile");
    if (plain_setprofile || !setprofile || python_type(setprofile) != py.PyCFunction_Type) return;
    struct builtin *builtin = BODY(builtin, setprofile);
    if ((plain_setprofile = builtin->call)) builtin->call = on_setprofile;
}

void python_profile_audit(const char *event) {
    if (installing) return;
    if (!strcmp(event, "sys.setprofile")) {
        give_way();
        /* The event comes before the change, and does not say whether the place is taken or given up. */
        py.Py_AddPendingCall(review, NULL);
        return;
    }
    review(NULL);
}

void python_profile_start(bool whole_run) {
    active = true;
    from_the_start = whole_run;
    interpreter = py.PyInterpreterState_Main();
    displaced = python_define("[another profiler]", "", "", 0);
    watch_setprofile();
    watch_new_threads();
    replace_in_other_threads(NULL, on_event);
    review(NULL);
}

void python_profile_stop(void) {
    active = false;
    replace_in_other_threads(on_event, NULL);
    if (py.PyThreadState_Get()->profile == on_event) install(py.PyThreadState_Get(), NULL);
    named_leave(displaced);
}

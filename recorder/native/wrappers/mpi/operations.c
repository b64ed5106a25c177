/* Notes what sends, receives and collectives mean. Arguments are read only once MPI has accepted them. */
#include "mpi_wrappers.h"

enum { ANY = -1 };

#define PROBED (mpi_thread.probed)

static uint64_t pair(int low, int high) { return (uint64_t)(uint32_t)high << 32 | (uint32_t)low; }

static uint64_t address(const struct communicator *comm, int peer, int tag) {
    return pair(peer >= 0 && peer < comm->peers ? comm->world_ranks[peer] : ANY, tag < 0 ? ANY : tag);
}

static int64_t count_at(const struct call *call, word array, int index) {
    return call->large ? ((const int64_t *)array)[index] : ((const int *)array)[index];
}

static uint64_t bytes_in(const struct call *call, struct amount amount, const struct communicator *comm) {
    if (!amount.count) return 0;
    word counts = call->arguments[amount.count], type = call->arguments[amount.type];
    int64_t count = call->large ? (int64_t)counts : (int)counts, sum = 0;
    switch (amount.spread) {
    case ONCE: return bytes_of(count, type);
    case FOR_EACH_RANK: return bytes_of(count * comm->size, type);
    case OWN_ENTRY: return bytes_of(count_at(call, counts, comm->rank), type);
    case SUMMED:
        for (int rank = 0; rank < comm->size; rank++) sum += count_at(call, counts, rank);
        return bytes_of(sum, type);
    default:
        for (int rank = 0; rank < comm->size; rank++)
            sum += (int64_t)bytes_of(count_at(call, counts, rank), handle_at(type, (size_t)rank));
        return (uint64_t)sum;
    }
}

static void note_sent(const struct operation *send, enum note how, uint32_t code) {
    NOTE(how, send->comm->noted, address(send->comm, send->peer, send->tag), send->bytes, send->posted, code);
}

static void note_member(const struct operation *part, uint32_t code, uint64_t waiting) {
    const uint64_t values[] = {part->comm->noted, pair(part->comm->size, part->role), part->bytes,
                               part->posted,      pair((int)code, (int)part->code),   part->turn,
                               waiting};
    /* The last value is 0 where it equals the arrival, and is then left out. */
    timeloom_probe_note(TOOK_PART, values, waiting == part->posted ? 6 : 7);
}

static void note_received(const struct call *call, const struct communicator *comm, word status) {
    struct arrival got = read_status(status, 0);
    if (got.source < 0) return;
    uint64_t from = address(comm, got.source, got.tag);
    if (PROBED.code && PROBED.comm == comm->id && PROBED.address == from) {
        NOTE(RECEIVED, comm->noted, from, got.bytes, call->entered, PROBED.code, PROBED.entered);
        PROBED.code = 0;
    } else if (call->function->polls) {
        NOTE(RECEIVED, comm->noted, from, got.bytes, call->entered, call->code, (uint64_t)-1);
    } else {
        NOTE(RECEIVED, comm->noted, from, got.bytes, call->entered, call->code);
    }
}

void operation_start(struct operation *operation, const struct call *call) {
    operation->posted = call->entered;
    if (operation->peer == abi.no_process) return;
    operation->active = true;
    operation->kind == SENDING ? note_sent(operation, OFFERED, 0) : operation_end(operation, POSTED);
}

void operation_end(const struct operation *operation, enum note how) {
    if (operation->kind == COLLECTIVE) return;
    NOTE(operation->kind == SENDING ? DELIVERED : how, operation->comm->noted,
         address(operation->comm, operation->peer, operation->tag), 0, operation->posted);
}

void operation_complete(struct operation *operation, const struct call *call, word statuses, size_t index) {
    if (!operation->active) return;
    operation->active = false;
    const struct function *function = call->function;
    uint64_t waiting = function->polls ? (uint64_t)-1 : call->entered;
    if (operation->kind == COLLECTIVE) return note_member(operation, call->code, waiting);
    if (operation->kind == SENDING) {
        NOTE(DELIVERED, operation->comm->noted, 0, 0, operation->posted, call->code, waiting);
        return;
    }
    struct arrival got = read_status(statuses, index);
    if (got.cancelled) return operation_end(operation, WITHDRAWN);
    uint64_t from = address(operation->comm, got.source, got.tag);
    uint32_t code = call->code;
    if (PROBED.code && PROBED.comm == operation->comm->id && PROBED.address == from)
        code = PROBED.code, waiting = PROBED.entered, PROBED.code = 0;
    NOTE(COMPLETED, operation->comm->noted, from, got.bytes, operation->posted, code, waiting);
}

static struct operation addressed(const struct call *call, struct communicator *comm, bool sends) {
    const word *peer = sends ? &ARGUMENT(call, target) : &ARGUMENT(call, source);
    struct operation operation = {.comm = comm,
                                  .kind = sends ? SENDING : RECEIVING,
                                  .peer = (int)peer[0],
                                  .tag = (int)peer[1],
                                  .persistent = call->function->persistent};
    if (sends && operation.peer != abi.no_process)
        operation.bytes = bytes_in(call, call->function->data, comm);
    return operation;
}

/* Makes the call with a status that can be read, and gives its communicator if there is something to note. */
static struct communicator *attempt(struct call *call, union status *spare, word *result) {
    if (spare && call->function->status && ARGUMENT(call, status) == abi.no_status)
        ARGUMENT(call, status) = (word)spare;
    *result = proceed(call);
    if (failed(*result)) {
        NOTE(UNFOLLOWED, 0);
        return NULL;
    }
    return call->function->flag && !*(int *)ARGUMENT(call, flag) ? NULL : communicator_of(call);
}

/* Blocking sends of any mode, blocking receives, and the two at once. */
word exchange(struct call *call) {
    union status spare;
    word result;
    struct communicator *comm = attempt(call, &spare, &result);
    if (comm && call->function->target && (int)ARGUMENT(call, target) != abi.no_process) {
        struct operation send = addressed(call, comm, true);
        send.posted = call->entered;
        note_sent(&send, SENT, call->code);
    }
    if (comm && call->function->source && (int)ARGUMENT(call, source) != abi.no_process)
        note_received(call, comm, ARGUMENT(call, status));
    return result;
}

/* Non-blocking sends and receives, and persistent requests. */
word post(struct call *call) {
    word result;
    struct communicator *comm = attempt(call, NULL, &result);
    if (!comm) return result;
    struct operation operation = addressed(call, comm, call->function->target);
    if (!operation.persistent) operation_start(&operation, call);
    if (operation.persistent || operation.active) request_keep(&operation, call);
    return result;
}

word probe(struct call *call) {
    union status spare;
    word result;
    struct communicator *comm = attempt(call, &spare, &result);
    if (!comm) return result;
    struct arrival got = read_status(ARGUMENT(call, status), 0);
    uint64_t from = address(comm, got.source, got.tag);
    if (!PROBED.code || PROBED.comm != comm->id || PROBED.address != from)
        PROBED.comm = comm->id, PROBED.address = from, PROBED.entered = call->entered,
        PROBED.code = call->code;
    return result;
}

word collective(struct call *call) {
    const struct function *function = call->function;
    word result;
    struct communicator *comm = attempt(call, NULL, &result);
    if (!comm) return result;
    struct operation part = {.comm = comm,
                             .kind = COLLECTIVE,
                             .active = true,
                             .role = MAY_WAIT,
                             .code = call->code,
                             .posted = call->entered,
                             .turn = comm->collectives++};
    if (!comm->inter) {
        bool root = function->root && (int)ARGUMENT(call, root) == comm->rank;
        bool in_place = function->in_place.count && call->arguments[1] == abi.in_place;
        if (root || function->flow != FROM_ROOT)
            part.bytes = bytes_in(call, in_place ? function->in_place : function->data, comm);
        /* With nothing to exchange, an operation other than a barrier may return at once. */
        if (function->flow == AMONG_ALL && (part.bytes || !function->data.count)) part.role = NEEDS_ALL;
        if (function->flow == FROM_ROOT && root) part.role = ROOT;
        if (function->flow == TO_ROOT && !root) part.role = GIVES;
    }
    if (function->request)
        request_keep(&part, call);
    else
        note_member(&part, call->code, part.posted);
    return result;
}

word unfollowed(struct call *call) {
    NOTE(UNFOLLOWED, 0);
    return proceed(call);
}

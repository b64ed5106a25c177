/* The functions that are wrapped: a name, a handler, and the positions of the arguments that it reads.
 * WIDE ones also have a variant NAME_c with 64-bit counts, whose positions follow the name. */

#define SEND(name) WIDE(name, AT(2), exchange, .data = {2, 3, ONCE}, .target = 4, .comm = 6)
#define ISEND(name) WIDE(name, AT(2), post, .data = {2, 3, ONCE}, .target = 4, .comm = 6, .request = 7)
#define SEND_INIT(name) \
    WIDE(name, AT(2), post, .data = {2, 3, ONCE}, .target = 4, .comm = 6, .request = 7, .persistent = true)
/* The non-blocking twin has a request after the communicator. */
#define BOTH(name, twin, counts, last, ...)                   \
    WIDE(name, counts, collective, .comm = last, __VA_ARGS__) \
    WIDE(twin, counts, collective, .comm = last, .request = last + 1, __VA_ARGS__)
#define TIMED(name) PLAIN(name, proceed)
#define AT(position) (1 << (position))

PLAIN(Init, initialize)
PLAIN(Init_thread, initialize)
PLAIN(Finalize, finalize)

SEND(Send) SEND(Bsend) SEND(Ssend) SEND(Rsend)
ISEND(Isend) ISEND(Ibsend) ISEND(Issend) ISEND(Irsend)
SEND_INIT(Send_init) SEND_INIT(Bsend_init) SEND_INIT(Ssend_init) SEND_INIT(Rsend_init)
WIDE(Recv, AT(2), exchange, .source = 4, .comm = 6, .status = 7)
WIDE(Irecv, AT(2), post, .source = 4, .comm = 6, .request = 7)
WIDE(Recv_init, AT(2), post, .source = 4, .comm = 6, .request = 7, .persistent = true)
WIDE(Sendrecv, AT(2) | AT(7), exchange, .data = {2, 3, ONCE}, .target = 4, .source = 9, .comm = 11,
     .status = 12)
WIDE(Sendrecv_replace, AT(2), exchange, .data = {2, 3, ONCE}, .target = 4, .source = 6, .comm = 8,
     .status = 9)
WIDE(Isendrecv, AT(2) | AT(7), unfollowed)
WIDE(Isendrecv_replace, AT(2), unfollowed)

PLAIN(Probe, probe, .comm = 3, .status = 4)
TIMED(Iprobe)
/* A matched probe takes the message, and MPI_Mrecv only copies it. */
PLAIN(Mprobe, exchange, .source = 1, .comm = 3, .status = 5)
PLAIN(Improbe, exchange, .source = 1, .comm = 3, .flag = 4, .status = 6, .polls = true)
WIDE(Mrecv, AT(2), proceed)
WIDE(Imrecv, AT(2), proceed)

PLAIN(Start, start, .requests = 1)
PLAIN(Startall, start, .length = 1, .requests = 2)
PLAIN(Wait, complete, .requests = 1, .status = 2)
PLAIN(Waitall, complete, .length = 1, .requests = 2, .status = 3)
PLAIN(Waitany, complete, .length = 1, .requests = 2, .index = 3, .status = 4)
PLAIN(Waitsome, complete, .length = 1, .requests = 2, .index = 3, .indices = 4, .status = 5)
PLAIN(Test, complete, .requests = 1, .flag = 2, .status = 3, .polls = true)
PLAIN(Testall, complete, .length = 1, .requests = 2, .flag = 3, .status = 4, .polls = true)
PLAIN(Testany, complete, .length = 1, .requests = 2, .index = 3, .flag = 4, .status = 5, .polls = true)
PLAIN(Testsome, complete, .length = 1, .requests = 2, .index = 3, .indices = 4, .status = 5, .polls = true)
PLAIN(Cancel, cancel, .requests = 1)
PLAIN(Request_free, discard, .requests = 1)

PLAIN(Barrier, collective, .comm = 1)
PLAIN(Ibarrier, collective, .comm = 1, .request = 2)
BOTH(Bcast, Ibcast, AT(2), 5, .flow = FROM_ROOT, .root = 4, .data = {2, 3, ONCE})
BOTH(Scatter, Iscatter, AT(2) | AT(5), 8, .flow = FROM_ROOT, .root = 7, .data = {2, 3, FOR_EACH_RANK})
BOTH(Scatterv, Iscatterv, AT(6), 9, .flow = FROM_ROOT, .root = 8, .data = {2, 4, SUMMED},
     .wide_arrays = AT(2) | AT(3))
BOTH(Reduce, Ireduce, AT(3), 7, .flow = TO_ROOT, .root = 6, .data = {3, 4, ONCE})
BOTH(Gather, Igather, AT(2) | AT(5), 8, .flow = TO_ROOT, .root = 7, .data = {2, 3, ONCE},
     .in_place = {5, 6, ONCE})
BOTH(Gatherv, Igatherv, AT(2), 9, .flow = TO_ROOT, .root = 8, .data = {2, 3, ONCE},
     .in_place = {5, 7, OWN_ENTRY},
     .wide_arrays = AT(5) | AT(6))
BOTH(Allreduce, Iallreduce, AT(3), 6, .data = {3, 4, ONCE})
BOTH(Allgather, Iallgather, AT(2) | AT(5), 7, .data = {2, 3, ONCE}, .in_place = {5, 6, ONCE})
BOTH(Alltoall, Ialltoall, AT(2) | AT(5), 7, .data = {2, 3, FOR_EACH_RANK}, .in_place = {5, 6, FOR_EACH_RANK})
BOTH(Reduce_scatter_block, Ireduce_scatter_block, AT(3), 6, .data = {3, 4, FOR_EACH_RANK})
BOTH(Allgatherv, Iallgatherv, AT(2), 8, .flow = AMONG_SOME, .data = {2, 3, ONCE},
     .in_place = {5, 7, OWN_ENTRY},
     .wide_arrays = AT(5) | AT(6))
BOTH(Alltoallv, Ialltoallv, 0, 9, .flow = AMONG_SOME, .data = {2, 4, SUMMED}, .in_place = {6, 8, SUMMED},
     .wide_arrays = AT(2) | AT(3) | AT(6) | AT(7))
BOTH(Alltoallw, Ialltoallw, 0, 9, .flow = AMONG_SOME, .data = {2, 4, SUMMED_WITH_TYPES},
     .in_place = {6, 8, SUMMED_WITH_TYPES}, .wide_arrays = AT(2) | AT(3) | AT(6) | AT(7))
BOTH(Reduce_scatter, Ireduce_scatter, 0, 6, .flow = AMONG_SOME, .data = {3, 4, SUMMED}, .wide_arrays = AT(3))
BOTH(Scan, Iscan, AT(3), 6, .flow = AMONG_SOME, .data = {3, 4, ONCE})
BOTH(Exscan, Iexscan, AT(3), 6, .flow = AMONG_SOME, .data = {3, 4, ONCE})

PLAIN(Comm_dup, duplicate, .comm = 1, .made = 2)
PLAIN(Comm_idup, duplicate, .comm = 1, .made = 2)
PLAIN(Comm_dup_with_info, duplicate, .comm = 1, .made = 3)
PLAIN(Comm_split, derive, .comm = 1, .made = 4)
PLAIN(Comm_split_type, derive, .comm = 1, .made = 5)
PLAIN(Comm_create, derive, .comm = 1, .made = 3)
PLAIN(Comm_create_group, derive, .comm = 1, .tag = 3, .made = 4)
PLAIN(Cart_create, derive, .comm = 1, .made = 6)
PLAIN(Cart_sub, derive, .comm = 1, .made = 3)
PLAIN(Graph_create, derive, .comm = 1, .made = 6)
PLAIN(Dist_graph_create, derive, .comm = 1, .made = 9)
PLAIN(Dist_graph_create_adjacent, derive, .comm = 1, .made = 10)
PLAIN(Intercomm_merge, derive, .comm = 1, .made = 3)
PLAIN(Intercomm_create, bridge, .made = 6)
PLAIN(Comm_free, dissolve)
PLAIN(Comm_disconnect, dissolve)

TIMED(Comm_spawn) TIMED(Comm_spawn_multiple) TIMED(Comm_accept) TIMED(Comm_connect)
TIMED(Neighbor_allgather) TIMED(Neighbor_allgatherv)
TIMED(Neighbor_alltoall) TIMED(Neighbor_alltoallv) TIMED(Neighbor_alltoallw)

TIMED(Win_create) TIMED(Win_allocate) TIMED(Win_allocate_shared) TIMED(Win_free) TIMED(Win_fence)
TIMED(Win_start) TIMED(Win_complete) TIMED(Win_post) TIMED(Win_wait) TIMED(Win_flush) TIMED(Win_flush_all)
TIMED(Win_lock) TIMED(Win_unlock) TIMED(Win_lock_all) TIMED(Win_unlock_all)
WIDE(Put, AT(2) | AT(6), proceed)
WIDE(Get, AT(2) | AT(6), proceed)
WIDE(Accumulate, AT(2) | AT(6), proceed)
WIDE(Get_accumulate, AT(2) | AT(5) | AT(9), proceed)
TIMED(Fetch_and_op) TIMED(Compare_and_swap)

TIMED(File_open) TIMED(File_close) TIMED(File_sync) TIMED(File_set_view)
WIDE(File_read, AT(3), proceed)
WIDE(File_read_at, AT(4), proceed)
WIDE(File_read_all, AT(3), proceed)
WIDE(File_read_at_all, AT(4), proceed)
WIDE(File_write, AT(3), proceed)
WIDE(File_write_at, AT(4), proceed)
WIDE(File_write_all, AT(3), proceed)
WIDE(File_write_at_all, AT(4), proceed)

/* switchsum: collective operations that let the switch do the adding.
 *
 * Each rank of a job joins a group, and makes the same collectives in the same order. Every rank gets
 * the same bits, or an error that names the cause. docs/c.md has an example, and docs/library.md the
 * settings and what happens when something fails.
 *
 * Any thread may use a group. Calls on one group take turns, but for switchsum_abort. */
#ifndef SWITCHSUM_H
#define SWITCHSUM_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Errors */

/* After any error but a refused pointer, type or operation, the group is broken: the call's buffers
 * hold unspecified values, the other ranks are told, and every later call fails. Close it, or shrink it.
 * Later versions may add codes. */
typedef enum switchsum_status {
    SWITCHSUM_OK = 0,
    SWITCHSUM_ERROR_SETTINGS = 1,    /* A setting is missing or invalid. */
    SWITCHSUM_ERROR_ARGUMENT = 2,    /* A call's arguments are invalid. */
    SWITCHSUM_ERROR_UNREACHABLE = 3, /* Nothing answers at the switch's or the rendezvous address. */
    SWITCHSUM_ERROR_REFUSED = 4,     /* A wrong key, a name in use, or a limit. */
    SWITCHSUM_ERROR_NO_ROOM = 5,     /* The switch is full, and the settings allow no other path. */
    SWITCHSUM_ERROR_MISMATCH = 6,    /* Ranks disagree on a call, or on who is who. */
    SWITCHSUM_ERROR_RANK_LOST = 7,   /* A rank died, fell silent or left too early. */
    SWITCHSUM_ERROR_SWITCH_LOST = 8, /* A switch that the job needs died or fell silent. */
    SWITCHSUM_ERROR_NETWORK = 9,     /* Everyone is alive, but packets do not get through. */
    SWITCHSUM_ERROR_TIMEOUT = 10,    /* A rank was later than the timeout allows. */
    SWITCHSUM_ERROR_INTERRUPTED = 11, /* A rank was interrupted, as by Ctrl-C. */
    SWITCHSUM_ERROR_ABORTED = 12,    /* A rank gave up for a reason of its own. */
    SWITCHSUM_ERROR_OTHER = 13       /* Anything else, a fault in this library included. */
} switchsum_status;

/* Who, what and what next, for this thread's latest error; "" before any. It is UTF-8, and lasts until
 * this thread's next error. */
const char *switchsum_last_error(void);

/* The library's version, such as "0.1.0". */
const char *switchsum_version(void);

/* Groups */

typedef struct switchsum_group switchsum_group;

/* Joins the job that the environment describes, and returns when all its ranks have. `settings` is NULL,
 * or strings such as "RANK=0" that stand in for variables, with a NULL after the last. On an error,
 * *group is NULL. */
switchsum_status switchsum_join(const char *const *settings, switchsum_group **group);

/* This rank, from 0, and the ranks in the job. Both give -1 for NULL. */
int switchsum_rank(const switchsum_group *group);
int switchsum_world_size(const switchsum_group *group);

/* Ends the job on every rank, with an error that names this rank and `reason`. It returns at once; a call
 * that is under way fails soon after, and has its buffers until then. */
switchsum_status switchsum_abort(switchsum_group *group, const char *reason);

/* After a rank has died, gives the others a new group, numbered in their old order. Every rank that lives
 * must call it, or close its group. The old group takes no more calls, and must still be closed. */
switchsum_status switchsum_shrink(switchsum_group *group, switchsum_group **smaller);

/* Finishes the calls in the background, leaves and frees the group, which no other thread may be using.
 * Call it before the process exits, as another rank may still need a result from this one. NULL is ignored. */
switchsum_status switchsum_close(switchsum_group *group);

/* Calls
 *
 * Counts are elements. Buffers are in the host's memory, with any alignment, and may be NULL if empty.
 * They must not overlap, except where a call says so.
 *
 * With a NULL `handle`, a call blocks until it ends. Otherwise it goes on in the background: leave its
 * buffers alone until switchsum_wait has taken *handle. Ranks need not agree on that. Calls that share
 * memory behave as if run one after the other. */

typedef enum switchsum_type {
    SWITCHSUM_F32 = 0,
    SWITCHSUM_F16 = 1,
    SWITCHSUM_BF16 = 2,
    SWITCHSUM_F64 = 3,
    SWITCHSUM_I8 = 4,
    SWITCHSUM_U8 = 5, /* Also plain bytes, for calls that only move data. */
    SWITCHSUM_I16 = 6,
    SWITCHSUM_I32 = 7,
    SWITCHSUM_I64 = 8,
    SWITCHSUM_BOOL = 9 /* One byte, 0 or 1. Its sum is logical or. */
} switchsum_type;

/* Integer sums wrap. Float sums are in fixed point: the error is relative to the largest magnitude in each
 * block of 256 elements, as docs/numbers.md says. The precise ones have the bound of f64. */
typedef enum switchsum_op {
    SWITCHSUM_SUM = 0,
    SWITCHSUM_AVG = 1, /* Floats only. */
    SWITCHSUM_MIN = 2,
    SWITCHSUM_MAX = 3,
    SWITCHSUM_PRECISE_SUM = 4,
    SWITCHSUM_PRECISE_AVG = 5
} switchsum_op;

typedef struct switchsum_handle switchsum_handle;

/* Every rank gets the reduction. `output` may be `input`. */
switchsum_status switchsum_all_reduce(switchsum_group *group, const void *input, void *output,
                                      size_t count, switchsum_type type, switchsum_op op,
                                      switchsum_handle **handle);

/* The root gets the reduction, and its `output` may be `input`. Other ranks' `output` is ignored. */
switchsum_status switchsum_reduce(switchsum_group *group, const void *input, void *output,
                                  size_t count, switchsum_type type, switchsum_op op, int root,
                                  switchsum_handle **handle);

/* `input` has a share of `count` elements for each rank, and rank r gets the reduction of share r. */
switchsum_status switchsum_reduce_scatter(switchsum_group *group, const void *input, void *output,
                                          size_t count, switchsum_type type, switchsum_op op,
                                          switchsum_handle **handle);

/* Every rank gets the root's `data`, bit for bit. */
switchsum_status switchsum_broadcast(switchsum_group *group, void *data, size_t count,
                                     switchsum_type type, int root, switchsum_handle **handle);

/* `output` gets each rank's `count` elements, in rank order. `input` may be this rank's share of it. */
switchsum_status switchsum_all_gather(switchsum_group *group, const void *input, void *output,
                                      size_t count, switchsum_type type, switchsum_handle **handle);

/* Ends once all ranks have called it. */
switchsum_status switchsum_barrier(switchsum_group *group, switchsum_handle **handle);

/* Both buffers have a share of `count` elements for each rank. Share r of `input` goes to rank r, and
 * share r of `output` comes from it. */
switchsum_status switchsum_all_to_all(switchsum_group *group, const void *input, void *output,
                                      size_t count, switchsum_type type, switchsum_handle **handle);

/* The root's `output` gets each rank's `count` elements, in rank order. Other ranks' is ignored. */
switchsum_status switchsum_gather(switchsum_group *group, const void *input, void *output,
                                  size_t count, switchsum_type type, int root,
                                  switchsum_handle **handle);

/* Rank r gets share r, of `count` elements, of the root's `input`. Other ranks' is ignored. */
switchsum_status switchsum_scatter(switchsum_group *group, const void *input, void *output,
                                   size_t count, switchsum_type type, int root,
                                   switchsum_handle **handle);

/* Sends `data` to the rank `to`, whose switchsum_recv must have the same tag, type and count. It may wait
 * for that call, so two ranks must not both block in a send. */
switchsum_status switchsum_send(switchsum_group *group, const void *data, size_t count,
                                switchsum_type type, int to, uint64_t tag, switchsum_handle **handle);

#define SWITCHSUM_ANY_RANK (-1)

/* Fills `data` with the next message that has `tag`, from the rank `from` or from SWITCHSUM_ANY_RANK.
 * To learn the sender, pass a handle. */
switchsum_status switchsum_recv(switchsum_group *group, void *data, size_t count, switchsum_type type,
                                int from, uint64_t tag, switchsum_handle **handle);

/* Handles. One thread at a time may use each, and it may outlive its group. */

/* Whether the call has ended, well or not, within `seconds`: 1 or 0. The call goes on if not. */
int switchsum_wait_for(switchsum_handle *handle, double seconds);

/* Blocks until the call ends, frees the handle and gives the call's status. Unless `peer` is NULL, it gets
 * the rank at the other end of a message, or else -1. */
switchsum_status switchsum_wait(switchsum_handle *handle, int *peer);

#ifdef __cplusplus
}
#endif

#endif

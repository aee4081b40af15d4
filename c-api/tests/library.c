/* One of three ranks that use every function of the C library. The argument names a scenario. */
#include <signal.h>
#include <string.h>
#include <switchsum.h>

#include "check.h"

#define OK(call) CHECK((call) == SWITCHSUM_OK || (fputs(switchsum_last_error(), stderr), 0))
#define FAILS(call, code, words) \
    CHECK((call) == SWITCHSUM_ERROR_##code && strstr(switchsum_last_error(), words))

enum { RANKS = 3, LONG = 50000 };
static switchsum_group *group;
static int rank;

static void reductions(void) {
    /* In read-only memory, so that a write would crash. */
    static const int32_t constants[RANKS][RANKS] = {{1, 2, 3}, {10, 20, 30}, {100, -200, 300}};
    int32_t out[RANKS] = {0};
    OK(switchsum_all_reduce(group, constants[rank], out, RANKS, SWITCHSUM_I32, SWITCHSUM_MIN, NULL));
    CHECK(out[0] == 1 && out[1] == -200 && out[2] == 3);
    OK(switchsum_reduce(group, constants[rank], rank == 1 ? out : NULL, RANKS, SWITCHSUM_I32, SWITCHSUM_MAX, 1, NULL));
    CHECK(out[1] == (rank == 1 ? 20 : -200));
    OK(switchsum_reduce_scatter(group, constants[rank], out, 1, SWITCHSUM_I32, SWITCHSUM_SUM, NULL));
    CHECK(out[0] == ((int[]){111, -178, 333})[rank]);

    static float floats[LONG];
    for (switchsum_op op = SWITCHSUM_SUM; op <= SWITCHSUM_PRECISE_AVG; op++) {
        floats[0] = 1 << (rank + 20), floats[1] = 0x1p-20f;
        OK(switchsum_all_reduce(group, floats, floats, LONG, SWITCHSUM_F32, op, NULL));
        CHECK(floats[0] == ((float[]){7, 7.0f / 3, 1, 4, 7, 7.0f / 3})[op] * (1 << 20));
        CHECK(floats[1] == ((float[]){0, 0, 1, 1, 3, 1})[op] * 0x1p-20f);
    }

    /* For each type, the bits of 1, and of the sum of three. */
    const struct { switchsum_type type; size_t size; uint64_t one, three; } types[] = {
        {SWITCHSUM_F32, 4, 0x3f800000, 0x40400000}, {SWITCHSUM_F16, 2, 0x3c00, 0x4200},
        {SWITCHSUM_BF16, 2, 0x3f80, 0x4040}, {SWITCHSUM_F64, 8, 0x3ffULL << 52, 0x4008ULL << 48},
        {SWITCHSUM_I8, 1, 1, 3}, {SWITCHSUM_U8, 1, 1, 3}, {SWITCHSUM_I16, 2, 1, 3},
        {SWITCHSUM_I32, 4, 1, 3}, {SWITCHSUM_I64, 8, 1, 3}, {SWITCHSUM_BOOL, 1, 1, 1},
    };
    for (size_t i = 0; i < sizeof types / sizeof *types; i++) {
        uint64_t sum = UINT64_MAX, untouched = types[i].size < 8 ? UINT64_MAX << 8 * types[i].size : 0;
        OK(switchsum_all_reduce(group, &types[i].one, &sum, 1, types[i].type, SWITCHSUM_SUM, NULL));
        CHECK(sum == (untouched | types[i].three));
    }
}

static void moves(void) {
    int16_t own[RANKS] = {10 * rank, 10 * rank + 1, 10 * rank + 2}, out[RANKS];
    OK(switchsum_all_to_all(group, own, out, 1, SWITCHSUM_I16, NULL));
    CHECK(out[0] == rank && out[1] == 10 + rank && out[2] == 20 + rank);
    OK(switchsum_gather(group, own, rank == 2 ? out : NULL, 1, SWITCHSUM_I16, 2, NULL));
    CHECK(out[1] == (rank == 2 ? 10 : 10 + rank));
    OK(switchsum_scatter(group, rank == 2 ? own : NULL, out, 1, SWITCHSUM_I16, 2, NULL));
    CHECK(out[0] == 20 + rank);
    OK(switchsum_broadcast(group, own, RANKS, SWITCHSUM_I16, 1, NULL));
    CHECK(own[0] == 10 && own[2] == 12);
    OK(switchsum_barrier(group, NULL));
}

static void handles(void) {
    static int32_t shares[RANKS][LONG];
    switchsum_handle *gathered, *summed, *received;
    int sender, message = 0, greeting = 100 + rank;
    for (int i = 0; i < LONG; i++) shares[rank][i] = rank + i;
    OK(switchsum_recv(group, &message, 1, SWITCHSUM_I32, SWITCHSUM_ANY_RANK, 7, &received));
    CHECK(!switchsum_wait_for(received, 0) && !switchsum_wait_for(received, 0.01));
    OK(switchsum_all_gather(group, shares[rank], shares, LONG, SWITCHSUM_I32, &gathered));
    OK(switchsum_all_reduce(group, shares, shares, RANKS * LONG, SWITCHSUM_I32, SWITCHSUM_SUM, &summed));
    CHECK(switchsum_wait_for(summed, 1e300));
    OK(switchsum_wait(summed, NULL));
    OK(switchsum_wait(gathered, &sender));
    CHECK(sender == -1);
    for (int i = 0; i < RANKS * LONG; i++) CHECK(shares[i / LONG][i % LONG] == RANKS * (i / LONG + i % LONG));
    OK(switchsum_send(group, &greeting, 1, SWITCHSUM_I32, (rank + 1) % RANKS, 7, NULL));
    OK(switchsum_wait(received, &sender));
    CHECK(sender == (rank + 2) % RANKS && message == 100 + sender);
}

static void refusals(void) {
    float data[4] = {0};
    switchsum_group *other = group;
    switchsum_handle *handle = (switchsum_handle *)data;
    FAILS(switchsum_join((const char *[]){"RANK=9", NULL}, &other), SETTINGS, "RANK is 9");
    CHECK(!other && switchsum_rank(other) == -1 && switchsum_close(other) == SWITCHSUM_OK);
    FAILS(switchsum_join((const char *[]){"RANK", NULL}, &other), SETTINGS, "NAME=VALUE");
    FAILS(switchsum_join(NULL, NULL), ARGUMENT, "`group` is NULL");
    FAILS(switchsum_barrier(NULL, &handle), ARGUMENT, "`group` is NULL");
    FAILS(switchsum_wait(handle, NULL), ARGUMENT, "`handle` is NULL");
    FAILS(switchsum_broadcast(group, NULL, 1, SWITCHSUM_F32, 0, NULL), ARGUMENT, "`data` is NULL");
    FAILS(switchsum_broadcast(group, data, SIZE_MAX, SWITCHSUM_F32, 0, NULL), ARGUMENT, "no memory");
    FAILS(switchsum_broadcast(group, data, 1, (switchsum_type)10, 0, NULL), ARGUMENT, "`type` is 10");
    FAILS(switchsum_broadcast(group, data, 1, SWITCHSUM_F32, -1, NULL), ARGUMENT, "`root` is -1");
    FAILS(switchsum_all_reduce(group, data, data, 1, SWITCHSUM_F32, (switchsum_op)-1, NULL), ARGUMENT, "`op`");
    FAILS(switchsum_all_reduce(group, data, data + 1, 2, SWITCHSUM_F32, SWITCHSUM_SUM, NULL), ARGUMENT, "overlap");
    OK(switchsum_all_reduce(group, NULL, NULL, 0, SWITCHSUM_F32, SWITCHSUM_SUM, NULL));
    FAILS(switchsum_all_reduce(group, data, data, 1 + rank, SWITCHSUM_F32, SWITCHSUM_SUM, NULL), MISMATCH, "disagree");
}

static void death(void) {
    int count = 1;
    switchsum_group *old = group;
    OK(switchsum_barrier(group, NULL));
    if (rank == 1) raise(SIGKILL);
    FAILS(switchsum_barrier(group, NULL), RANK_LOST, "rank 1");
    OK(switchsum_shrink(old, &group));
    OK(switchsum_close(old));
    OK(switchsum_all_reduce(group, &count, &count, 1, SWITCHSUM_I32, SWITCHSUM_SUM, NULL));
    CHECK(count == 2 && switchsum_rank(group) == rank / 2);
}

int main(int argc, char **argv) {
    CHECK(argc == 2 && !*switchsum_last_error());
    OK(switchsum_join(NULL, &group));
    rank = switchsum_rank(group);
    CHECK(switchsum_world_size(group) == RANKS);
    if (!strcmp(argv[1], "calls")) reductions(), moves(), handles(), refusals();
    else if (!strcmp(argv[1], "death")) death();
    else if (rank == 0) OK(switchsum_abort(group, "out of \xff disk"));
    else FAILS(switchsum_barrier(group, NULL), ABORTED, " disk");
    OK(switchsum_close(group));
    puts(switchsum_version());
    return 0;
}

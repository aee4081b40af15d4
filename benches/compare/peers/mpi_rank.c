/* One rank of Open MPI in the comparison. It times collectives the way `switchsum bench` does.
 *
 * It reads lines of "collective type bytes calls warm-up algorithm" from the pipe DIRECTORY/rank,
 * where a blocked read costs no CPU while another contender is timed. Rank 0 answers each with a
 * line of JSON. */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The inputs repeat after PERIOD elements. It is prime, so a part in the wrong place shows. */
enum { BATCH_BYTES = 16 << 20, PERIOD = 4099, ALGORITHMS = 7 };
enum collective { ALL_REDUCE, ALL_GATHER, ALL_TO_ALL, COLLECTIVES };

static const struct {
    const char *name, *setting;
    int algorithms;
} collectives[COLLECTIVES] = {
    {"all_reduce", "coll_tuned_allreduce_algorithm", ALGORITHMS},
    {"all_gather", "coll_tuned_allgather_algorithm", 6},
    {"all_to_all", "coll_tuned_alltoall_algorithm", 5},
};

struct order {
    enum collective collective;
    MPI_Comm communicator;
    MPI_Datatype type;
    /* Bytes in an element and in the output, and elements in the output and in a rank's part. */
    long width, bytes, count, part;
    /* One period of each rank's input, and then one of their sum. */
    char *periods;
};

static int rank, world;

static void die(const char *what) {
    fprintf(stderr, "error: rank %d: %s\n", rank, what);
    MPI_Abort(MPI_COMM_WORLD, 1);
}

static char *allocate(long bytes) {
    char *memory = malloc(bytes);
    if (!memory) die("out of memory");
    return memory;
}

/* The tuned component reads its forced algorithms when a communicator is made. 0 is its own choice. */
static MPI_Comm communicator_with(int algorithm) {
    for (int it = 0; it < COLLECTIVES; it++) {
        int index, count, value = algorithm < collectives[it].algorithms ? algorithm : 0;
        MPI_T_cvar_handle handle;
        if (MPI_T_cvar_get_index(collectives[it].setting, &index) != MPI_SUCCESS ||
            MPI_T_cvar_handle_alloc(index, NULL, &handle, &count) != MPI_SUCCESS ||
            MPI_T_cvar_write(handle, &value) != MPI_SUCCESS)
            die("cannot choose the algorithm; this needs Open MPI's tuned component");
        MPI_T_cvar_handle_free(&handle);
    }
    MPI_Comm communicator;
    MPI_Comm_dup(MPI_COMM_WORLD, &communicator);
    return communicator;
}

/* Values stay below a limit that keeps every partial sum exact in the type. */
static char *make_periods(long width) {
    char *periods = allocate((world + 1) * PERIOD * width);
    int limit = width == 1 ? 127 / world : PERIOD;
    for (int i = 0; i < PERIOD; i++) {
        for (int row = 0, sum = 0; row <= world; row++) {
            int value = row < world ? (i + row) % limit : sum;
            sum += value;
            if (width == 1) ((int8_t *)periods)[row * PERIOD + i] = value;
            else ((float *)periods)[row * PERIOD + i] = value;
        }
    }
    return periods;
}

/* Writes `count` elements of a period, from its element `start` on, or counts those that differ. */
enum action { FILL, CHECK };
static long walk(const struct order *order, enum action action, int row, long start, char *memory, long count) {
    long wrong = 0, width = order->width;
    for (long at = start % PERIOD, length; count > 0; count -= length, memory += length * width, at = 0) {
        const char *piece = order->periods + (row * PERIOD + at) * width;
        length = count < PERIOD - at ? count : PERIOD - at;
        if (action == FILL) memcpy(memory, piece, length * width);
        else if (memcmp(memory, piece, length * width))
            for (long i = 0; i < length * width; i += width) wrong += memcmp(memory + i, piece + i, width) != 0;
    }
    return wrong;
}

static void fill(const struct order *order, long call, char *input, char *output) {
    long count = order->collective == ALL_GATHER ? order->part : order->count;
    walk(order, FILL, rank, call * world, input, count);
    if (output != input) memset(output, 0xff, order->bytes);
}

static void run(const struct order *order, char *input, char *output) {
    if (order->collective == ALL_REDUCE)
        MPI_Allreduce(MPI_IN_PLACE, output, order->count, order->type, MPI_SUM, order->communicator);
    else
        (order->collective == ALL_GATHER ? MPI_Allgather : MPI_Alltoall)(
            input, order->part, order->type, output, order->part, order->type, order->communicator);
}

static long count_wrong(const struct order *order, long call, char *output) {
    long wrong = 0, start = call * world + (order->collective == ALL_TO_ALL ? rank * order->part : 0);
    if (order->collective == ALL_REDUCE) return walk(order, CHECK, world, start, output, order->count);
    for (int sender = 0; sender < world; sender++)
        wrong += walk(order, CHECK, sender, start, output + sender * order->part * order->width, order->part);
    return wrong;
}

/* Returns the seconds that the calls took, and adds the wrong elements to `wrong`. */
static double time_calls(const struct order *order, long calls, long *wrong) {
    long bytes = order->bytes, most = BATCH_BYTES / bytes > 1 ? BATCH_BYTES / bytes : 1;
    char *inputs = allocate(most * bytes);
    char *outputs = order->collective == ALL_REDUCE ? inputs : allocate(most * bytes);
    double seconds = 0;
    for (long first = 0; first < calls; first += most) {
        long batch = calls - first < most ? calls - first : most;
        for (long i = 0; i < batch; i++) fill(order, first + i, inputs + i * bytes, outputs + i * bytes);
        MPI_Barrier(order->communicator);
        double start = MPI_Wtime();
        for (long i = 0; i < batch; i++) run(order, inputs + i * bytes, outputs + i * bytes);
        seconds += MPI_Wtime() - start;
        MPI_Barrier(order->communicator);
        for (long i = 0; i < batch; i++) *wrong += count_wrong(order, first + i, outputs + i * bytes);
    }
    if (outputs != inputs) free(outputs);
    free(inputs);
    return seconds;
}

int main(int argc, char **argv) {
    int threading;
    MPI_Init(&argc, &argv);
    MPI_T_init_thread(MPI_THREAD_SINGLE, &threading);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &world);
    MPI_Comm communicators[ALGORITHMS];
    for (int algorithm = 0; algorithm < ALGORITHMS; algorithm++)
        communicators[algorithm] = communicator_with(algorithm);

    char path[4096], name[16], type[16];
    snprintf(path, sizeof path, "%s/%d", argc > 1 ? argv[1] : ".", rank);
    FILE *orders = fopen(path, "r");
    if (!orders) die("cannot open the pipe of orders");
    long bytes, calls, warmup;
    int algorithm;
    while (fscanf(orders, "%15s %15s %ld %ld %ld %d", name, type, &bytes, &calls, &warmup, &algorithm) == 6) {
        enum collective collective = 0;
        while (collective < COLLECTIVES && strcmp(name, collectives[collective].name)) collective++;
        long width = !strcmp(type, "f32") ? 4 : !strcmp(type, "i8") ? 1 : 0;
        if (collective == COLLECTIVES || !width || bytes < width || algorithm < 0 ||
            algorithm >= collectives[collective].algorithms)
            die("bad order");
        struct order order = {
            .collective = collective,
            .communicator = communicators[algorithm],
            .type = width == 1 ? MPI_INT8_T : MPI_FLOAT,
            .width = width,
            .bytes = bytes,
            .count = bytes / width,
            .part = bytes / width / world,
            .periods = make_periods(width),
        };
        long wrong = 0, all_wrong;
        time_calls(&order, warmup, &wrong);
        double slowest, seconds = time_calls(&order, calls, &wrong);
        free(order.periods);
        MPI_Reduce(&seconds, &slowest, 1, MPI_DOUBLE, MPI_MAX, 0, MPI_COMM_WORLD);
        MPI_Reduce(&wrong, &all_wrong, 1, MPI_LONG, MPI_SUM, 0, MPI_COMM_WORLD);
        if (rank == 0) {
            printf("{\"time_us\": %.3f, \"wrong\": %ld}\n", slowest / calls * 1e6, all_wrong);
            fflush(stdout);
        }
    }
    MPI_Finalize();
    return 0;
}

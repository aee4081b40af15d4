/* One rank of Open MPI in the comparison. It times collectives the way `switchsum bench` does.
 *
 * It reads lines of "collective type bytes calls warm-up" and then the words of an algorithm (see
 * mpi_algorithms.py) from the pipe DIRECTORY/rank, where a blocked read costs no CPU while another
 * contender is timed. Rank 0 is the root, and answers each with a line of JSON. */
#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The inputs repeat after PERIOD elements. It is prime, so a part in the wrong place shows. */
enum { BATCH_BYTES = 16 << 20, PERIOD = 4099 };
/* Those up to BROADCAST work in place. */
enum collective {
    ALL_REDUCE, REDUCE, BROADCAST, REDUCE_SCATTER, ALL_GATHER, ALL_TO_ALL, GATHER, SCATTER, COLLECTIVES
};
static const char *const collectives[COLLECTIVES] = {
    "all_reduce", "reduce", "broadcast", "reduce_scatter", "all_gather", "all_to_all", "gather", "scatter",
};
enum type { F32, F64, I8, I64, TYPES };
static const char *const types[TYPES] = {"f32", "f64", "i8", "i64"};
static const long widths[TYPES] = {4, 8, 1, 8};

struct order {
    enum collective collective;
    MPI_Comm communicator;
    MPI_Datatype type;
    int is_in_place;
    /* Bytes in an element and in the tensor, and elements in the tensor and in a rank's part. */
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

static int index_of(const char *name, const char *const *names, int count) {
    for (int index = 0; index < count; index++)
        if (!strcmp(name, names[index])) return index;
    die("bad order");
    return 0;
}

static void set_tuned(const char *collective, const char *suffix, int value) {
    char name[128];
    int index, count;
    MPI_T_cvar_handle handle;
    snprintf(name, sizeof name, "coll_tuned_%s_algorithm%s", collective, suffix);
    if (MPI_T_cvar_get_index(name, &index) != MPI_SUCCESS ||
        MPI_T_cvar_handle_alloc(index, NULL, &handle, &count) != MPI_SUCCESS ||
        MPI_T_cvar_write(handle, &value) != MPI_SUCCESS)
        die("cannot choose the algorithm; this needs Open MPI's tuned component");
    MPI_T_cvar_handle_free(&handle);
}

/* Components are chosen, and the tuned one reads its settings, when a communicator is made. */
static MPI_Comm communicator_with(const char *component, const char *collective, int algorithm, int segment) {
    MPI_Comm communicator;
    MPI_Info info;
    MPI_Info_create(&info);
    MPI_Info_set(info, "ompi_comm_coll_preference", component);
    set_tuned(collective, "", algorithm);
    if (segment) set_tuned(collective, "_segmentsize", segment);
    MPI_Comm_dup_with_info(MPI_COMM_WORLD, info, &communicator);
    set_tuned(collective, "", 0);
    if (segment) set_tuned(collective, "_segmentsize", 0);
    MPI_Info_free(&info);
    return communicator;
}

/* The groups of ranks that share memory. */
static int count_hosts(void) {
    MPI_Comm host;
    int place;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    MPI_Comm_rank(host, &place);
    int hosts = place == 0;
    MPI_Allreduce(MPI_IN_PLACE, &hosts, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    MPI_Comm_free(&host);
    return hosts;
}

/* Values stay below a limit that keeps every partial sum exact in the type. */
static char *make_periods(enum type type) {
    char *periods = allocate((world + 1) * PERIOD * widths[type]);
    int limit = type == I8 ? 127 / world : PERIOD;
    for (int i = 0; i < PERIOD; i++) {
        for (int row = 0, sum = 0; row <= world; row++) {
            int value = row < world ? (i + row) % limit : sum, at = row * PERIOD + i;
            sum += value;
            if (type == F32) ((float *)periods)[at] = value;
            else if (type == F64) ((double *)periods)[at] = value;
            else if (type == I8) ((int8_t *)periods)[at] = value;
            else ((int64_t *)periods)[at] = value;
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
    int gives_part = order->collective == ALL_GATHER || order->collective == GATHER;
    walk(order, FILL, rank, call * world, input, gives_part ? order->part : order->count);
    if (output != input) memset(output, 0xff, order->bytes);
}

static void run(const struct order *order, char *input, char *output) {
    MPI_Datatype type = order->type;
    MPI_Comm ranks = order->communicator;
    long count = order->count, part = order->part;
    switch (order->collective) {
    case ALL_REDUCE: MPI_Allreduce(input == output ? MPI_IN_PLACE : input, output, count, type, MPI_SUM, ranks); break;
    case REDUCE: MPI_Reduce(rank ? input : MPI_IN_PLACE, output, count, type, MPI_SUM, 0, ranks); break;
    case BROADCAST: MPI_Bcast(output, count, type, 0, ranks); break;
    case REDUCE_SCATTER: MPI_Reduce_scatter_block(input, output, part, type, MPI_SUM, ranks); break;
    case ALL_GATHER: MPI_Allgather(input, part, type, output, part, type, ranks); break;
    case ALL_TO_ALL: MPI_Alltoall(input, part, type, output, part, type, ranks); break;
    case GATHER: MPI_Gather(input, part, type, output, part, type, 0, ranks); break;
    default: MPI_Scatter(input, part, type, output, part, type, 0, ranks);
    }
}

static long count_wrong(const struct order *order, long call, char *output) {
    enum collective collective = order->collective;
    long wrong = 0, start = call * world, own_part = start + rank * order->part;
    if (rank > 0 && (collective == REDUCE || collective == GATHER)) return 0;
    if (collective <= BROADCAST)
        return walk(order, CHECK, collective == BROADCAST ? 0 : world, start, output, order->count);
    if (collective == REDUCE_SCATTER || collective == SCATTER)
        return walk(order, CHECK, collective == SCATTER ? 0 : world, own_part, output, order->part);
    if (collective == ALL_TO_ALL) start = own_part;
    for (int sender = 0; sender < world; sender++)
        wrong += walk(order, CHECK, sender, start, output + sender * order->part * order->width, order->part);
    return wrong;
}

/* Returns the seconds that the calls took, and adds the wrong elements to `wrong`. */
static double time_calls(const struct order *order, long calls, long *wrong) {
    long bytes = order->bytes, most = BATCH_BYTES / bytes > 1 ? BATCH_BYTES / bytes : 1;
    char *inputs = allocate(most * bytes);
    char *outputs = order->is_in_place ? inputs : allocate(most * bytes);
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
    int hosts = count_hosts();

    char path[4096], name[32], type_name[32], component[32], tuned_name[32];
    snprintf(path, sizeof path, "%s/%d", argc > 1 ? argv[1] : ".", rank);
    FILE *orders = fopen(path, "r");
    if (!orders) die("cannot open the pipe of orders");
    long bytes, calls, warmup;
    int algorithm, segment;
    while (fscanf(orders, "%31s %31s %ld %ld %ld %31s %31s %d %d", name, type_name, &bytes, &calls, &warmup,
                  component, tuned_name, &algorithm, &segment) == 9) {
        enum type type = index_of(type_name, types, TYPES);
        struct order order = {
            .collective = index_of(name, collectives, COLLECTIVES),
            .communicator = communicator_with(component, tuned_name, algorithm, segment),
            .type = (MPI_Datatype[TYPES]){MPI_FLOAT, MPI_DOUBLE, MPI_INT8_T, MPI_INT64_T}[type],
            .width = widths[type],
            .bytes = bytes,
            .count = bytes / widths[type],
            .part = bytes / widths[type] / world,
            .periods = make_periods(type),
        };
        /* The han component of Open MPI 4.1 crashes on an all-reduce in place. */
        order.is_in_place = order.collective <= BROADCAST && strcmp(component, "han");
        /* A component sets itself up in its first call. */
        struct order first = order;
        first.count = world, first.part = 1, first.bytes = world * order.width;
        long wrong = 0, all_wrong;
        time_calls(&first, 1, &wrong);
        time_calls(&order, warmup, &wrong);
        double slowest, seconds = time_calls(&order, calls, &wrong);
        free(order.periods);
        MPI_Comm_free(&order.communicator);
        MPI_Reduce(&seconds, &slowest, 1, MPI_DOUBLE, MPI_MAX, 0, MPI_COMM_WORLD);
        MPI_Reduce(&wrong, &all_wrong, 1, MPI_LONG, MPI_SUM, 0, MPI_COMM_WORLD);
        if (rank == 0) {
            printf("{\"time_us\": %.3f, \"wrong\": %ld, \"hosts\": %d}\n", slowest / calls * 1e6, all_wrong, hosts);
            fflush(stdout);
        }
    }
    MPI_Finalize();
    return 0;
}

/* An MPI program that knows nothing of switchsum. The argument names a scenario.
 *
 * It compares each collective with MPI's own, which it reaches by the profiling interface. */
#include <float.h>
#include <math.h>
#include <mpi.h>
#include <signal.h>
#include <string.h>

#include "check.h"

/* LONG is no multiple of a block, and has several for each rank. */
enum { LONG = 7001, MOST_RANKS = 4, MOST_BYTES = MOST_RANKS * LONG * 16 };
static int rank, size;
static _Alignas(16) char input[MOST_BYTES], ours[MOST_BYTES], theirs[MOST_BYTES];

/* Whole numbers, so that any order of summing gives the same bits. */
static void fill(MPI_Datatype type, int count) {
    int width;
    MPI_Type_size(type, &width);
    srand(rank + 1);
    for (int i = 0; i < count * width; i++) input[i] = rand();
    for (int i = 0; i < count * width / 4 && (type == MPI_FLOAT || type == MPI_C_FLOAT_COMPLEX); i++)
        ((float *)input)[i] = rand() % 2001 - 1000;
    for (int i = 0; i < count * width / 8 && (type == MPI_DOUBLE || type == MPI_C_DOUBLE_COMPLEX); i++)
        ((double *)input)[i] = rand() % 2001 - 1000;
    memcpy(ours, input, count * width);
    memcpy(theirs, input, count * width);
}

#define SAME(bytes, name, ...) \
    do { \
        { void *output = ours; CHECK(MPI_##name(__VA_ARGS__) == MPI_SUCCESS); } \
        { void *output = theirs; PMPI_##name(__VA_ARGS__); } \
        CHECK(!memcmp(ours, theirs, bytes)); \
    } while (0)

static void reductions(MPI_Comm comm, MPI_Datatype type, MPI_Op op, int count, int is_in_place) {
    int width, own, ranks, counts[MOST_RANKS];
    MPI_Type_size(type, &width);
    MPI_Comm_rank(comm, &own);
    MPI_Comm_size(comm, &ranks);
    void *given = is_in_place ? MPI_IN_PLACE : input;
    fill(type, count);
    SAME(count * width, Allreduce, given, output, count, type, op, comm);
    fill(type, count);
    SAME(count * width, Reduce, own ? input : given, own ? NULL : output, count, type, op, 0, comm);
    fill(type, ranks * count);
    SAME(count * width, Reduce_scatter_block, given, output, count, type, op, comm);
    for (int i = 0; i < ranks; i++) counts[i] = i * count / 3;
    fill(type, ranks * count);
    SAME(counts[own] * width, Reduce_scatter, given, output, counts, type, op, comm);
}

static void moves(void) {
    /* Rank 1 has every other int, and the others have the same data side by side. */
    MPI_Datatype spaced;
    MPI_Type_vector(LONG, 1, 2, MPI_INT, &spaced);
    MPI_Type_commit(&spaced);
    MPI_Datatype type = rank == 1 ? spaced : MPI_INT;
    int count = rank == 1 ? 1 : LONG, bytes = size * LONG * 8;
    for (int root = 0; root < 2; root++) {
        fill(MPI_BYTE, bytes);
        SAME(bytes, Bcast, output, count, type, root, MPI_COMM_WORLD);
        fill(MPI_BYTE, bytes);
        SAME(bytes, Allgather, root ? input : MPI_IN_PLACE, count, type, output, count, type, MPI_COMM_WORLD);
    }
    MPI_Type_free(&spaced);
    MPI_Barrier(MPI_COMM_WORLD);
}

static void same(void) {
    reductions(MPI_COMM_WORLD, MPI_FLOAT, MPI_SUM, 0, 0);
    reductions(MPI_COMM_WORLD, MPI_FLOAT, MPI_SUM, LONG, 1);
    reductions(MPI_COMM_WORLD, MPI_DOUBLE, MPI_SUM, LONG, 0);
    reductions(MPI_COMM_WORLD, MPI_DOUBLE, MPI_SUM, 5, 1);
    reductions(MPI_COMM_WORLD, MPI_C_DOUBLE_COMPLEX, MPI_SUM, LONG, 0);
    reductions(MPI_COMM_WORLD, MPI_DOUBLE, MPI_MAX, LONG, 0);
    reductions(MPI_COMM_WORLD, MPI_SHORT, MPI_MIN, 5, 0);
    reductions(MPI_COMM_WORLD, MPI_LONG, MPI_MAX, LONG, 1);
    reductions(MPI_COMM_WORLD, MPI_UNSIGNED, MPI_SUM, LONG, 0);
    /* These two, and the communicator of one rank, are left to MPI. */
    reductions(MPI_COMM_WORLD, MPI_UNSIGNED, MPI_MAX, 5, 0);
    reductions(MPI_COMM_WORLD, MPI_INT, MPI_BXOR, 5, 0);
    moves();
    /* The second has the handle of the first, and other ranks. */
    for (int alone = 0; alone < 2; alone++) {
        MPI_Comm part;
        MPI_Comm_split(MPI_COMM_WORLD, rank == alone, -rank, &part);
        reductions(part, MPI_INT, MPI_SUM, 5, 0);
        MPI_Comm_free(&part);
    }
}

/* One element in `every` is tiny, beside neighbours that are not. */
static double term(int of_rank, int i, int every) {
    return (1 + 0.37 * of_rank + i % 97 / 97.0) * (i % every == 1 ? 1e-30 : 1);
}

#define CHECK_SUMS(T, sums, first, count, epsilon) \
    for (int i = 0; i < (count); i++) { \
        long double exact = 0; \
        for (int it = 0; it < size; it++) exact += (T)term(it, (first) + i, every); \
        CHECK(fabsl(((T *)(sums))[i] - exact) <= (size - 1) * (epsilon) / 2 * exact); \
    }

#define SUM_WIDELY(T, type, epsilon) \
    for (int i = 0; i < size * count; i++) ((T *)input)[i] = term(rank, i, every); \
    memcpy(ours, input, count * sizeof(T)); \
    MPI_Allreduce(MPI_IN_PLACE, ours, count, type, MPI_SUM, MPI_COMM_WORLD); \
    CHECK_SUMS(T, ours, 0, count, epsilon); \
    MPI_Reduce(input, theirs, count, type, MPI_SUM, 1, MPI_COMM_WORLD); \
    CHECK_SUMS(T, theirs, 0, rank == 1 ? count : 0, epsilon); \
    MPI_Reduce_scatter_block(input, ours, count, type, MPI_SUM, MPI_COMM_WORLD); \
    CHECK_SUMS(T, ours, rank * count, count, epsilon)

static void wide(void) {
    /* Short; every block harmed; a few harmed, the last among them. */
    const int cases[][2] = {{2, 2}, {LONG, 2}, {LONG, 1749}};
    for (int it = 0; it < 3; it++) {
        int count = cases[it][0], every = cases[it][1];
        SUM_WIDELY(float, MPI_FLOAT, FLT_EPSILON);
        SUM_WIDELY(double, MPI_DOUBLE, DBL_EPSILON);
    }
    static double special[LONG];
    special[0] = rank ? 1 : INFINITY, special[1] = rank ? NAN : 1, special[2] = 1;
    MPI_Allreduce(MPI_IN_PLACE, special, LONG, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    CHECK(special[0] == INFINITY && isnan(special[1]) && special[2] == size);
}

/* Rank 1 joins the barrier only once rank 0's message, which needs rank 0's help, has come. */
static void pending(void) {
    enum { BYTES = 16 << 20 };
    char *message = calloc(BYTES, 1);
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Barrier(MPI_COMM_WORLD);
    message[BYTES - 1] = rank == 0;
    if (rank == 0) MPI_Isend(message, BYTES, MPI_BYTE, 1, 0, MPI_COMM_WORLD, &request);
    if (rank == 1) MPI_Recv(message, BYTES, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(message[BYTES - 1] == (rank < 2));
}

static void mismatch(void) {
    char text[MPI_MAX_ERROR_STRING];
    int length;
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    int code = MPI_Allreduce(input, ours, 1 + rank, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    CHECK(code != MPI_SUCCESS);
    MPI_Error_string(code, text, &length);
    CHECK(strstr(text, "disagree"));
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    CHECK(argc == 2 && size <= MOST_RANKS);
    if (!strcmp(argv[1], "same")) same();
    else if (!strcmp(argv[1], "wide")) wide();
    else if (!strcmp(argv[1], "pending")) pending();
    else if (!strcmp(argv[1], "mismatch")) mismatch();
    else for (MPI_Barrier(MPI_COMM_WORLD); rank != 1 || raise(SIGKILL);) MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Finalize();
}

/* Averages one number from each rank. docs/c.md says how to build and run it. */
#include <stdio.h>
#include <switchsum.h>

int main(void) {
    switchsum_group *group;
    switchsum_status status = switchsum_join(NULL, &group);
    if (status == SWITCHSUM_OK) {
        float value = (float)switchsum_rank(group);
        status = switchsum_all_reduce(group, &value, &value, 1, SWITCHSUM_F32, SWITCHSUM_AVG, NULL);
        if (status == SWITCHSUM_OK) printf("rank %d: the average is %g\n", switchsum_rank(group), value);
    }
    if (status != SWITCHSUM_OK) fprintf(stderr, "error: %s\n", switchsum_last_error());
    switchsum_close(group);
    return status != SWITCHSUM_OK;
}

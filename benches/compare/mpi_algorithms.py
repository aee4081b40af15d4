"""Open MPI's ways to run each collective, and the settings that choose them."""

from dataclasses import dataclass

from .cases import KIB, MIB, Case

# What a pipeline or a tree forwards at a time. Without it each hop waits for the whole tensor.
SEGMENT_BYTES = 64 * KIB
TUNED_NAMES = {"broadcast": "bcast", "reduce_scatter": "reduce_scatter_block"}


@dataclass(frozen=True)
class Algorithm:
    name: str
    # Its number in the tuned component, where 0 is that component's own choice.
    number: int = 0
    is_segmented: bool = False
    # With over two ranks, it puts a multiple of what is needed on some link.
    is_wasteful: bool = False
    # Another component, which is asked first.
    component: str = "tuned"

    def words(self, collective: str) -> str:
        """How `mpi_rank.c` is told of it."""
        segment = SEGMENT_BYTES if self.is_segmented else 0
        name = TUNED_NAMES.get(collective, collective.replace("_", ""))
        return f"{self.component} {name} {self.number} {segment}"


# The tuned component's algorithms, without those for two ranks only.
TUNED = {
    "all_reduce": (
        Algorithm("basic linear", 1, is_wasteful=True),
        Algorithm("reduce and broadcast", 2, is_wasteful=True),
        Algorithm("recursive doubling", 3, is_wasteful=True),
        Algorithm("ring", 4),
        Algorithm("segmented ring", 5),
        Algorithm("Rabenseifner", 6),
    ),
    "reduce": (
        Algorithm("linear", 1, is_wasteful=True),
        Algorithm("pipeline", 3, is_segmented=True),
        Algorithm("binary tree", 4, is_segmented=True),
        Algorithm("binomial tree", 5, is_wasteful=True),
        Algorithm("Rabenseifner", 7),
    ),
    "reduce_scatter": (
        Algorithm("basic linear", 1, is_wasteful=True),
        Algorithm("recursive doubling", 2, is_wasteful=True),
        Algorithm("recursive halving", 3),
        Algorithm("butterfly", 4),
    ),
    "broadcast": (
        Algorithm("basic linear", 1, is_wasteful=True),
        Algorithm("pipeline", 3, is_segmented=True),
        Algorithm("split binary tree", 4, is_segmented=True),
        Algorithm("binomial tree", 6, is_wasteful=True),
        Algorithm("scatter and all-gather", 8),
        Algorithm("scatter and ring", 9),
    ),
    "all_gather": (
        Algorithm("linear", 1, is_wasteful=True),
        Algorithm("Bruck", 2),
        Algorithm("recursive doubling", 3),
        Algorithm("ring", 4),
        Algorithm("neighbor", 5),
    ),
    "all_to_all": (
        Algorithm("linear", 1),
        Algorithm("pairwise", 2),
        Algorithm("modified Bruck", 3, is_wasteful=True),
        Algorithm("linear sync", 4),
    ),
    "gather": (
        Algorithm("basic linear", 1),
        Algorithm("binomial tree", 2),
        Algorithm("linear sync", 3),
    ),
    "scatter": (
        Algorithm("basic linear", 1),
        Algorithm("binomial tree", 2),
        Algorithm("linear, not blocking", 3),
    ),
}
OWN_CHOICE = Algorithm("its own choice")


def candidates(case: Case) -> list[Algorithm]:
    """Those that could win the case. Open MPI's own choice is the first."""
    links = case.links
    is_link_bound = links.rate and links.ranks > 2 and case.size > MIB
    tuned = TUNED[case.collective]
    found = [OWN_CHOICE, *(it for it in tuned if not (it.is_wasteful and is_link_bound))]
    if links.hosts == 1:
        found.append(Algorithm("the sm component", component="sm"))
    elif links.hosts and case.collective == "all_reduce":
        found.append(Algorithm("the han component", component="han"))
    return found

"""What a collective comes to: one call of the host agent, or several in turn."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass

from torch import Tensor

from .._call import Call, Copy

#: Calls of which each must have ended before the next is asked for.
Steps = Generator[Call, None, None]
#: Making one checks the arguments, and reads no element.
Plan = Call | Steps


@dataclass(slots=True)
class Task:
    """A collective or a message, on tensors of any device."""

    inputs: Sequence[Tensor]
    #: What it writes on this rank. A tensor that it also reads is in both.
    outputs: Sequence[Tensor]
    #: Its plan for those tensors, or for their likes on the CPU.
    plan: Callable[[Sequence[Tensor], Sequence[Tensor]], Plan]
    #: Unless 0, the tensors are rows of this many elements, and it may be cut between columns.
    columns: int = 0
    #: Rows in all that it sums or gathers.
    rows: int = 1


def steps(plan: Plan) -> Steps:
    yield from (plan,) if isinstance(plan, Call) else plan


def followed_by(plan: Plan, run: Callable[[], object]) -> Plan:
    """`plan`, which now ends only once `run` has."""
    if not isinstance(plan, Call):

        def longer() -> Steps:
            yield from plan
            run()

        return longer()
    first = plan.copy_back or Copy(lambda: None, [])
    plan.copy_back = Copy(lambda: (first.run(), run()), first.memory)
    return plan

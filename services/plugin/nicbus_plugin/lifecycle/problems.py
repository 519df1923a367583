"""What the lifecycle makes of a Problem: whether to report it, and whether to try again."""

from nicbus.base.reasons import Reason
from nicbus.bus.messages import Code, Problem

AT_WORK = Problem(Code.PENDING, "nicbus is still at work on the devices")
POLICY_AT_WORK = Problem(
    Code.PENDING, "nicbus is still working out the pod's network policy", Reason.POLICY_FAILED
)


def is_verdict(problem: Problem | None) -> bool:
    """Whether the request was examined and refused, rather than delayed or unanswered."""
    return problem is not None and problem.code not in (Code.PENDING, Code.UNREACHABLE)


def is_retryable(problem: Problem) -> bool:
    """Whether the problem can clear with no change to the claim, and a retry disturbs nothing."""
    return problem.code not in (Code.INVALID, Code.FAILED)


def explain(problem: Problem) -> str:
    """The text for an Event. A verdict carries its own remedy."""
    if is_verdict(problem):
        return problem.message
    return f"{problem.message}. The pod waits; if this lasts, run `nicbus status` on the node"

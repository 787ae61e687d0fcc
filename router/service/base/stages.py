"""One tier's work on a batch, as both the workers and `POST /v1/route` do it."""

from collections.abc import Sequence

from triage_router.policies.advance import fail
from triage_router.policies.base.results import Failure
from triage_router.policies.base.vocabulary import Message
from triage_router.policies.state import State
from triage_router.reading.prepare import Prepared
from triage_router.routing.cascade import Cascade

_QUICK_TO_PREPARE = 2000
LATE = Failure("deadline", "The deadline passed before this tier answered.")


def admitted(cascade: Cascade, item: Message | State) -> State:
    return cascade.admit(item) if isinstance(item, Message) else item


def run_tier(cascade: Cascade, items: Sequence[Message | State]) -> list[State]:
    """The items must all be due at the same tier."""
    states = [admitted(cascade, item) for item in items]
    return cascade.step(states, len(states[0].steps))


def give_up(cascade: Cascade, item: Message | State, failure: Failure) -> State:
    """The finished state of an item whose next tier will not answer.

    A long message that no tier has seen is not even prepared, since that may be what took the time.
    """
    if isinstance(item, Message) and len(item.content) > _QUICK_TO_PREPARE:
        state = cascade.enter(Prepared("…", len(item.content)), item.id, item.revision)
    else:
        state = admitted(cascade, item)
    return state if state.reason else fail(state, failure, cascade.plan)

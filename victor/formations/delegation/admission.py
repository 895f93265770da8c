"""Turns a supervisor's orders into a batch, or refuses them with what to mend."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from victor.formations.delegation.forms import Batch, Delegation, Order
from victor.formations.delegation.standing import Standing
from victor.runtime.assignment import Refusal
from victor.text import nearest, shorten

MOST_REPEATS = 3


def admit(
    call: str, orders: Sequence[Order], staff: Collection[str], size: int, standing: Standing
) -> Batch:
    if not 1 <= len(orders) <= size:
        raise Refusal(f"Nobody started. A batch holds 1 to {size} assignments, not {len(orders)}.")
    if problems := list(_problems(orders, staff, standing)):
        raise Refusal(" ".join(["Nobody started.", *problems]))
    numbered = enumerate(orders, len(standing.slots) + 1)
    delegations = tuple(_delegation(f"d{number}", order, standing) for number, order in numbered)
    return Batch(standing.batches + 1, call, delegations, standing.position, standing.edits)


def require_failure(id: str, standing: Standing) -> None:
    if id not in standing.failures:
        raise Refusal(_no_failure(id, standing))


def _problems(orders: Sequence[Order], staff: Collection[str], standing: Standing) -> Iterator[str]:
    ids = Counter(order.member_id for order in orders)
    for id, count in ids.items():
        if id not in staff:
            yield f"You cannot delegate to {shorten(id, 80)!r}. {nearest(id, staff)}"
        elif count > 1:
            yield f"{id!r} can take one assignment at a time. Use another batch for the next."
    if len({id in standing.reviewers for id in ids if id in staff}) > 1:
        yield "Reviewers judge finished work, so they cannot share a batch with other members."
    for order in orders:
        if order.replaces and order.member_id in standing.reviewers:
            yield f"{order.member_id!r} is a reviewer, and cannot make up for failed work."
        elif order.replaces and order.replaces not in standing.failures:
            yield _no_failure(order.replaces, standing)
        if standing.repeats(order.member_id, order.task) >= MOST_REPEATS:
            yield (
                f"{order.member_id!r} has had this very task {MOST_REPEATS} times, with nothing "
                "new in between. Use those results, or ask for something else."
            )


def _no_failure(id: str, standing: Standing) -> str:
    return f"{shorten(id, 80)!r} is not an open failure. {nearest(id, standing.failures)}"


def _delegation(id: str, order: Order, standing: Standing) -> Delegation:
    member = order.member_id
    if member not in standing.reviewers:
        return Delegation(id, member, order.replaces)
    starts = not standing.lacks_progress(member)
    return Delegation(id, member, revision=standing.revision(member), starts=starts)

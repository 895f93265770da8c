"""Turns a supervisor's orders into a batch, or refuses them with what to mend."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence

from victor.formations.delegation.forms import Delegation, Order, Orders
from victor.formations.delegation.plan import Plan
from victor.formations.delegation.standing import Standing
from victor.runtime.assignment import Refusal
from victor.text import nearest, shorten


def admit(
    orders: Orders, staff: Collection[str], size: int, standing: Standing, plan: Plan
) -> list[Delegation]:
    count = len(orders.assignments)
    if not 1 <= count <= size:
        raise Refusal(f"Nobody started. A batch holds 1 to {size} assignments, not {count}.")
    problems = [
        *_problems(orders.assignments, staff, standing),
        *_conflicts(orders, standing, plan),
    ]
    if count + standing.working > size:
        problems.append(f"At most {size} members work at once. Add this to the plan, or wait.")
    if problems:
        raise Refusal(" ".join(["Nobody started.", *problems]))
    return delegations_of(orders.assignments, standing, orders.answer)


def delegations_of(
    orders: Sequence[Order], standing: Standing, answer: str | None
) -> list[Delegation]:
    numbered = enumerate(orders, standing.delegations + 1)
    return [_delegation(f"d{number}", order, standing, answer) for number, order in numbered]


def _conflicts(orders: Orders, standing: Standing, plan: Plan) -> Iterator[str]:
    ids = {order.member_id for order in orders.assignments}
    for id in sorted(ids & standing.busy):
        yield f"{id!r} is at work on a task of the plan. Add this one to the plan, or wait."
    if ids.isdisjoint(standing.reviewers):
        if orders.answer is not None:
            yield "Only reviewers are given an `answer`."
    elif standing.under_way or plan.waiting:
        yield "Reviewers judge finished work, and the plan has tasks left. Call wait_for_tasks."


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
            yield no_failure(order.replaces, standing)
        yield from standing.repeated(order.member_id, order.task)


def no_failure(id: str, standing: Standing) -> str:
    return f"{shorten(id, 80)!r} is not an open failure. {nearest(id, standing.failures)}"


def _delegation(id: str, order: Order, standing: Standing, answer: str | None) -> Delegation:
    member = order.member_id
    if member not in standing.reviewers:
        return Delegation(id, member, order.replaces)
    starts = not standing.lacks_progress(member, answer)
    return Delegation(id, member, revision=standing.revision(member), starts=starts)

"""Reads the pointers of format 1, which named a run by its node's place and its task's text."""

from collections import Counter, defaultdict

from victor.journal.content import attachments_of
from victor.journal.pages import Pages, page_name
from victor.journal.plain import decode
from victor.journal.records import Data, Visit
from victor.runtime.assignment import as_json
from victor.runtime.node import NodeContext
from victor.teams.identity.checkpoints import Checkpoints
from victor.teams.identity.fingerprints import input_fingerprint
from victor.teams.identity.invocations import beginning_of, token_of
from victor.teams.identity.records import Invocation, Pointer, Position
from victor.teams.state import TeamInput
from victor.text import digest


class _Pointer(Data, frozen=True):
    run: str
    visit: Visit


def slot_of(node: NodeContext, job: TeamInput, number: int = 0) -> str:
    """Under what name format 1 kept the `number`th call with `job` in one execution of the node."""
    namespace = node.config["configurable"]["checkpoint_ns"]
    names = [part.partition(":")[0] for part in namespace.split("|")]
    path = node.config["metadata"]["langgraph_path"][1:] if node.task.is_sent else ()
    asked = [message for message in job.messages[-1:] if message.type == "human"]
    attached = [media for message in asked if (media := attachments_of(message.content))]
    return digest((names, path, number), as_json(job.task), as_json(job.items), *attached)


async def last_run(pages: Pages, node: NodeContext, job: TeamInput) -> str | None:
    data = await pages.last(page_name("place", slot_of(node, job)))
    return decode(data, _Pointer).run if data else None


async def invocations(
    pages: Pages, checkpoints: Checkpoints
) -> list[tuple[Invocation, list[Pointer]]]:
    """The thread's invocations in order, each as a submission of its own, with their pointers."""
    visits = []
    for anchor in await checkpoints.search(None, victor="place"):
        page = anchor.config["configurable"]["checkpoint_ns"]
        slot = page.removeprefix(page_name("place", ""))
        visits += [(slot, decode(data, _Pointer)) for data in (await pages.read(page)).values()]

    by_token: defaultdict[str, list[Pointer]] = defaultdict(list)
    ranks, counts = dict[str, int](), Counter[str]()
    # Checkpoint ids sort by time.
    for slot, old in sorted(visits, key=lambda visit: [id for _, id in visit[1].visit.trail]):
        trail = [(*place, await checkpoints.get(*place)) for place in old.visit.trail]
        token = token_of(root.checkpoint) if (root := trail[0][2]) else ""
        positions = tuple(
            Position(namespace, id, saved.metadata["step"] + 1 if saved else old.visit.step)
            for namespace, id, saved in trail
        )
        if old.run not in ranks:
            ranks[old.run] = counts[slot]
            counts[slot] += 1
        # Taken out and put back, so that the invocation of the latest visit comes last.
        pointers = by_token[token] = by_token.pop(token, [])
        pointers.append(
            Pointer(
                run=old.run,
                thread=pages.thread,
                order=len(pointers),
                slot=slot,
                rank=ranks[old.run],
                invocation=token,
                positions=positions,
            )
        )
    return [(await _invocation(checkpoints, own[-1]), own) for own in by_token.values()]


async def _invocation(checkpoints: Checkpoints, pointer: Pointer) -> Invocation:
    root = pointer.positions[0]
    input, start = await beginning_of(checkpoints, "", root.checkpoint, pointer.invocation)
    return Invocation(
        token=pointer.invocation,
        submission=digest(pointer.run, pointer.invocation),
        input=None if input is None else input_fingerprint(input),
        start=start if input is not None else root.checkpoint,
    )

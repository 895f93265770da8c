import weakref

from victor.journal.records import Replied, ToolCall
from victor.members.entries import Entry, Told
from victor.members.transcript import Compaction, Summary, Transcript


def turn(number):
    reply = Replied(step=number, calls=(ToolCall(str(number), "fetch"),))
    return Entry.of_reply(reply, [Told(str(number) * 500, True)], "", str(number))


def test_messages_that_are_no_longer_sent_are_freed_and_can_still_be_read():
    transcript = Transcript()
    transcript.extend([Entry.of_prompt("Work.", "task", is_task=True), *map(turn, range(3))])
    whole = [weakref.ref(m) for m in transcript.messages if m.type == "tool"]
    transcript.extend([Compaction("", through="1")])
    stubs = [weakref.ref(m) for m in transcript.messages if m.text.startswith("[Cleared")]
    assert [message() is None for message in whole] == [True, True, False]
    transcript.extend([Compaction("", through="0", summary=Summary("So far.", kept=("task",)))])
    assert [message() is None for message in stubs] == [True, False]
    texts = [entry.messages[-1].text for entry in transcript.history]
    assert texts == ["Work.", "0" * 500, "1" * 500, "2" * 500]

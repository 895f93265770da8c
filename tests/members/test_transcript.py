import gc
import weakref

from victor.members.transcript import Entry, Transcript


def test_what_has_left_the_window_is_let_go():
    transcript = Transcript()
    transcript.extend([Entry.of_prompt("The task.")])
    sent = []
    for n in range(100):
        transcript.extend([Entry.of_remark(f"Remark {n}.")])
        sent.append(weakref.ref(transcript.window(500)[-1]))
    gc.collect()
    task, gap, *latest = transcript.window(500)
    assert (task.text, "left out" in gap.text) == ("The task.", True)
    assert [message for ref in sent if (message := ref())] == latest

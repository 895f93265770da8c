import asyncio

from victor.runtime.events import EventWriter


async def test_a_burst_is_held_but_keeps_its_order_and_needs_nothing_to_follow_it(monkeypatch):
    monkeypatch.setattr(asyncio.get_running_loop(), "time", lambda: clock[0])
    clock, written = [100.0], asyncio.Queue()
    writer = EventWriter(written.put_nowait)
    for token in "abc":
        writer.write_soon(token)
    assert written.qsize() == 1
    writer.write("end")
    writer.write_soon("d")
    assert written.qsize() == 4
    clock[0] += 1
    assert [await written.get() for _ in range(5)] == ["a", "b", "c", "end", "d"]

from types import SimpleNamespace

import pytest

from nicbus.service import memory


async def test_memory_is_trimmed_twice_after_work_and_not_while_idle(monkeypatch):
    cpu_in_each_minute_s = iter([1, 0.01, 0.01, 0.01, 5, 0.01, 0.01])
    clock, trims = SimpleNamespace(minute=0, cpu_s=0), []

    async def sleep(_):
        if (used_s := next(cpu_in_each_minute_s, None)) is None:
            raise EOFError
        clock.minute += 1
        clock.cpu_s += used_s

    monkeypatch.setattr(memory, "asyncio", SimpleNamespace(sleep=sleep))
    monkeypatch.setattr(memory, "time", SimpleNamespace(process_time=lambda: clock.cpu_s))
    monkeypatch.setattr(memory, "_trim", lambda: trims.append(clock.minute))
    with pytest.raises(EOFError):
        await memory.keep_trimming()
    assert trims == [1, 2, 5, 6]

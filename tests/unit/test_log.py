import asyncio
import json
import logging

from nicbus.base import context
from nicbus.service.log import Formatter


def line(message, *, as_json):
    record = logging.LogRecord("nicbus", logging.INFO, "", 0, message, None, None)
    return Formatter("netagent", as_json=as_json).format(record)


async def test_a_line_carries_the_context_of_its_work_even_from_a_worker_thread():
    with context.request(5, "r1"), context.about(pod="a/p", claim="a/c"), context.about(device="d"):
        text = await asyncio.to_thread(line, "moved", as_json=False)
        fields = json.loads(await asyncio.to_thread(line, "moved", as_json=True))
    assert text.endswith("INFO    netagent: moved pod=a/p claim=a/c device=d request_id=r1")
    assert fields.pop("time").endswith("Z")
    assert fields == {
        "level": "info",
        "service": "netagent",
        "message": "moved",
        "pod": "a/p",
        "claim": "a/c",
        "device": "d",
        "request_id": "r1",
    }
    assert line("idle", as_json=False).endswith("netagent: idle")


def test_a_users_text_cannot_forge_a_line_or_a_field():
    with context.about(device="x claim=other\n"):
        text = line("bad name\n2026 ERROR forged", as_json=False)
    assert text.endswith(r'"bad name\n2026 ERROR forged" device="x claim=other\n"')

"""Structured logs. Use the standard `logging`; each line gains the current context."""

import json
import logging
import re
import sys
import time

from nicbus.base import context

# klog's scale: DraNet's manifests pass --v=4, which logs each claim's and pod's steps.
_DEBUG_FROM, _LIBRARIES_FROM = 4, 6
_PLAIN = re.compile(r"[\w./:,@-]+")


class Formatter(logging.Formatter):
    def __init__(self, service: str, *, as_json: bool) -> None:
        super().__init__()
        self._service, self._as_json = service, as_json

    def format(self, record: logging.LogRecord) -> str:
        stamp = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(record.created))
        stamp += f".{int(record.msecs):03d}Z"
        now = context.current()
        about = {"pod": now.pod, "claim": now.claim, "device": now.device}
        fields = {key: value for key, value in about.items() if value}
        if now.request_id:
            fields["request_id"] = now.request_id
        message = record.getMessage()
        trace = self.formatException(record.exc_info) if record.exc_info else ""
        if self._as_json:
            head = {"time": stamp, "level": record.levelname.lower(), "service": self._service}
            tail = {"traceback": trace} if trace else {}
            return json.dumps({**head, "message": message, **fields, **tail})
        if not message.isprintable():  # Users' text must not forge a line.
            message = json.dumps(message)
        pairs = (f" {k}={v if _PLAIN.fullmatch(v) else json.dumps(v)}" for k, v in fields.items())
        line = f"{stamp} {record.levelname:<7} {self._service}: {message}{''.join(pairs)}"
        return f"{line}\n{trace}" if trace else line


def configure(service: str, verbosity: int, log_format: str) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(Formatter(service, as_json=log_format == "json"))
    root_level = logging.DEBUG if verbosity >= _LIBRARIES_FROM else logging.WARNING
    logging.basicConfig(level=root_level, handlers=[handler], force=True)
    logging.getLogger("asyncio").setLevel(logging.ERROR)  # It warns whenever a TLS peer hangs up.
    for name in ("nicbus", "nicbus_cli", f"nicbus_{service}"):
        logging.getLogger(name).setLevel(
            logging.DEBUG if verbosity >= _DEBUG_FROM else logging.INFO
        )

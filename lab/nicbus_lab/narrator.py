"""Tells a story on standard output, and shows that a slow step is still going."""

import os
import sys
import textwrap
import threading
import time
from typing import Self

INDENT = "   "
# A terminal's line is rewritten each second; a log gets a new line, less often.
LOG_TICK_S = 10


class Narrator:
    def __init__(self) -> None:
        self._terminal = sys.stdout.isatty() and os.environ.get("TERM") != "dumb"
        self._chapters = 0
        self._step_over = threading.Event()
        self._ticker: threading.Thread | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.end_step()

    def chapter(self, title: str) -> None:
        self._chapters += 1
        heading = f"{self._chapters}. {title}"
        bold = self._terminal and not os.environ.get("NO_COLOR")
        self._write("\n" + (f"\033[1m{heading}\033[0m" if bold else heading))

    def fact(self, text: str) -> None:
        self._write(textwrap.indent(text, INDENT))

    def command(self, where: str, command: str, output: str) -> None:
        self.fact(f"{where}$ {command}\n{textwrap.indent(output.rstrip(), '  ')}")

    def step(self, doing: str) -> None:
        """Say what is being done. It lasts until the next thing is said."""
        self.end_step()
        line = f"{INDENT}{doing} ..."
        print(line, end="" if self._terminal else "\n", flush=True)
        self._step_over.clear()
        self._ticker = threading.Thread(target=self._tick, args=(line,), daemon=True)
        self._ticker.start()

    def _tick(self, line: str) -> None:
        started = time.monotonic()
        while not self._step_over.wait(1 if self._terminal else LOG_TICK_S):
            timed = f"{line} {time.monotonic() - started:.0f} s"
            print(f"\r{timed}" if self._terminal else f"{timed}\n", end="", flush=True)

    def end_step(self) -> None:
        if self._ticker:
            self._step_over.set()
            self._ticker.join()
            self._ticker = None
            if self._terminal:
                print(flush=True)

    def _write(self, text: str) -> None:
        self.end_step()
        print(text, flush=True)

"""Naming the step that failed, in words for an Event."""

import contextlib
from collections.abc import Iterator


class StepFailed(Exception):
    def __init__(self, message: str, *, rdma: bool = False) -> None:
        super().__init__(message)
        self.rdma = rdma


@contextlib.contextmanager
def step(what: str, *, rdma: bool = False) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StepFailed(f"can't {what}: {error.strerror or error}", rdma=rdma) from None


class Steps:
    """Steps that all run even if one fails. `raise_failures` then reports them together."""

    def __init__(self) -> None:
        self._failed: list[StepFailed] = []
        self.left_out: list[str] = []  # Settings that no retry would put back, each with why.

    @contextlib.contextmanager
    def __call__(self, what: str, *, rdma: bool = False) -> Iterator[None]:
        try:
            with step(what, rdma=rdma):
                yield
        except StepFailed as failure:
            self._failed.append(failure)

    def raise_failures(self) -> None:
        if self._failed:
            message = "; ".join(map(str, self._failed))
            raise StepFailed(message, rdma=all(failure.rdma for failure in self._failed))

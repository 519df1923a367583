"""The benchmark's readings of a process."""

import os
import threading
import time

import pytest

from bench import meters


def test_a_page_is_counted_once_however_often_it_is_mapped():
    alone_mib = meters.memory_mib([os.getpid()])
    held = b"x" * (64 << 20)

    twice_mib = meters.memory_mib([os.getpid(), os.getpid()])

    assert twice_mib - alone_mib == pytest.approx(len(held) >> 20, abs=16)


def test_the_cpu_time_of_a_thread_that_has_ended_is_counted():
    def work():
        while time.thread_time() < 0.05:
            pass

    before_s = meters.cpu_s([os.getpid()])
    (thread := threading.Thread(target=work)).start()
    thread.join()

    assert meters.cpu_s([os.getpid()]) - before_s >= 0.05

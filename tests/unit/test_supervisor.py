import subprocess
import sys

CHILD = """
import signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
print("started", flush=True)
for word in ("first", "second"):
    signal.sigwait([signal.SIGTERM])
    print(word, flush=True)
"""
SUPERVISOR = """
import sys
from nicbus_cli.node.supervisor import Child, Supervisor
sys.exit(Supervisor([[Child("child", [sys.executable, "-c", sys.argv[1]])]]).run())
"""


def test_a_second_signal_is_passed_on_to_a_service_that_is_finishing_its_work():
    command = [sys.executable, "-c", SUPERVISOR, CHILD]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as supervisor:
        lines = []
        for _ in range(2):
            lines.append(supervisor.stdout.readline())
            supervisor.terminate()
        lines += supervisor.stdout

    assert lines == ["started\n", "first\n", "second\n"]
    assert supervisor.returncode == 0

import os
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def server(command, **options):
    """Start `command(port)` on a free loopback port, and yield its URL once it listens."""
    port = free_port()
    with tempfile.TemporaryFile("w+") as log:
        process = subprocess.Popen(
            list(map(str, command(port))), stdout=log, stderr=log, start_new_session=True, **options
        )
        try:
            for _ in range(900):
                with socket.socket() as probe:
                    if process.poll() is not None or probe.connect_ex(("127.0.0.1", port)) == 0:
                        break
                time.sleep(0.2)
            log.seek(0)
            assert process.poll() is None, log.read()
            yield f"http://127.0.0.1:{port}"
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

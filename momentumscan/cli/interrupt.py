"""Exit promptly after Ctrl-C, whatever the command is doing. An abrupt exit cannot corrupt a stored scan."""

import os
import signal
import socket
import sys
import threading
import time
from contextlib import suppress
from typing import NoReturn

INTERRUPTED_STATUS = 130
SHUTDOWN_TIMEOUT_SECONDS = 1.4  # time for the command's own cleanup before a forced exit

sigint_received = threading.Event()


def start_listener() -> None:
    """Detect SIGINT in a daemon thread too: the main thread may be in native code, or lose the KeyboardInterrupt."""
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    signal.set_wakeup_fd(writer.detach())

    def exit_after_sigint() -> None:
        while signal.SIGINT not in reader.recv(64) or signal.getsignal(signal.SIGINT) != signal.default_int_handler:
            pass  # another signal, or a command that handles this one
        sigint_received.set()
        time.sleep(SHUTDOWN_TIMEOUT_SECONDS)
        force_exit()

    threading.Thread(target=exit_after_sigint, name="momentumscan-interrupt", daemon=True).start()


def force_exit() -> NoReturn:
    """Exit immediately. A normal exit would wait for XLA, or free objects that other threads still use."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()
    os._exit(INTERRUPTED_STATUS)

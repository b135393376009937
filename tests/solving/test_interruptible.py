"""Long library calls can be interrupted."""

import signal
import threading

import numpy as np
import pytest

from cylogit.solving.interruptible import interruptibly


def test_an_interrupt_does_not_wait_for_the_call():
    released = threading.Event()

    def interrupt_and_block():
        signal.raise_signal(signal.SIGINT)
        released.wait(60)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            interruptibly(interrupt_and_block, np.inf)
    finally:
        released.set()
        signal.signal(signal.SIGINT, previous)


def test_the_call_keeps_its_result_its_error_and_numpys_settings():
    with np.errstate(divide="ignore"):
        assert interruptibly(lambda: np.float64(1) / 0, np.inf) == np.inf
    with pytest.raises(ZeroDivisionError):
        interruptibly(lambda: 1 / 0, np.inf)

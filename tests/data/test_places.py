import json
import socket
import subprocess
import sys

import numpy as np
import pytest

import jaxem
from tests.data import places

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def expected():
    return places.fits(places.X, places.SEQUENCES)


def assert_same(found, expected):
    for name in ("mixture", "hmm"):
        np.testing.assert_allclose(found[name], expected[name], rtol=2e-6, atol=1e-5)
    for name in places.ALGORITHMS:
        np.testing.assert_allclose(found[name][0], expected["incremental"][0], atol=1e-4 * len(places.X))


def start(*arguments):
    return subprocess.Popen([sys.executable, places.__file__, *map(str, arguments)], stdout=subprocess.PIPE)


def answer(process):
    return json.loads(process.communicate(timeout=400)[0].splitlines()[-1])


def test_streamed(expected, monkeypatch):
    monkeypatch.setattr("jaxem.kernels.device.chunk_values", lambda: 2000)
    rows, sequences = np.split(places.X, [7, 2500]), [places.SEQUENCES[:9], places.SEQUENCES[9:]]
    assert_same(places.fits(jaxem.Stream(lambda: rows), jaxem.Stream(lambda: sequences)), expected)


def test_on_eight_devices(expected):
    assert_same(answer(start()), expected)


def test_in_two_processes(expected):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with start(port, 0) as first, start(port, 1) as second:
        try:
            found = answer(first)
        finally:
            first.kill(), second.kill()
    assert_same(found, expected)
    assert found["raised"] == "Process 1 failed with ZeroDivisionError: division by zero"
    assert "has died" in found["died"]

"""What counts as a buffer, and what a loan prevents."""

import array
import ctypes
import gc
import mmap
import sys
import time
import weakref

import numpy as np
import pytest

import tagwire


@pytest.mark.parametrize(
    "make",
    [
        lambda: bytearray(16),
        lambda: memoryview(bytearray(20))[4:],
        lambda: array.array("d", [0, 0]),
        lambda: mmap.mmap(-1, 16),
        lambda: (ctypes.c_int32 * 4)(),
        lambda: np.zeros((2, 2), np.float32),
        lambda: np.zeros((), np.complex128),
        lambda: np.zeros(2, "datetime64[s]"),
        lambda: np.zeros(2, [("Odd", "i4"), ("O", "f4")]),
    ],
)
def test_any_contiguous_memory_is_sent_and_filled(endpoint, own, make):
    buffer = make()
    endpoint.send(bytes(range(16)), own)
    endpoint.recv(buffer)
    endpoint.send(buffer, own)
    assert endpoint.recv_bytes() == bytes(range(16))


@pytest.mark.parametrize("dtype", [*"?bBhHiIlLqQefdFD", "g", "G", ">i4", "S3", "i2,i2"])
def test_an_array_is_what_its_memoryview_is(endpoint, own, dtype):
    """Plain arrays are read directly, and the rest through the buffer protocol."""

    def outcome(call, *arguments):
        try:
            call(*arguments)
        except tagwire.InvalidInputError as error:
            return str(error)

    def seen(buffer):
        sent = outcome(endpoint.send, buffer, own) or endpoint.recv_bytes()
        # Out of place, it is refused unless both have one type and length.
        out = np.zeros_like(whole, shape=memoryview(buffer).shape)
        calls = [(buffer,), (buffer, out.data), (buffer, None, "xor")]
        return sent, [outcome(group.allreduce, *it) for it in calls], out.tobytes()

    group = tagwire.Group(endpoint, [endpoint.address])
    whole = np.arange(24).astype(dtype).reshape(2, 3, 4)
    askew = np.frombuffer(bytearray(b"\0" + whole.tobytes()), dtype, offset=1)
    frozen, repeated = np.frombuffer(bytes(whole), dtype), np.broadcast_arrays(whole, whole[None])
    shapes = [whole, whole[1], whole[1, 1, 1, ...], whole[:0], whole[:, 1], whole.T, whole[::-1]]
    for view in [*shapes, askew, frozen, repeated[0]]:
        assert seen(view) == seen(memoryview(view)), (view.shape, view.flags)


class Foreign:
    """An array of another library's, which has only DLPack."""

    def __init__(self, device):
        self.array, self.device = np.arange(4, dtype=np.uint8), device

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.device, 0


def test_dlpack_will_do(endpoint, own):
    endpoint.send(Foreign(device=1), own)
    assert endpoint.recv_bytes() == b"\0\1\2\3"


@pytest.mark.parametrize(
    ("buffer", "kind", "text"),
    [
        (b"frozen", ValueError, "read-only"),
        (np.zeros(8)[::2], ValueError, "not C-contiguous"),
        (np.zeros((2, 3)).T, ValueError, "not C-contiguous"),
        (np.array([None]), ValueError, "Python objects"),
        (np.zeros(1, [("a", "i4"), ("b", "O")]), ValueError, "Python objects"),
        (np.zeros(1, [("a", "i8"), ("b", "O")])[["a"]], ValueError, "Python objects"),
        (np.zeros(1, [("a", "i8"), ("b", "O")])[["a"]].data, ValueError, "Python objects"),
        (np.zeros(1, [("a", "M8[s]"), ("b", "O")]), ValueError, "references"),
        (np.array(["text"], np.dtypes.StringDType()), ValueError, "references"),
        ((ctypes.py_object * 1)(), ValueError, "Python objects"),
        (Foreign(device=2), ValueError, "copy it to the CPU"),
        ("text", TypeError, "encode it"),
        ([1, 2], TypeError, "a list is not a buffer"),
    ],
)
def test_unfit_memory_is_refused_and_takes_no_message(endpoint, own, buffer, kind, text):
    endpoint.send(b"12345678", own)
    for receive in [endpoint.recv, endpoint.irecv]:
        with pytest.raises(kind, match=text):
            receive(buffer)
    assert endpoint.recv_bytes() == b"12345678"


def test_lent_memory_cannot_be_resized_or_unmapped(endpoint, own):
    for buffer, shrink in [
        (bytearray(8), bytearray.clear),
        (array.array("b", bytes(8)), array.array.pop),
        (mmap.mmap(-1, 8), mmap.mmap.close),
        (np.zeros(1), lambda it: it.resize(1000)),
    ]:
        request = endpoint.irecv(buffer)
        with pytest.raises((BufferError, ValueError)):
            shrink(buffer)
        endpoint.send(b"12345678", own)
        request.wait()
        assert bytes(buffer) == b"12345678"


def test_memory_is_free_once_its_call_is_over(endpoint, own):
    def timed_out(call):
        with pytest.raises(tagwire.TimedOutError):
            call()

    buffer = bytearray(8)
    for use in [
        lambda: endpoint.send(buffer, own),
        lambda: endpoint.isend(buffer, own).wait(),
        lambda: endpoint.recv(buffer),
        lambda: endpoint.irecv(buffer).wait(),
        lambda: endpoint.irecv(buffer).cancel(),
        lambda: timed_out(lambda: endpoint.recv(buffer, timeout=0)),
        lambda: endpoint.register(buffer).close(),
        lambda: (endpoint.irecv(buffer), endpoint.close()),
    ]:
        use()
        buffer.append(0)
    assert len(buffer) == 16


def test_an_array_is_free_once_its_call_is_over(endpoint, own):
    group, data = tagwire.Group(endpoint, [endpoint.address]), np.zeros(1)
    references = sys.getrefcount(data)
    endpoint.send(data, own)
    endpoint.irecv(data).wait()
    endpoint.isend(data, own).wait()
    endpoint.recv(data)
    group.allreduce(data)
    group.allreduce(data, np.zeros(1))
    with pytest.raises(tagwire.InvalidInputError, match="overlap"):
        group.allreduce(data, data)
    with pytest.raises(tagwire.TimedOutError):
        endpoint.recv(data, timeout=0)
    assert sys.getrefcount(data) == references


def test_a_dropped_request_runs_on_and_then_frees_its_memory(endpoint, partner):
    process, peer = partner("""
        endpoint.recv_bytes(tag=2)
        endpoint.send(endpoint.recv_bytes(tag=1), peer)
        endpoint.send(b"behind", peer)
    """)
    data, into = np.ones(1 << 20), np.zeros(1 << 20)
    alive, last = [weakref.ref(data), weakref.ref(into)], []
    endpoint.isend(data, peer, 1)
    endpoint.irecv(into, peer)
    last = into[-1:]
    del data, into
    gc.collect()
    assert alive[0]() is not None
    endpoint.send(b"", peer, 2)
    assert endpoint.recv_bytes(peer) == b"behind"
    assert process.output() == ""
    assert last[0] == 1
    del last
    while any(it() is not None for it in alive):
        time.sleep(0.001)


def test_a_destructor_of_lent_memory_may_use_the_endpoint(endpoint, own):
    class Talkative(bytearray):
        def __del__(self):
            endpoint.send(b"freed", own, 1)

    endpoint.irecv(Talkative(1), tag=0)
    endpoint.send(b"x", own, 0)
    assert endpoint.recv_bytes(tag=1) == b"freed"

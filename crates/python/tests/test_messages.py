"""Messages in each style of call."""

import asyncio
import pickle
import queue
import sys
import threading
import time

import numpy as np
import pytest

import tagwire

ECHO = """
    while data := endpoint.recv_bytes(peer, 1):
        endpoint.send(data, peer, 2)
"""


def test_arrays_of_any_size_come_back(endpoint, partner, transport):
    process, peer = partner(ECHO)
    assert endpoint.transport(peer) == transport
    for size in [1, 63, 4097, (1 << 20) + 1, 20 << 20]:
        data = np.random.default_rng(size).integers(256, size=size, dtype=np.uint8)
        into = np.zeros(size + 1, np.uint8)
        endpoint.send(data, peer, 1)
        status = endpoint.recv(into)
        assert (status.source, status.tag, status.nbytes) == (peer, 2, size)
        assert np.array_equal(into[:size], data)
    endpoint.send(b"", peer, 1)
    assert process.output() == ""


def test_tags_select_and_a_probe_takes_nothing(endpoint, own):
    assert endpoint.probe(timeout=0) is None
    endpoint.send(b"first", own, 2**64 - 1)
    endpoint.send(b"second", own, 5)
    assert endpoint.probe(own, 5).nbytes == 6
    assert endpoint.recv_bytes(tag=5) == b"second"
    request = endpoint.irecv_bytes()
    assert (request.wait(), request.status.tag) == (b"first", 2**64 - 1)


def test_a_long_message_is_truncated(endpoint, own):
    into = bytearray(2)
    for receive in [lambda: endpoint.recv(into), lambda: endpoint.recv_bytes(limit=2)]:
        endpoint.send(b"abcde", own)
        with pytest.raises(tagwire.TruncatedError) as caught:
            receive()
        assert (caught.value.nbytes, caught.value.peer) == (5, own)
    assert into == b"ab"
    assert pickle.loads(pickle.dumps(caught.value)).nbytes == 5


def test_a_call_that_times_out_is_over_but_a_wait_is_not(endpoint, own):
    with pytest.raises(TimeoutError):
        endpoint.recv(bytearray(1), timeout=0.01)
    with pytest.raises(tagwire.TimedOutError):
        endpoint.irecv(bytearray(1), timeout=0.01).wait()
    with pytest.raises(tagwire.TimedOutError):
        endpoint.send(b"x", own, 9, synchronous=True, timeout=0.01)
    request = endpoint.irecv_bytes(tag=0)
    with pytest.raises(tagwire.TimedOutError):
        request.wait(0.01)
    assert (request.test(), request.status) == (False, None)
    endpoint.send(b"x", own)
    assert request.wait() == request.wait() == b"x"


def test_a_cancelled_receive_leaves_its_message(endpoint, own):
    first, second = endpoint.irecv_bytes(), endpoint.irecv_bytes()
    assert first.cancel()
    endpoint.send(b"x", own)
    assert second.wait() == b"x"
    assert not second.cancel()
    with pytest.raises(tagwire.CancelledError):
        first.wait()


def test_many_requests_keep_their_order(endpoint, partner):
    _, peer = partner(ECHO)
    numbers = np.arange(5000).reshape(-1, 1)
    into = np.full_like(numbers, -1)
    requests = [endpoint.irecv(row, peer) for row in into]
    requests += [endpoint.isend(row, peer, 1) for row in numbers]
    tagwire.wait_all(requests, timeout=60)
    assert np.array_equal(into, numbers)


def test_wait_any_finds_the_one_that_is_done(endpoint, own):
    requests = [endpoint.irecv_bytes(tag=tag) for tag in range(3)]
    with pytest.raises(tagwire.TimedOutError):
        tagwire.wait_any(requests, 0.01)
    threading.Timer(0.02, endpoint.send, (b"", own, 1)).start()
    assert tagwire.wait_any(requests) == 1


def test_waiting_threads_release_the_gil_and_share_a_request(endpoint, own):
    request, results = endpoint.irecv_bytes(tag=0), queue.Queue()
    for call in [request.wait, request.wait, lambda: endpoint.recv_bytes(tag=1)]:
        threading.Thread(target=lambda call=call: results.put(call())).start()
    time.sleep(0.05)
    endpoint.send(b"a", own, 0)
    endpoint.send(b"b", own, 1)
    assert sorted(results.get() for _ in range(3)) == [b"a", b"a", b"b"]


def test_callbacks_run_while_python_computes(endpoint, partner, monkeypatch):
    _, peer = partner(ECHO)
    seen, unraisable = [], []
    monkeypatch.setattr(sys, "unraisablehook", unraisable.append)
    request = endpoint.irecv_bytes(peer)
    request.add_done_callback(lambda _: 1 / 0)
    request.add_done_callback(lambda it: seen.append(it.wait()))
    endpoint.send(b"ping", peer, 1)
    while not seen:
        pass
    request.add_done_callback(seen.append)
    assert seen == [b"ping", request]
    assert [it.exc_type for it in unraisable] == [ZeroDivisionError]


def test_closing_ends_requests_and_runs_their_callbacks(endpoint):
    seen = []
    request = endpoint.irecv_bytes()
    request.add_done_callback(seen.append)
    endpoint.close()
    assert seen == [request]
    for call in [request.wait, endpoint.recv_bytes, lambda: endpoint.address]:
        with pytest.raises(tagwire.AbortedError):
            call()
    endpoint.close()


def test_a_callback_may_close_its_endpoint(endpoint, own):
    closed = threading.Event()
    endpoint.irecv_bytes().add_done_callback(lambda _: (endpoint.close(), closed.set()))
    endpoint.send(b"", own)
    assert closed.wait(60)


def test_await_lets_other_tasks_run(endpoint, partner):
    _, peer = partner(ECHO)

    async def send_later():
        for number in range(100):
            await asyncio.sleep(0.001 * (number % 10 == 0))
            await endpoint.isend(bytes([number]), peer, 1)

    async def main():
        requests = [endpoint.irecv_bytes(peer) for _ in range(100)]
        return await asyncio.gather(*requests, send_later())

    assert b"".join(asyncio.run(main())[:-1]) == bytes(range(100))


def test_a_cancelled_task_loses_no_message(endpoint, own):
    async def main():
        for landed in [False, True]:
            task = asyncio.ensure_future(endpoint.irecv_bytes())
            await asyncio.sleep(0.01)
            if landed:
                endpoint.send(b"kept", own, synchronous=True)
            task.cancel()
            await asyncio.wait([task])
            assert task.cancelled()
        return await endpoint.irecv_bytes()

    assert asyncio.run(main()) == b"kept"


def test_objects_travel_with_their_arrays(endpoint, partner):
    _, peer = partner("endpoint.send_pickled(endpoint.recv_pickled(), peer)")
    arrays = [
        np.arange(3),
        np.arange(5001, dtype=np.uint8),
        np.arange(300_000.0),
        np.asfortranarray(np.arange(6000.0).reshape(2, -1)),
        np.arange(6000.0)[::2],
    ]
    endpoint.send_pickled({"name": "solver", "arrays": arrays}, peer)
    back = endpoint.recv_pickled(peer)
    assert back["name"] == "solver"
    for got, sent in zip(back["arrays"], arrays, strict=True):
        assert np.array_equal(got, sent)
        assert (got.flags.writeable, got.flags.aligned) == (True, True)


def test_large_arrays_are_out_of_band(endpoint, own):
    array = np.zeros(1 << 20)
    sending = endpoint.isend_pickled([array], own)
    array[-1] = 7  # So long a message waits for its receive, and a copy would miss this.
    assert endpoint.irecv_pickled().wait()[0][-1] == 7
    sending.wait()


def test_the_format_of_a_pickled_message_stays(endpoint, own):
    lengths = b"\x04" + bytes(7) + b"\x03" + bytes(7)
    golden = b"twp\x01\x02\0\0\0" + lengths + b"\x80\x05\x97." + bytes(4) + b"abc"
    endpoint.send(golden, own)
    assert bytes(endpoint.recv_pickled()) == b"abc"
    endpoint.send_pickled(None, own)
    assert endpoint.recv_bytes() == b"twp\x01\x01\0\0\0\x04" + bytes(7) + b"\x80\x05N."
    for wrong in [b"", pickle.dumps(1), golden[:-1], golden + b"x", b"twp\x01\xff\xff\xff\xff"]:
        endpoint.send(wrong, own)
        with pytest.raises(tagwire.InvalidInputError, match="not from `send_pickled`"):
            endpoint.recv_pickled()


def test_a_service_admits_holders_of_its_key():
    key = "a long random secret"
    with tagwire.Endpoint(listen="127.0.0.1:0", key=key) as server:
        with tagwire.Endpoint(key=key) as client:
            peer = client.connect(server.service_address)
            client.send(b"hello", peer)
            client.remove(peer)
        assert server.recv_bytes() == b"hello"
        assert isinstance(server.wait_lost(), tagwire.PeerClosedError)
        with tagwire.Endpoint(key="some other secret") as stranger:
            with pytest.raises(tagwire.UnreachableError, match="key"):
                stranger.connect(server.service_address)
            assert "peer" in stranger.report()


def test_wrong_arguments_are_explained(endpoint, own):
    with tagwire.Endpoint() as other:
        foreign = other.insert(endpoint.address)
    for call, kind, text in [
        (lambda: endpoint.send(b"", foreign), ValueError, "another endpoint's"),
        (lambda: endpoint.send(b"", 0), TypeError, "expected a Peer"),
        (lambda: endpoint.send(b"", own, -1), ValueError, "-1 is not between"),
        (lambda: endpoint.recv_bytes(timeout=-1), ValueError, "0 or more seconds"),
        (lambda: endpoint.recv_bytes(timeout=float("nan")), ValueError, "0 or more seconds"),
        (lambda: endpoint.insert("127.0.0.1:99999"), ValueError, "not a port"),
        (lambda: tagwire.Endpoint(transport="shm"), ValueError, "no setting transport"),
        (lambda: tagwire.Endpoint(transports="pigeon"), ValueError, "pigeon"),
        (lambda: tagwire.wait_any([]), ValueError, "no request"),
    ]:
        with pytest.raises(kind, match=text):
            call()
    tagwire.Endpoint(transports=" SHM, tcp", close_timeout=float("inf")).close()

"""One-sided access to a peer that is in no call."""

import os
import signal

import numpy as np
import pytest

import tagwire

OWNER = """
    import array
    memory = array.array("q", range(100_000))
    region, constant = endpoint.register(memory, writable=True), endpoint.register(b"constant")
    endpoint.send_pickled((region.key, constant.key), peer)
    notice = endpoint.wait_notice()
    region.close()
    endpoint.send_pickled((notice == (peer, 42), memory[:4].tolist()), peer)
    time.sleep(60)
"""


def test_reads_writes_and_atomics(endpoint, partner):
    _, peer = partner(OWNER)
    key, constant = endpoint.recv_pickled(peer)
    into = np.zeros(99_999, np.int64)
    endpoint.read(into, peer, key, 8)
    assert np.array_equal(into, np.arange(1, 100_000))
    endpoint.iread(into[:1], peer, constant).wait()
    assert into[:1].tobytes() == b"constant"
    assert endpoint.fetch_add(-5, peer, key) == 0
    assert endpoint.ifetch_add(1, peer, key).wait() == -5
    assert endpoint.compare_swap(1, 10, peer, key, 8) == 1
    assert endpoint.icompare_swap(1, 20, peer, key, 8).wait() == 10
    for call in [
        lambda: endpoint.write(b"x", peer, constant),
        lambda: endpoint.read(into, peer, key, 16),
    ]:
        with pytest.raises(tagwire.AccessError):
            call()
    endpoint.iwrite(np.int64(7), peer, key, 16).wait()
    endpoint.write(np.int64(8), peer, key, 24, notice=42)
    assert endpoint.recv_pickled(peer) == (True, [-4, 10, 7, 8])
    with pytest.raises(tagwire.AccessError):
        endpoint.read(into, peer, key)


def test_lists_of_ranges(endpoint, partner):
    _, peer = partner(OWNER)
    key, _ = endpoint.recv_pickled(peer)
    picked = np.random.default_rng(1).permutation(100_000)[:50_000]
    ranges = tagwire.Ranges(8 * np.stack([np.arange(50_000), picked, np.ones(50_000, int)], 1))
    assert ranges.nbytes == 400_000
    for read in [endpoint.read, lambda *it, ranges: endpoint.iread(*it, ranges=ranges).wait()]:
        into = np.zeros(50_000, np.int64)
        read(into, peer, key, ranges=ranges)
        assert np.array_equal(into, picked)
    swap = tagwire.Ranges([(0, 8, 8), (8, 0, 8)])
    with pytest.raises(tagwire.InvalidInputError):
        endpoint.write(bytes(8), peer, key, ranges=swap)
    endpoint.iwrite(np.array([5, 6]), peer, key, ranges=swap).wait()
    endpoint.write(np.array([7, 8]), peer, key, 16, ranges=swap, notice=42)
    assert endpoint.recv_pickled(peer) == (True, [6, 5, 8, 7])


def test_a_region_holds_its_memory_until_it_is_collected(endpoint, own):
    memory = bytearray(8)
    region = endpoint.register(memory, writable=True)
    key = region.key
    assert str(key.bits) not in repr(key)
    with pytest.raises(BufferError):
        memory.clear()
    del region
    memory.clear()
    with pytest.raises(tagwire.AccessError):
        endpoint.write(b"x", own, key)
    with pytest.raises(tagwire.InvalidInputError, match="read-only"):
        endpoint.register(b"constant", writable=True)


def test_a_window_is_reached_while_its_owner_is_stopped(endpoint, partner, transport):
    process, peer = partner("""
        window = endpoint.allocate_window(4096, writable=True)
        window.memory[:2] = b"hi"
        endpoint.send_pickled(window.key, peer)
        endpoint.recv_bytes()
        print(window.memory.cast("q")[1:3].tolist())
        window.close()
        endpoint.send(b"", peer)
        endpoint.recv_bytes()
    """)
    window = endpoint.attach_window(peer, endpoint.recv_pickled(peer))
    assert (window.nbytes, window.path) == (4096, {"shm": "mapped", "tcp": "served"}[transport])
    if transport == "shm":
        process.send_signal(signal.SIGSTOP)
        os.waitpid(process.pid, os.WUNTRACED)
    endpoint.read(into := bytearray(2), peer, window.key)
    endpoint.iwrite(np.int64(7), peer, window.key, 8).wait()
    assert (into, endpoint.fetch_add(9, peer, window.key, 16)) == (b"hi", 0)
    process.send_signal(signal.SIGCONT)
    endpoint.send(b"", peer)
    assert process.line() == "[7, 9]"
    endpoint.recv_bytes(peer)
    with pytest.raises(tagwire.AccessError):
        endpoint.read(into, peer, window.key)


def test_a_view_outlives_its_window_and_endpoint():
    with tagwire.Endpoint() as endpoint, endpoint.allocate_window(1 << 20) as window:
        view = np.frombuffer(window.memory, np.uint8)
        with pytest.raises(tagwire.InvalidInputError, match="window key"):
            endpoint.attach_window(endpoint.insert(endpoint.address), tagwire.WindowKey(b"short"))
    del endpoint, window
    view += 1
    assert view.all()

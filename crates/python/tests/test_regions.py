"""One-sided access to a peer that is in no call."""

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

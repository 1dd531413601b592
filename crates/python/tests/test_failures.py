"""Dead peers, Ctrl-C, `fork` and exit."""

import asyncio
import os
import signal
import time

import numpy as np
import pytest

import tagwire


def test_a_dead_peer_fails_every_style_of_call(endpoint, partner):
    process, peer = partner("time.sleep(60)")
    requests = [endpoint.irecv_bytes(peer) for _ in range(2)]
    sending = endpoint.isend(np.zeros(1 << 20), peer)
    process.kill()

    async def awaiting():
        await requests[1]

    for call in [
        lambda: endpoint.recv_bytes(peer),
        requests[0].wait,
        lambda: asyncio.run(awaiting()),
        sending.wait,
        lambda: endpoint.send(b"", peer),
    ]:
        with pytest.raises(tagwire.PeerFailedError, match=r"peer \d") as caught:
            call()
        assert caught.value.peer == peer
    assert endpoint.wait_lost().peer == peer
    with pytest.raises(tagwire.TimedOutError):
        endpoint.wait_lost(timeout=0)


@pytest.mark.parametrize(
    ("ending", "kind"),
    [
        ("pass", tagwire.PeerClosedError),
        ("del endpoint; time.sleep(60)", tagwire.PeerClosedError),
        ("endpoint.disconnect(peer); time.sleep(60)", tagwire.PeerFailedError),
        ("with endpoint: raise KeyError", tagwire.PeerFailedError),
    ],
)
def test_a_peer_sees_how_an_endpoint_ended(endpoint, partner, ending, kind):
    _, peer = partner(f"endpoint.recv_bytes()\n{ending}")
    endpoint.send(b"", peer)
    with pytest.raises(kind):
        endpoint.recv_bytes(peer)


@pytest.mark.parametrize("mode", ["sleep", "poll"])
def test_ctrl_c_interrupts_every_wait(spawn, mode):
    calls = [
        "endpoint.recv(buffer, tag=0)",
        "endpoint.recv_pickled(tag=0)",
        "endpoint.probe(tag=0)",
        "endpoint.send(buffer, own, 1, synchronous=True)",
        "endpoint.send_pickled(bytes(2 << 20), own, 1)",
        "endpoint.irecv_bytes(tag=2).wait()",
        "endpoint.wait_lost()",
        "asyncio.run(receive())",
    ]
    script = f"""
        import asyncio
        signal.signal(signal.SIGINT, signal.default_int_handler)
        endpoint, buffer = tagwire.Endpoint(), bytearray(1)
        own = endpoint.connect(endpoint.address)
        async def receive():
            await endpoint.irecv(buffer, tag=0)
        for call in [{", ".join(f"lambda: {call}" for call in calls)}]:
            try:
                print("waiting")
                call()
            except KeyboardInterrupt:
                buffer.append(0)
        endpoint.send(b"still works", own)
        print(endpoint.recv_bytes(tag=0))
    """
    process = spawn(script, TAGWIRE_WAIT=mode)
    for _ in calls:
        assert process.line() == "waiting"
        time.sleep(0.05)
        process.send_signal(signal.SIGINT)
    assert process.output() == "b'still works'\n"


def test_ctrl_c_interrupts_joining(spawn):
    script = """
        if os.environ["PMI_RANK"] == "0":
            signal.signal(signal.SIGALRM, signal.default_int_handler)
            signal.setitimer(signal.ITIMER_REAL, 0.1)
            try:
                tagwire.Job()
            except KeyboardInterrupt:
                print("interrupted")
        time.sleep(60)
    """
    launcher = spawn(script, ranks=2)
    assert "interrupted" in launcher.line()
    launcher.terminate()
    launcher.wait()


def test_a_handler_that_returns_may_use_the_endpoint_and_the_wait_goes_on(endpoint, own):
    before = signal.signal(signal.SIGALRM, lambda *_: endpoint.send(b"from the handler", own))
    for receive in [endpoint.recv_bytes, lambda: endpoint.irecv_bytes().wait()]:
        signal.setitimer(signal.ITIMER_REAL, 0.02)
        assert receive() == b"from the handler"
    signal.signal(signal.SIGALRM, before)


def test_forked_children_harm_no_transfer(endpoint, partner):
    process, peer = partner("""
        import threading, warnings
        warnings.simplefilter("ignore")
        into, region = bytearray(4 << 20), endpoint.register(b"x")
        idle = endpoint.irecv_bytes(tag=5)
        idle.add_done_callback(id)
        group, window = tagwire.Group(endpoint, [endpoint.address]), endpoint.allocate_window(8)
        def echo():
            while endpoint.recv(into, tag=0).nbytes:
                endpoint.isend(into, peer).wait()
        thread = threading.Thread(target=echo)
        thread.start()
        for _ in range(10):
            if os.fork() == 0:
                for call in [idle.wait, idle.cancel, group.barrier, endpoint.recv_bytes]:
                    try:
                        call()
                        os._exit(1)
                    except tagwire.Error as error:
                        assert "fork" in str(error), error
                del idle, region, group, window
                with tagwire.Endpoint() as new:
                    new.send(b"own", new.insert(new.address))
                    assert new.recv_bytes() == b"own"
                sys.exit(0)
            assert os.wait()[1] == 0
        endpoint.send(b"", peer, 1)
        thread.join()
    """)
    forked = endpoint.irecv_bytes(peer, 1)
    data, back = np.zeros(4 << 20, np.uint8), np.zeros(4 << 20, np.uint8)
    while not forked.test():
        data += 1
        endpoint.send(data, peer)
        endpoint.recv(back, peer, 0)
        assert np.array_equal(data, back)
    endpoint.send(b"", peer)
    assert process.output() == ""


@pytest.mark.parametrize(("ending", "status"), [("pass", 0), ("sys.exit(3)", 3)])
def test_exit_in_mid_transfer_is_clean(endpoint, partner, ending, status):
    process, peer = partner(f"""
        import threading
        def forever(call):
            try:
                while True:
                    call()
            except tagwire.Error:
                while True:
                    endpoint.irecv(bytearray(8)).add_done_callback(id)
        receive = lambda: endpoint.recv(bytearray(8 << 20), tag=0)
        for call in [receive, lambda: endpoint.irecv_bytes(tag=7).wait()]:
            threading.Thread(target=forever, args=[call], daemon=True).start()
        for _ in range(20):
            endpoint.irecv(bytearray(8 << 20), tag=0).add_done_callback(id)
            endpoint.irecv(bytearray(8 << 20), tag=0)
        endpoint.recv_bytes(tag=1)
        endpoint.isend(bytearray(b"x" * (8 << 20)), peer)
        {ending}
    """)
    data = bytes(8 << 20)
    sends = [endpoint.isend(data, peer) for _ in range(60)]
    sends[2].wait()
    endpoint.send(b"", peer, 1)
    assert endpoint.recv_bytes(peer) == b"x" * (8 << 20)
    assert process.output(status) == ""
    for send in sends:
        tagwire.wait_any([send])


def test_a_stopped_peer_holds_up_no_timeout(endpoint, partner):
    process, peer = partner("os.kill(os.getpid(), signal.SIGSTOP)")
    os.waitpid(process.pid, os.WUNTRACED)
    with pytest.raises(tagwire.TimedOutError):
        endpoint.send(np.zeros(1 << 20), peer, timeout=0.05)

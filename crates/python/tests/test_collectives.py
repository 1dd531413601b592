"""Jobs and groups. Each script asserts on every rank."""

import threading

import numpy as np
import pytest

import tagwire

JOB = """
        import asyncio, numpy as np, pytest
        job = tagwire.Job()
        me, size = job.rank, job.size
"""

MODEL = """
        def blocking(name, *arguments, **options):
            getattr(job, name)(*arguments, **options)

        def started(name, *arguments, **options):
            getattr(job, "i" + name)(*arguments, **options).wait()

        def check(run, dtype, n):
            every = np.random.default_rng(n).integers(3, size=(size, size * n)).astype(dtype)
            own, total = every[me], every.sum(0, dtype=dtype)
            own.flags.writeable = False
            blocks, root = every.reshape(size, size, n), size - 1
            sums = np.cumsum(every, 0, dtype=dtype)
            for name, data, expected, options in [
                ("allreduce", own, total, {}),
                ("reduce", own, total if me == root else None, {"root": root}),
                ("gather", own, every if me == root else None, {"root": root}),
                ("scatter", own if me == root else None, blocks[root, me], {"root": root}),
                ("allgather", own, every, {}),
                ("alltoall", own, blocks[:, me], {}),
                ("reduce_scatter", own, total.reshape(size, n)[me], {}),
                ("scan", own, sums[me], {}),
                ("exscan", own, sums[me - 1] if me else 0 * own, {}),
            ]:
                out = None if expected is None else np.zeros(expected.shape, dtype)
                run(name, data, out, **options)
                assert out is None or np.array_equal(out, expected), (name, dtype, n)
            data = own if me == root else own.copy()
            run("broadcast", data, root)
            assert np.array_equal(data, every[root])
            data = own.copy()
            run("allreduce", data)
            assert np.array_equal(data, total)
            run("barrier")

        for run in [blocking, started]:
            for dtype in "? i1 u1 i2 u2 i4 u4 i8 u8 f2 f4 f8 c8 c16".split():
                check(run, dtype, 5)
            check(run, "f4", 0)
            check(run, "f4", 100_001)
        job.finish()
"""


@pytest.mark.parametrize(("ranks", "transport"), [(None, "shm"), (3, "shm"), (2, "tcp")])
def test_every_collective_agrees_with_numpy(spawn, ranks, transport):
    assert spawn(JOB + MODEL, ranks=ranks, TAGWIRE_TRANSPORTS=transport).output() == ""


def test_reductions_counts_objects_and_subgroups(spawn):
    script = """
        every = np.array([[3, 12], [6, 10], [9, 14]])
        for op, model in [
            ("prod", np.multiply), ("MIN", np.minimum), ("max", np.maximum),
            ("and", np.bitwise_and), ("or", np.bitwise_or), ("xor", np.bitwise_xor),
        ]:
            job.allreduce(data := every[me].copy(), op=op)
            assert list(data) == list(model.reduce(every)), op
        job.allreduce(data := every[me] * 1j, op="avg")
        assert list(data) == [6j, 12j]

        for dtype in ["i4", "c8", "M8[s]", "i1,f8"]:
            def of(numbers):
                return np.array(list(numbers)).astype(dtype)
            job.allgather(of([me] * me), out := of([9] * 3), counts=[0, 1, 2])
            assert np.array_equal(out, of([1, 2, 2])), dtype
        out = np.zeros(3 * me, int)
        job.alltoall(np.full(3, me), out, counts=[0, 1, 2], out_counts=[me] * 3)
        assert list(out) == sorted([0, 1, 2] * me)

        assert job.broadcast_pickled({"from": me}, root=1) == {"from": 1}
        gathered = job.allgather_pickled(np.full(1000 * me + 1, me))
        assert [int(it.sum()) for it in gathered] == [0, 1001, 4002]

        job.send(b"", (me + 1) % 3, 4)
        assert job.recv(bytearray()).source == (me - 1) % 3
        with pytest.raises(ValueError, match="no rank -1"):
            job.send(b"", -1)

        half = job.group.split(me % 2, key=-me)
        assert (half.rank, half.size) == [(1, 2), (0, 1), (0, 2)][me]
        one, other = np.array([me]), np.array([me])
        async def both():
            await asyncio.gather(half.duplicate().iallreduce(one), job.iallreduce(other))
        asyncio.run(both())
        assert (one[0], other[0]) == ([2, 1, 2][me], 3)

        with job:
            job.iallreduce(np.ones(1 << 20))  # Dropped, and the others still get its part.
    """
    assert spawn(JOB + script, ranks=3).output() == ""


@pytest.fixture
def group(endpoint):
    return tagwire.Group(endpoint, [endpoint.address])


def test_wrong_arguments_leave_the_group_whole(group):
    data = np.zeros(4)
    for call, text in [
        (lambda: group.allreduce(data, op="median"), "use one of sum, prod"),
        (lambda: group.allreduce(data, np.zeros(4, int)), "different types"),
        (lambda: group.allreduce(data[:3], data[1:]), "overlap"),
        (lambda: group.allreduce(data, np.zeros(3)), "3 elements"),
        (lambda: group.allreduce(b"frozen"), "read-only"),
        (lambda: group.allreduce(None), "needs a buffer"),
        (lambda: group.allreduce(data.astype(">f8")), "byte order"),
        (lambda: group.allreduce(data * 1j, op="max"), "complex"),
        (lambda: group.allreduce(data, op="xor"), "not defined"),
        (lambda: group.ibroadcast(data, 1).wait(), "no rank 1"),
        (lambda: group.allgather(data, counts=[2**63]), "count"),
    ]:
        with pytest.raises(tagwire.InvalidInputError, match=text):
            call()
    group.barrier()


@pytest.fixture
def trio(spawn, endpoint):
    """A group of two scripts and, as the last rank, this process."""

    def trio(script):
        join = """
            endpoint = tagwire.Endpoint()
            print(endpoint.address)
            group = tagwire.Group(endpoint, endpoint.recv_pickled())
            print("formed")
        """
        processes = [spawn(join + script) for _ in range(2)]
        addresses = [*(process.line() for process in processes), endpoint.address]
        for address in addresses[1::-1]:  # So that peers' numbers are not their ranks.
            endpoint.send_pickled(addresses, endpoint.insert(address))
        group = tagwire.Group(endpoint, addresses, timeout=60)
        assert [process.line() for process in processes] == ["formed"] * 2
        return processes, group

    return trio


def test_survivors_learn_the_dead_rank_shrink_and_take_in_another(trio):
    processes, group = trio("""
            if group.rank == 0:
                time.sleep(60)
            try:
                group.barrier()
            except tagwire.PeerFailedError as error:
                print(error.rank, group.agree().failed)
            group.shrink().split(0).admit().allgather_pickled("old")
    """)
    request, failed = group.ibarrier(), threading.Event()
    request.add_done_callback(lambda _: failed.set())
    processes[0].kill()
    assert failed.wait(60)
    with pytest.raises(tagwire.PeerFailedError, match="rank 0") as caught:
        request.wait()
    assert (caught.value.rank, caught.value.peer) == (0, group.peers[0])
    assert group.agree().failed == [0]
    with tagwire.Endpoint() as newcomer:
        enter = threading.Thread(target=lambda: tagwire.Group.enter(newcomer).allgather_pickled(7))
        enter.start()
        # The split makes this rank 0, whose list counts.
        grown = group.shrink().split(0, -1).admit([newcomer.address])
        assert grown.allgather_pickled("own") == ["own", "old", 7]
        enter.join()
    assert processes[1].output() == "0 [0]\n"


@pytest.mark.parametrize(
    ("fail", "kind"),
    [
        (lambda group: group.abort() or group.barrier(), tagwire.AbortedError),
        (lambda group: group.allreduce(np.zeros(1)), tagwire.InvalidInputError),
    ],
)
def test_an_abort_or_a_mismatch_fails_every_rank(trio, fail, kind):
    processes, group = trio("""
            try:
                group.allreduce(bytearray(8))
            except tagwire.Error as error:
                print(type(error).__name__)
            group.agree()
    """)
    with pytest.raises(kind):
        fail(group)
    group.agree()
    assert [process.output() for process in processes] == [f"{kind.__name__}\n"] * 2


def test_a_timeout_or_ctrl_c_ends_a_collective_and_frees_its_memory(trio):
    processes, group = trio("""
            signal.signal(signal.SIGALRM, signal.default_int_handler)
            data, second = bytearray(8), group.duplicate()
            try:
                group.iallreduce(data, timeout=0.05).wait()
            except tagwire.TimedOutError:
                data.append(0)
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.05)
                second.allreduce(data)
            except KeyboardInterrupt:
                data.append(0)
            except tagwire.AbortedError:
                signal.setitimer(signal.ITIMER_REAL, 0)
                data.append(0)
            print(len(data))
            group.agree()
    """)
    second = group.duplicate()
    assert [process.line() for process in processes] == ["10", "10"]
    with pytest.raises(tagwire.Error):
        second.barrier()
    group.agree()

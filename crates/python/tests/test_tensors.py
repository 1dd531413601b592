"""PyTorch's tensors as buffers."""

import pytest
import torch

import tagwire

DTYPES = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64 complex64"


@pytest.mark.parametrize("name", [*DTYPES.split(), "float8_e4m3fn"])
def test_tensors_move_in_place(endpoint, own, name):
    data = torch.arange(6).reshape(2, 3).to(getattr(torch, name))
    into = torch.zeros(3, 3, dtype=data.dtype)
    endpoint.send(data, own)
    assert endpoint.recv(into[1:]).nbytes == data.nbytes
    assert into[1:].tolist() == data.tolist()


def test_a_parameter_and_a_scalar_will_do(endpoint, own):
    weight = torch.nn.Parameter(torch.zeros(1))
    endpoint.send(torch.tensor(1.5), own)
    endpoint.recv(weight)
    assert weight.item() == 1.5


def test_tensors_are_reduced_in_their_own_type(spawn):
    script = f"""
        import torch
        with tagwire.Job() as job:
            for name in "{DTYPES}".split():
                parts = torch.tensor([[0, 1, 0, 20], [0, 1, 3, 30]]).to(getattr(torch, name))
                total = parts[job.rank].clone()
                job.allreduce(total)
                assert torch.equal(total, parts[0] + parts[1]), name
    """
    assert spawn(script, ranks=2).output() == ""


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_lent_tensor_keeps_its_memory(endpoint, own, dtype):
    tensor = torch.zeros(1 << 20, dtype=dtype)
    view, request = tensor[:], endpoint.irecv(tensor)
    for free in [lambda: tensor.resize_(1 << 22), lambda: view.untyped_storage().resize_(0)]:
        with pytest.raises(RuntimeError, match="not resizable"):
            free()
    tensor.set_(torch.zeros(1, dtype=dtype))
    endpoint.send(torch.ones_like(view), own)
    request.wait()
    assert view.all()


@pytest.mark.parametrize(
    ("tensor", "text"),
    [
        (torch.zeros(2, 3).T, "contiguous"),
        (torch.zeros(3).to_sparse(), "dense"),
        (torch.zeros(3, device="meta"), "on meta"),
        (torch.zeros(3, dtype=torch.complex64).conj(), "conjugate"),
    ],
)
def test_unfit_tensors_are_refused(endpoint, own, tensor, text):
    with pytest.raises(tagwire.InvalidInputError, match=text):
        endpoint.send(tensor, own)

"""What a CUDA graph asks of the torch calls in a step, as far as a CPU can show it."""

from unittest import mock

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

triton = pytest.importorskip("triton")

from antiphon_kernels.transducer.gpu.network import DeviceNetwork  # noqa: E402
from antiphon_kernels.transducer.gpu.search import SearchShape, SearchSteps  # noqa: E402
from tests.kernels.transducer.cases import TDT, random_case  # noqa: E402

# Operations that would wait for the device, or copy from the host, inside a capture.
_WAITS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        self.seen.append((operation, arguments, torch.backends.cuda.matmul.fp32_precision))
        return operation(*arguments, **(options or {}))


@pytest.mark.parametrize("slots", [1, 4])
def test_a_step_reads_no_value_on_the_host_and_copies_none_from_it(slots):
    models, network = random_case(0, "word", TDT, [1])[:2]
    steps = SearchSteps(models, network, SearchShape(2, 128, slots, 4, 2), torch.device("cpu"))
    with mock.patch.object(triton.JITFunction, "run") as launch, Operations() as operations:
        steps.set_up()
        steps.step()
    assert launch.call_count == (1 if slots == 1 else 2)
    for operation, arguments, _ in operations.seen:
        if operation == torch.ops.aten.index.Tensor:  # only a mask would decide its shape
            assert all(index.dtype == torch.int64 for index in arguments[1])
        else:
            assert not _WAITS & set(operation.tags), operation
            assert operation != torch.ops.aten.lift_fresh.default


def test_the_network_multiplies_in_fp32_whatever_the_caller_has_chosen(tf32):
    case = random_case(0, None, TDT, [1])
    network = DeviceNetwork(case.network, torch.device("cpu"))
    state, slot = network.new_state(1), torch.tensor([0])
    with torch.autocast("cpu"), Operations() as operations:
        network.advance(state, slot, slot == 0, slot)
        network.joint(torch.tensor(case.frames), state)
    products = [each for each in operations.seen if "mm" in each[0].__name__]
    assert len(products) >= 4
    for _, arguments, precision in products:
        assert (arguments[-1].dtype, precision) == (torch.float32, "ieee")
    assert torch.backends.cuda.matmul.fp32_precision == "tf32"

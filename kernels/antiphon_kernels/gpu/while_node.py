"""A CUDA graph that repeats a captured step while a flag on the device is set.

PyTorch has no interface to conditional while nodes, so this one is put together with the driver's
(CUDA 12.3 or later), out of two graphs that PyTorch captured.
"""

import ctypes
import weakref
from functools import cache
from typing import Any

import torch
from cuda.bindings import driver

# Copies a flag to the node's condition. As PTX it needs no compiler that must match the driver.
SET_CONDITION_PTX = b"""
.version 8.3
.target sm_52
.address_size 64

.extern .func cudaGraphSetConditional(.param .b64 handle, .param .b32 value);

.visible .entry set_condition(.param .u64 condition, .param .u64 flag)
{
    .reg .b32 %value;
    .reg .b64 %handle, %address;
    ld.param.u64 %handle, [condition];
    ld.param.u64 %address, [flag];
    ld.u8 %value, [%address];
    {
        .param .b64 handle;
        .param .b32 value;
        st.param.b64 [handle], %handle;
        st.param.b32 [value], %value;
        call.uni cudaGraphSetConditional, (handle, value);
    }
    ret;
}
"""


class WhileGraph:
    """`setup`, then `step` at least once, and again for as long as it leaves `more` true.

    Both graphs must have been captured with `keep_graph=True` on the current device.
    """

    def __init__(
        self, setup: torch.cuda.CUDAGraph, step: torch.cuda.CUDAGraph, more: torch.Tensor
    ) -> None:
        self._owners = (setup, step, more)  # of the memory that the nodes address
        graph = _checked(driver.cuGraphCreate(0))
        try:
            before = _checked(driver.cuGraphAddChildGraphNode(graph, [], 0, setup.raw_cuda_graph()))
            condition, body = _add_while_node(graph, before)
            work = _checked(driver.cuGraphAddChildGraphNode(body, [], 0, step.raw_cuda_graph()))
            _add_condition_node(body, work, condition, more)
            self._executable = _checked(driver.cuGraphInstantiate(graph, 0))
        finally:
            driver.cuGraphDestroy(graph)
        weakref.finalize(self, driver.cuGraphExecDestroy, self._executable).atexit = False

    def replay(self) -> None:
        _checked(driver.cuGraphLaunch(self._executable, torch.cuda.current_stream().cuda_stream))


def _add_while_node(graph: Any, before: Any) -> tuple[Any, Any]:
    """Add a loop whose condition starts each launch as true. Returns the condition and the body."""
    context = _checked(driver.cuCtxGetCurrent())
    condition = _checked(
        driver.cuGraphConditionalHandleCreate(
            graph, context, 1, driver.CU_GRAPH_COND_ASSIGN_DEFAULT
        )
    )
    node = driver.CUgraphNodeParams()
    node.type = driver.CUgraphNodeType.CU_GRAPH_NODE_TYPE_CONDITIONAL
    node.conditional.handle = condition
    node.conditional.type = driver.CUgraphConditionalNodeType.CU_GRAPH_COND_TYPE_WHILE
    node.conditional.size = 1
    node.conditional.ctx = context
    edge_data = (None,) if driver.CUDA_VERSION >= 13000 else ()
    _checked(driver.cuGraphAddNode(graph, [before], *edge_data, 1, node))
    return condition, driver.CUgraph(int(node.conditional.phGraph_out[0]))


def _add_condition_node(body: Any, before: Any, condition: Any, more: torch.Tensor) -> None:
    node = driver.CUDA_KERNEL_NODE_PARAMS()
    node.func = _set_condition(more.device)
    node.gridDimX = node.gridDimY = node.gridDimZ = 1
    node.blockDimX = node.blockDimY = node.blockDimZ = 1
    node.kernelParams = ((int(condition), more.data_ptr()), (ctypes.c_uint64, ctypes.c_void_p))
    _checked(driver.cuGraphAddKernelNode(body, [before], 1, node))


@cache
def _set_condition(device: torch.device) -> Any:
    with torch.cuda.device(device):
        module = _checked(driver.cuModuleLoadData(SET_CONDITION_PTX + b"\0"))
        return _checked(driver.cuModuleGetFunction(module, b"set_condition"))


def _checked(returned: tuple[Any, ...]) -> Any:
    """The value that a driver call returns after its status, if it has one."""
    status, *values = returned
    if status != driver.CUresult.CUDA_SUCCESS:
        raise RuntimeError(f"the CUDA driver answered {status.name}")
    return values[0] if values else None

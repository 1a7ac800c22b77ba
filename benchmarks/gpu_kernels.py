"""Each Triton kernel against stock torch, at the sizes of `transformer-base` in bf16.

Only the card's own time counts, so torch loses nothing for the indices that it needs from the host.
"""

import numpy as np
import torch
from torch.nn import functional
from torch.profiler import ProfilerActivity, profile

from nmtkit.kernels.gpu.check import HEADS, RATE, WIDTH, Operations
from nmtkit.kernels.gpu.layers import GpuTrainingKernels
from nmtkit.kernels.trainable import AutogradKernels

REPEATS = 5
SETTINGS = {
    "norm": (),
    "dropout": (),
    "attention": (False,),
    "cached_attention": (False,),
    "top_k": (),
    "loss": (0.0,),
}


def microseconds(work, device):
    work()
    with profile(
        activities=[ProfilerActivity.CPU if device == "cpu" else ProfilerActivity.CUDA]
    ) as run:
        for _ in range(REPEATS):
            work()
        if device != "cpu":
            torch.cuda.synchronize()
    times = [
        each.self_device_time_total or each.self_cpu_time_total * (device == "cpu")
        for each in run.key_averages()
    ]
    return sum(times) / REPEATS


def stock_operations(lengths, size, device):
    """torch's own fused operations, where it has any that the reference cannot use."""
    from torch.nn.attention.varlen import varlen_attn

    def normal(*shape):
        return torch.randn(shape, dtype=torch.bfloat16, device=device, requires_grad=True)

    count, longest = sum(lengths), max(lengths)
    x, table, packed = normal(count, WIDTH), normal(size, WIDTH), normal(count, 3, HEADS, 64)
    labels, pull = torch.randint(size, (count,), device=device), x.detach()
    offsets = torch.tensor(np.cumsum([0, *lengths]), dtype=torch.int32, device=device)

    def attention():
        y = varlen_attn(*packed.unbind(1), offsets, offsets, longest, longest, window_size=(-1, 0))
        torch.autograd.grad(y, packed, pull.view_as(y))

    def loss():
        total = functional.cross_entropy(x @ table.T, labels, label_smoothing=0.1)
        torch.autograd.grad(total, (x, table))

    return {"attention": attention, "loss": loss}


def dropout_of(kernels, count, device):
    """Without the sums by which `Operations.dropout` judges a mask."""
    x = torch.randn(count, WIDTH, dtype=torch.bfloat16, device=device, requires_grad=True)
    residual = torch.randn(count, WIDTH, device=device)
    drop = kernels or (lambda x, residual: residual + functional.dropout(x, RATE))
    return lambda: torch.autograd.grad(drop(x, residual), x, residual)


def race(lengths, size, device):
    """Each kernel's name, its microseconds, and those of torch at its best."""
    precision = "fp32" if device == "cpu" else "bf16"
    tuned, plain = (
        Operations(kind, device, precision, lengths, size)
        for kind in (GpuTrainingKernels, AutogradKernels)
    )
    stock = {} if device == "cpu" else stock_operations(lengths, size, device)
    for name, settings in SETTINGS.items():
        ours, *theirs = (getattr(each, name)(*settings) for each in (tuned, plain))
        if name == "dropout":
            drops = tuned.kernels.drop, None
            ours, *theirs = (dropout_of(drop, sum(lengths), device) for drop in drops)
        theirs += [stock[name]] if name in stock else []
        yield name, microseconds(ours, device), min(microseconds(each, device) for each in theirs)

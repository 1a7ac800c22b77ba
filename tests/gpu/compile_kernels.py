"""Compile the Triton kernels for a GPU that need not be there, as real calls specialize them.

Usage: python compile_kernels.py CAPABILITY PRECISION HEAD_WIDTH POSITIONS, such as
90 bf16 64 relative. Prints each kernel's name and its bytes of shared memory.
"""

import sys
import warnings
from types import SimpleNamespace

import numpy as np
import torch
import triton
from triton.backends.compiler import GPUTarget

from nmtkit.config.models import TransformerConfig
from nmtkit.config.training import RecipeConfig
from nmtkit.kernels import backends, fallback
from nmtkit.kernels.gpu.layers import GpuKernels
from nmtkit.kernels.interface import Choices, Lookup, Packed
from nmtkit.models.stepping import build_model, stepping
from nmtkit.models.weights import Weights
from nmtkit.train.learner import Learner


def compile_only(kernel, grid):
    def run(*arguments, **constants):
        compiled = kernel.run(*arguments, grid=grid, warmup=True, **constants)
        assert compiled.asm["cubin"]
        print(compiled.name, compiled.metadata.shared)

    return run


warnings.filterwarnings("error", module="triton")  # Every user of a GPU would see it.
capability, precision, head_width, positions = sys.argv[1:]
triton.runtime.driver.set_active(
    SimpleNamespace(
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", int(capability), 32),
    )
)
triton.JITFunction.__getitem__, backends.runs_triton = compile_only, lambda *_: True

config = TransformerConfig(
    **dict.fromkeys(("source_vocab_size", "target_vocab_size"), 8000),
    **dict.fromkeys(("encoder_layers", "decoder_layers"), 1),
    **dict.fromkeys(("width", "feed_forward_width"), 512),
    heads=8,
    head_width=int(head_width),
    positions=positions,
)
learner, sentence = Learner(config, {}, RecipeConfig(precision=precision)), Packed.of([[1, 2]])
learner.accumulate(sentence, sentence, sentence.ids, seed=1, epochs=100)

kernels = GpuKernels("cpu", {"bf16": torch.bfloat16}.get(precision, torch.float32))
steps = stepping(build_model(config, Weights(learner.weights()), kernels), 4)
ones = torch.ones(2, 2, dtype=torch.int64)
states = steps.step(ones[0], *[Lookup(ones, ones[0], ones[0])] * 2)
classes = np.zeros(config.target_vocab_size, np.int32)
steps.head.top_k(states, 5, Choices(classes, np.ones((2, 261), bool), ones, ones, None))
assert not fallback.failures

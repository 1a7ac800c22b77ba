"""GPUs on which the Triton kernels do not run."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from nmtkit.errors import NmtkitError
from nmtkit.kernels import backends as selection
from nmtkit.kernels.interface import AttentionSpec
from nmtkit.kernels.reference import TorchKernels


@pytest.mark.parametrize(
    ("capability", "built_for", "usable"),
    [
        ((7, 0), "sm_75 sm_90a sm_120 compute_120", False),
        ((7, 5), "sm_100 sm_75", True),
        ((8, 9), "sm_80 sm_120", True),
        ((9, 4), "gfx942", True),
    ],
)
def test_a_card_too_old_for_torch_is_passed_over(monkeypatch, capability, built_for, usable):
    monkeypatch.setattr(selection, "_has_cuda_driver", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_arch_list", built_for.split)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    assert selection.resolve_device("auto") == ("cuda" if usable else "cpu")
    if usable:
        assert selection.resolve_device("cuda:0") == "cuda:0"
    else:
        with pytest.raises(NmtkitError, match="so old a GPU"):
            selection.resolve_device("cuda:0")


def test_plain_attention_keeps_clear_of_cudnn(monkeypatch):
    attend, enabled = functional.scaled_dot_product_attention, []

    def watched(*arguments, **options):
        enabled.append(torch.backends.cuda.cudnn_sdp_enabled())
        return attend(*arguments, **options)

    monkeypatch.setattr(functional, "scaled_dot_product_attention", watched)
    queries, keys_values = torch.empty(3, 24, device="meta").split([8, 16], 1)
    offsets = np.int32([0, 3])
    TorchKernels("meta").attention(AttentionSpec(1, 1.0))(queries, keys_values, offsets, offsets)
    assert enabled == [False] and torch.backends.cuda.cudnn_sdp_enabled()

"""GPUs on which some or all of the tuned path does not work."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn import functional

from nmtkit import Translator
from nmtkit.config.training import RecipeConfig
from nmtkit.errors import NmtkitError
from nmtkit.kernels import backends, fallback
from nmtkit.kernels.backends import runs_triton
from nmtkit.kernels.cuda import Graphs
from nmtkit.kernels.interface import AttentionSpec, Packed
from nmtkit.kernels.reference import TorchKernels
from nmtkit.train.learner import Learner


@pytest.fixture
def pretend_card(monkeypatch):
    def pretend(capability=(9, 0), built_for="sm_90", count=1):
        monkeypatch.setattr(backends, "has_cuda_driver", lambda: True)
        monkeypatch.setattr(backends, "card_count", lambda: count)
        monkeypatch.setattr(torch.cuda, "get_arch_list", built_for.split)
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)

    return pretend


@pytest.mark.parametrize(
    ("capability", "built_for", "age"),
    [
        ((7, 0), "sm_75 sm_90a sm_120 compute_120", "old"),
        ((7, 5), "sm_100 sm_75", None),
        ((8, 9), "sm_80 sm_120", None),
        ((9, 0), "sm_90a", None),
        ((9, 4), "gfx942", None),
        ((12, 0), "sm_80 sm_90 compute_90", None),
        ((12, 0), "sm_80 sm_90 compute_90a", "new"),
        ((10, 3), "sm_90 sm_100a sm_120", "new"),
    ],
)
def test_a_card_that_torch_has_no_code_for_is_passed_over(pretend_card, capability, built_for, age):
    pretend_card(capability, built_for)
    assert backends.resolve_device("auto") == ("cpu" if age else "cuda")
    if age:
        with pytest.raises(NmtkitError, match=f"so {age} a GPU"):
            backends.resolve_device("cuda:0")
    else:
        assert backends.resolve_device("cuda:0") == "cuda:0"


@pytest.mark.parametrize(
    ("flag", "said"),
    [
        ("auto", "3 ranks on this machine, but torch finds 2 GPUs"),
        ("cuda:0", "--device cuda:0 would put all 3 ranks"),
    ],
)
def test_each_rank_needs_a_card_of_its_own(
    nmtkit, data_folder, pretend_card, monkeypatch, flag, said
):
    pretend_card(count=2)
    monkeypatch.setattr("nmtkit.distributed.card_count", backends.card_count)
    ranks = {"RANK": 0, "LOCAL_RANK": 0, "WORLD_SIZE": 3, "LOCAL_WORLD_SIZE": 3}
    for name, value in (ranks | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 0}).items():
        monkeypatch.setenv(name, str(value))
    assert said in nmtkit("train", data_folder, "--device", flag, fails=True).stderr


@pytest.fixture
def check(device, monkeypatch, tmp_path):
    """Runs the first-use check with these faults in its child process."""
    monkeypatch.setenv("NMTKIT_CACHE", str(tmp_path))
    monkeypatch.setattr(sys, "path", [*sys.path, tmp_path])  # Programs add `Path`s to it.
    if device == "cpu":
        monkeypatch.setattr(fallback, "installation", lambda _: {"driver": "1"})

    def run(*faults):
        script = Path(__file__).with_name("faulty_check.py")
        monkeypatch.setattr(fallback, "CHECK_COMMAND", (sys.executable, script, ",".join(faults)))
        return fallback.checked_failures(device, "fp32")

    return run


def test_the_check_finds_each_kind_of_failure_and_is_remembered(check):
    found = check("wrong norm", "uncompilable dropout", "crashing cached_attention")
    assert list(found) == ["norm", "dropout", "cached_attention"]
    assert "differ from torch's" in found["norm"] and "ptxas" in found["dropout"]
    assert "status -9" in found["cached_attention"]
    assert check("crashing start") == found


def test_a_new_driver_is_checked_again(check, monkeypatch):
    assert list(check("stale graphs")) == ["graphs"]
    monkeypatch.setattr(fallback, "installation", lambda _: {"driver": "2"})
    with pytest.raises(fallback.CheckError, match="status -9"):
        check("crashing start")


def test_a_check_that_hangs_or_lacks_memory_is_not_remembered(check, monkeypatch, tmp_path):
    with pytest.raises(fallback.CheckError, match="out of memory"):
        check("short of memory")
    monkeypatch.setattr(fallback, "CHECK_SECONDS", 0.1)
    with pytest.raises(fallback.CheckError, match="no answer"):
        check("hanging start")
    assert not list(tmp_path.rglob("*.json"))


@pytest.mark.parametrize("failed", [(), ("norm", "loss"), fallback.KERNELS])
def test_one_notice_names_what_failed(monkeypatch, caplog, failed):
    monkeypatch.setattr(backends, "triton_obstacle", lambda _: None)
    monkeypatch.setattr(fallback, "checked_failures", lambda *_: dict.fromkeys(failed, "broken"))
    monkeypatch.setattr(fallback, "failures", {})
    for precision in "bf16", "fp32":
        assert runs_triton.__wrapped__("cuda", precision) == (failed != fallback.KERNELS)
    assert len(caplog.messages) == bool(failed)
    assert all(
        f"{', '.join(failed)} does" in said and "info --device" in said for said in caplog.messages
    )


@pytest.fixture
def break_later(device, monkeypatch):
    """Makes a kernel or the capture of graphs fail, as if only the check's shapes had worked."""
    import triton

    def fail(*_, **__):
        raise triton.OutOfResources(300_000, 100_000, "shared memory")

    def fail_within(graphs, work, capture=Graphs._capture):
        return capture(graphs, lambda: fail(work()))

    def do(name):
        if name == "graphs":
            monkeypatch.setattr(Graphs, "_capture", fail_within)
        else:
            monkeypatch.setattr(f"nmtkit.kernels.gpu.{name}.run", fail)

    yield do
    assert len(fallback.failures) == 1
    fallback.failures.clear()


@pytest.mark.parametrize(
    "name",
    ["norm._norm_gradient", "attention._key_gradient", "vocabulary._differentiate", "graphs"],
)
def test_training_goes_on_past_a_later_failure(device, break_later, make_checkpoint, caplog, name):
    config = make_checkpoint(encoder_layers=1, decoder_layers=1, heads=1, width=32).config
    recipe, sentences = RecipeConfig(precision="fp32"), Packed.of([[4, 5, 6], [7, 8]])
    own = Learner(config, {}, recipe, device)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backends, "runs_triton", lambda *_: False)
        other = Learner(config, {}, recipe)
    break_later(name)
    for learner in [own, other] * 3:
        learner.accumulate(sentences, sentences, sentences.ids, 1)
    assert (own.gradient.cpu() - other.gradient).norm() < 1e-4 * other.gradient.norm()
    assert caplog.text.count("Plain torch takes its place") == 1


@pytest.mark.parametrize(
    "name", ["attention._forward", "ancestors._attend", "vocabulary._best_tokens", "graphs"]
)
def test_translation_goes_on_past_a_later_failure(device, break_later, make_checkpoint, name):
    model = make_checkpoint(encoder_layers=1, decoder_layers=1, heads=1)
    options = {"precision": "fp32", "threads": 1, "beam": 2, "max_len_a": 0, "max_len_b": 3}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backends, "runs_triton", lambda *_: False)
        wanted = Translator(model, device="cpu", **options).translate(["A dog runs."])
    break_later(name)
    assert Translator(model, device=device, **options).translate(["A dog runs."]) == wanted


def test_a_process_goes_on_past_a_capture_that_cuda_rejects(card):
    """In a child, since torch 2.11 may then be unable to record again."""
    program = f"""if True:
        import numpy, torch
        from nmtkit.kernels.cuda import Graphs
        graphs = Graphs(torch.empty(0, device={card!r}).device)
        for number in range(4):
            print(int(graphs.run(None, lambda x: x * x.item(), numpy.float32([number]))))
    """
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout.split() == ["0", "1", "4", "9"], done.stderr
    assert "for graphs does not work" in done.stderr and "previous error" not in done.stderr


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

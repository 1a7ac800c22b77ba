"""Other toolkits doing the work of `gpu.py`. Their input is tokenized before the clock starts."""

import time
from itertools import pairwise

import numpy as np
import torch

from nmtkit.config.models import MAX_POSITIONS
from nmtkit.data.batches import Batches, Position
from nmtkit.kernels.backends import fast_precision
from nmtkit.models.convert.architectures import their_names
from nmtkit.models.convert.ctranslate2 import export_ctranslate2

WARM_UP_UPDATES = 10
GENERATED_AT_ONCE = 512

# cuDNN's attention makes a plan for each new shape, which would hold transformers back.
torch.backends.cuda.enable_cudnn_sdp(False)


def transformers_settings(checkpoint, **particular):
    config, end = checkpoint.config, checkpoint.tokenizers.target.end_id
    sizes = {"attention_heads": config.heads, "ffn_dim": config.feed_forward_width}
    return {
        **{f"{side}_{name}": sizes[name] for side in ("encoder", "decoder") for name in sizes},
        "vocab_size": config.target_vocab_size,
        "d_model": config.width,
        "encoder_layers": config.encoder_layers,
        "decoder_layers": config.decoder_layers,
        "activation_function": config.activation,
        "scale_embedding": True,
        "max_position_embeddings": MAX_POSITIONS,
        "pad_token_id": checkpoint.tokenizers.target.unknown_id,
        "eos_token_id": end,
        "forced_eos_token_id": None,
        "decoder_start_token_id": checkpoint.start_id,
        **particular,
    }


def padded(sentences, filling, device):
    rows = np.full((len(sentences), max(map(len, sentences))), filling)
    for row, sentence in zip(rows, sentences, strict=True):
        row[: len(sentence)] = sentence
    return torch.from_numpy(rows).to(device)


def encoder_inputs(sources, device):
    ids = padded(sources, -1, device)
    return {"input_ids": ids.clamp(min=0), "attention_mask": (ids >= 0).long()}


def marian_training(checkpoint, data, batch_tokens, updates, dropout, device):
    from transformers import MarianConfig, MarianMTModel

    model = MarianMTModel(MarianConfig(**transformers_settings(checkpoint, dropout=dropout)))
    job = batch_tokens, WARM_UP_UPDATES, updates, 0.1, device
    return transformers_training(model, checkpoint, data, *job)


def transformers_training(
    model, checkpoint, data, batch_tokens, warm_up, updates, smoothing, device
):
    """Target tokens a second, and the seconds of warm-up, with fused AdamW.

    Batches hold sentences of like length. Autocast to bf16 is used where the device has it.
    """
    batches = Batches(data.corpora, batch_tokens, MAX_POSITIONS, 1)
    layout = checkpoint.input_format(checkpoint.direction(*data.corpora[0].languages))
    position, examples = Position(), []
    for _ in range(warm_up + updates):
        batch, position, _ = batches.take(position)
        sources, targets = ([side[n] for n in batch.indices] for side in batch[:2])
        inputs = padded([[layout.start_id, *each[:-1]] for each in targets], 0, device)
        given = encoder_inputs([[*layout.prompt, *each] for each in sources], device)
        given["decoder_input_ids"] = inputs
        examples.append((given, padded(targets, -100, device), sum(map(len, targets))))

    started, halved = time.perf_counter(), fast_precision(device) == "bf16"
    learned = [each for each in model.to(device).train().parameters() if each.requires_grad]
    optimizer = torch.optim.AdamW(learned, 1e-4, fused=True)

    def train(part):
        for given, labels, _ in part:
            with torch.autocast(labels.device.type, torch.bfloat16, enabled=halved):
                logits = model(**given, use_cache=False).logits.flatten(0, 1)
                loss = torch.nn.functional.cross_entropy(
                    logits, labels.ravel(), label_smoothing=smoothing
                )
            loss.backward()
            torch.nn.utils.clip_grad_norm_(learned, 1.0)
            optimizer.step()
            optimizer.zero_grad()
        learned[-1].sum().item()  # Waits for the device.
        return time.perf_counter()

    warm, ended = train(examples[:warm_up]), train(examples[warm_up:])
    return sum(tokens for *_, tokens in examples[warm_up:]) / (ended - warm), warm - started


def generator(checkpoint, beam, device):
    """A function from sources to translations, as ids. Pegasus is Marian with pre-norm."""
    from transformers import PegasusConfig, PegasusForConditionalGeneration

    model = PegasusForConditionalGeneration(PegasusConfig(**transformers_settings(checkpoint)))
    weights = {"model.shared.weight": torch.tensor(checkpoint.weights["encoder.embedding"])}
    for ours, theirs in their_names(checkpoint.config).items():
        weights |= zip(
            theirs, torch.tensor(checkpoint.weights[ours]).chunk(len(theirs)), strict=True
        )
    assert not model.load_state_dict(weights, strict=False).unexpected_keys
    model.to(device, torch.bfloat16).eval()
    end = checkpoint.tokenizers.target.end_id

    def translate(sources):
        order, found = sorted(range(len(sources)), key=lambda n: len(sources[n])), {}
        for start, stop in pairwise([*range(0, len(order), GENERATED_AT_ONCE), None]):
            given = encoder_inputs([sources[n] for n in order[start:stop]], device)
            limit = 2 * given["input_ids"].shape[1] + 10
            rows = model.generate(**given, num_beams=beam, early_stopping=True, max_length=limit)
            for n, (_, *row) in zip(order[start:stop], rows.tolist(), strict=True):
                found[n] = row[: [*row, end].index(end)]
        return [found[n] for n in range(len(sources))]

    return translate


def ctranslate2_translator(checkpoint, beam, device, folder):
    """As `generator`."""
    import ctranslate2

    export_ctranslate2(checkpoint, folder, None)
    kind, _, index = device.partition(":")
    precision = "float32" if kind == "cpu" else "float16"
    model = ctranslate2.Translator(
        str(folder), kind, device_index=int(index or 0), compute_type=precision
    )
    pieces = checkpoint.tokenizers.target.pieces()
    numbers = {piece: number for number, piece in enumerate(pieces)}

    def translate(sources):
        results = model.translate_batch(
            [[pieces[token] for token in source] for source in sources],
            beam_size=beam,
            max_batch_size=GENERATED_AT_ONCE,
        )
        return [[numbers[piece] for piece in result.hypotheses[0]] for result in results]

    return translate

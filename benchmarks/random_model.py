"""Write a transformers folder of a published model's shape, with random weights.

Text is cut by T5's SentencePiece model, and made-up pieces fill the rest of the vocabulary.
"""

import argparse
import json
import shutil
from itertools import batched
from pathlib import Path

import sentencepiece
import torch
import transformers
from huggingface_hub import hf_hub_download
from safetensors.torch import save_file


def sizes(vocabulary, layers, width, feed_forward, heads):
    stack = {"layers": layers, "ffn_dim": feed_forward, "attention_heads": heads}
    both = {f"{side}_{key}": stack[key] for side in ("encoder", "decoder") for key in stack}
    return both | {"vocab_size": vocabulary, "d_model": width, "scale_embedding": True}


SHAPES = {
    "OPUS-MT": transformers.MarianConfig(
        **sizes(58_101, 6, 512, 2048, 8),
        activation_function="swish",
        pad_token_id=1,
        decoder_start_token_id=1,
    ),
    "M2M100-418M": transformers.M2M100Config(**sizes(128_112, 12, 1024, 4096, 16)),
    "NLLB-3.3B": transformers.M2M100Config(**sizes(256_206, 24, 2048, 8192, 16)),
}


def write_weights(config, folder):
    """A shard at a time, so that the largest model can be made on a small machine."""
    with torch.device("meta"):
        parameters = transformers.AutoModelForSeq2SeqLM.from_config(config).named_parameters()
    torch.manual_seed(0)
    files = {}
    for number, shard in enumerate(batched(parameters, 200)):
        weights = {name: torch.empty(each.shape).uniform_(-0.03, 0.03) for name, each in shard}
        for name, values in weights.items():
            values += name.endswith("norm.weight")
            files[name] = f"model-{number}.safetensors"
        save_file(weights, folder / f"model-{number}.safetensors")
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()

    config, subwords = SHAPES[args.shape], hf_hub_download("google-t5/t5-small", "spiece.model")
    config.save_pretrained(args.folder)
    write_weights(config, args.folder)
    is_marian = config.model_type == "marian"
    for name in ["source.spm", "target.spm"] if is_marian else ["sentencepiece.bpe.model"]:
        shutil.copyfile(subwords, args.folder / name)
    processor = sentencepiece.SentencePieceProcessor(subwords)
    pieces = ["<s>", "<pad>", "</s>", "<unk>", *processor.id_to_piece([*range(3, len(processor))])]
    tags = 0 if is_marian else 108
    pieces += [f"▁word{number}" for number in range(config.vocab_size - tags - len(pieces))]
    (args.folder / "vocab.json").write_text(json.dumps({p: n for n, p in enumerate(pieces)}))
    (args.folder / "tokenizer_config.json").write_text('{"source_lang": "en", "target_lang": "de"}')


if __name__ == "__main__":
    main()

"""Small random models of each published kind, built and saved by transformers."""

import io
import json
from pathlib import Path
from typing import Any, NamedTuple

import pytest
import sentencepiece
import torch

SIZES = {"d_model": 64, "encoder_layers": 2, "decoder_layers": 2} | {
    f"{stack}_{name}": size
    for stack in ("encoder", "decoder")
    for name, size in {"attention_heads": 4, "ffn_dim": 128}.items()
}
T5_SIZES = {"d_model": 64, "d_kv": 32, "d_ff": 128, "num_heads": 4, "num_layers": 2}


class Published(NamedTuple):
    folder: Path
    model: Any
    tokenizer: Any
    prompt: str = ""  # What transformers' users put before a source to get German.
    tag: str = ""  # What they force the translation to start with.


class Workshop:
    def __init__(self, corpus, folder):
        import transformers

        self.corpus, self.folder, self.transformers = corpus, folder, transformers

    def subwords(self, name, languages, **options):
        """Learns a model as the publishers do, with NFKC and no bytes; returns its pieces."""
        written = io.BytesIO()
        texts = [
            (self.corpus / f"train.{each}").read_text().split("\n")[:400] for each in languages
        ]
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=(line for text in texts for line in text),
            model_writer=written,
            **{"vocab_size": 150, "hard_vocab_limit": False, "minloglevel": 2} | options,
        )
        (self.folder / name).write_bytes(written.getvalue())
        processor = sentencepiece.SentencePieceProcessor(model_proto=written.getvalue())
        return processor.id_to_piece(list(range(len(processor))))

    def numbered(self, name, pieces):
        ids = {piece: token for token, piece in enumerate(dict.fromkeys(pieces))}
        (self.folder / name).write_text(json.dumps(ids))
        return ids

    def save(self, config, tokenizer, **usage):
        """No bias is 0 and no gain is 1, so that every weight matters."""
        torch.manual_seed(0)
        model = self.transformers.AutoModelForSeq2SeqLM.from_config(config).eval()
        for name, values in model.state_dict().items():
            if values.ndim == 1 or name == "final_logits_bias":
                values += 0.1 * torch.randn_like(values)
        model.save_pretrained(self.folder)
        tokenizer.save_pretrained(self.folder)
        return Published(self.folder, model, tokenizer, **usage)

    def marian(self, tags=(), separate=False, languages=("en", "de"), activation="swish"):
        source = self.subwords("source.spm", ["en"])[3:]
        target = self.subwords("target.spm", ["de"])[3:]
        # As in OPUS-MT, the vocabulary lacks a few of SentencePiece's pieces.
        pieces = [*source[:20], *source[22:], *([] if separate else target), *tags]
        ids = target_ids = self.numbered("vocab.json", ["</s>", "<unk>", *sorted(pieces), "<pad>"])
        files = [str(self.folder / name) for name in ("source.spm", "target.spm", "vocab.json")]
        if separate:
            target_ids = self.numbered("target_vocab.json", ["</s>", "<unk>", *target, "<pad>"])
            files.append(str(self.folder / "target_vocab.json"))
        tokenizer = self.transformers.MarianTokenizer(
            *files, source_lang=languages[0], target_lang=languages[1], separate_vocabs=separate
        )
        config = self.transformers.MarianConfig(
            vocab_size=len(ids),
            decoder_vocab_size=len(target_ids),
            share_encoder_decoder_embeddings=not separate,
            pad_token_id=min(ids["<pad>"], target_ids["<pad>"]),
            decoder_start_token_id=target_ids["<pad>"],
            forced_eos_token_id=None,
            activation_function=activation,
            scale_embedding=True,
            init_std=0.1,
            **SIZES,
        )
        return self.save(config, tokenizer, prompt=tags[0] if tags else "")

    def m2m100(self):
        pieces = self.subwords("sentencepiece.bpe.model", ["en", "de"], model_type="bpe")
        ids = self.numbered("vocab.json", ["<s>", "<pad>", "</s>", "<unk>", *sorted(pieces[5:])])
        files = (str(self.folder / name) for name in ("vocab.json", "sentencepiece.bpe.model"))
        config = self.transformers.M2M100Config(vocab_size=len(ids) + 108, init_std=0.1, **SIZES)
        tokenizer = self.transformers.M2M100Tokenizer(*files, tgt_lang="de")
        return self.save(config, tokenizer, tag="__de__")

    def nllb(self):
        self.subwords("sentencepiece.bpe.model", ["en", "de"], model_type="bpe")
        tags = self.transformers.models.nllb.tokenization_nllb.FAIRSEQ_LANGUAGE_CODES
        tokenizer = self.transformers.NllbTokenizer.from_pretrained(
            self.folder, tgt_lang="deu_Latn", extra_special_tokens=tags
        )
        config = self.transformers.M2M100Config(
            vocab_size=len(tokenizer) + 2, init_std=0.1, **SIZES
        )
        return self.save(config, tokenizer, tag="deu_Latn")

    def t5(self, kind="T5Config", tags=(), **settings):
        controls = {"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1}
        self.subwords("spiece.model", ["en", "de"], user_defined_symbols=list(tags), **controls)
        tokenizer = self.transformers.T5Tokenizer.from_pretrained(self.folder, extra_ids=0)
        config = getattr(self.transformers, kind)(
            vocab_size=len(tokenizer) + 9, decoder_start_token_id=0, **T5_SIZES | settings
        )
        prompt = f"{tags[0]} " if tags else "translate English to German: "
        return self.save(config, tokenizer, prompt=prompt)


GATED = {"feed_forward_proj": "gated-gelu", "tie_word_embeddings": False, "num_decoder_layers": 1}
KINDS = {
    "OPUS-MT": Workshop.marian,
    "OPUS-MT with tags": lambda workshop: workshop.marian(
        [">>deu<<", ">>nld<<", ">>ltz<<"], languages=("roa", "gmw"), activation="relu"
    ),
    "Marian with two vocabularies": lambda shop: shop.marian(separate=True, activation="gelu"),
    "M2M100": Workshop.m2m100,
    "NLLB": Workshop.nllb,
    "T5": Workshop.t5,
    "T5 1.1 with tags": lambda workshop: workshop.t5(tags=["<2de>", "<2fr>"], **GATED),
    "mT5": lambda workshop: workshop.t5("MT5Config"),
}


@pytest.fixture(scope="session")
def build(corpus, tmp_path_factory):
    """A model of one of the `KINDS`. Tests only read it."""
    built = {}

    def get(kind):
        if kind not in built:
            built[kind] = KINDS[kind](Workshop(corpus, tmp_path_factory.mktemp("published")))
        return built[kind]

    return get


@pytest.fixture(params=KINDS)
def published(request, build):
    return build(request.param)

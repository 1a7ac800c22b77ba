import unicodedata

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from sentencepiece import SentencePieceProcessor

from nmtkit.errors import NmtkitError
from nmtkit.prepare.encoding import CachingEncoder
from nmtkit.text.moses import Moses
from nmtkit.text.tokenizer import SentencePieceTokenizer, Tokenizer, Tokenizers

AWKWARD = ["▁", " ", "\t", "\n", "\0", "\x1f", "\xa0", "▅", "⁇", "m²", "ﬁ", "e\u0301", "the"]
SPECIAL = ["</s>", "<s>", "<unk>", "<pad>", "<0x41>"]
texts = st.lists(st.sampled_from(AWKWARD + SPECIAL) | st.text(max_size=4), max_size=8).map("".join)


@pytest.fixture(scope="module", params=["bpe", "unigram", "char"])
def tokenizer(request, nmtkit, corpus, tmp_path_factory):
    path = tmp_path_factory.mktemp("tokenizer") / "model"
    awkward = "".join(f"{a}{b} {b}\n" for a in AWKWARD + SPECIAL for b in AWKWARD + SPECIAL)
    options = ["--model-type", request.param, "-o", path, "--threads", 1]
    nmtkit("train-bpe", corpus / "train.en", "-", *options, stdin=awkward)
    return SentencePieceTokenizer.from_file(path)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(text=texts)
@example(text="▁ a▁b ▁▁")
def test_text_comes_back_apart_from_nfc_and_spacing(tokenizer, text):
    expected = unicodedata.normalize("NFC", " ".join(text.split()))
    (ids,) = tokenizer.encode([text])
    assert tokenizer.decode([ids]) == [expected]
    assert not {tokenizer.end_id, tokenizer.unknown_id} & set(ids)


@settings(derandomize=True, deadline=None, max_examples=30)
@given(text=texts)
def test_decoding_equals_sentencepieces(tokenizer, text):
    (ids,), spellings = tokenizer.encode([text]), tokenizer.spellings()
    theirs = SentencePieceProcessor(model_proto=tokenizer.model).decode(ids)
    assert tokenizer.decode([ids]) == [theirs]
    assert spellings[tokenizer.end_id] is spellings[tokenizer.unknown_id] is None


@settings(derandomize=True, deadline=None)
@given(lines=st.lists(texts, max_size=5))
def test_cached_encoding_equals_plain_encoding(tokenizer, lines):
    ids, lengths = CachingEncoder(tokenizer).encode(lines)
    sentences = [part.tolist() for part in np.split(ids, lengths.cumsum())[:-1]]
    assert sentences == tokenizer.encode(lines)


def test_only_bpe_is_encoded_word_by_word(tokenizer, request):
    assert tokenizer.encodes_words_alone == (request.node.callspec.params["tokenizer"] == "bpe")


def test_saved_tokenizers_load_and_a_swapped_one_is_refused(tokenizer, data_folder, tmp_path):
    with_moses = SentencePieceTokenizer(tokenizer.model, Moses("de", True, ["der"]))
    saved = Tokenizers(tokenizer, with_moses)
    description = saved.save(tmp_path)
    loaded = Tokenizers.load(tmp_path, description)
    assert [each.fingerprint for each in loaded] == [each.fingerprint for each in saved]
    assert loaded.shared and loaded.source.fingerprint != loaded.target.fingerprint
    (tmp_path / "tokenizer.model").write_bytes((data_folder / "tokenizer.model").read_bytes())
    with pytest.raises(NmtkitError, match=r"tokenizer\.model\) is not the one"):
        Tokenizers.load(tmp_path, description)


@pytest.mark.parametrize("content", [b"", b"#version: 0.2\nt h\n"])
def test_other_files_are_not_models(tmp_path, content):
    (path := tmp_path / "codes").write_bytes(content)
    with pytest.raises(NmtkitError, match="codes is not a SentencePiece model"):
        SentencePieceTokenizer.from_file(path)


def test_a_phrase_can_go_on_without_a_space(tokenizer):
    start, spaced, joined = (tokenizer.encode_phrase("the", each) for each in (True, True, False))
    assert tokenizer.decode([start + spaced, start + joined]) == ["the the", "thethe"]
    assert not tokenizer.word_level


def test_another_tokenizer_needs_only_the_abstract_members():
    class Bytes(Tokenizer):
        kind, model, moses = "bytes", b"", Moses("en", tokenize=True)
        size, end_id, unknown_id = 256, 0, 1

        def encode_prepared(self, text):
            return self.encode_phrase(text, after_space=True)

        def encode_phrase(self, text, after_space):
            return list((" " * after_space + text).encode())

        def pieces(self):
            return [f"<0x{byte:02X}>" for byte in range(256)]

        def spellings(self):
            return [None, None, *(bytes([byte]) for byte in range(2, 256))]

        def cost(self, word):
            return len(word)

    tokenizer = Bytes()
    assert tokenizer.encode(["Né,\toui"]) == [list(" Né , oui".encode())]
    ids, _ = CachingEncoder(tokenizer).encode(["Né,\toui"])
    assert tokenizer.decode([ids]) == ["Né, oui"]

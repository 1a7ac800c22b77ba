"""Folders and hub repositories as they come: their weight files, and what is refused."""

import fnmatch
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import ctranslate2
import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from nmtkit import NmtkitError
from nmtkit.errors import DownloadError
from nmtkit.models.convert import huggingface
from nmtkit.models.convert.legacy_torch import load_legacy
from nmtkit.models.loading import find_model, load_model


@pytest.fixture
def opus(build):
    return build("OPUS-MT")


@pytest.fixture
def folder(opus, tmp_path):
    """All but the weights."""
    ignore = shutil.ignore_patterns("*.safetensors")
    return shutil.copytree(opus.folder, tmp_path / "copy", ignore=ignore)


def pickle_in_shards(model, folder):
    weights = model.state_dict()
    files = {name: f"pytorch_model-{n % 2}.bin" for n, name in enumerate(weights)}
    for file in set(files.values()):
        torch.save({name: weights[name] for name in files if files[name] == file}, folder / file)
    (folder / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": files}))


def save_as(dtype):
    return lambda model, folder: save_file(
        {name: values.to(dtype) for name, values in model.state_dict().items()},
        folder / "model.safetensors",
    )


WAYS_TO_SAVE = {
    "shards": lambda model, folder: model.save_pretrained(folder, max_shard_size="200KB"),
    "float16": save_as(torch.float16),
    "bfloat16": save_as(torch.bfloat16),
    "pickled shards": pickle_in_shards,
    "pickled before 2020": lambda model, folder: torch.save(
        model.state_dict(), folder / "pytorch_model.bin", _use_new_zipfile_serialization=False
    ),
}


@pytest.mark.parametrize("way", WAYS_TO_SAVE)
def test_weights_are_read_however_they_were_saved(opus, folder, way):
    WAYS_TO_SAVE[way](opus.model, folder)
    expected, found = load_model(opus.folder), load_model(folder)
    assert found.config == expected.config
    for name, values in expected.weights.items():
        np.testing.assert_allclose(found.weights[name], values, rtol=0.004, atol=1e-6)


def test_an_output_layer_that_differs_from_the_embedding_is_kept(build, tmp_path):
    folder = shutil.copytree(build("T5").folder, tmp_path / "copy")
    weights = load_file(folder / "model.safetensors")
    weights["lm_head.weight"] = -weights["shared.weight"]
    save_file(weights, folder / "model.safetensors")
    ours = load_model(folder).weights
    np.testing.assert_array_equal(ours["output.weight"], -ours["encoder.embedding"])


@pytest.mark.parametrize("as_zip", [True, False])
def test_a_pickle_that_would_run_code_is_refused(folder, tmp_path, as_zip):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "touched"), "w")

    path = folder / "pytorch_model.bin"
    torch.save({"weight": Touch()}, path, _use_new_zipfile_serialization=as_zip)
    with pytest.raises(NmtkitError, match="could run code"):
        load_model(folder)
    assert not (tmp_path / "touched").exists()


def test_the_old_format_keeps_views_and_types_and_is_refused_if_cut_short(folder):
    path, whole = folder / "pytorch_model.bin", torch.arange(24.0).reshape(4, 6)
    weights = {"whole": torch.nn.Parameter(whole), "view": whole[1:, 2::2].T, "one": whole[1, 1]}
    weights |= {"half": whole.half(), "bfloat": whole.bfloat16(), "double": whole.double()}
    torch.save(weights, path, _use_new_zipfile_serialization=False)
    torch.testing.assert_close(load_legacy(path), weights, rtol=0, atol=0)
    content = path.read_bytes()
    for length in range(20, len(content), 7):
        path.write_bytes(content[:length])
        with pytest.raises(NmtkitError, match="damaged"):
            load_model(folder)


def change_settings(**changes):
    def change(folder):
        path = folder / "config.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | changes))

    return change


@pytest.mark.parametrize(
    ("settings", "tied"),
    [
        ({"transformers_version": "4.18.0.dev0"}, True),  # As in opus-mt-tc-big-*.
        ({"transformers_version": "4.18.0.dev0", "tie_word_embeddings": False}, False),
        ({"transformers_version": None}, True),
        ({"transformers_version": "5.0.0"}, False),
    ],
)
def test_a_stored_output_layer_counts_only_if_it_was_in_use(opus, folder, settings, tied):
    weights = opus.model.state_dict()
    stored = torch.ones_like(weights["lm_head.weight"])
    torch.save(weights | {"lm_head.weight": stored}, folder / "pytorch_model.bin")
    change_settings(**settings)(folder)
    model = load_model(folder)
    assert model.config.tie_output == tied == ("output.weight" not in model.weights)
    np.testing.assert_array_equal(
        model.weights["encoder.embedding"], weights["model.shared.weight"]
    )


@pytest.mark.parametrize("group", ["de_nl", "ces_slk", "fr+es", "ROMANCE", "gmw", None])
def test_a_group_of_source_languages_is_not_taken_for_one(opus, tmp_path, group):
    folder = shutil.copytree(opus.folder, tmp_path / "copy")
    languages = {"source_lang": group, "target_lang": "deu"}
    (folder / "tokenizer_config.json").write_text(json.dumps(languages))
    assert load_model(folder).directions == (("mul", "de", "", ""),)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (change_settings(model_type="mbart"), "architecture mbart"),
        (lambda folder: (folder / "tokenization_small100.py").touch(), "its own tokenizer"),
        (change_settings(activation_function="mish"), "activation mish"),
        (change_settings(decoder_ffn_dim=64), "differ in ffn_dim"),
        (change_settings(encoder_layers=3), "lacks 'model.encoder.layers.2"),
        (lambda folder: (folder / "vocab.json").unlink(), "lacks vocab.json"),
        (lambda folder: (folder / "vocab.json").write_text("{"), "vocab.json is damaged"),
        (lambda folder: (folder / "source.spm").write_text("x"), "damaged"),
        (lambda folder: (folder / "model.safetensors").write_text("x"), "damaged"),
        (lambda folder: (folder / "model.safetensors").unlink(), "neither model.safetensors"),
        (lambda folder: (folder / "model.safetensors").rename(folder / "pytorch_model.bin"), "bin"),
    ],
)
def test_what_cannot_be_imported_is_refused_by_name(nmtkit, opus, tmp_path, damage, message):
    damage(folder := shutil.copytree(opus.folder, tmp_path / "copy"))
    assert message in nmtkit("translate", "-m", folder, stdin="Hello\n", fails=True).stderr


@pytest.fixture
def hub(folder, tmp_path, monkeypatch):
    """Serves `folder` under any name, and is the folder that downloads arrive in."""
    (arrived := tmp_path / "snapshot").mkdir()

    def download(_, patterns):
        for path in folder.iterdir():
            if any(fnmatch.fnmatch(path.name, pattern) for pattern in patterns):
                shutil.copy(path, arrived)
        return arrived

    monkeypatch.setenv("NMTKIT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(huggingface, "download", download)
    return arrived


@pytest.mark.parametrize("ways", [["pickled shards"], ["pickled shards", "shards"]])
def test_a_hub_model_is_fetched_once_in_one_form(opus, folder, hub, ways, monkeypatch):
    for way in ways:
        WAYS_TO_SAVE[way](opus.model, folder)
    first = load_model("someone/opus")
    assert any(hub.glob("*.bin")) == ("shards" not in ways)
    monkeypatch.delattr(huggingface, "download")
    assert load_model("someone/opus").config == first.config


def test_a_newer_importer_converts_again_and_clears_what_was_left(opus, folder, hub, monkeypatch):
    save_as(torch.float16)(opus.model, folder)
    first = find_model("someone/opus")
    (killed := first.with_name(".partial-1-someone--other")).mkdir()
    (killed / "model.safetensors").touch()
    monkeypatch.setattr(huggingface, "IMPORTER_VERSION", huggingface.IMPORTER_VERSION + 1)
    with monkeypatch.context() as offline:
        offline.setattr(huggingface, "download", unreachable)
        assert find_model("someone/opus") == first
    change_settings(activation_function="relu")(folder)
    assert load_model("someone/opus").config.activation == "relu"
    assert not killed.exists()


def unreachable(*_):
    raise DownloadError("There is no network.")


def test_each_revision_is_a_model_of_its_own(opus, folder, tmp_path, monkeypatch):
    def snapshot_download(repository, revision, allow_patterns):
        assert repository == "someone/opus"
        return {None: opus.folder, "refs/pr/1": folder}[revision]

    save_as(torch.float16)(opus.model, folder)
    change_settings(activation_function="relu")(folder)
    monkeypatch.setenv("NMTKIT_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("huggingface_hub.snapshot_download", snapshot_download)
    names = "someone/opus", "someone/opus@refs/pr/1", "someone/opus"
    assert [load_model(name).config.activation for name in names] == ["swish", "relu", "swish"]


@pytest.mark.parametrize(
    ("status", "code", "message"),
    [
        (401, "GatedRepo", "someone/model is gated. Accept its terms at"),
        (404, "RevisionNotFound", "someone/model has no revision v2."),
        (404, "RepoNotFound", "for a private model log in"),
    ],
)
def test_the_hubs_refusals_get_their_remedies(nmtkit_process, tmp_path, status, code, message):
    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(status)
            self.send_header("X-Error-Code", code)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        places = {"HF_HOME": str(tmp_path), "NMTKIT_CACHE": str(tmp_path), "no_proxy": "127.0.0.1"}
        env = places | {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}"}
        said = nmtkit_process("info", "someone/model@v2", env=env, fails=True).stderr
        server.shutdown()
    assert message in said


def test_a_cache_that_cannot_be_written_gets_a_remedy(opus, folder, hub, tmp_path):
    (tmp_path / "cache").touch()
    with pytest.raises(NmtkitError, match="Set NMTKIT_CACHE to a writable folder"):
        load_model("someone/opus")


def test_ctranslate2_never_writes_marians_padding(nmtkit, opus, folder, tmp_path):
    weights = {name: values.clone() for name, values in opus.model.state_dict().items()}
    weights["final_logits_bias"][0, opus.model.config.decoder_start_token_id] = 20
    save_file(weights, folder / "model.safetensors")
    nmtkit("export", "-m", folder, "-o", tmp_path / "ct2", "--format=ctranslate2")
    translator = ctranslate2.Translator(str(tmp_path / "ct2"))
    [result] = translator.translate_batch([["▁The", "</s>"]], max_decoding_length=5)
    assert result.hypotheses[0] and "<pad>" not in result.hypotheses[0]


def test_nothing_more_is_fetched_of_another_architecture(folder, hub):
    change_settings(model_type="gpt2")(folder)
    with pytest.raises(NmtkitError, match="someone/gpt has the architecture gpt2"):
        load_model("someone/gpt")
    assert [path.name for path in hub.iterdir()] == ["config.json"]


@pytest.mark.parametrize("name", ["runs/mistyped", "checkpoints", "./a/b", "/a/b", "a/b/c"])
def test_a_local_name_never_goes_to_the_hub(name, tmp_path, monkeypatch):
    (tmp_path / "runs").mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.delattr(huggingface, "download")
    with pytest.raises(NmtkitError, match="There is no model at"):
        load_model(name)


@pytest.mark.parametrize(
    ("languages", "pair"),
    [
        (["-t", "fr"], "en-fr"),
        (["-s", "deu_Latn", "-t", "pt-BR"], "de-pt"),
        (["-t", "en"], "mul-en"),
    ],
)
def test_without_a_model_one_is_suggested(nmtkit, tmp_path, monkeypatch, languages, pair):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("NMTKIT_MODEL", raising=False)
    assert f"-m Helsinki-NLP/opus-mt-{pair}," in nmtkit("translate", *languages, fails=True).stderr

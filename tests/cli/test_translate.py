import gzip
import json
import os
import re
import subprocess
import threading
import unicodedata

import pytest


@pytest.fixture(scope="module")
def translate(nmtkit, trained_model):
    return lambda *flags, **how: nmtkit("translate", "-m", trained_model, *flags, **how)


@pytest.fixture(scope="module")
def text(corpus):
    return (corpus / "test.en").read_text()


@pytest.fixture(scope="module")
def expected(translate, text):
    return translate(stdin=text).lines


def test_the_model_comes_from_the_environment_or_the_default_folder(
    nmtkit, trained_model, text, expected, monkeypatch, tmp_path
):
    monkeypatch.delenv("NMTKIT_MODEL", raising=False)
    monkeypatch.chdir(trained_model.parent)
    assert nmtkit("translate", stdin=text).lines == expected
    monkeypatch.chdir(tmp_path)
    assert "Helsinki-NLP/opus-mt" in nmtkit("translate", fails=True).stderr
    (tmp_path / "my run").symlink_to(trained_model)
    monkeypatch.setenv("NMTKIT_MODEL", "my run")
    assert nmtkit("translate", stdin=text).lines == expected


def test_files_as_people_save_them(translate, text):
    text += "Der müde Gast.\n"
    clean = translate(stdin=text).stdout
    for variant in "\ufeff" + text.replace("\n", "\r\n"), unicodedata.normalize("NFD", text)[:-1]:
        assert translate(stdin=variant).stdout == clean
    assert translate("--encoding", "utf-16", stdin=text.encode("utf-16")).stdout == clean
    assert translate(stdin="").stdout == ""


def test_a_bad_byte_in_a_file_is_found_before_anything_is_written(translate, text, tmp_path):
    (path := tmp_path / "in.txt").write_bytes(text.encode() * 500 + b"caf\xe9\n")
    outcome = translate("-i", path, fails=True)
    assert re.search(r"in\.txt, line 20001: .*--encoding", outcome.stderr)
    assert outcome.stdout == ""


def test_compressed_files_named_pipes_and_data_folders(
    translate, text, expected, data_folder, tmp_path
):
    (tmp_path / "in.gz").write_bytes(gzip.compress(text.encode()))
    translate("-i", tmp_path / "in.gz", "-o", tmp_path / "out.gz")
    assert gzip.decompress((tmp_path / "out.gz").read_bytes()).decode().splitlines() == expected
    assert {path.name for path in tmp_path.iterdir()} == {"in.gz", "out.gz"}
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=[text], daemon=True).start()
    assert translate("-i", pipe).lines == expected
    assert translate(data_folder, "--gen-subset", "test").lines == expected


def test_an_open_pipe_is_answered_and_a_closed_one_ends_it_quietly(
    nmtkit_command, trained_model, text, expected
):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    command = [*nmtkit_command, "translate", "-m", trained_model]
    with subprocess.Popen(
        command, encoding="utf-8", env=os.environ | {"LC_ALL": "C"}, **pipes
    ) as job:
        for line, translation in zip(
            ["a", "", *text.splitlines()[:3]], [None, "", *expected], strict=False
        ):
            print(line, file=job.stdin, flush=True)
            answer = job.stdout.readline()
            assert translation is None or answer == translation + "\n"
        job.stdout.close()
        print("One more.", file=job.stdin, flush=True)
        job.wait(timeout=60)
        assert job.stderr.read() == ""


def test_nbest_lists_have_n_entries_for_every_line(translate, text):
    entries = [line.split(" ||| ") for line in translate("--nbest", 6, stdin=text + "|||\n").lines]
    assert [int(entry[0]) for entry in entries] == [n // 6 for n in range(41 * 6)]
    assert {len(entry) for entry in entries} == {4}
    scores = [float(entry[3]) for entry in entries[:6]]
    assert scores == sorted(set(scores), reverse=True)


def test_jsonl_and_alignments(translate, text, expected):
    plain = translate("--print-alignment", stdin=text).lines
    objects = map(json.loads, translate("--format", "jsonl", "--print-alignment", stdin=text).lines)
    for line, found, translation in zip(plain, objects, expected, strict=True):
        assert line == f"{translation} ||| {found['alignment']}"
        assert found["score"] == pytest.approx(found["log_prob"] / found["tokens"], abs=1e-3)
        assert 0 < found["confidence"] <= 1
        links = [tuple(map(int, link.split("-"))) for link in found["alignment"].split()]
        assert max(i for i, _ in links) < len(found["source"].split())
        assert max(j for _, j in links) < len(translation.split())


def test_a_column_or_field_is_translated_and_the_rest_is_untouched(translate, text, expected):
    source, target = text.splitlines()[0], expected[0]
    table = 'id\ten\tnote\n007\t{}\t"a  b" \n\n8\t\tx\n'
    assert translate("--column", "en", stdin=table.format(source)).stdout == table.format(target)
    assert translate("--column", 2, stdin=f'1\t"{source}"\n').stdout == f'1\t"{target}"\n'
    line = '{"price": 1.10, "inner": {"en": "x"}, "en" :"%s\\n%s", "z": "\\u00e9"}\n{"en": null}\n'
    assert translate("--field", "en", stdin=line % (source, source)).stdout == line % (
        target,
        target,
    )


def test_a_line_separator_is_a_space_only_in_the_text_to_translate(translate, text, expected):
    source = text.splitlines()[0].replace(" ", "\u2028")
    layouts = {'{"note": "a\u2028b\x85", "en": "%s"}\n': "--field=en", "\u2029\t%s\n": "--column=2"}
    for line, flag in layouts.items():
        assert translate(flag, stdin=line % source).stdout == line % expected[0]


def test_an_address_or_tag_keeps_its_decomposed_accents(translate):
    address, tag = "https://example.org/cafe\u0301", '<b title="e\u0301">'
    [line] = translate(stdin=f"The {tag}mu\u0308de</b> child sees {address} today.\n").lines
    assert address in line and tag in line


def test_prefixes(translate, text, expected, tmp_path):
    (path := tmp_path / "prefixes").write_text("Heute nicht\n" + "\n" * 39)
    first, *rest = translate("--prefix-file", path, stdin=text).lines
    assert first.startswith("Heute nicht")
    assert rest == expected[1:]
    assert "has 80," in translate("--prefix-file", path, stdin=text * 2, fails=True).stderr


def test_the_report_lists_suspect_lines_as_text(translate, text, tmp_path):
    line = "=" + text.splitlines()[0] + "\x1b"
    flags = "--max-len-a", 0, "--max-len-b", 2, "--raw", "--report", tmp_path / "report.tsv"
    outcome = translate(*flags, stdin=f"\n{line}\n")
    _, listed = (row.split("\t") for row in (tmp_path / "report.tsv").read_text().splitlines())
    assert (listed[0], listed[2]) == ("2", "'" + line[:-1])
    assert "length limit" in listed[1]
    assert re.search(r"Suspect lines: 1 \(.*length limit: 1", outcome.stderr)


@pytest.mark.parametrize(
    ("flags", "stdin", "message"),
    [
        (["-t", "fr"], "", "translates en-de, not *-fr"),
        (["--beam", 0], "", "--beam must be at least 1"),
        (["--temperature", 2], "", "need --sampling"),
        (["--device", "tpu"], "", "--device must be"),
        (["--column", 2, "--nbest", 2], "", "add --format jsonl"),
        (["--report", "/"], "a\n", "is a folder"),
        (["--max-line-bytes", 3], "four\n", "longer than 3 bytes"),
        (["--column", 3], "a\tb\n", "line 1: there is no column 3"),
        (["--field", "en"], '{"en": "a"}\n{"de": "b"}\n', "line 2: there is no field 'en'"),
        (["--raw"], "ok\n" + "a b " * 3000, "Line 2: the line or its prefix has more"),
        (["--num-shards", 2], "a\n", "give a file to -i"),
        ([], "a" * 1_000_001, "longer than 1,000,000 bytes"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_mistakes(translate, flags, stdin, message):
    assert message in translate(*flags, stdin=stdin, fails=True).stderr


@pytest.mark.parametrize("output", [[], ["-o", "-"]])
def test_no_bar_is_drawn_through_translations(on_terminal, untrained_model, tmp_path, output):
    (text := tmp_path / "text").write_text("the\n")
    shown = on_terminal("translate", "-m", untrained_model, "-i", text, *output)
    assert b"Translated 1 line" in shown
    assert b"Translating" not in shown

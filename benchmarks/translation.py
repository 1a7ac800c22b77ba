"""`translate` beside CTranslate2, on the same weights and cores, as whole processes."""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
import time
from functools import cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from harness import NMTKIT, corpora, heading, measure, row
from sacrebleu import corpus_bleu

from nmtkit.checks.checker import Checker
from nmtkit.text.lines import read_lines

HERE = Path(__file__).parent
WORK = HERE.parent / "work/bench"
CORES = len(os.sched_getaffinity(0))
T5 = "google-t5/t5-small"
TEST_SETS = {
    "news en-de": ("news/newstest2014-ende.en", "news/newstest2014-ende.de"),
    "news en-fr": ("news/newstest2014-enfr.en", "news/newstest2014-enfr.fr"),
    "WMT22 en-de": ("wmt22/source.en", "wmt22/ref-A.de"),
    "Multi30k en-de": ("multi30k/test2016.en", "multi30k/test2016.de"),
}
# Ours, and the peer's beam that it is measured against.
SETTINGS = {"default": ([], 4), "--exact": (["--exact"], 4), "--beam 1": (["--beam", 1], 1)}
AVX2_ONLY = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx2,+fma,+f16c",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}


class Model(NamedTuple):
    label: str
    name: str
    prompt: str
    sweep_lines: int  # On which the peer's settings are chosen.

    def ours(self, *flags, language="de"):
        return [*NMTKIT, "translate", "-m", self.name, "-t", language, *flags]

    def peer(self, *flags):
        script = HERE / "ctranslate2_translate.py"
        return [sys.executable, script, exported(self), "--prompt", self.prompt, *flags]


T5_SMALL = Model("T5-small", T5, "translate English to German:", 600)


def read(name):
    return list(read_lines(corpora() / name))


def distinct(*names):
    """nmtkit translates a repeated line once, which must not count as speed."""
    return list(dict.fromkeys(line for name in names for line in read(name)))


def news():
    return distinct(*(source for source, _ in islice(TEST_SETS.values(), 3)))


def captions():
    return distinct("multi30k/test2016.en", "multi30k/train.en.gz")


def tiny():
    """$NMTKIT_TRAINED, or else a transformer-tiny trained here for five minutes."""
    run = Path(os.environ.get("NMTKIT_TRAINED") or WORK / "checkpoints")
    if not run.exists():
        splits = [
            f"--{a}pref={corpora()}/multi30k/{b}" for a, b in [("train",) * 2, ("valid", "val")]
        ]
        measure([*NMTKIT, "preprocess", "-s", "en", "-t", "de", *splits], folder=WORK)
        measure([*NMTKIT, "train", "--arch", "transformer-tiny", "--max-time", "5m"], folder=WORK)
    return Model("transformer-tiny", str(run), "", 6000)


@cache
def exported(model):
    # In a process of its own, so that this one stays small.
    script = (
        "import pathlib, shutil, sys; from nmtkit.models.loading import load_model; "
        "from nmtkit.models.convert.ctranslate2 import export_ctranslate2; "
        "shutil.rmtree(sys.argv[2], ignore_errors=True); "
        "export_ctranslate2(load_model(sys.argv[1]), pathlib.Path(sys.argv[2]), 'int8')"
    )
    measure([sys.executable, "-c", script, model.name, WORK / model.label])
    measure(model.ours(), ["Compile the kernels."])
    return WORK / model.label


def best_peer_flags(model, beam, lines):
    sample = lines[:: len(lines) // model.sweep_lines]

    def flags(workers, batch):
        return [
            "--beam",
            beam,
            "--workers",
            workers,
            "--threads",
            CORES // workers,
            "--batch",
            batch,
        ]

    @cache
    def seconds(workers, batch):
        return measure(model.peer(*flags(workers, batch)), sample).seconds

    batch = min((size // beam for size in (2048, 4096, 8192)), key=lambda b: seconds(CORES, b))
    return flags(min((CORES, 1), key=lambda workers: seconds(workers, batch)), batch)


def scores(test_set, lines, translations):
    """BLEU and chrF on a test set whose sources are among `lines`."""
    source, reference = TEST_SETS[test_set]
    by_source = dict(zip(lines, translations, strict=True))
    command = [*NMTKIT, "score", "--json", "-r", corpora() / reference]
    result = json.loads("".join(measure(command, map(by_source.get, read(source))).lines))
    return result["bleu"], result["chrf"]


def race(model, lines, test_set, settings=SETTINGS):
    heading(f"{model.label}, {len(lines):,} lines", "Seconds", "Ratio", "Peak MB", "BLEU", "chrF")
    peers, points = {}, []

    def report(name, run, ratio, detail=""):
        bleu, chrf = scores(test_set, lines, run.lines)
        speed = f"{run.seconds:.1f}", f"{ratio:.2f}x" if ratio else "", f"{run.megabytes:.0f}"
        row(name + detail, *speed, f"{bleu:.2f}", f"{chrf:.2f}")
        points.append((name, len(lines) / run.seconds, bleu))

    for name, (flags, beam) in settings.items():
        if beam not in peers:
            chosen = best_peer_flags(model, beam, lines)
            peers[beam] = measure(model.peer(*chosen), lines)
            report(
                f"CTranslate2 beam {beam}", peers[beam], None, " ({3} x {5}, {7})".format(*chosen)
            )
        run = measure(model.ours(*flags), lines)
        report(f"nmtkit {name}", run, peers[beam].seconds / run.seconds)
    return points


def t5():
    draw(race(T5_SMALL, news(), "news en-de"), WORK / "quality-speed.svg")


def wmt22():
    race(T5_SMALL, read("wmt22/source.en"), "WMT22 en-de", {"default": SETTINGS["default"]})


def trained():
    race(tiny(), captions(), "Multi30k en-de")


def quality():
    heading("Test set", "Default BLEU", "chrF", "`--exact --precision fp32` BLEU", "chrF")
    for model, test_set in [
        (tiny(), "Multi30k en-de"),
        (T5_SMALL, "news en-de"),
        (T5_SMALL, "news en-fr"),
    ]:
        lines = read(TEST_SETS[test_set][0])
        figures = []
        for flags in [], ["--exact", "--precision", "fp32"]:
            run = measure(model.ours(*flags, language=test_set[-2:]), lines)
            figures += scores(test_set, lines, run.lines)
        row(f"{model.label}, {test_set}", *(f"{figure:.2f}" for figure in figures))


def paragraphs():
    source, reference = TEST_SETS["news en-de"]

    def joined(lines):
        return [" ".join(lines[at : at + 6]) for at in range(0, len(lines), 6)]

    (path := WORK / "joined.de").write_text("\n".join(joined(read(reference))), encoding="utf-8")
    heading("T5-small, news en-de, scored six sentences at a time", "BLEU")
    for name, translations in [
        ("Translated apart", joined(measure(T5_SMALL.ours(), read(source)).lines)),
        ("Six to a line", measure(T5_SMALL.ours(), joined(read(source))).lines),
    ]:
        result = measure([*NMTKIT, "score", "--json", "-r", path], translations)
        row(name, f"{json.loads(''.join(result.lines))['bleu']:.2f}")


def messy():
    """Caseless BLEU on text as people write it."""
    forms = {
        "Clean": str,
        "Capitals": str.upper,
        "Title Case": str.title,
        "Soft hyphens": lambda line: re.sub(r"([a-z]{3})(?=[a-z]{3})", "\\1\N{SOFT HYPHEN}", line),
    }
    heading("Caseless BLEU, first 1,000 lines", *forms)
    for model, test_set in [
        (T5_SMALL, "news en-de"),
        (T5_SMALL, "Multi30k en-de"),
        (tiny(), "Multi30k en-de"),
    ]:
        lines, references = (read(name)[:1000] for name in TEST_SETS[test_set])
        runs = (measure(model.ours(), map(form, lines)) for form in forms.values())
        bleus = (corpus_bleu(run.lines, [references], lowercase=True).score for run in runs)
        row(f"{model.label}, {test_set}", *(f"{bleu:.1f}" for bleu in bleus))


def checks():
    """What the checks find in people's translations, and what repairs make of T5's."""
    heading("Human reference", "Lines", "Flagged")
    for source, reference in [
        *(TEST_SETS[name] for name in ("news en-de", "news en-fr", "WMT22 en-de")),
        ("tanaka/test.en", "tanaka/test.ja"),
    ]:
        language, lines = reference[-2:], read(reference)
        lines = [line.replace(" ", "") for line in lines] if language == "ja" else lines
        flagged = sum(map(bool, map(Checker("en", language).faults, read(source), lines)))
        row(reference, f"{len(lines):,}", f"{flagged / len(lines):.2%}")
    heading("T5-small", "Seconds", "BLEU", "chrF", "Numbers or units changed", "Suspect lines")
    for test_set in "news en-de", "WMT22 en-de":
        lines = read(TEST_SETS[test_set][0])
        for flag in "--no-repair", "--repair":
            run = measure(T5_SMALL.ours(flag, "--format", "jsonl"), lines)
            results = list(map(json.loads, run.lines))
            figures = scores(test_set, lines, [each["translation"] for each in results])
            reasons = [" ".join(each["suspicions"]) for each in results]
            counts = sum("changed" in each for each in reasons), sum(map(bool, reasons))
            quality = (f"{figure:.2f}" for figure in figures)
            row(f"{test_set}, `{flag}`", f"{run.seconds:.1f}", *quality, *counts)


def median_latency(command, lines):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(list(map(str, command)), text=True, **pipes) as process:
        waits = []
        for line in lines:
            started = time.perf_counter()
            print(line, file=process.stdin, flush=True)
            process.stdout.readline()
            waits.append(time.perf_counter() - started)
    return statistics.median(waits) * 1000


def latency():
    heading("One sentence through a pipe, median", "nmtkit", "CTranslate2")
    for model, lines in (T5_SMALL, news()[:3000:50]), (tiny(), captions()[:300]):
        peer = min(
            median_latency(model.peer("--interactive", "--workers", 1, "--threads", count), lines)
            for count in (1, CORES)
        )
        row(model.label, f"{median_latency(model.ours(), lines):.1f} ms", f"{peer:.1f} ms")


def start_up():
    reference = corpora() / "wmt22/ref-A.de"
    system = read("wmt22/systems/Online-W.de")
    heading("Best of three", "Seconds")
    for name, command, lines in [
        ("`nmtkit --help`", [*NMTKIT, "--help"], []),
        ("One line with T5-small", T5_SMALL.ours(), ["How are you?"]),
        ("One line with transformer-tiny", tiny().ours(), ["A dog runs."]),
        ("`score --metrics bleu`", [*NMTKIT, "score", "--metrics=bleu", "-r", reference], system),
        ("`sacrebleu`", [sys.executable, "-m", "sacrebleu", reference], system),
        ("`score`", [*NMTKIT, "score", "-r", reference], system),
        ("`align-viz`, 100 lines", [*NMTKIT, "align-viz", "-m", T5, "-t", "de"], news()[:100]),
    ]:
        row(name, f"{min(measure(command, lines).seconds for _ in range(3)):.2f}")


def wide():
    """Inputs that nothing was tuned on. The peer runs with its usual best settings."""
    speeches = read("europarl/test.en")
    words = " ".join(speeches).split()
    long_lines = [" ".join(words[at : at + 200]) for at in range(0, 4000, 200)]
    some = speeches[:200]
    heading("T5-small on Europarl", "nmtkit", "CTranslate2", "Ratio")
    for name, lines, flags, peer_flags, env in [
        ("200 lines", some, [], [], {}),
        ("2,000 one-word lines", list(dict.fromkeys(words))[:2000], [], [], {}),
        ("20 lines of 200 words", long_lines, [], [], {}),
        ("20 lines, 20 times over", some[:20] * 20, [], [], {}),
        ("200 lines, beam 2", some, ["--beam", 2], ["--beam", 2], {}),
        ("100 lines, beam 12", some[:100], ["--beam", 12], ["--beam", 12, "--batch", 256], {}),
        ("200 lines, one thread", some, ["--threads", 1], ["--workers", 1], {}),
        ("200 lines, AVX2 only", some, [], [], AVX2_ONLY | {"CT2_FORCE_CPU_ISA": "AVX2"}),
    ]:
        measure(T5_SMALL.ours(*flags), lines[:1], env=env)
        ours = measure(T5_SMALL.ours(*flags), lines, env=env).seconds
        peer = measure(T5_SMALL.peer("--workers", CORES, *peer_flags), lines, env=env).seconds
        row(name, f"{ours:.1f} s", f"{peer:.1f} s", f"{peer / ours:.1f}x")


def features():
    """What each feature costs, on the same lines."""
    lines = read("europarl/test.en")[:600]
    (glossary := WORK / "terms.tsv").write_text("report\tRapport\nCommission\tBehörde\n")
    script = f"import nmtkit, sys; nmtkit.Translator({T5!r}, target_lang='de').translate(sys.stdin)"
    tagged = [f"{first} <b>{second}</b> {rest}" for first, second, rest in map(_three, lines)]
    heading("T5-small, 600 lines of Europarl", "Seconds")
    for name, command, own_lines, env in [
        ("Default", T5_SMALL.ours(), lines, {}),
        ("`Translator.translate`", [sys.executable, "-c", script], lines, {}),
        ("A pair of tags in every line", T5_SMALL.ours(), tagged, {}),
        *(
            (f"`{' '.join(flags)}`".replace(f"{WORK}/", ""), T5_SMALL.ours(*flags), lines, {})
            for flags in (
                ["--glossary", str(glossary)],
                ["--print-alignment"],
                ["--nbest", "4"],
                ["--mbr"],
                ["--sampling"],
                ["--sampling", "--sampling-topk", "10"],
            )
        ),
        ("AVX2 only", T5_SMALL.ours(), lines, AVX2_ONLY),
        ("AVX2 only, `--precision fp32`", T5_SMALL.ours("--precision", "fp32"), lines, AVX2_ONLY),
    ]:
        measure(command, own_lines[:1], env=env)
        row(name, f"{measure(command, own_lines, env=env).seconds:.1f}")


def _three(line):
    return [*line.split(" ", 2), "", ""][:3]


def memory():
    heading("Input", "Peak MB")
    for model, lines, counts in [
        (T5_SMALL, news()[:1000], (1000, 10_000)),
        (tiny(), captions(), (100_000, 1_000_000)),
    ]:
        for count in counts:
            with (source := WORK / "many.en").open("w", encoding="utf-8") as file:
                for number in range(count):  # The number makes every line distinct.
                    print(number // len(lines), lines[number % len(lines)], file=file)
            flags = ["--beam", 1] if count >= 100_000 else []
            run = measure(model.ours(*flags, "-i", source, "-o", WORK / "many.de"))
            row(f"{model.label}, {count:,} lines", f"{run.megabytes:.0f}")


def draw(points, path):
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 3.6), layout="constrained")
    axes = figure.subplots()
    for engine, colour in ("CTranslate2", "#777777"), ("nmtkit", "#1f6fb5"):
        own = sorted((point for point in points if point[0].startswith(engine)), key=lambda p: p[1])
        names, speeds, bleus = zip(*own, strict=True)
        axes.plot(speeds, bleus, "o-", color=colour, label=engine)
        for name, *place in zip(names, speeds, bleus, strict=True):
            axes.annotate(name.partition(" ")[2], place, (6, 5), textcoords="offset points")
    axes.set(xlabel=f"Lines a second on {CORES} cores", ylabel="BLEU, news en-de")
    axes.margins(0.15)
    axes.set_xlim(left=0)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    with rc_context({"svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})


PARTS = [
    start_up,
    latency,
    wide,
    features,
    trained,
    wmt22,
    t5,
    quality,
    paragraphs,
    messy,
    checks,
    memory,
]

if __name__ == "__main__":
    parts = {part.__name__.replace("_", "-"): part for part in PARTS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"default: all of {', '.join(parts)}")
    WORK.mkdir(parents=True, exist_ok=True)
    for name in parser.parse_args().parts or parts:
        parts[name]()

"""Comparing systems, and looking behind a corpus score."""

import csv
import json
import random
import statistics
from xml.etree import ElementTree

import pytest
from sacrebleu.metrics import BLEU, CHRF
from sacrebleu.significance import PairedTest

AWKWARD = "<script>alert(1)</script> [bold]x[/bold] $x$ \x1b[31m &amp; <!--"
SHOWN = AWKWARD.replace("\x1b", "\ufffd")


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(**files):
        for name, lines in files.items():
            (tmp_path / name).write_text("".join(f"{line}\n" for line in lines), "utf-8")

    return run


@pytest.fixture
def texts(write, corpus):
    """Systems a and b drop words of the reference at nearly the same rate."""
    source, ref = (
        (corpus / f"train.{side}").read_text("utf-8").splitlines()[:41] for side in ("en", "de")
    )
    draw = random.Random(1).random
    a, b = (
        [" ".join(word for word in line.split() if draw() > rate) for line in ref]
        for rate in (0.15, 0.2)
    )
    write(**(files := {"src": source, "ref": ref, "a": a, "b": b}))
    return files


@pytest.fixture
def found(nmtkit):
    return lambda *flags: json.loads(nmtkit("score", "-r", "ref", "--json", *flags).stdout)


@pytest.mark.parametrize("test", ["bs", "ar"])
def test_intervals_and_paired_tests_are_sacrebleus(texts, found, test):
    systems = [(name, texts[name]) for name in "ab"]
    intervals = 1000 if test == "bs" else -1
    signatures, expected = PairedTest(systems, {"": BLEU()}, [texts["ref"]], test, 0, intervals)()
    ours = found("a", "b", "--paired-test", test, "--metrics=bleu")
    for system, theirs in zip(ours["systems"], expected["BLEU"], strict=True):
        estimate = system["confidence"]["bleu"]
        assert system["bleu"] == theirs.score
        assert estimate["p"] == pytest.approx(theirs.p_value, abs=2e-4)  # We also count ties.
        if test == "bs":
            assert (estimate["mean"], estimate["ci"]) == pytest.approx((theirs.mean, theirs.ci))
            assert ours["signatures"]["bleu"] == str(signatures["BLEU"])
    assert 0.01 < estimate["p"] < 0.9


@pytest.mark.parametrize("test", ["bs", "ar"])
def test_a_system_does_not_differ_from_itself(texts, found, test):
    [_, again] = found("a", "a", "--paired-test", test, "--metrics=chrf")["systems"]
    assert (again["name"], again["confidence"]["chrf"]["p"]) == ("a (2)", 1)


def test_the_table_has_the_figures_of_the_json(texts, found, nmtkit):
    row = nmtkit("score", "-r", "ref", "a", "b", "--name=old", "--name=new").lines[3].split()
    system = found("a", "b")["systems"][1]
    _, ci, p, _ = system["confidence"]["bleu"].values()
    assert row[:4] == ["new", f"{system['bleu']:.2f}", f"±{ci:.2f}", f"{p:.4f}" + "*↓" * (p < 0.05)]
    assert found("-i", "b", "--confidence")["confidence"]["bleu"]["ci"] == ci


@pytest.mark.parametrize("test", ["bs", "ar"])
def test_the_best_is_tested_against_each_of_the_others(texts, write, found, test):
    write(poor=[line[:12] for line in texts["ref"]])
    flags = "--metrics=ter", "--paired-test", test
    ours = found("poor", "b", "a", *flags)["systems"]
    assert [system["ranks"] for system in ours] == [{"ter": 3}, {"ter": 2}, {"ter": 1}]
    best_first = found("a", "b", "poor", *flags)["systems"]
    expected = [system["confidence"]["ter"]["p"] for system in reversed(best_first)]
    assert [system["confidence"]["ter"]["p_against_best"] for system in ours] == expected


def test_a_star_says_which_way_it_points(texts, write, nmtkit):
    write(poor=[line[:12] for line in texts["ref"]], same=texts["ref"])
    lines = nmtkit("score", "-r", "ref", "a", "poor", "same", "ref", "--metrics=bleu,ter").lines
    assert [line.split()[3::3] for line in lines[3:5]] == [["0.0010*↓"] * 2, ["0.0010*↑"] * 2]
    assert "Best TER: same, but not significantly ahead of ref." in lines


def test_blank_references_are_counted(write, nmtkit):
    write(ref=["a b", " ", "", "c"], other=["a b", "c", "d", "e"], a=["a b", "", "x", "c"])
    outcome = nmtkit("score", "-r", "ref", "-r", "other", "a", "--json")
    assert json.loads(outcome.stdout)["blank_references"] == [2, 0]
    assert outcome.stderr.startswith("ref is blank in 2 of 4 lines, first in line 2. In 1 of those")
    assert "other" not in outcome.stderr


def test_a_few_lines_get_no_test(write, nmtkit):
    write(ref=["a b c d"] * 2, a=["a b c d"] * 2, b=["a b c e"] * 2)
    outcome = nmtkit("score", "-r", "ref", "a", "b")
    assert outcome.lines[1].split() == ["system", "BLEU", "chrF2"]
    assert "at least 10 lines" in outcome.stderr


def test_lengths_and_documents_score_as_their_lines_alone(texts, write, found):
    lengths = [0, 9, 10, 49, 50, 200, *[25] * 35]
    write(src=["w " * n for n in lengths], docs=[f"news\td{n % 2}" for n in range(41)])
    ours = found("a", "b", "--source=src", "--by-length", "--docs=docs")["systems"][1]
    expected = {"0-9": [0, 1], "10-19": [2], "20-29": range(6, 41), "30-39": [], "40-49": [3]}
    expected |= {"50+": [4, 5], "news d0": range(0, 41, 2), "news d1": range(1, 41, 2)}
    groups = ours["by_length"] + ours["by_document"]
    for group, (name, lines) in zip(groups, expected.items(), strict=True):
        own, ref = ([texts[side][n] for n in lines] for side in ("b", "ref"))
        bleu = BLEU().corpus_score(own, [ref]).score if lines else None
        assert (group.get("label") or group["document"], group["lines"]) == (name, len(lines))
        assert group["bleu"] == bleu


def test_a_source_without_spaces_is_measured_in_characters(write, found):
    write(src=["今日はとても良い天気なので散歩します。"], ref=["Nice day."], a=["Fine day."])
    ours = found("a", "--source=src", "--by-length", "--length-buckets=19,20")
    assert ours["length_unit"] == "source characters"
    assert [bucket["lines"] for bucket in ours["by_length"]] == [0, 1, 0]


def test_the_plot_names_systems_buckets_and_counts(texts, found, tmp_path):
    names = "--name", "_$x$", "--name", "<b>日本"
    ours = found("a", "b", *names, "--source=src", "--plot=p.svg")["systems"][0]["by_length"]
    shown = set(ElementTree.parse(tmp_path / "p.svg").getroot().itertext())
    assert {"_$x$", "<b>日本", "50+", *(f"({bucket['lines']})" for bucket in ours)} <= shown


def test_a_plot_says_which_glyphs_it_lacks(texts, nmtkit):
    outcome = nmtkit("score", "-r", "ref", "a", "--name", "\U00013000", "--plot=p.PNG")
    assert "No font here has \U00013000" in outcome.stderr


def test_the_distribution_and_the_worst_are_of_sentence_scores(texts, write, found, nmtkit):
    write(a=["Unsinn", *texts["a"][1:], ""], ref=[*texts["ref"], ""])
    pairs = list(zip(["Unsinn", *texts["a"][1:]], texts["ref"], strict=True))
    chrf = [CHRF().sentence_score(own, [ref]).score for own, ref in pairs]
    bleu = [BLEU(effective_order=True).sentence_score(own, [ref]).score for own, ref in pairs]
    ours = found("a", "--distribution", "--bad-below=60", "--worst=3")
    spread = ours["distribution"]
    assert spread["percentiles"]["chrf"]["50"] == statistics.median(chrf)
    assert spread["percentiles"]["bleu"]["25"] == sorted(bleu)[10]
    assert spread["very_bad_share"] == sum(value < 60 for value in chrf) / 41
    assert [chrf[each["line"] - 1] for each in ours["worst"]] == sorted(chrf)[:3]
    rows = nmtkit("score", "-r", "ref", "a", "--sentence-level").lines
    assert (len(rows), rows[1]) == (42, f"{bleu[1]:.2f}\t{chrf[1]:.2f}\t-")


FAULTY = [
    ("Go.", "Geh.", " ", "empty"),
    ("", "", "", ""),
    ("Good morning!", "Guten Morgen!", "good morning .", "copied"),
    ("Anna Smith", "Anna Smith", "Anna Smith.", ""),
    ("It is red.", "Es ist rot.", "Es ist es ist, es ist rot.", "looping"),
    ("Thanks.", "谢谢你。", "谢谢你谢谢你谢谢你谢谢你。", "looping"),
    ("Page 3.", "Seite 3.", "Seite 3 3 3 3 3 3 3.", "looping"),
    ("Well.", "Nun.", "Nun . . . . . . . .", "looping"),
    ("A trillion.", "Eine Billion.", "Es sind 1 000 000 000 000 Stück.", ""),
    ("Never, never, never!", "Nimmermehr!", "Niemals, niemals, niemals!", ""),
    ("x", "Der Ausschuss tagt am Donnerstagmorgen noch einmal.", "Der Ausschuss.", "too_short"),
    ("In 2019.", "Im Jahr 2019.", "Im Jahr.", "numbers_changed"),
    ("3 men", "Drei Männer", "5 Männer", "numbers_changed"),
    ("100 men", "100 Männer", "1000 Männer", "numbers_changed"),
    ("It costs £75.", "Es kostet 75 £.", "Es kostet 75 €.", "unit_changed"),
    (
        "Please open the door.",
        "Bitte öffne die Tür.",
        "Ouvrez la porte, s'il vous plaît.",
        "wrong_language",
    ),
    ("3 men", "3 Männer", "Drei Männer", ""),
    ("1,250.50 at 5 pm", "1.250,50 um 17 Uhr", "1 250,50 um 17:00", ""),
    ("50 miles", "80 Kilometer", "80 km", ""),
]


def test_faults_are_named_and_counted(write, found):
    sources, references, translations, faults = zip(*FAULTY, strict=True)
    write(src=sources, ref=references, a=translations)
    ours = found("a", "--source=src", "-t", "de", "--sentence-level", "--distribution")
    assert tuple(",".join(each["faults"]) for each in ours["sentences"]) == faults
    assert ours["distribution"]["faults"] == {name: faults.count(name) for name in faults if name}
    assert found("a", "--distribution")["distribution"]["faults"]["copied"] is None


def test_text_stays_text_in_a_terminal(write, nmtkit):
    write(ref=["Hallo"], a=[AWKWARD], docs=[AWKWARD])
    flags = "--worst=1", "--docs=docs", "--confidence", "--name", AWKWARD
    shown = nmtkit("score", "-r", "ref", "a", *flags).stdout
    assert "\x1b" not in shown
    assert shown.count("[bold]x[/bold]") == 4


@pytest.mark.parametrize("change", [(".", " ."), (".", " 。"), ("e ", "@@ e ")])
def test_tokenized_text_gets_a_notice(texts, write, nmtkit, change):
    write(b=[line.replace(*change) for line in texts["ref"]])
    notice = nmtkit("score", "-r", "ref", "b", "--name", "b\x1b").stderr
    assert r"of 'b\x1b' looks tokenized" in notice
    assert nmtkit("score", "-r", "ref", "b", "--tokenize=none").stderr == ""


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("-r ref a short", "a has 41, short has 1"),
        ("-r ref a --docs short", "short has 1"),
        ("-r ref a b --name x", "once for each of the 2"),
        ("-r ref a --plot p.bmp", ".png"),
        ("-r ref a --html a", "also an input"),
        ("-r ref a --length-buckets 1-9", "whole numbers"),
        ("-r ref a -m model", "--model does not go with -r"),
        ("--source src a --worst 3", "--worst needs a reference"),
        ("--source src a --best", "--best needs --nbest"),
        ("a", "Give -r"),
    ],
)
def test_mistakes_are_named(texts, write, nmtkit, flags, message):
    write(short=["x"])
    assert message in nmtkit("score", *flags.split(), fails=True).stderr


def test_a_second_reference_is_not_taken_for_the_system(texts, nmtkit, tmp_path):
    stdin = (tmp_path / "b").read_bytes()
    assert "its own -r" in nmtkit("score", "-r", "ref", "a", stdin=stdin, fails=True).stderr
    assert "standard input" in nmtkit("score", "-r", "ref", "a", "-", stdin=stdin).lines[3]


def test_the_page_sorts_searches_and_marks(write, nmtkit, open_page, tmp_path):
    usual = [f"Satz Nummer {n} steht hier." for n in range(60)]
    write(
        src=["s", AWKWARD, "s", *usual],
        ref=["😀 Der rote Hund bellt.", AWKWARD, "Gar nichts", *usual],
        a=["😀 Der blaue Hund bellt.", AWKWARD, "", *usual],
        b=["😀 Der rote Hund bellt.", "x", "Gar nichts", *usual],
        docs=[AWKWARD, *["d"] * 62],
    )
    names = "--name", AWKWARD, "--name", "b"
    nmtkit("score", "-r", "ref", "a", "b", *names, "--source=src", "--docs=docs", "--html=r.html")
    page = open_page(tmp_path / "r.html")
    titles = page.locator("article h3")
    assert titles.all_inner_texts()[:2] == ["Line 3 · d", f"Line 1 · {SHOWN}"]
    assert page.locator("article").nth(1).locator("mark").all_inner_texts() == ["rote", "blaue"]
    assert page.locator("svg text", has_text=SHOWN).count() == 2
    page.click("#more")
    assert titles.count() == 63
    page.select_option("#filter", "empty")
    assert titles.all_inner_texts() == ["Line 3 · d"]
    page.select_option("#filter", "all")
    page.select_option("#system", "b")
    page.select_option("#order", "behind")
    assert page.locator("article").first.locator(".text").all_inner_texts()[:3] == [SHOWN] * 3
    page.fill("#search", "NUMMER 17")
    assert titles.all_inner_texts() == ["Line 21 · d"]
    table = page.locator(".figures", has_text="BLEU by document")
    for first in SHOWN, "d":
        table.get_by_role("button", name="lines").click()
        assert table.locator("tbody th").first.inner_text() == first


@pytest.fixture
def report(write, nmtkit, open_page, tmp_path):
    """In line 1, only a is bad. In line 2, it is further behind c, but no worse than b."""
    usual = [f"Satz Nummer {n} steht hier." for n in range(20)]
    write(
        ref=["Der rote Hund bellt.", "Guten Morgen", "", "", *usual],
        a=["Der rote Hund", "", "", "", *(line[:14] for line in usual)],
        b=["Der rote Hund bellt.", "", "", "", *(line[:20] for line in usual)],
        c=["Der rote Hund bellt.", "Guten Morgen", "Zu viel", "", *usual],
    )
    nmtkit("score", "-r", "ref", "a", "c", "b", "--html=r.html")
    return open_page(tmp_path / "r.html")


def test_the_page_ranks_the_systems(report):
    ranking = report.locator(".figures").first
    assert ranking.locator("tbody th").all_inner_texts() == ["1. c", "2. b", "3. a"]
    assert ranking.locator("tr:has(strong) th").all_inner_texts() == ["1. c"]
    assert "Best BLEU: c, significantly ahead of every other system." in ranking.inner_text()
    report.select_option("#order", "behind")
    titles = report.locator("article h3").all_inner_texts()
    assert titles[0] == "Line 1" and "Line 2" in titles[-2:]


def test_each_count_of_faults_leads_to_as_many_sentences(report):
    links = report.locator("td a").all()
    assert len(links) >= 5
    for link in links:
        link.click()
        assert report.locator("article").count() == int(link.inner_text().split()[0])


def test_a_line_is_found_by_its_number(report):
    report.select_option("#filter", "empty")
    report.fill("#line", "17")
    assert report.locator("article h3").all_inner_texts() == ["Line 17"]
    for number, said in ("4", "Line 4 is blank."), ("25", "There is no line 25; the last is 24."):
        report.fill("#line", number)
        assert report.inner_text("#count") == said


def test_after_back_the_menus_and_the_sentences_agree(report):
    def state():
        menus = [report.input_value(f"#{name}") for name in ("system", "filter", "search")]
        return menus, report.locator("article h3").all_inner_texts()

    report.select_option("#system", "b")
    report.fill("#search", "nummer 7 ")
    assert state() == (searched := (["2", "all", "nummer 7 "], ["Line 12"]))
    report.locator("td a").first.click()
    assert state() == (linked := (["0", "very_bad", ""], ["Line 2"]))
    report.goto("about:blank")
    report.go_back()
    assert state() == linked
    report.go_back()
    report.wait_for_function("() => byId('search').value")
    assert state() == searched


def test_gives_every_published_wmt22_score(nmtkit, real_data, monkeypatch):
    monkeypatch.chdir(real_data / "wmt22")
    systems = sorted((real_data / "wmt22/systems").iterdir())
    ours = {}
    for name, letters in {"A": "A", "B": "B", "all": "AB"}.items():
        flags = [f"--reference=ref-{letter}.de" for letter in letters]
        for system in json.loads(nmtkit("score", "--json", *flags, *systems).stdout)["systems"]:
            ours |= {(system["name"], f"{m}-{name}"): system[m] for m in ("bleu", "chrf")}
    with (real_data / "wmt22/published.tsv").open() as table:
        _, *rows = csv.reader(table, delimiter="\t")
    published = {(f"{system}.de", metric): float(value) for system, metric, value in rows}
    assert ours == pytest.approx(published, abs=1e-6)

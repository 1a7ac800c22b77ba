import pytest

from nmtkit.checks.checker import Checker
from nmtkit.text.lines import read_lines


def faults(pair, source, translation):
    return Checker(*pair.split("-"), writes=["de", "fr", "ro"]).faults(source, translation)


@pytest.mark.parametrize(
    ("pair", "source", "translation"),
    [
        ("en-de", "1,250.50 in 2019", "2019: 1 250,50"),
        ("en-de", "560,000 or 347.65", "560.000 oder 347,65"),
        ("en-de", "560,000 or 347.65", "560,000 oder 347.65"),
        ("en-de", "3 men at 5:30 pm", "drei Männer um 17.30 Uhr"),
        ("en-de", "30 days in the 1990s", "dreißig Tage in den neunziger Jahren"),
        ("en-de", "£2.5m and $3bn", "2,5 Millionen Pfund und 3 Mrd. US-Dollar"),
        ("en-de", "5 to 10 million", "5 Millionen bis 10.000.000"),
        ("en-de", "6 feet at 80°F", "1,80 Meter bei 27 °C"),
        ("en-fr", "$90 million, or 8 percent", "90 M$, soit 8 p. 100"),
        ("en-fr", "the 20th century, 1,000 miles", "le XXe siècle, 1 000 milles"),
        ("en-ja", "120 million yen in 2019", "２０１９年に1億2000万円"),
        ("en-hi", "100,000 people", "१,००,००० लोग"),
        ("en-zh", "The committee will meet again on Thursday morning.", "委员会周四上午再次开会。"),
        ("hi-en", "समिति गुरुवार की सुबह फिर से बैठक करेगी।", "The committee meets again on Thursday."),
        ("th-en", "คณะกรรมการจะประชุมอีกครั้งในเช้าวันพฤหัสบดี", "The committee meets again on Thursday."),
        (
            "en-de",
            "The New York Times and Bank of America",
            "Die New York Times und Bank of America",
        ),
        ("en-de", "open 24/7 for the 2 teams", "rund um die Uhr für die beiden Teams geöffnet"),
        ("en-en", "this are the sentence to correct", "this is the sentence to correct"),
        ("src-tgt", "2 million, 3 dogs", "2 xx, yy zz"),
        ("en-de", "from -5 to -$7", "von −5 bis –7 $"),
        ("en-de", "at -5 or -17", "bei minus fünf oder minus 17"),
        ("en-de", "5 players at -5", "fünf Spieler bei -5"),
        ("en-de", "It is 5 below zero.", "Es sind -5."),
        ("en-de", "Renault (down 4.6%)", "Renault (-4,6 %)"),
        ("en-fr", "It is -5.", "Il fait moins 5."),
        ("en-es", "-15", "15 bajo cero"),
        ("en-zh", "-15", "零下15"),
        ("en-de", "pages 5-10, 15 -20 or 25–30", "Seiten 5 bis 10, 15 bis 20 oder 25 bis 30"),
        ("en-de", "5% to 10% from 9 to 11", "5 % -10 % von 9 Uhr -11 Uhr"),
        ("en-ja", "9 to 17", "9時-17時"),
        ("en-de", "COVID-19 and the under-21s", "COVID -19 und die U 21"),
        ("en-de", "We won - 15 times—20 in all.", "Wir siegten 15 Mal, insgesamt 20."),
        ("en-es", "The men, 15 in all, left.", "Los hombres -15 en total- se fueron."),
    ],
)
def test_right_translations_pass(pair, source, translation):
    assert Checker(*pair.split("-")).faults(source, translation) == []


@pytest.mark.parametrize(
    ("pair", "source", "wrong", "right"),
    [
        ("en-de", "560,000 people", "58.000 Menschen", "560.000 Menschen"),
        ("en-de", "1,686 seats in 2019", "2019 686 Sitze", "2019 1.686 Sitze"),
        ("en-fr", "at 347.65 points", "à 34765 points", "à 347,65 points"),
        ("en-fr", "1,234,567 votes", "1 234 voix", "1 234 567 voix"),
        ("en-de", "2.5 billion stars", "2,5 Billionen Sterne", "2,5 Milliarden Sterne"),
        ("en-de", "It costs £75.", "Es kostet €75.", "Es kostet £75."),
        ("en-de", "It costs £75.", "Es kostet 75 Euro.", "Es kostet 75 Pfund."),
        ("en-fr", "£5 million", "5 millions d'euros", "5 millions de livres"),
        ("en-de", "He is 6 feet tall.", "Er ist 6 Meter groß.", "Er ist 6 Fuß groß."),
        ("en-de", "with $140 of extras", "mit 140 an Extras", "mit $140 an Extras"),
        ("en-de", "after 30 miles", "nach 30 Kilometern", "nach 30 Meilen"),
        ("en-de", "50 pounds of flour", "50 Kilo Mehl", "50 Pfund Mehl"),
    ],
)
def test_a_changed_number_or_unit_is_found_and_put_right(pair, source, wrong, right):
    assert faults(pair, source, wrong) in (["numbers changed"], ["unit changed"])
    [(start, end, new)] = Checker(*pair.split("-")).compare_numbers(source, wrong).edits()
    assert wrong[:start] + new + wrong[end:] == right


@pytest.mark.parametrize(
    ("pair", "signed", "unsigned"),
    [
        ("en-de", "-5", "5"),
        ("en-de", "It fell to -5 °C.", "Es fiel auf 5 °C."),
        ("en-de", "from 2 to −5", "von 2 bis 5"),
        ("en-de", "a balance of -$1,250.50", "ein Saldo von 1.250,50 $"),
        ("de-fr", "Renault (–4,63 %)", "Renault (4,63 %)"),
        ("ja-en", "3日の気温は-15です", "On the 3rd it is 15."),
        ("src-tgt", "xx = -2.5", "yy = 2.5"),
    ],
)
def test_a_lost_or_added_minus_sign_is_found(pair, signed, unsigned):
    languages = pair.split("-")
    assert Checker(*languages).faults(signed, unsigned) == ["numbers changed"]
    assert Checker(*languages[::-1]).faults(unsigned, signed) == ["numbers changed"]


def test_a_negative_number_is_asked_for_with_its_sign_and_edited_without():
    comparison = Checker("en", "de").compare_numbers("at -347.65", "bei -34765")
    assert list(map(comparison.numeral, comparison.changes.numbers)) == ["-347,65"]
    assert list(comparison.edits()) == [(5, 10, "347,65")]


@pytest.mark.parametrize(
    ("source", "translation", "fault"),
    [
        ("from 5 to -5", "von 5 bis 5", "numbers changed"),
        ("45 dogs", "Hunde", "numbers changed"),
        ("twelve men in 2012", "12 Männer", "numbers changed"),
        ("rooms 19 and 20", "Zimmer 19, 19 und 20", "numbers changed"),
        ("50 cents", "0,50 Dollar", "numbers changed"),
        ("2 dozen eggs", "24 Eier", "numbers changed"),
        ("Leave at 1730", "Abfahrt um 17 h 30", "numbers changed"),
        ("2.2 trillion cubic feet", "62,3 Milliarden Kubikmeter", "numbers changed"),
        ("Take 1 tablet.", "Nimm 7 Tabletten.", "numbers changed"),
        ("breakfast at 8 am", "Frühstück um 20.00 Uhr", "numbers changed"),
        ("12 rooms at 5 pm", "13 Zimmer um 17 Uhr", "numbers changed"),
        ("8 dollars", "Achtung, 9 Dollar", "numbers changed"),
        ("I had a confirmed booking.", "I had a confirmation booking.", "untranslated"),
        ("60 mph for 100 miles", "60 mph für 100", "unit changed"),
        ("The committee will meet again on Thursday morning.", "Der Ausschuss.", "likely omission"),
        ("Open the door.", "Open the door.", "untranslated"),
        ("Open the door.", "Vous pouvez ouvrir la porte.", "wrong language"),
        ("It is red.", "Es ist und und und rot.", "loop"),
        ("Then we saw it.", "So dann sahen wir das Haus, dann sahen wir das Haus, ja.", "loop"),
    ],
)
def test_faults_that_no_edit_can_mend(source, translation, fault):
    assert faults("en-de", source, translation) == [fault]
    comparison = Checker("en", "de").compare_numbers(source, translation)
    assert not comparison or not list(comparison.edits())


@pytest.mark.parametrize(
    ("source", "barely", "plainly", "fault"),
    [
        (
            "Worst car experience ever.",
            "Worst Auto Erlebnis ever.",
            "Das schlimmste Erlebnis.",
            "untranslated",
        ),
        (
            "The committee will meet again on Thursday morning.",
            "Der Ausschuss tagt wieder.",
            "Der Ausschuss tagt am Donnerstagmorgen wieder.",
            "likely omission",
        ),
    ],
)
def test_a_repair_must_do_more_than_pass(source, barely, plainly, fault):
    checker = Checker("en", "de")
    assert checker.faults(source, barely) == []
    assert checker.unresolved(source, barely, [fault]) == [fault]
    assert checker.unresolved(source, plainly, [fault]) == []


@pytest.mark.parametrize(
    ("source", "reference", "language"),
    [
        ("wmt22/source.en", "wmt22/ref-A.de", "de"),
        ("news/newstest2014-enfr.en", "news/newstest2014-enfr.fr", "fr"),
        ("tanaka/test.en", "tanaka/test.ja", "ja"),
    ],
)
def test_hardly_any_human_translation_is_flagged(real_data, source, reference, language):
    sources, references = (list(read_lines(real_data / name)) for name in (source, reference))
    if language == "ja":
        references = [line.replace(" ", "") for line in references]
    flagged = list(filter(None, map(Checker("en", language).faults, sources, references)))
    assert len(flagged) < 0.01 * len(sources)

import pytest

from nmtkit import Translator


@pytest.fixture(scope="module")
def planner(t5_small):
    glossary = {"Twitter": "X", "ice cream": "Eis"}
    return Translator(t5_small, target_lang="de", glossary=glossary)._planner


@pytest.mark.parametrize(
    ("line", "read"),
    [
        ("Dr. Smith left. He is back.", ["Dr. Smith left.", "He is back."]),
        ("Call Console.WriteLine in ASP.NET now.", ["Call Console.WriteLine in ASP.NET now."]),
        ("See Twitter at https://x.com/a. Or not.", ["See Twitter at X11.", "Or not."]),
        ("Buy ice\tcream is white.", ["Buy ice", "cream is white."]),
        ("<a>Home</a><a>About us</a>", ["Home About us"]),
        ("un<b>believ</b>able price<sup>1</sup> here", ["unbelievable price 1 here"]),
        ("Disk 1%s is 20%off", ["Disk 1X11 is 20%off"]),
        ("Tom&nbsp;is here", ["Tom is here"]),
        (r"Hello\nHow are you in C:\n\t1?", ["Hello", "How are you in X11?"]),
        ("Mr Muñoz has 5m² and %d cats", ["Mr Munoz has X11 and 23 cats"]),
    ],
)
def test_what_the_model_reads(planner, line, read):
    [plan] = planner.plan([line])
    assert [sentence.text for sentence in plan.sentences] == read


def test_a_long_quotation_is_split_into_its_sentences(planner):
    sentences = ['"We waited.', *["Nobody came to see us on that day."] * 9, '(So we left.)"']
    [plan] = planner.plan([" ".join(sentences)])
    assert [sentence.text for sentence in plan.sentences] == sentences


def test_a_prefix_may_hold_what_is_protected(nmtkit, t5_small, tmp_path):
    (prefix := tmp_path / "prefix").write_text("Hallo %s,\n")
    flags = "-m", t5_small, "-t", "de", "--prefix-file", prefix
    assert nmtkit("translate", *flags, stdin="Hello %s, welcome.").stdout.startswith("Hallo %s, ")

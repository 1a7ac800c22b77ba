import pytest

from nmtkit import Translator
from nmtkit.translate.segments import Segment


@pytest.fixture(scope="module")
def splitter(t5_small):
    glossary = {"Twitter": "X", "ice cream": "Eis"}
    return Translator(t5_small, target_lang="de", glossary=glossary).pipeline.splitter


@pytest.mark.parametrize(
    ("line", "read"),
    [
        ("Dr. Smith left. He is back.", ["Dr. Smith left.", "He is back."]),
        ("Call Console.WriteLine in ASP.NET now.", ["Call Console.WriteLine in ASP.NET now."]),
        ("See Twitter at https://x.com/a. Or not.", ["See Twitter at X11.", "Or not."]),
        ("Buy ice\tcream is white.", ["Buy ice", "cream is white."]),
        ("<a>Home</a><a>About us</a>", ["Home About us"]),
        ("un<b>believ</b>able price<sup>1</sup> here", ["unbelievable price 1 here"]),
        ("THEN I SAW A DOG AND HE LEFT", ["Then I saw a dog and he left"]),
        ("Disk 1%s is 20%off", ["Disk 1X11 is 20%off"]),
        ("Tom&nbsp;is here", ["Tom is here"]),
        (r"Hello\nHow are you in C:\n\t1?", ["Hello", "How are you in X11?"]),
        ("I don&apos;t like Tom&#39;s caf&eacute;", ["I don't like Tom's café"]),
        ("&quot;Tom&quot; &amp; &apos;Jerry&apos;, &notit;", ["Tom X11  Jerry, X12"]),
        ("Ready&mdash;or not&hellip; R&amp;D", ["Ready or not RX11D"]),
        ("See https://x.com/a&eacute;b&apos;c now", ["See X11 now"]),
        ("Mr Muñoz has 5m² and %d cats", ["Mr Munoz has X11 and 23 cats"]),
    ],
)
def test_what_the_model_reads(splitter, line, read):
    [split] = splitter.split([Segment(line, None)])
    assert [sentence.text for sentence in split.sentences] == read


def test_escaped_text_is_translated_like_plain_text(nmtkit, t5_small):
    def translate(line):
        return nmtkit("translate", "-m", t5_small, "-t", "de", stdin=line).stdout

    assert translate("I don&apos;t know the caf&eacute;.") == translate("I don't know the café.")
    quoted = translate("He said &quot;good morning&quot;.")
    assert quoted.lower() == "er sagte &quot;guten morgen&quot;.\n"


def test_a_model_of_moses_escaped_text_reads_its_entities(nmtkit, train_small, tmp_path):
    line = "the dog &apos;s name is &quot; rex &quot;"
    for language in "en", "de":
        (tmp_path / f"text.{language}").write_text("".join(f"{line} {n}\n" for n in range(50)))
    prefixes = "--trainpref", tmp_path / "text", "--validpref", tmp_path / "text"
    nmtkit("preprocess", "-s", "en", "-t", "de", *prefixes, "--destdir", tmp_path / "data")
    train_small(tmp_path / "data", tmp_path / "run", updates=1)
    [split] = Translator(tmp_path / "run").pipeline.splitter.split([Segment(line, None)])
    assert [sentence.text for sentence in split.sentences] == [line]


def test_a_long_quotation_is_split_into_its_sentences(splitter):
    sentences = ['"We waited.', *["Nobody came to see us on that day."] * 9, '(So we left.)"']
    [split] = splitter.split([Segment(" ".join(sentences), None)])
    assert [sentence.text for sentence in split.sentences] == sentences


def test_a_prefix_may_hold_what_is_protected(nmtkit, t5_small, tmp_path):
    (prefix := tmp_path / "prefix").write_text("Hallo %s,\n")
    flags = "-m", t5_small, "-t", "de", "--prefix-file", prefix
    assert nmtkit("translate", *flags, stdin="Hello %s, welcome.").stdout.startswith("Hallo %s, ")

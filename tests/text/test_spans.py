import pytest

from nmtkit.text.spans import Kind, find_spans

WORDS = [
    "https://example.org/a_(b)?x=1&y=%20#top",
    "www.example.org/ä",
    "first.last+tag@mail.example.org",
    *(
        "%s",
        "%1$s",
        "%(name)s",
        "%-5.2f",
        "%lld",
        "%@",
        "%1",
        "%PATH%",
        "%Lf",
        "$1",
        "$@",
        "$?",
        "<https://example.org/a>",
        "<www.example.org>",
        "{n, plural, one {# file} other {# files}}",
    ),
    *("{}", "{0}", "{name!r:>10}", "{{count}}", "{{{ html }}}", "${HOME}", "$HOME", "$(pwd)"),
    *("&amp;", "&#x1F600;"),
    *("`git status`", "``a b``", "<code>open the door</code>", '<kbd class="k">Enter</kbd>'),
    *("/etc/nginx/nginx.conf", "~/.config/", "../a/b", r"C:\Users\me", "src/main.py", "notes.txt"),
    *("--dry-run", "--width=3", "-f", "snake_case", "__init__", "os.getcwd()", "MAX_SIZE"),
    r"\"%s\"",
]
MARKS = ['<b class="x>y">', "</b>", "<img src=a.png/>", "<0>", "😀", "👩🏽‍🔬", "🇩🇪", "❤️", "1️⃣"]
MARKS += ["&quot;", "&#39;", "&ldquo;", r"\"", r"\*", "<input disabled>", '<p2 a="1" b>']


@pytest.mark.parametrize("text", WORDS + MARKS)
@pytest.mark.parametrize("frame", ["{}", "See {}.", "(or {}), then", 'Is "{}" so?'])
def test_a_span_is_found_whole_and_without_its_neighbours(text, frame):
    line = frame.replace("{}", text)
    [(start, end, kind, *_)] = find_spans(line)
    assert (line[start:end], kind) == (text, Kind.WORD if text in WORDS else Kind.MARK)


@pytest.mark.parametrize(
    "line",
    [
        "20% off, 5%of it",
        "$50, $5.99, $2 million or US$ 6 or 7$?",
        "a < b and c > d",
        "R&D; Q&A",
        "Aww. So.",
        "If x<y and the result is>z",
        "and/or at 50 km/h on 3/4/2020, he said--and left - or -5",
        "An _emphasized_ word, e.g. this",
    ],
)
def test_ordinary_text_has_none(line):
    assert find_spans(line) == []

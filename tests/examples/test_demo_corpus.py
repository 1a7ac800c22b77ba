import re


def read(corpus, name):
    return (corpus / name).read_text("utf-8").splitlines()


def test_no_sentence_occurs_twice(corpus):
    sources = [line for split in ("train", "valid", "test") for line in read(corpus, f"{split}.en")]
    assert len(set(sources)) == len(sources) == 2080


def test_every_run_writes_the_same_text(corpus):
    assert read(corpus, "test.en")[1] == (
        "Although the clever brother must help two sisters, "
        "this aunt has listened to this old aunt."
    )
    assert read(corpus, "test.de")[1] == (
        "Obwohl der kluge Bruder zwei Schwestern helfen muss, "
        "hat diese Tante dieser alten Tante zugehört."
    )


def test_adjectives_agree_with_article_and_noun(corpus):
    phrases = re.findall(r"\b(d\w\w|ein\w*) (alt\w+ Kind\w*)", " ".join(read(corpus, "train.de")))
    assert len(phrases) > 5
    assert {" ".join(phrase) for phrase in phrases} <= {
        "das alte Kind",
        "dem alten Kind",
        "die alten Kinder",
        "den alten Kindern",
        "ein altes Kind",
        "einem alten Kind",
    }

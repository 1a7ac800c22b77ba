"""Write a small English-German corpus from a grammar. Every run writes the same text.

Translating it takes more than a dictionary. German articles and adjectives agree with their noun
in gender, number and case; the verb decides its object's case; and the verb comes second in a
main clause, with its participle, infinitive or particle at the end, and last in a subordinate one.
"""

import argparse
from pathlib import Path
from random import Random
from typing import NamedTuple


class Noun(NamedTuple):
    english: str
    english_plural: str
    gender: str
    german: str
    german_plural: str


class Verb(NamedTuple):
    english: str
    english_third: str
    english_participle: str
    german: str  # Without its particle. The infinitive is also the plural.
    german_third: str
    german_participle: str
    objects: str  # In order: a person in the (a)ccusative or (d)ative, or a (t)hing.
    particle: str = ""


class Pair(NamedTuple):
    english: str
    german: str


class Clause(NamedTuple):
    """An English clause, and the German one in the three orders that it can take."""

    english: str
    main: str
    inverted: str
    subordinate: str


def rows(table: str) -> list[list[str]]:
    return [[cell.replace("_", " ") for cell in row.split()] for row in table.split(",")]


PEOPLE = [
    Noun(*row)
    for row in rows(
        """man men m Mann Männer, woman women f Frau Frauen, child children n Kind Kinder,
        girl girls n Mädchen Mädchen, teacher teachers m Lehrer Lehrer,
        sister sisters f Schwester Schwestern, brother brothers m Bruder Brüder,
        doctor doctors m Arzt Ärzte, aunt aunts f Tante Tanten, guest guests m Gast Gäste,
        daughter daughters f Tochter Töchter, friend friends m Freund Freunde"""
    )
]
THINGS = [
    Noun(*row)
    for row in rows(
        """book books n Buch Bücher, table tables m Tisch Tische, lamp lamps f Lampe Lampen,
        car cars n Auto Autos, key keys m Schlüssel Schlüssel, bag bags f Tasche Taschen,
        picture pictures n Bild Bilder, chair chairs m Stuhl Stühle, clock clocks f Uhr Uhren,
        bicycle bicycles n Fahrrad Fahrräder, coat coats m Mantel Mäntel,
        bottle bottles f Flasche Flaschen"""
    )
]
VERBS = [
    Verb(*row)
    for row in rows(
        """see sees seen sehen sieht gesehen a, visit visits visited besuchen besucht besucht a,
        call calls called rufen ruft gerufen a an, invite invites invited laden lädt geladen a ein,
        help helps helped helfen hilft geholfen d, thank thanks thanked danken dankt gedankt d,
        listen_to listens_to listened_to hören hört gehört d zu,
        buy buys bought kaufen kauft gekauft t, find finds found finden findet gefunden t,
        sell sells sold verkaufen verkauft verkauft t, order orders ordered bestellen bestellt
        bestellt t, choose chooses chosen wählen wählt gewählt t aus,
        give gives given geben gibt gegeben dt, show shows shown zeigen zeigt gezeigt dt"""
    )
]
PERSON_ADJECTIVES = [
    Pair(*row) for row in rows("young jung, old alt, clever klug, tired müd, happy glücklich")
]
THING_ADJECTIVES = [
    Pair(*row) for row in rows("new neu, old alt, small klein, red rot, heavy schwer, green grün")
]
ADVERBS = [Pair(*row) for row in rows("today heute, now jetzt, perhaps vielleicht")]
CONJUNCTIONS = [Pair(*row) for row in rows("because weil, although obwohl, if wenn")]
# English singular and plural, then German.
MODALS = rows(
    "can can kann können, must must muss müssen, will will wird werden, "
    "wants_to want_to will wollen"
)

# Each table has a row a case, and a column for masculine, feminine, neuter and plural.
CASES = "nad"
COLUMNS = "mfnp"
DETERMINERS = {
    "the": rows("der die das die, den die das die, dem der dem den"),
    "this": rows(
        "dieser diese dieses diese, diesen diese dieses diese, diesem dieser diesem diesen"
    ),
    "my": rows("mein meine mein meine, meinen meine mein meine, meinem meiner meinem meinen"),
    "a": rows("ein eine ein zwei, einen eine ein zwei, einem einer einem zwei"),
}
PLURAL_DETERMINERS = {"this": "these", "a": "two"}
WEAK_ENDINGS = rows("e e e en, en e e en, en en en en")
STRONG_ENDINGS = rows("er e es e, en e es e, em er em en")
# After these, the adjective has to show gender and case itself.
BARE_DETERMINERS = ("ein", "mein", "zwei")


def noun_phrase(random: Random, role: str, plural: bool) -> Pair:
    """A person in the case `role`, or a thing, which is always an accusative object."""
    nouns, adjectives = (THINGS, THING_ADJECTIVES) if role == "t" else (PEOPLE, PERSON_ADJECTIVES)
    noun, determiner = random.choice(nouns), random.choice(list(DETERMINERS))
    row = CASES.index("a" if role == "t" else role)
    column = COLUMNS.index("p" if plural else noun.gender)
    english = [noun.english_plural if plural else noun.english]
    german = [noun.german_plural if plural else noun.german]
    if plural and role == "d" and not german[0].endswith("n"):
        german[0] += "n"
    article = DETERMINERS[determiner][row][column]
    if random.random() < 0.4:
        adjective = random.choice(adjectives)
        endings = STRONG_ENDINGS if article in BARE_DETERMINERS else WEAK_ENDINGS
        english.insert(0, adjective.english)
        german.insert(0, adjective.german + endings[row][column])
    if plural:
        determiner = PLURAL_DETERMINERS.get(determiner, determiner)
    elif determiner == "a" and english[0][0] in "aeiou":
        determiner = "an"
    return Pair(" ".join([determiner, *english]), " ".join([article, *german]))


def conjugate(random: Random, verb: Verb, plural: bool) -> tuple[str, str, str, str]:
    """The English verbs; the German finite verb and what ends a main clause; the two together."""
    tense = random.choice(["present", "perfect", "modal"])
    if tense == "present":
        finite = verb.german if plural else verb.german_third
        english = verb.english if plural else verb.english_third
        return english, finite, verb.particle, verb.particle + finite
    if tense == "perfect":
        english = f"{'have' if plural else 'has'} {verb.english_participle}"
        finite, last = "haben" if plural else "hat", verb.particle + verb.german_participle
    else:
        modal, finite = random.choice(MODALS)[plural::2]
        english, last = f"{modal} {verb.english}", verb.particle + verb.german
    return english, finite, last, f"{last} {finite}"


def clause(random: Random) -> Clause:
    verb, plural = random.choice(VERBS), random.random() < 0.35
    subject = noun_phrase(random, "n", plural)
    objects = [noun_phrase(random, role, random.random() < 0.35) for role in verb.objects]
    middle = " ".join(phrase.german for phrase in objects)
    english, finite, last, together = conjugate(random, verb, plural)
    return Clause(
        " ".join([subject.english, english, *(phrase.english for phrase in objects)]),
        f"{subject.german} {finite} {middle} {last}".rstrip(),
        f"{finite} {subject.german} {middle} {last}".rstrip(),
        f"{subject.german} {middle} {together}",
    )


def sentence(random: Random) -> Pair:
    main, other = clause(random), clause(random)
    adverb, conjunction = random.choice(ADVERBS), random.choice(CONJUNCTIONS)
    english, german = f"{conjunction.english} {other.english}", f"{conjunction.german} "
    german += other.subordinate
    pair = random.choice(
        [
            Pair(main.english, main.main),
            Pair(f"{adverb.english} {main.english}", f"{adverb.german} {main.inverted}"),
            Pair(f"{main.english} {english}", f"{main.main}, {german}"),
            Pair(f"{english}, {main.english}", f"{german}, {main.inverted}"),
        ]
    )
    return Pair(*(f"{side[0].upper()}{side[1:]}." for side in pair))


def write_corpus(folder: Path, sizes: dict[str, int]) -> None:
    """Write SPLIT.en and SPLIT.de for each split. No sentence occurs twice among them."""
    random, seen = Random(1), set()
    folder.mkdir(parents=True, exist_ok=True)
    for split, size in sizes.items():
        pairs: list[Pair] = []
        while len(pairs) < size:
            if (pair := sentence(random)) not in seen:
                seen.add(pair)
                pairs.append(pair)
        for side, language in enumerate(["en", "de"]):
            text = "".join(f"{pair[side]}\n" for pair in pairs)
            (folder / f"{split}.{language}").write_text(text, encoding="utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--train", type=int, default=20_000, help="training pairs")
    parser.add_argument("--held-out", type=int, default=200, help="validation and test pairs")
    arguments = parser.parse_args()
    held_out = arguments.held_out
    write_corpus(arguments.folder, {"test": held_out, "valid": held_out, "train": arguments.train})

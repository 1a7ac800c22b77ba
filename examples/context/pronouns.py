"""Pick out the two-sentence passages in which an English "it" or "they" gets a French gender.

They are a few percent of Europarl, too few for a short run to learn from.

python pronouns.py train.en train.fr train.docs PREFIX
"""

import re
import sys
from itertools import pairwise
from pathlib import Path

from nmtkit.text.lines import open_output, read_parallel

# Early in a sentence, a pronoun is likely to point to the sentence before.
ENGLISH = re.compile(r"(?:\S+ ){0,4}(?:it|they)\b", re.IGNORECASE)
FRENCH = re.compile(r"(?:\S+ ){0,5}(?:\S*[-'’])?(?:il|elle)s?\b", re.IGNORECASE)
IMPERSONAL = re.compile(
    r"\bil (?:\w+ |n['’]){0,2}(?:fau|y |s['’]agi|convien|import|sembl|exist|rest|va de|appartien)"
    r"|\bil (?:\w+ |n['’]){0,2}(?:est|était|sera|serait) (?:\w+ ){1,3}(?:de |d['’]|que |qu['’])",
    re.IGNORECASE,
)
MOST_WORDS = 40


def main() -> None:
    *paths, prefix = sys.argv[1:]
    rows = []
    for before, (english, french, document) in pairwise(read_parallel(list(map(Path, paths)))):
        short = max(len(before[0].split()), len(english.split())) <= MOST_WORDS
        gendered = ENGLISH.match(english) and FRENCH.match(french) and not IMPERSONAL.search(french)
        if short and gendered and before[2] == document:
            name = str(len(rows))
            rows += [(*before[:2], name), (english, french, name)]
    for column, suffix in enumerate(["en", "fr", "docs"]):
        with open_output(Path(f"{prefix}.{suffix}")) as output:
            output.writelines(f"{row[column]}\n" for row in rows)


if __name__ == "__main__":
    main()

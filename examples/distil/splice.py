"""Write the lines of a file, then new ones that begin as one line and end as another.

A student learns its teacher better from sentences that the teacher has not learned by heart. The
two halves meet at a pair of words that they share, so most results are grammatical.

python splice.py train.en 10 > tenfold.en
"""

import sys
from collections import defaultdict
from itertools import pairwise
from pathlib import Path
from random import Random

from nmtkit.text.lines import open_output, read_lines


def main() -> None:
    lines, random = list(read_lines(Path(sys.argv[1]))), Random(1)
    sentences = [words for words in map(str.split, lines) if len(words) > 2]
    places = defaultdict(list)
    for words in sentences:
        for start, joint in enumerate(pairwise(words)):
            places[joint].append((words, start))
    wanted, written = int(sys.argv[2]) * len(lines), dict.fromkeys(lines)
    for _ in range(10 * wanted):  # A small text has only so many new lines to give.
        if len(written) >= wanted:
            break
        first = random.choice(sentences)
        cut = random.randrange(1, len(first) - 1)
        second, start = random.choice(places[first[cut], first[cut + 1]])
        written[" ".join(first[:cut] + second[start:])] = None
    with open_output(None) as output:
        output.writelines(f"{line}\n" for line in written)


if __name__ == "__main__":
    main()

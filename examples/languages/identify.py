"""Print the share of lines on standard input in each language, by naive Bayes over words.

python identify.py train.en train.de train.fr < translations
"""

import math
import re
import sys
from collections import Counter
from pathlib import Path

from nmtkit.text.lines import read_lines


def words(line: str) -> list[str]:
    return re.findall(r"\w+", line.lower())


def main() -> None:
    counts = {
        name: Counter(word for line in read_lines(Path(name)) for word in words(line))
        for name in sys.argv[1:]
    }
    totals = {name: own.total() for name, own in counts.items()}

    def likelihood(name: str, line: str) -> float:
        return sum(math.log((counts[name][word] + 0.1) / totals[name]) for word in words(line))

    found = Counter(max(counts, key=lambda n: likelihood(n, line)) for line in read_lines(None))
    for name, lines in found.most_common():
        print(f"{lines / found.total():.1%} of the lines are like {Path(name).name}")


if __name__ == "__main__":
    main()

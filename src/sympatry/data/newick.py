"""Reads Newick text without recursion, so that a tree may be as deep as it has tips."""

import re

import numpy as np

from sympatry.arrays import Floats, Ints
from sympatry.errors import SympatryError

_TOKEN = re.compile(
    r"""\s+|\[[^\]]*\]|(?P<mark>[(),:;])|'(?P<quoted>(?:[^']|'')*)'|(?P<word>[^()\[\],:;']+)|(?P<stray>.)""", re.S
)


def parse_newick(text: str) -> tuple[Ints, Floats, dict[int, str]]:
    """Each node's parent and branch length (NaN if not given), and the tips' names. Parents precede their children."""
    parents, lengths, names, node = [-1], [np.nan], {0: ""}, 0
    measuring = ended = described = False

    def broken(match: re.Match[str], why: str) -> SympatryError:
        return SympatryError(
            f"The tree is not Newick text: {why} near {text[max(match.start() - 20, 0) : match.end() + 20]!r}."
        )

    for match in _TOKEN.finditer(text):
        mark, word = match["mark"], match["word"] if match["quoted"] is None else match["quoted"].replace("''", "'")
        if match.lastgroup is None:
            continue
        if ended:
            raise broken(match, "there is more than one tree. Keep one; the second starts")
        if measuring:
            try:
                lengths[node], measuring = float(word), False
            except (TypeError, ValueError):
                raise broken(match, "a branch length is not a number") from None
            if not 0 <= lengths[node] < 1e100:
                raise broken(match, "a branch length is negative or infinite")
        elif word is not None and not described:
            described = True
            if node in names:  # an inner node's label, such as its support, is not needed
                names[node] = word.strip()
        elif mark == ":" and np.isnan(lengths[node]):
            measuring = described = True
        elif (mark == "(" and node in names and not described) or (mark == "," and node):
            if mark == "(":
                del names[node]
            parents.append(node if mark == "(" else parents[node])
            lengths.append(np.nan)
            node, described = len(parents) - 1, False
            names[node] = ""
        elif mark == ")" and node:
            node, described = parents[node], False
        elif mark == ";":
            ended = True
        else:
            raise broken(match, f"{match[0].strip()!r} is out of place")
    if node or measuring or len(parents) < 3:
        raise SympatryError("The tree is not Newick text: it needs two or more tips, and a ) for every (.")
    return np.array(parents), np.array(lengths), names

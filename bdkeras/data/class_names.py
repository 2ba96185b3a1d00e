"""When two spellings are one class."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence

from bdkeras.data.labels import NONE_OF_THESE
from bdscreen.common.console import say, some_of, warn

# In names with fewer letters than this, such as "A" and "a", the case may be the very thing that tells them apart.
LETTERS_FOR_ANY_CASE = 3
# East Asian keyboards type these forms of the ASCII characters.
FULL_WIDTH = {0xFEE0 + code: code for code in range(0x21, 0x7F)}


def class_name(name: str) -> str:
    """Return a label in its standard spelling, so that names which look the same are the same class."""
    # macOS stores accents in folder names decomposed, and pasted text brings no-break spaces; both look the same.
    return unicodedata.normalize("NFC", name).replace("\N{NO-BREAK SPACE}", " ")


def natural_order(name: str) -> tuple[list[str | int], str]:
    """Return a sort key that compares the numbers within names by value, so that "2" comes before "10"."""
    parts = re.split(r"(\d+)", name)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name


def merged_spellings(labels: Iterable[str]) -> dict[str, str]:
    """Return the class of each label. Plain variants get the commonest spelling, and doubtful ones a warning."""
    counts = Counter(labels)
    classes = {NONE_OF_THESE: NONE_OF_THESE}
    for spellings in _grouped(sorted(counts.keys() - {NONE_OF_THESE}), _plain_key).values():
        best = min(spellings, key=lambda name: (len(name) > len(_without_slips(name)), -counts[name], name))
        classes |= dict.fromkeys(spellings, best)
        if others := [name for name in spellings if name != best]:
            say(f"Took {some_of(others)} for '{best}'. To keep them apart, add --as-given.")
    for alike in _grouped(sorted(set(classes.values())), _loose_key).values():
        if len(alike) > 1:
            warn(f"{some_of(alike)} are separate classes. If they are one, spell them alike.")
    return classes


def matched_to(class_names: Sequence[str], labels: Iterable[str]) -> dict[str, str]:
    """Return the model's class that each label plainly means, or else the label itself."""
    plain, loose = _grouped(class_names, _plain_key), _grouped(class_names, _loose_key)
    classes = {label: label for label in labels}
    for label in sorted(classes.keys() - {*class_names, NONE_OF_THESE}):
        if len(meant := plain[_plain_key(label)]) == 1:
            classes[label] = meant[0]
            say(f"Took '{label}' for the class '{meant[0]}'.")
        elif alike := loose[_loose_key(label)]:
            warn(f"'{label}' counts as none of the classes. If it is {some_of(alike, 'or')}, spell it so.")
    return classes


def _grouped(names: Iterable[str], key: Callable[[str], str]) -> defaultdict[str, list[str]]:
    groups = defaultdict(list)
    for name in names:
        groups[key(name)].append(name)
    return groups


def _without_slips(name: str) -> str:
    """Return a name less stray spaces, a closing full stop or comma, and the ".0" of a number stored as a float."""
    name = " ".join(name.split())
    return whole[1] if (whole := re.fullmatch(r"(-?\d+)\.0", name)) else name.rstrip(".,; ") or name


def _plain_key(name: str) -> str:
    words = re.sub(r"(?<=[^\W\d_])[ _-]+(?=[^\W\d_])", " ", _without_slips(name).translate(FULL_WIDTH))
    # Capitals within a word, as in the genotype "AaBb", are meant.
    is_usual = all(word[1:] in (word[1:].lower(), word[1:].upper()) for word in words.split())
    return words.casefold() if is_usual and sum(map(str.isalpha, words)) >= LETTERS_FOR_ANY_CASE else words


def _loose_key(name: str) -> str:
    name = _without_slips(name)
    if re.fullmatch(r"-?\d{1,15}([.,]\d+)?", name):
        return str(float(name.replace(",", ".")))
    letters = (each for each in unicodedata.normalize("NFKD", name.casefold()) if not "\u0300" <= each <= "\u036f")
    return re.sub(r"(?<=\w)[ _.-]+(?=[^\W_])", "", "".join(letters))

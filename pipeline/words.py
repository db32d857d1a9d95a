"""What counts as a word: the unit that gets a vector and a node's edges, whatever the tokenizer."""

import re
import string

# Only marks at which BERT splits too, so that tokenising word by word equals tokenising the sentence.
_MARKS = re.escape(string.punctuation + "\u2018\u2019\u201c\u201d\u2026\u2013\u2014")
_LETTERS = rf"[^\s{_MARKS}]+"
_WORD = re.compile(rf"{_LETTERS}(?:[-']{_LETTERS})*|[{_MARKS}]")


def split_words(text: str) -> list[str]:
    """Words and single punctuation marks. "t-shirt" and "man's" are one word each."""
    return _WORD.findall(text)


def simple_words(text: str) -> list[str]:
    """The runs of letters in a name or a compound: "t-shirt" gives "t" and "shirt"."""
    return re.findall(_LETTERS, text)


def vector_key(text: str) -> str:
    """The string whose vector stands for a word or a category name.

    Spacing out the punctuation also keeps sentence-transformers from taking a name for a picture's path or URL.
    """
    return " ".join(split_words(text.lower()))

"""Flickr8k and Flickr30k: a file of `picture.jpg#0 <tab> caption` lines, and a list of pictures for each split."""

import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

from ..corpus import CAPTION_TASKS, UNSPLIT, Corpus, Request, Source
from ..errors import UserError, listing
from ..files import read_text
from .described import Entry, assemble, check_one_per_split, described_source, split_of

FORMAT = "flickr"
PICTURE_FOLDERS = "Flicker8k_Dataset", "Flickr8k_Dataset.zip", "flickr30k-images", "flickr30k_images"
_LINE = re.compile(r'"?(.+?)#(\d+)"?(?:\s+([^\t]*))?')


def find(request: Request) -> Source | None:
    data = request.data
    files = sorted([*data.glob("*"), *data.glob("Flickr8k_text/*")]) if data.is_dir() else [data]
    tokens = [file for file in files if re.search(r"(?<!lemma)\.token(\.txt)?$", file.name.lower())]
    if not tokens:
        return None
    if len(tokens) > 1:
        raise UserError(f"{data} holds several datasets. Give one of: {listing([*map(str, tokens)])}.")
    lists = [file for file in sorted(tokens[0].parent.glob("*.txt")) if file not in tokens and split_of(file)]
    check_one_per_split(lists)
    return described_source(FORMAT, CAPTION_TASKS, [*tokens, *lists], request, PICTURE_FOLDERS)


def read(source: Source) -> Corpus:
    path, *lists = source.annotations
    splits: dict[str, str] = {}
    for file in lists:
        if not (names := [name for line in read_text(file).splitlines() if (name := line.strip('" \t,;'))]):
            raise UserError(f"{file} lists no pictures. Replace it, or move it away.")
        for name in names:
            if splits.setdefault(key := _image_id(name).casefold(), split_of(file)) != split_of(file):
                raise UserError(f"{file} lists {name}, which is in the split {splits[key]} too.")
    entries, untidy = [], Counter[str]()
    for number, line in enumerate(re.split(r"\r\n?|\n", read_text(path)), start=1):
        if not line.strip():
            continue
        if not (match := _LINE.fullmatch(line.strip())):
            raise UserError(f"{path}, line {number:,} is not a picture's name, # and a number, a tab and a caption.")
        name, image_id = match[1], _image_id(match[1])
        if lists and image_id.casefold() not in splits:
            untidy["captions of pictures in no split, skipped"] += 1
        else:
            text = _unquoted(match[3] or "")
            entries.append(Entry(f"{name}#{match[2]}", splits.get(image_id.casefold(), UNSPLIT), text, image_id, name))
    if untidy and not entries:
        raise UserError(f"{listing([file.name for file in lists])} list none of the pictures in {path}.")
    untidy["listed pictures with no caption, skipped"] = len(splits.keys() - {e.image_id.casefold() for e in entries})
    corpus = assemble(entries, source)
    return replace(corpus, untidy=corpus.untidy + untidy)


def _unquoted(caption: str) -> str:
    """A spreadsheet wraps some cells in quotation marks, and doubles those inside."""
    return caption[1:-1].replace('""', '"') if re.fullmatch(r'"(?:[^"]|"")*"', caption) else caption


def _image_id(name: str) -> str:
    return Path(name).stem

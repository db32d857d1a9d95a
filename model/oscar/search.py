"""Greedy, sampled, beam and constrained beam search, for many pictures at once."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from .constraints import Demand
from .decoder import Decoder

FREE, NEW_WORD = -1, -2  # what a beam owes next, where that is no particular piece


@dataclass(frozen=True)
class Caption:
    pieces: list[int]
    """Without [CLS] and [SEP]."""
    score: float
    """The mean log-probability of its tokens, the last included. At the length limit, that last one is dropped."""
    has_ended: bool
    """Whether its last token was [SEP]."""


def draw(decoder: Decoder, generator: torch.Generator | None = None, greedy_rows: int = 0) -> list[list[Caption]]:
    """For each picture and row, a caption sampled a token at a time. With no `generator`, all rows are greedy."""
    tokens = torch.full((decoder.pictures, decoder.rows), decoder.vocabulary.start, device=decoder.device)
    is_open, sums, written = (
        torch.ones_like(tokens, dtype=torch.bool),
        torch.zeros_like(tokens, dtype=torch.float32),
        [],
    )
    while len(written) < decoder.length - 1 and is_open.any():
        scores = decoder.step(tokens)
        columns = scores.argmax(dim=2)
        if generator:
            bounds = scores[:, greedy_rows:].exp().cumsum(dim=2)
            points = torch.rand((*bounds.shape[:2], 1), generator=generator, device=decoder.device) * bounds[:, :, -1:]
            columns[:, greedy_rows:] = torch.searchsorted(bounds, points)[:, :, 0]
        sums += scores.gather(2, columns[:, :, None])[:, :, 0] * is_open
        written.append(tokens := decoder.ids[columns])
        is_open &= tokens != decoder.vocabulary.separator
    rows = zip(torch.stack(written, dim=2).tolist(), sums.tolist(), strict=True)
    return [[_caption(decoder, own, total) for own, total in zip(*picture, strict=True)] for picture in rows]


def _caption(decoder: Decoder, tokens: list[int], total: float) -> Caption:
    has_ended = decoder.vocabulary.separator in tokens
    length = tokens.index(decoder.vocabulary.separator) if has_ended else len(tokens) - 1
    return Caption(tokens[:length], total / (length + 1), has_ended)


def banks_for(demands: Sequence[Demand]) -> int:
    return 2 ** max(len(demand.names) for demand in demands) * _longest(demands)


def _longest(demands: Sequence[Demand]) -> int:
    return max((len(form) for demand in demands for name in demand.names for form in name), default=1)


def beam_search(decoder: Decoder, demands: Sequence[Demand]) -> list[Caption | None]:
    """The authors' rules, with a bank of beams for each subset of a picture's names. None if the names do not fit.

    A beam joins a subset with a name's first piece, and then owes the rest of it and the start of a new word. While it
    owes r pieces it is in the subset's bank r, or beams that have yet to pay for rare pieces would crowd out the rest.
    In the shapes, P counts pictures, S banks, B beams in a bank and F forms of names.
    """
    banks, device = banks_for(demands), decoder.device
    beams, separator = decoder.rows // banks, int(decoder.columns_of(decoder.vocabulary.separator))
    names = _Names(decoder, demands, banks)
    sums = torch.full((len(demands), banks * beams), -torch.inf, device=device)
    sums[:, 0] = 0
    owed = torch.full((*sums.shape, names.rests.shape[2]), FREE, device=device)
    tokens = torch.full(sums.shape, decoder.vocabulary.start, device=device)[:, :, None]  # [P, S * B, written]
    best_scores, best_tokens, parents = sums[:, 0] - torch.inf, tokens.new_zeros(len(demands), decoder.length - 1), None

    for length in range(1, decoder.length):
        is_last = length == decoder.length - 1
        scores = sums[:, :, None] + decoder.step(tokens[:, :, -1], parents)  # [P, S * B, V]
        totals, rows, columns, forms = names.candidates(scores, owed[:, :, 0], separator, is_last)  # [P, S, 2B]

        # Walk down each bank's candidates until its beams are filled. Only the ends met on the way count.
        ends = (columns == separator) | is_last
        is_reached = (~ends).cumsum(dim=2) - (~ends).int() < beams
        ended, place = torch.where(ends & is_reached, totals / length, -torch.inf).flatten(1).max(dim=1, keepdim=True)
        finished = torch.cat([_take(tokens, rows.flatten(1)), decoder.ids[columns].flatten(1)[:, :, None]], dim=2)
        is_better = ended[:, 0] > best_scores
        best_scores = torch.where(is_better, ended[:, 0], best_scores)
        padded = functional.pad(_take(finished, place)[:, 0, 1:], (0, decoder.length - 1 - length))
        best_tokens = torch.where(is_better[:, None], padded, best_tokens)
        # Log-probabilities only fall, so no live beam can end above its sum over the greatest length.
        if is_last or (best_scores >= totals.amax(dim=(1, 2)) / (decoder.length - 1)).all():
            break

        kept = ends.int().argsort(dim=2, stable=True)[:, :, :beams]
        kept = (kept + torch.arange(banks, device=device)[:, None] * ends.shape[2]).flatten(1)
        sums = totals.masked_fill(ends, -torch.inf).flatten(1).gather(1, kept)
        parents, forms, tokens = (
            rows.flatten(1).gather(1, kept),
            forms.flatten(1).gather(1, kept),
            _take(finished, kept),
        )
        still_owed = functional.pad(_take(owed, parents)[:, :, 1:], (0, 1), value=FREE)
        owed = torch.where(forms[:, :, None] >= 0, _take(names.rests, forms.clamp(min=0)), still_owed)

    captions = [_caption(decoder, own, 0) for own in best_tokens.tolist()]
    scored = zip(captions, best_scores.tolist(), strict=True)
    return [Caption(own.pieces, score, own.has_ended) if score != -torch.inf else None for own, score in scored]


def _take(values: Tensor, rows: Tensor) -> Tensor:
    """[P, R, N] and [P, K] -> [P, K, N]."""
    return values.gather(1, rows[:, :, None].expand(-1, -1, values.shape[2]))


class _Names:
    """The demands as tensors of the decoder's columns."""

    def __init__(self, decoder: Decoder, demands: Sequence[Demand], banks: int) -> None:
        forms = [[(1 << n, form) for n, name in enumerate(own.names) for form in name] for own in demands]
        self.longest = longest = _longest(demands)
        size = len(demands), max(*map(len, forms), 1)
        bits, firsts = torch.zeros(size, dtype=torch.int64), torch.zeros(size, dtype=torch.int64)
        rests = torch.full((*size, longest), FREE)
        for picture, own in enumerate(forms):
            for number, (bit, form) in enumerate(own):
                first, *rest = decoder.columns_of(torch.tensor(form)).tolist()
                bits[picture, number], firsts[picture, number] = bit, first
                rests[picture, number, : len(form)] = torch.tensor([*rest, NEW_WORD])
        may_end = torch.tensor(
            [[(bank // longest).bit_count() >= own.needed for bank in range(banks)] for own in demands]
        )
        continues = torch.isin(decoder.ids.cpu(), torch.from_numpy(decoder.vocabulary.continuations))
        self.banks = banks
        self.bits, self.firsts, self.rests, self.may_end, self.continues = (
            own.to(decoder.device) for own in (bits, firsts, rests, may_end, continues)
        )

    def candidates(self, scores: Tensor, owed: Tensor, separator: int, is_last: bool) -> list[Tensor]:
        """Each bank's best 2B: their sums, the rows that they follow, their columns, and the form that each begins."""
        (pictures, rows, width), banks = scores.shape, torch.arange(self.banks, device=scores.device)
        beams = rows // self.banks
        if self.banks > 1:
            entering = scores.gather(2, self.firsts[:, None].expand(-1, rows, -1))  # [P, S * B, F]
            entering.masked_fill_((owed >= 0)[:, :, None] | is_last, -torch.inf)
            self._forbid(scores, owed, separator, is_last)
        else:
            entering = scores[:, :, :0]
        count = min(2 * beams, beams * width)
        totals, places = scores.view(pictures, self.banks, -1).topk(count, dim=2)
        staying = [totals, banks[:, None] * beams + places // width, places % width, torch.full_like(places, -1)]
        if self.banks == 1:
            return staying

        # A bank's own beams go on in it only if they owe no piece; else they move to the bank before.
        subsets, owing = (banks // self.longest)[:, None, None], (banks % self.longest)[:, None]
        paying = [own.roll(-1, dims=1) for own in staying]
        staying[0] = staying[0].masked_fill(owing > 0, -torch.inf)
        paying[0] = paying[0].masked_fill(owing == self.longest - 1, -torch.inf)

        # [P, S, B, F]: into each bank, from each free beam of the subset that lacks just the form's name.
        bits, forms = self.bits[:, None, None], torch.arange(self.bits.shape[1], device=scores.device)
        sources = (subsets & ~bits) * self.longest * beams + torch.arange(beams, device=scores.device)[:, None]
        fits = ((subsets & bits) > 0) & (owing[:, None] == (self.rests >= 0).sum(dim=2)[:, None, None])
        sums = entering.gather(1, sources.flatten(1, 2)).view_as(sources).masked_fill(~fits, -torch.inf)
        arriving = [own.flatten(2) for own in torch.broadcast_tensors(sums, sources, self.firsts[:, None, None], forms)]
        joined = [torch.cat(parts, dim=2) for parts in zip(staying, paying, arriving, strict=True)]
        order = joined[0].topk(count, dim=2).indices
        return [own.gather(2, order) for own in joined]

    def _forbid(self, scores: Tensor, owed: Tensor, separator: int, is_last: bool) -> None:
        may_end = self.may_end.repeat_interleave(scores.shape[1] // self.banks, dim=1)
        due = owed.clamp(min=0)[:, :, None]
        paid = scores.gather(2, due)
        scores.masked_fill_((owed >= 0)[:, :, None] | ((owed == NEW_WORD)[:, :, None] & self.continues), -torch.inf)
        if is_last:  # this token will be dropped, so it cannot complete a name
            scores.masked_fill_(~may_end[:, :, None], -torch.inf)
        else:
            scores.scatter_(2, due, torch.where((owed >= 0)[:, :, None], paid, scores.gather(2, due)))
            scores[:, :, separator].masked_fill_(~may_end, -torch.inf)

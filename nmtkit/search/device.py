"""Slots whose hypotheses stay on the model's device, and whose step is one recorded graph."""

from collections.abc import Sequence
from itertools import chain
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from nmtkit.config.translation import SearchConfig
from nmtkit.kernels.cuda import Graphs, bucket_step
from nmtkit.kernels.interface import Ints, Packed
from nmtkit.kernels.reference import Padding, TorchHead
from nmtkit.search.device_rules import NOTHING, Counts, DeviceBeams, Tables, advance, expand
from nmtkit.search.interface import Hypothesis, Opened, Request, Steps
from nmtkit.search.rules import loop_thresholds
from nmtkit.search.state import PAGE, Capacity, Rules
from nmtkit.search.token_filter import START, TokenFilter

_FEWEST_ROWS = 16
_FEWEST_POSITIONS = 64


class DeviceSlots:
    """For a model whose `step` takes its indices as tensors. No sampling, and no phrases.

    `step` starts a step and reports on the one before, so that the host turns hypotheses into text
    while the device works. In between, it reads only a few counts and what has just finished.
    """

    def __init__(
        self, model: Steps, token_filter: TokenFilter, config: SearchConfig, capacity: Capacity
    ) -> None:
        self._model, self._head, self._width = model, cast(TorchHead, model.head), config.width
        self._rules, self._send = Rules.of(config), self._head.kernels.tensor
        classes, transitions, needs, end_id = token_filter
        self._token_filter = Tables(
            self._send(classes), self._send(transitions), self._send(needs), end_id
        )
        slots, entries, source_length, target_length = capacity
        length = len(model.lead_in) + target_length + 1
        pages = -(-(source_length + config.width * length) // PAGE)
        shape = slots, config.width, pages, source_length, length
        device = self._head.kernels.device
        self._beams, self._graphs = DeviceBeams.empty(*shape, device), Graphs(device)
        # Every reservation has a page to spare, so the last entry is never needed.
        self._spare, self._free_pages = entries - 1, list(range((entries - 1) // PAGE))
        self._pages: dict[int, list[int]] = {}  # Of each slot in use.
        self._wanted = np.zeros(slots, int)  # Finished hypotheses that each returns.

    def open(
        self, slots: Ints, requests: Sequence[Request], sources: Packed, prompts: Packed
    ) -> Opened:
        assert not any(request.phrases or request.wider for request in requests)
        prefilled, limits = prompts.lengths - 1, np.array([each.limit for each in requests])
        pages = self._reserve(slots, sources.lengths + prefilled + self._width * (limits + 1))

        def entries(first: Ints, lengths: Ints) -> Ints:
            used = Padding.of(first, np.maximum(lengths, 1)).rows
            return np.take_along_axis(pages, used // PAGE, 1) * PAGE + used % PAGE

        none = np.zeros_like(slots)
        source_table, ancestors = (
            entries(none, sources.lengths),
            entries(sources.lengths, prefilled),
        )
        prefixes = [request.prefix for request in requests]
        fields = {
            "live": none + 1,
            "prefilled": prefilled,
            "limit": limits,
            "repeats": loop_thresholds(sources, prompts),
            "source_length": sources.lengths,
            "prefix_length": list(map(len, prefixes)),
            "exact": [request.exact for request in requests],
            "allows_unknown": [request.allows_unknown for request in requests],
        }
        self._wanted[slots] = np.where(fields["exact"], self._width, self._rules.wanted)
        counts = np.array([fields.get(name, none) for name in Counts._fields], np.int64)

        beams, where = self._beams, self._send(slots.astype(np.int64))
        self._reset(where)
        beams.counts.index_copy_(1, where, self._send(counts[..., None]))
        self._put(beams.pages, where, pages)
        self._put(beams.sources, where, source_table)
        self._put(beams.inputs, where, prompts.ids[prompts.offsets[1:, None] - 1])
        if prefilled.any():
            self._put(beams.ancestors[:, 0], where, ancestors)
        if any(prefixes):
            self._put(beams.prefixes, where, _as_rows(prefixes))
        rows = np.arange(len(slots), dtype=np.int32)
        flat = source_table[rows.repeat(sources.lengths), sources.positions]
        return Opened(flat, rows, ancestors, source_table)

    def step(self) -> list[tuple[int, list[Hypothesis]]]:
        live, position, prefilled = self._beams.counts[:3, :, 0].numpy(force=True).copy()
        complete = [slot for slot in np.flatnonzero(live == 0).tolist() if slot in self._pages]
        finished = self._fetch(complete, int(position[complete].max()) + 1) if complete else []
        if live.any():
            rows = min(_round_up(int(live.sum()), _FEWEST_ROWS, 2), self._beams.log_probs.numel())
            length = _round_up(
                int((position + prefilled)[live > 0].max()) + 1, _FEWEST_POSITIONS, 1
            )
            self._graphs.run(
                (rows, length), lambda: self._step(rows, length) or self._beams.inputs[:0]
            )
        for slot in complete:
            self._free_pages += self._pages.pop(slot)
        rankings = zip(complete, map(_hypotheses, *finished), strict=True) if complete else ()
        return [(slot, ranking[: self._wanted[slot]]) for slot, ranking in rankings]

    def _step(self, count: int, length: int) -> None:
        beams, token_filter, rules = self._beams.up_to(length), self._token_filter, self._rules
        rows, tokens, ancestors, sources, choices = expand(
            beams, token_filter, rules, count, self._spare
        )
        states = self._model.step(tokens, ancestors, sources)
        k = min(self._width + 1, len(token_filter.classes))
        advance(beams, token_filter, rules, rows, *self._head.candidates(states, k, choices))

    def _reserve(self, slots: Ints, entries: np.ndarray) -> Ints:
        """All the pages that each could come to need, so that the device never asks for more."""
        for slot, count in zip(slots.tolist(), (-(-entries // PAGE)).tolist(), strict=True):
            self._pages[slot] = self._free_pages[-count:]
            del self._free_pages[-count:]
        return _as_rows([self._pages[slot] for slot in slots.tolist()])

    def _reset(self, where: Tensor) -> None:
        """A complete slot has no live log-probability left, so only the first needs setting."""
        beams = self._beams
        for tensor, value in (
            (beams.log_probs[:, 0], 0),
            (beams.states, START),
            (beams.looped, False),
            (beams.said, NOTHING),
            (beams.echoes, 0),
            (beams.finished_scores, -torch.inf),
            (beams.finished_said, NOTHING),
        ):
            tensor.index_fill_(0, where, value)

    def _put(self, table: Tensor, where: Tensor, rows: Ints) -> None:
        table[:, : rows.shape[1]].index_copy_(0, where, self._send(rows.astype(np.int64)))

    def _fetch(self, slots: list[int], length: int) -> list[list[Any]]:
        beams, where = self._beams.up_to(length), self._send(np.array(slots))
        return [each[where].tolist() for each in beams[-4:]]


def _hypotheses(
    scores: list[float], log_probs: list[float], looped: list[bool], said: list[list[int]]
) -> list[Hypothesis]:
    return [
        Hypothesis(tokens[: tokens.index(NOTHING)][::-1], log_prob, steered)
        for score, log_prob, steered, tokens in zip(scores, log_probs, looped, said, strict=True)
        if score > -np.inf
    ]


def _as_rows(lists: Sequence[Sequence[int]]) -> Ints:
    lengths = np.array(list(map(len, lists)))
    rows = np.zeros((len(lists), lengths.max()), np.int32)
    rows[np.arange(rows.shape[1]) < lengths[:, None]] = list(chain.from_iterable(lists))
    return rows


def _round_up(count: int, least: int, sizes_in_an_octave: int) -> int:
    return count + -count % bucket_step(count, least, sizes_in_an_octave)

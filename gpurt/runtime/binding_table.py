"""Makes a segment's binding for a new size. A call waits for this, so it is few steps and builds few objects."""

import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache, partial

import numpy as np

from gpurt.device.tensor_maps import MapEncoder
from gpurt.graph.dims import evaluate
from gpurt.plan.steps import BoundEngine
from gpurt.plan.symbols import Sizes
from gpurt.plan.tensors import Buffer
from gpurt.runtime.binding import Binder
from gpurt.runtime.bound import EngineBinding, SegmentBinding
from gpurt.runtime.core.binding import Place, as_words
from gpurt.runtime.core.memory import Arena

_MOST_CLASSES = 256


class BindingTable:
    """One context's copy of a binder's numbers, with the addresses of the lasting buffers after them."""

    def __init__(self, binder: Binder, arena: Arena, lasting: Mapping[Buffer, int], separates_buffers: bool) -> None:
        self._binder, self._arena, self._separates_buffers = binder, arena, separates_buffers
        addresses = [lasting[buffer] for buffer in binder.lasting_buffers]
        self._values = as_words([0] * (binder.end_slot + 1) + binder.constants + addresses + [0]).copy()
        self._write = partial(struct.Struct(f"{binder.end_slot + 1}n").pack_into, self._values.data, 0)
        self._addresses = self._values[binder.address_slots]
        self._decide = lru_cache(_MOST_CLASSES)(binder.decide)
        count, maps = len(binder.word_slots), len(binder.field_slots)
        self._encoder = MapEncoder(count, maps) if maps else None
        self._words = self._encoder.words if self._encoder else np.zeros(count, np.int64)
        self._words_before_maps = self._words[:count]

    def bind(self, sizes: Sequence[int], fixed: Sequence[int], all_sizes: Callable[[], Sizes]) -> SegmentBinding:
        """`sizes` are for the binder's symbols. `fixed` has the address of each input that stays where it is, or 0."""
        binder, values = self._binder, self._values
        numbers = binder.compute(*sizes)
        try:
            self._write(*numbers)
        except struct.error as error:
            raise binder.refusal(all_sizes()) from error
        checks_hold, runs = self._decide((values[binder.condition_slots] > binder.conditions.limits).tobytes())
        if not checks_hold:
            raise binder.refusal(all_sizes())
        if self._separates_buffers:
            lengths = [evaluate(buffer.nbytes, all_sizes()) for buffer in binder.placed_buffers]
            self._addresses[:] = self._arena.allocate_apart(lengths)
        else:
            self._addresses += self._arena.reserve(numbers[-1])
        if any(fixed):
            for slot, address in zip(binder.input_slots, fixed, strict=True):
                if address:
                    values[slot] = address

        np.add(values[binder.word_slots] * binder.word_factors, values[binder.word_bases], self._words_before_maps)
        if self._encoder is not None:
            self._encoder.encode(binder.field_slots)
        words, get = self._words.copy(), numbers.__getitem__
        places = [
            Place(words.item(slot), tuple(map(get, shape)), dtype, numbers[size])
            for slot, shape, dtype, size in binder.ends
        ]
        split = len(fixed)
        stop = split + len(binder.segment.outputs)
        parts = (words, (), places[:split], places[split:stop], binder.input_names, binder.may_fault)
        if binder.engine_sizes:
            engines = list(self._bind_engines(numbers, places[stop:], runs))
            return EngineBinding(*parts, distinct=words, runs=runs, engines=engines)
        return SegmentBinding(*parts, distinct=words, runs=runs)

    def _bind_engines(
        self, numbers: Sequence[int], places: Sequence[Place], runs: bytes
    ) -> Iterator[tuple[int, BoundEngine]]:
        for call, slots in zip(self._binder.segment.engine_calls, self._binder.engine_sizes, strict=True):
            own, places = places[: len(call.tensors)], places[len(call.tensors) :]
            sizes = [[numbers[slot] for slot in each] for each in slots]
            bound = call.engine.bind([place.address for place in own], [place.shape for place in own], sizes)
            yield sum(runs[: call.position]), bound

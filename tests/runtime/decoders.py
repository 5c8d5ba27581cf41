"""Tiny decoders, spelled as Optimum exports them, and ONNX Runtime's way through them."""

import numpy as np
import onnx
from onnx import TensorProto

from tests.cases.builder import Builder
from tests.comparison import reference_session

VOCABULARY, WIDTH, HEADS, HEAD = 40, 64, 4, 16


def _named(model, inputs, outputs):
    names = {
        value.name: new for value, new in zip([*model.graph.input, *model.graph.output], inputs + outputs, strict=True)
    }
    graphs = [model.graph, *(each.g for node in model.graph.node for each in node.attribute if each.HasField("g"))]
    for graph in graphs:
        for value in (*graph.input, *graph.output):
            value.name = names.get(value.name, value.name)
        for node in graph.node:
            node.input[:], node.output[:] = ([names.get(x, x) for x in side] for side in (node.input, node.output))
    return model


def _size(g, x, axis):
    return g.Shape(x, start=axis, end=axis + 1)


def _heads(g, x, weight):
    return g.Transpose(g.Reshape(g.MatMul(x, weight), [0, 0, -1, HEAD]), perm=[0, 2, 1, 3])


def _attend(g, q, k, v, bias=None):
    scores = g.Mul(g.MatMul(q, g.Transpose(k, perm=[0, 1, 3, 2])), HEAD**-0.5)
    result = g.MatMul(g.Softmax(scores if bias is None else g.Add(scores, bias)), v)
    return g.Reshape(g.Transpose(result, perm=[0, 2, 1, 3]), [0, 0, WIDTH])


def _causal(g, tokens, start):
    """Each new token's position, and which keys it sees."""
    end = g.Squeeze(g.Add(start, _size(g, tokens, 1)))
    positions = g.Range(g.Squeeze(start), end, 1)
    return positions, g.LessOrEqual(g.Range(0, end, 1), g.Unsqueeze(positions, [1]))


def llama(layers=2, key_heads=2, names_lengths_alike=True):
    g = Builder()
    tokens, mask, positions = (g.input("batch", size, dtype=np.int64) for size in ("new", "past + new", "new"))
    pasts = [g.input("batch", key_heads, "past" if names_lengths_alike else f"s{i}", HEAD) for i in range(2 * layers)]
    frequencies = (100.0 ** -np.linspace(0, 1, HEAD // 2)).astype(np.float32).reshape(1, -1, 1)
    angles = g.MatMul(frequencies, g.Cast(g.Unsqueeze(positions, [1]), to=TensorProto.FLOAT))
    angles = g.Concat(*[g.Transpose(angles, perm=[0, 2, 1])] * 2, axis=-1)
    cosines, sines = g.Cos(angles), g.Sin(angles)
    seen = g.And(_causal(g, tokens, _size(g, pasts[0], 2))[1], g.Unsqueeze(g.Cast(mask, to=TensorProto.BOOL), [1, 2]))

    def normed(x):
        spread = g.Sqrt(g.Add(g.ReduceMean(g.Pow(x, 2.0), [-1]), 1e-6))
        return g.Mul(1 + g.normal(WIDTH, scale=0.1), g.Mul(x, g.Div(1.0, spread)))

    def turned(x):
        swapped = g.Concat(g.Neg(g.Slice(x, [HEAD // 2], [HEAD], [3])), g.Slice(x, [0], [HEAD // 2], [3]), axis=-1)
        return g.Add(g.Mul(x, g.Unsqueeze(cosines, [1])), g.Mul(swapped, g.Unsqueeze(sines, [1])))

    def repeated(x):
        shape = g.Concat(_size(g, x, 0), [HEADS], _size(g, x, 2), [HEAD], axis=0)
        return g.Reshape(g.Expand(g.Unsqueeze(x, [2]), [1, 1, HEADS // key_heads, 1, 1]), shape)

    def weight(rows, columns):
        return g.weight(rows, columns, fan_in=rows)

    x, presents = g.Gather(g.normal(VOCABULARY, WIDTH), tokens), []
    for past_k, past_v in zip(pasts[::2], pasts[1::2], strict=True):
        y = normed(x)
        q, k, v = (_heads(g, y, weight(WIDTH, count * HEAD)) for count in (HEADS, key_heads, key_heads))
        presents += (k := g.Concat(past_k, turned(k), axis=-2)), (v := g.Concat(past_v, v, axis=-2))
        bias = g.Where(g.Slice(seen, [0], _size(g, k, 2), [3]), 0.0, float(np.finfo(np.float32).min))
        x = g.Add(x, g.MatMul(_attend(g, turned(q), repeated(k), repeated(v), bias), weight(WIDTH, WIDTH)))
        gate = g.MatMul(y := normed(x), weight(WIDTH, WIDTH))
        hidden = g.Mul(g.Mul(gate, g.Sigmoid(gate)), g.MatMul(y, weight(WIDTH, WIDTH)))
        x = g.Add(x, g.MatMul(hidden, weight(WIDTH, WIDTH)))
    caches = [f"{layer}.{side}" for layer in range(layers) for side in ("key", "value")]
    inputs = ["input_ids", "attention_mask", "position_ids", *(f"past_key_values.{name}" for name in caches)]
    model = g.model([g.MatMul(normed(x), weight(WIDTH, VOCABULARY)), *presents])
    return _named(model, inputs, ["logits", *(f"present.{name}" for name in caches)])


def whisper(merged=True):
    """One layer. Its If has a branch for the first call, which makes the encoder's keys and values."""
    g = Builder()
    tokens, encoded = g.input("batch", "new", dtype=np.int64), g.input("batch", "frames", WIDTH)
    pasts = [g.input("batch", HEADS, length, HEAD) for length in ("past", "past", "heard", "heard")]
    weights = [g.constant(g.weight(WIDTH, WIDTH)) for _ in range(8)]
    words, places, head = map(
        g.constant, (g.normal(VOCABULARY, WIDTH), g.normal(64, WIDTH), g.weight(WIDTH, VOCABULARY))
    )

    def decoder(has_cache):
        positions, seen = _causal(g, tokens, _size(g, pasts[0], 2) if has_cache else [0])
        x = g.Add(g.Gather(words, tokens), g.Gather(places, positions))
        y = g.LayerNormalization(x, np.ones(WIDTH, np.float32))
        q, k, v = (_heads(g, y, weight) for weight in weights[:3])
        if has_cache:
            k, v = g.Concat(pasts[0], k, axis=2), g.Concat(pasts[1], v, axis=2)
        x = g.Add(x, g.MatMul(_attend(g, q, k, v, g.Where(seen, 0.0, -np.inf)), weights[3]))
        heard = pasts[2:] if has_cache else [_heads(g, encoded, weight) for weight in weights[4:6]]
        x = g.Add(x, g.MatMul(_attend(g, _heads(g, x, weights[6]), *heard), weights[7]))
        return [g.MatMul(x, head), k, v, *([np.zeros((0, HEADS, 1, HEAD), np.float32)] * 2 if has_cache else heard)]

    caches = [f"0.{part}.{side}" for part in ("decoder", "encoder") for side in ("key", "value")]
    inputs = ["input_ids", "encoder_hidden_states", *(f"past_key_values.{name}" for name in caches)]
    outputs = ["logits", *(f"present.{name}" for name in caches)]
    if not merged:
        return _named(g.model(decoder(True)[:3]), inputs, outputs[:3])
    branches = {"then_branch": g.subgraph(lambda: decoder(True)), "else_branch": g.subgraph(lambda: decoder(False))}
    model = g.model(g.If(g.input(1, dtype=bool), outputs=5, **branches))
    for value in model.graph.output:
        value.type.CopyFrom(onnx.helper.make_tensor_type_proto(TensorProto.FLOAT, None))
    return _named(model, [*inputs, "use_cache_branch"], outputs)


class Reference:
    """Feeds the caches back by hand."""

    def __init__(self, model, batch):
        self._session = reference_session(model.SerializeToString())
        pasts = [each for each in self._session.get_inputs() if each.name.startswith("past")]
        self.state = {each.name: np.zeros((batch, each.shape[1], 0, HEAD), np.float32) for each in pasts}
        self._is_merged, self._has_begun = self._session.get_inputs()[-1].name == "use_cache_branch", False

    def __call__(self, feeds):
        switch = {"use_cache_branch": np.array([self._has_begun])} if self._is_merged else {}
        logits, *presents = self._session.run(None, feeds | self.state | switch)
        self.state |= {name: x for name, x in zip(self.state, presents, strict=False) if x.size}
        self._has_begun = True
        return logits


def llama_feeds(tokens, start):
    """The second sequence is padded on the left."""
    batch, count = tokens.shape
    mask = np.arange(start + count) >= np.arange(batch)[:, None]
    positions = np.broadcast_to(np.arange(start, start + count), tokens.shape)
    return {"input_ids": tokens, "attention_mask": mask.astype(np.int64), "position_ids": positions}


def whisper_feeds(tokens, _start):
    encoded = np.random.default_rng(0).standard_normal((len(tokens), 140, WIDTH), np.float32)
    return {"input_ids": tokens, "encoder_hidden_states": encoded}

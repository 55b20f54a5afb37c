"""A row's features are those that it gets alone, without padding."""

import warnings

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_sequence
from torch.utils.data import DataLoader, IterableDataset, TensorDataset, WeightedRandomSampler

import layerscope
from layerscope import LayerscopeError
from tests.capture.running import capture
from tests.capture.test_outputs import Apply, assert_close


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


class Careless(nn.Module):
    """It reads no mask, and knows each token's position, so any padding changes its features."""

    def __init__(self, padding_idx=None):
        super().__init__()
        self.table, self.gru = (
            nn.Embedding(20, 4, padding_idx),
            nn.GRU(4, 3, 1, True, True, 0, True),
        )
        self.shapes = []

    def forward(self, ids, attention_mask=None, lengths=None):
        self.shapes.append(tuple(ids.shape))
        return self.gru(self.table(ids))[0]


def texts(lengths):
    return [torch.randint(1, 20, (length,)) for length in lengths]


def padded(rows, side="right"):
    ids = pad_sequence(rows, True, 0, side)
    return {"ids": ids, "attention_mask": ids > 0}


POOLS = {"mean": lambda h: h.mean(0), "cls": lambda h: h[0], "last": lambda h: h[-1]}


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.lists(st.integers(1, 5), min_size=1, max_size=12),
    st.integers(1, 5),
    st.sampled_from(["left", "right"]),
    st.sampled_from([*POOLS, "tokens"]),
)
def test_any_lengths_batches_side_and_pool(lengths, size, side, pool):
    model, rows = Careless(), texts(lengths)
    places = [range(start, min(start + size, len(rows))) for start in range(0, len(rows), size)]
    batches = [(padded([rows[at] for at in part], side), list(part)) for part in places]
    captured = capture(model, batches, layers="gru", pool=pool)
    alone = [model(row[None])[0] for row in rows]
    expected = torch.cat(alone) if pool == "tokens" else torch.stack([*map(POOLS[pool], alone)])
    assert_close(captured.features["gru"], expected, 1e-5)
    repeats = lengths if pool == "tokens" else 1
    assert captured.labels.tolist() == np.repeat(range(len(rows)), repeats).tolist()
    assert captured.notes == []


@pytest.mark.parametrize("told_by", ["lengths", "padding_idx", "mask", "unpadded samples"])
def test_each_way_to_know_the_padding(told_by, capsys):
    model, rows = Careless(0 if told_by == "padding_idx" else None), texts([5, 2, 3, 2])
    ids, options = padded(rows)["ids"], {}
    data = {"ids": ids, "lengths": (ids > 0).sum(1)} if told_by == "lengths" else {"ids": ids}
    if told_by == "mask":
        options = {"mask": lambda inputs: inputs["ids"] > 0}
    if told_by == "unpadded samples":
        data = [{"input_ids": row.tolist(), "label": 0, "text": "unused"} for row in rows]
        options = {"forward": lambda model, inputs: model(inputs["input_ids"])}
    features, _ = layerscope.extract(model, data, **options)
    assert_close(features["gru"], torch.cat([model(row[None]).mean(1) for row in rows]))
    assert ("`padding_idx`" in capsys.readouterr().err) == (told_by == "padding_idx")


def test_the_users_mask_chooses_tokens_where_the_inputs_say_what_is_padding():
    model, rows = Careless(), [torch.tensor([1, 5, 6]), torch.tensor([1, 7])]
    features, _ = layerscope.extract(model, padded(rows), mask=lambda inputs: inputs["ids"] > 1)
    assert_close(features["gru"], torch.cat([model(row[None])[:, 1:].mean(1) for row in rows]))


def test_rows_of_one_length_share_a_batch_of_at_most_the_users_size():
    model, rows = Careless(), texts([3, 9] * 8)
    layerscope.extract(model, padded(rows), batch_size=4)
    assert sorted(model.shapes[-4:]) == [(4, 3), (4, 3), (4, 9), (4, 9)]


def test_padding_stays_only_in_the_rows_that_are_too_short_for_the_model():
    class Wide(Careless):
        def forward(self, ids, attention_mask):
            self.table(ids).unfold(1, 3, 1)
            return super().forward(ids)

    model, rows = Wide(), texts([4, 1, 4, 6])
    inputs = padded(rows)
    captured = capture(model, [inputs], layers="gru")
    expected = [Careless.forward(model, row[None]).mean(1) for row in rows]
    expected[1] = Careless.forward(model, inputs["ids"][1:2])[:, 0]
    assert_close(captured.features["gru"], torch.cat(expected))
    assert "Padding could not be cut" in captured.notes[0]


@pytest.mark.parametrize(("least", "checked"), [(1, 20), (30, 90)])
def test_batches_are_checked_on_the_shortest_rows_that_can_show_something(least, checked):
    class Wide(Careless):
        def forward(self, ids, attention_mask):
            ids.unfold(1, least, 1)
            return super().forward(ids)

    model = Wide()
    captured = capture(model, [padded(texts([90, 4, 20, 40, 40]))], layers="gru")
    assert model.shapes[1:5] == [(1, checked)] * 2 + [(2, checked)] * 2
    assert (2, 40) in model.shapes
    assert not any("alone" in note for note in captured.notes)


def test_a_row_of_nothing_but_padding_is_named():
    with pytest.raises(LayerscopeError, match="Row 1 is all padding"):
        capture(Careless(), [padded(texts([2, 0, 2]))])


def test_packed_sequences_are_pooled_over_their_own_steps():
    class Packing(Careless):
        def forward(self, ids):
            return self.gru(pack_padded_sequence(self.table(ids), (ids > 0).sum(1), True, False))

    model, rows = Packing(), texts([2, 5, 3])
    features, _ = layerscope.extract(model, {"ids": padded(rows)["ids"]}, layers="gru")
    assert_close(
        features["gru"], torch.cat([Careless.forward(model, r[None]).mean(1) for r in rows])
    )


MIXERS = {
    "sorts": lambda x: x[x[:, 0].argsort()],
    "scales by the largest": lambda x: x / x.abs().max(),
    "attends across rows": lambda x: (x @ x.T).softmax(1) @ x,
}


@pytest.mark.parametrize("mix", MIXERS.values(), ids=MIXERS)
def test_a_model_that_mixes_rows_gets_them_one_at_a_time(mix):
    model, x = nn.Sequential(Apply(mix), nn.Linear(3, 3)), torch.randn(9, 3)
    x = x[x[:, 0].argsort()]
    captured = capture(model, [x[:5], x[5:].flip(0)], layers="1")
    assert_close(
        captured.features["1"], torch.cat([model(x[[at]]) for at in [*range(5), 8, 7, 6, 5]])
    )
    assert "each ran alone" in captured.notes[0]


NORMS = {
    "module": lambda: nn.BatchNorm1d(2, track_running_stats=False),
    "by hand": lambda: Apply(lambda x: x - x.mean(0)),
}


@pytest.mark.parametrize("norm", NORMS.values(), ids=NORMS)
def test_batch_statistics_come_from_seeded_random_batches(norm):
    labels = torch.arange(2).repeat_interleave(193)
    data = TensorDataset(torch.randn(386, 2) + 6 * labels[:, None], labels)
    model = nn.Sequential(norm())
    profile = layerscope.probe(model, DataLoader(data, 64), probes="knn", layers="0")
    assert profile.curve("nn_accuracy").item() > 0.99
    assert "batches drawn at random (seed 0)" in " ".join(profile.notes)
    one, again, other = (layerscope.extract(model, data, layers="0", seed=s) for s in (0, 0, 1))
    assert (one[0]["0"] == again[0]["0"]).all()
    assert (one[0]["0"] != other[0]["0"]).any()
    assert one[1].tolist() == labels.tolist()


def test_a_random_model_repeats_and_says_what_it_is():
    model, data = nn.Sequential(Apply(lambda x: x + torch.randn_like(x))), torch.zeros(12, 2)
    first, second = (layerscope.extract(model, data)[0]["0"] for _ in range(2))
    assert (first == second).all()
    assert len(np.unique(first)) == first.size
    assert "random even in eval mode" in " ".join(layerscope.probe(model, data, probes="cka").notes)


def test_a_model_that_cannot_take_channels_last_gets_plain_maps():
    model = nn.Sequential(nn.Conv2d(3, 4, 3), Apply(lambda x: x.view(len(x), -1)), nn.Linear(16, 2))
    x, strides = torch.randn(5, 3, 4, 4), model[0].weight.stride()
    captured = capture(model, [x])
    assert_close(captured.features["2"], model(x))
    assert (captured.notes, model[0].weight.stride()) == ([], strides)


def test_large_products_give_the_same_values_by_another_kernel(monkeypatch):
    from transformers.pytorch_utils import Conv1D

    monkeypatch.setattr("layerscope.capture.shortcuts._mkl_is_slow", lambda: True)
    model = nn.Sequential(nn.Linear(256, 300), Conv1D(260, 300), nn.Linear(260, 260, bias=False))
    x = torch.randn(4, 3, 256)
    with torch.profiler.profile() as profiled:
        captured = capture(model, [x])
    assert "mkldnn::_linear_pointwise" in {event.name for event in profiled.events()}
    assert_close(captured.features["2"], model(x).mean(1))


def test_nothing_runs_after_the_last_wanted_layer():
    seen = []
    model = nn.Sequential(nn.Linear(3, 3), Apply(lambda x: seen.append(len(x)) or x))
    layerscope.extract(model, torch.randn(50, 3), layers="0")
    assert 0 < sum(seen) <= 5


def test_frames_that_are_folded_into_the_batch_are_averaged_for_each_clip():
    frames = Apply(lambda clips: clips.flatten(0, 1))
    model, clips = nn.Sequential(frames, nn.Conv2d(2, 3, 1)), torch.randn(5, 3, 2, 4, 4)
    features, _ = layerscope.extract(model, (clips, [0] * 5))
    assert_close(features["1"], torch.stack([model(clip[None]).mean((0, 2, 3)) for clip in clips]))


def test_a_block_that_leaves_its_sum_to_the_next_gives_that_sum():
    class Block(nn.Linear):
        def forward(self, update, stream):
            return super().forward(update + stream), update + stream

    class Blocks(nn.ModuleList):
        def forward(self, x):
            return torch.add(*self[1](*self[0](x, 0 * x)))

    model, x = Blocks([Block(3, 3), Block(3, 3)]), torch.randn(5, 3)
    features, _ = layerscope.extract(model, x)
    assert_close(features["1"], model(x))


def test_layers_on_a_graphs_nodes_are_named_in_a_note():
    class Graphs(nn.Module):
        def __init__(self):
            super().__init__()
            self.nodes, self.head = nn.Linear(3, 4), nn.Linear(4, 2)

        def forward(self, x, batch):
            return self.head(torch.zeros(4, 4).index_add(0, batch, self.nodes(x)))

    model, inputs = Graphs(), {"x": torch.randn(11, 3), "batch": torch.arange(11) // 3}
    captured = capture(model, [(inputs, [0, 1, 0, 1])])
    assert_close(captured.features["head"], model(**inputs))
    assert captured.notes[0].endswith("has an entry for each row: nodes.")


def test_a_quantised_model_gives_real_numbers_and_no_baseline():
    stubs, x = torch.ao.quantization, torch.randn(8, 2, 4, 4)
    model = nn.Sequential(stubs.QuantStub(), nn.Conv2d(2, 3, 1), stubs.DeQuantStub()).eval()
    model.qconfig = stubs.default_qconfig
    with warnings.catch_warnings(action="ignore"):
        model = stubs.prepare(model)
        model(x)
        model = stubs.convert(model)
    features, _ = layerscope.extract(model, x, layers="1")
    assert_close(features["1"], model(x).mean((2, 3)))
    with pytest.raises(LayerscopeError, match="weight is quantised"):
        layerscope.probe(model, x, baseline=True)


def test_a_stream_of_batches_is_not_batched_again():
    class Batches(IterableDataset):
        def __iter__(self):
            return zip(x.split(4), torch.arange(10).split(4), strict=True)

    model, x = nn.Linear(3, 2), torch.randn(10, 3)
    assert_close(layerscope.extract(model, Batches())[0]["output"], model(x))


def test_a_subclass_of_the_loader_gives_each_row_once():
    class Mine(DataLoader):
        pass

    data = TensorDataset(torch.randn(10, 3), torch.arange(10))
    loader = Mine(data, 4, sampler=WeightedRandomSampler(torch.ones(10), 10))
    assert layerscope.extract(nn.Linear(3, 2), loader)[1].tolist() == list(range(10))


def test_a_model_that_takes_one_dict_gets_the_dict():
    class Wrapper(Careless):
        def forward(self, batch, **options):
            return super().forward(batch["ids"])

    assert layerscope.extract(Wrapper(), padded(texts([2, 3])))[0]["gru"].shape == (2, 6)


def test_the_advice_for_two_views_works():
    model, x = nn.Sequential(nn.Linear(3, 2)), torch.randn(4, 3)
    views = [([x, -x], [0, 1, 0, 1])]
    with pytest.raises(LayerscopeError, match=r"shape \(4, 3\) and shape \(4, 3\)") as refusal:
        layerscope.extract(model, views)
    advice = eval(refusal.value.__notes__[0].partition("forward=")[2].rstrip("."))
    assert_close(layerscope.extract(model, views, forward=advice)[0]["0"], model(x))


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ({"train": [], "test": []}, {}, r"data\['train'\]"),
        (torch.ones(4, 3), {"output": "hidden"}, "No captured layer has the output 'hidden'"),
        (torch.ones(4, 3), {"pool": "tokens"}, "needs token ids"),
        (torch.ones(4, 3), {"label_column": "y"}, "is for a table"),
        ((["a", "b"], [0, 1]), {}, "fails on a batch of texts"),
    ],
)
def test_refusals(data, options, message):
    with pytest.raises(LayerscopeError, match=message):
        layerscope.extract(nn.Sequential(nn.Linear(3, 2)), data, **options)

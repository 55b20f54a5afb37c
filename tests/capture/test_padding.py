"""Which inputs and layers a padding belongs to."""

import pytest
import torch
import transformers
from torch import nn

import layerscope
from tests.capture import test_architectures as tiny
from tests.capture.running import capture
from tests.capture.test_outputs import assert_close
from tests.capture.test_rule import Careless, _seeded, padded, texts  # noqa: F401


def means(model, rows, chosen=slice(None)):
    return torch.cat([Careless.forward(model, row[None])[:, chosen].mean(1) for row in rows])


@pytest.mark.parametrize("has_mask", [True, False])
@pytest.mark.parametrize("frames", [[24, 12, 24], None])
def test_a_decoder_has_its_own_padding_where_the_encoders_must_stay(has_mask, frames):
    sizes = {"num_mel_bins": 4, "max_source_positions": 12, "pad_token_id": 0}
    model, rows = tiny.built("whisper", tiny.HALVES | sizes), tiny.texts([6, 2, 4])
    inputs = tiny.with_padding(rows, "right", "decoder_input_ids", "decoder_attention_mask")
    inputs["input_features"] = sound = torch.randn(3, 4, 24)
    if frames:
        inputs["attention_mask"] = torch.arange(24) < torch.tensor(frames)[:, None]
    if not has_mask:
        del inputs["decoder_attention_mask"]
    features, _ = layerscope.extract(model, inputs, layers="*coder.layer_norm")
    alone = [model(sound[[at]], decoder_input_ids=row[None]) for at, row in enumerate(rows)]
    assert_close(features["decoder.layer_norm"], torch.cat([h[0].mean(1) for h in alone]), 1e-5)
    heard = [
        each.encoder_last_hidden_state[0, : count // 2].mean(0)
        for each, count in zip(alone, frames or [24] * 3, strict=True)
    ]
    assert_close(features["encoder.layer_norm"], torch.stack(heard), 1e-5)


def test_inputs_are_named_as_the_users_forward_passes_them():
    model, rows = tiny.built("bert", tiny.WORDS), tiny.texts()
    ids, mask = tiny.with_padding(rows, "left").values()
    features, _ = layerscope.extract(
        model,
        (ids, 0 * ids, mask, torch.arange(len(ids))),
        forward=lambda model, x: model(x[0], token_type_ids=x[1], attention_mask=x[2].bool()),
    )
    expected = torch.cat([model(row[None])[0].mean(1) for row in rows])
    assert_close(features["encoder.layer.2"], expected, 1e-5)


@pytest.mark.parametrize("has_mask", [True, False])
def test_a_second_text_as_wide_as_the_first_keeps_its_tokens(has_mask):
    class Pair(Careless):
        def forward(self, ids, attention_mask, ids2, attention_mask2=None):
            return super().forward(ids), super().forward(ids2)

    model, first, second = Pair(), texts([5, 2, 3]), texts([3, 5, 4] if has_mask else [5] * 3)
    inputs = padded(first) | {f"{name}2": each for name, each in padded(second).items()}
    if not has_mask:
        del inputs["attention_mask2"]
    one, other = layerscope.extract(model, inputs, layers="gru*")[0].values()
    assert_close(one, means(model, first))
    assert_close(other, means(model, second))


@pytest.mark.parametrize("chosen", [slice(1, None), slice(2, 3), slice(0, 1)])
def test_the_model_still_sees_the_tokens_that_a_mask_does_not_choose(chosen):
    model, ids, mask = Careless(), torch.randint(2, 20, (4, 5)), torch.zeros(5, dtype=bool)
    ids[:, 0], mask[chosen] = 1, True
    features, _ = layerscope.extract(model, ids, mask=lambda ids: mask.expand(len(ids), -1))
    assert_close(features["gru"], means(model, ids, chosen))


def test_inferred_padding_that_must_stay_refuses_no_layer():
    class Fixed(nn.Module):
        def __init__(self):
            super().__init__()
            self.table, self.conv = nn.Embedding(20, 4, 0), nn.Conv1d(4, 3, 3)

        def forward(self, ids):
            return self.conv((self.table(ids).view(-1, 7, 4) + torch.ones(7, 4)).mT)

    model, ids = Fixed(), padded(texts([7, 2, 3]))["ids"]
    captured = capture(model, [ids])
    assert_close(captured.features["conv"], model(ids).mean(2))
    assert_close(captured.features["table"], model.table(ids).sum(1) / (ids > 0).sum(1)[:, None])
    assert captured.notes[-1].endswith("whose positions are not the input's: conv.")


def test_a_loop_over_tokens_keeps_a_layer_for_each():
    class Loop(nn.Module):
        def __init__(self):
            super().__init__()
            self.table, self.cell = nn.Embedding(20, 4, 0), nn.GRUCell(4, 3)

        def forward(self, ids, state=None):
            for token in self.table(ids).unbind(1):
                state = self.cell(token, state)
            return state

    model, ids = Loop(), padded(texts([4, 2, 2]))["ids"]
    steps = list(layerscope.extract(model, ids, layers="cell*")[0].values())
    assert len(steps) == 4
    assert_close(steps[-1], model(ids))


def test_a_pool_function_that_needs_one_length_gets_the_padding():
    model, ids = Careless(0), padded(texts([4, 2, 3]))["ids"]
    features, _ = layerscope.extract(model, ids, layers="gru", pool=lambda h: h.flatten(1))
    assert_close(features["gru"], model(ids).flatten(1))


def test_lengths_find_time_behind_the_channels():
    class Sound(nn.Conv1d):
        def forward(self, sound, lengths):
            return super().forward(sound)

    model, lengths = nn.ModuleDict({"conv": Sound(8, 2, 2)}), torch.tensor([5, 3, 4])
    sound = torch.randn(3, 8, 9) * (torch.arange(9) < lengths[:, None, None])
    features, _ = layerscope.extract(
        model, (sound, lengths, lengths), forward=lambda model, x: model["conv"](*x)
    )
    alone = [model["conv"](row[:, :n], n).mean(1) for row, n in zip(sound, lengths, strict=True)]
    assert_close(features["conv"], torch.stack(alone))


def test_a_buffer_that_the_model_replaces_comes_back_with_its_size():
    class Growing(nn.Linear):
        def forward(self, x):
            self.size, self.cache = 5, torch.ones(5)
            return super().forward(x)

    layer = Growing(3, 2)
    layer.size, layer.cache = 2, nn.Buffer(torch.zeros(2))
    layerscope.extract(nn.Sequential(layer), torch.ones(4, 3))
    assert (layer.size, layer.cache.tolist()) == (2, [0, 0])


def test_a_checkpoint_of_an_encoder_alone_gives_its_layers(tmp_path):
    encoder = transformers.T5EncoderModel(transformers.T5Config(**tiny.T5)).eval()
    encoder.save_pretrained(tmp_path)
    ids = torch.randint(3, 60, (3, 4))
    features, _ = layerscope.extract(transformers.AutoModel.from_pretrained(tmp_path), ids)
    assert_close(list(features.values())[-1], encoder(ids)[0].mean(1), 1e-5)

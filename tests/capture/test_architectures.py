"""Many architectures from tiny configs, against the library's own states for each row alone."""

import numpy as np
import pytest
import timm
import torch
import transformers

import layerscope

LENGTHS = [7, 4, 7, 5, 4]
BLOCKS = 3
SMALL = {"hidden_size": 16, "num_hidden_layers": BLOCKS, "num_attention_heads": 2}
WORDS = SMALL | {"vocab_size": 60, "intermediate_size": 24, "pad_token_id": 1}
GROUPED = WORDS | {"num_key_value_heads": 2, "head_dim": 8}
HALVES = {"vocab_size": 60, "d_model": 16}
HALVES |= {f"{half}_layers": BLOCKS for half in ("encoder", "decoder")}
HALVES |= {f"{h}_{k}": 2 for h in ("encoder", "decoder") for k in ("attention_heads", "ffn_dim")}
T5 = {"vocab_size": 60, "d_model": 16, "d_kv": 8, "d_ff": 24, "num_layers": BLOCKS, "num_heads": 2}
PATCHES = SMALL | {"intermediate_size": 24, "image_size": 16, "patch_size": 4}
WAVES = SMALL | {"conv_dim": (8, 8), "conv_stride": (4, 2), "conv_kernel": (8, 3)}
WAVES |= {"intermediate_size": 24, "num_conv_pos_embedding_groups": 2}

TEXT = {
    **dict.fromkeys(["bert", "roberta", "xlm-roberta", "electra", "mpnet", "deberta-v2"], WORDS),
    **dict.fromkeys(["gpt2", "gpt_neox", "bloom", "falcon", "phi", "biogpt", "roformer"], WORDS),
    **dict.fromkeys(["llama", "mistral", "qwen2", "qwen3", "gemma", "gemma2", "olmo"], GROUPED),
    "albert": WORDS | {"embedding_size": 8},
    "distilbert": WORDS | {"hidden_dim": 24},
    "gptj": WORDS | {"rotary_dim": 4},
    "mamba": {"vocab_size": 60, "hidden_size": 16, "num_hidden_layers": BLOCKS},
    "mixtral": GROUPED | {"num_local_experts": 4},
    "modernbert": WORDS,
    "opt": WORDS | {"ffn_dim": 24, "word_embed_proj_dim": 16},
    "xlnet": {"vocab_size": 60, "d_model": 16, "n_layer": BLOCKS, "n_head": 2, "d_inner": 24},
}
TWO_HALVES = {"t5": T5, "mt5": T5, "bart": HALVES, "m2m_100": HALVES, "pegasus": HALVES}
IMAGES = dict.fromkeys(["vit", "dinov2", "deit", "beit", "clip_vision_model"], PATCHES)
AUDIO = dict.fromkeys(["wav2vec2", "hubert", "wavlm"], WAVES)


def built(kind, sizes):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **sizes)
    model = transformers.AutoModel.from_config(config).eval().requires_grad_(False)
    # Small weights would leave all the blocks' outputs nearly equal.
    for weight in model.parameters():
        weight.add_(0.1 * torch.randn_like(weight))
    return model


def with_padding(rows, side, name="input_ids", mask="attention_mask"):
    def pad(parts):
        return torch.nn.utils.rnn.pad_sequence(parts, True, 0, side)

    return {name: pad(rows), mask: pad([torch.ones(len(row), dtype=int) for row in rows])}


def texts(lengths=LENGTHS):
    return [torch.randint(3, 60, (length,)) for length in lengths]


def layers_that_equal(features, states):
    """`states` has, for each row, a state for each block. Return the layer that equals each."""
    names = []
    for state in zip(*states, strict=True):
        expected = np.stack([each[0].mean(0) for each in state])
        equal = [
            name
            for name, rows in features.items()
            if rows.shape == expected.shape and np.allclose(rows, expected, 1e-4, 1e-4)
        ]
        assert equal, f"State {len(names)} is none of {list(features)}."
        names.append(equal[0])
    assert len(set(names)) == len(names) >= BLOCKS
    return names


def check_nothing_is_split_or_constant(features, most):
    assert len(features) <= most, list(features)
    assert all(np.ptp(rows, axis=0).max() > 1e-5 for rows in features.values())


@pytest.mark.parametrize("kind", TEXT)
def test_padded_texts(kind):
    model, rows = built(kind, TEXT[kind]), texts()
    side = "left" if list(TEXT).index(kind) % 2 else "right"
    features, _ = layerscope.extract(model, with_padding(rows, side), verbose=False)
    alone = [model(row[None], output_hidden_states=True).hidden_states[1:] for row in rows]
    layers_that_equal(features, alone)
    check_nothing_is_split_or_constant(features, BLOCKS + 3)


@pytest.mark.parametrize("kind", TWO_HALVES)
def test_both_halves_have_their_own_padding(kind):
    model, rows, answers = built(kind, TWO_HALVES[kind]), texts(), texts([2, 6, 2, 3, 5])
    inputs = with_padding(rows, "left")
    inputs |= with_padding(answers, "right", "decoder_input_ids", "decoder_attention_mask")
    features, _ = layerscope.extract(model, inputs, verbose=False)
    alone = [
        model(row[None], decoder_input_ids=answer[None], output_hidden_states=True)
        for row, answer in zip(rows, answers, strict=True)
    ]
    for half in ("encoder", "decoder"):
        names = layers_that_equal(features, [each[f"{half}_hidden_states"][1:] for each in alone])
        assert all(name.startswith(half) for name in names)
    check_nothing_is_split_or_constant(features, 2 * (BLOCKS + 2))


@pytest.mark.parametrize("kind", IMAGES)
def test_images(kind):
    model, images = built(kind, IMAGES[kind]), torch.randn(4, 3, 16, 16)
    features, _ = layerscope.extract(model, {"pixel_values": images}, verbose=False)
    alone = [model(image[None], output_hidden_states=True).hidden_states for image in images]
    layers_that_equal(features, [states[1:] for states in alone])


@pytest.mark.parametrize("kind", AUDIO)
def test_padded_recordings(kind):
    model, waves = built(kind, AUDIO[kind]), [torch.randn(40 * length) for length in LENGTHS]
    inputs = with_padding(waves, "right", "input_values")
    features, _ = layerscope.extract(model, inputs, verbose=False)
    alone = [model(wave[None], output_hidden_states=True).hidden_states[1:] for wave in waves]
    layers_that_equal(features, alone)


def test_t5_without_decoder_inputs_gives_its_encoder():
    model, rows = built("t5", T5), texts()
    features, _ = layerscope.extract(model, with_padding(rows, "right"), verbose=False)
    alone = [model.encoder(row[None], output_hidden_states=True).hidden_states for row in rows]
    layers_that_equal(features, alone)


def test_whisper_keeps_its_fixed_length_and_is_pooled_over_the_real_frames(capsys):
    sizes = HALVES | {"num_mel_bins": 4, "max_source_positions": 10, "pad_token_id": 1}
    model, frames = built("whisper", sizes), torch.tensor([20, 7, 12, 7])
    real = torch.arange(20) < frames[:, None]
    spectra = torch.randn(4, 4, 20) * real[:, None]
    features, _ = layerscope.extract(model, {"input_features": spectra, "attention_mask": real})
    alone = [model.encoder(row[None], output_hidden_states=True).hidden_states for row in spectra]
    kept = [[s[:, : (n + 1) // 2] for s in states[1:]] for states, n in zip(alone, frames)]  # noqa: B905
    layers_that_equal(features, kept)
    assert "Padding could not be cut" in capsys.readouterr().err


def test_clip_gives_both_towers_or_the_one_that_has_inputs():
    model = built("clip", {"text_config": WORDS, "vision_config": PATCHES})
    rows, images = texts(), torch.randn(5, 3, 16, 16)
    towers = {
        "text_model": (with_padding(rows, "right"), rows),
        "vision_model": ({"pixel_values": images}, images),
    }
    both, _ = layerscope.extract(model, towers["text_model"][0] | towers["vision_model"][0])
    for name, (inputs, given) in towers.items():
        tower = getattr(model, name)
        alone = [tower(row[None], output_hidden_states=True).hidden_states[1:] for row in given]
        one, _ = layerscope.extract(model, inputs)
        assert layers_that_equal(both, alone) == layers_that_equal(one, alone)


FEW = {"depth": BLOCKS, "embed_dim": 24, "num_heads": 2, "img_size": 32}
STAGES = {"depths": (1, 2, 2, 1)}
TIMM = {
    **{f"test_{name}": {} for name in ("resnet", "efficientnet", "byobnet", "convnext")},
    **{name: {} for name in ("mobilenetv2_035", "mobilenetv3_small_050")},
    **{name: {} for name in ("mnasnet_small", "regnetx_002", "regnety_002", "ghostnet_050")},
    **{name: {} for name in ("mobilenetv4_conv_small_035", "starnet_s050", "repghostnet_050")},
    **{name: {} for name in ("edgenext_xx_small", "efficientvit_b0", "mobilevitv2_050")},
    **{name: {} for name in ("fasternet_t0", "resnet10t")},
    "convnextv2_atto": STAGES | {"dims": (8, 16, 24, 32)},
    "pvt_v2_b0": STAGES | {"embed_dims": (8, 16, 40, 32)},
    "swin_tiny_patch4_window7_224": STAGES | {"embed_dim": 12, "img_size": 64},
    **dict.fromkeys(["vit_tiny_patch16_224", "deit3_small_patch16_224"], FEW),
    **dict.fromkeys(["beit_base_patch16_224", "cait_xxs24_224"], FEW),
    "eva02_tiny_patch14_224": FEW | {"img_size": 28},
}


@pytest.mark.parametrize("name", TIMM)
def test_timm(name):
    torch.manual_seed(0)
    model = timm.create_model(name, num_classes=3, **TIMM[name]).requires_grad_(False)
    images = torch.randn(3, 3, *[TIMM[name].get("img_size", 64)] * 2)
    # Fresh batch norms would let the signal die out, so they first learn its size.
    for norm in model.modules():
        norm.momentum = 1.0
    model.train()(torch.cat([images, torch.randn_like(images)]))
    for weight in model.eval().parameters():
        weight.add_(0.1 * torch.randn_like(weight) * (weight.ndim == 1))
    features, _ = layerscope.extract(model, (images, [0, 1, 0]), verbose=False)
    has_prefix = getattr(model, "num_prefix_tokens", 0) and "cait" not in name

    def states(image):
        if not has_prefix or not hasattr(model, "patch_embed"):
            maps = model.forward_intermediates(image[None], intermediates_only=True)
            return [each.flatten(2).mT for each in maps][-4:]
        options = {"return_prefix_tokens": True, "output_fmt": "NLC", "intermediates_only": True}
        return [
            torch.cat(parts, 1) for parts in model.forward_intermediates(image[None], **options)
        ]

    layers_that_equal(features, list(map(states, images)))

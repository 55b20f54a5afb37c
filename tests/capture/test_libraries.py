"""Small, randomly initialised models of the libraries that people use."""

import pytest
import torch
import torchvision
from safetensors.torch import save_file
from torch import nn

from layerscope import LayerscopeError
from layerscope.capture.loading import load_model
from tests.capture.test_outputs import assert_close, features

IMAGES = torch.randn(6, 3, 32, 32, generator=torch.Generator().manual_seed(0))
SIZES = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2}


def test_a_plain_network_gives_each_layer_after_its_activation():
    model = nn.Sequential(
        nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU()),
        *(nn.Conv2d(4, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.Dropout()),
        *(nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(16, 2)),
    )
    assert list(features(model, IMAGES)) == ["0", "3", "7"]
    assert list(features(nn.Conv2d(3, 2, 1), IMAGES)) == ["output"]


def test_a_resnet_gives_its_residual_blocks():
    model = torchvision.models.ResNet(torchvision.models.resnet.BasicBlock, [2, 1, 1, 1]).eval()
    captured = features(nn.Sequential(model), IMAGES)
    blocks = ["relu", "layer1.0", "layer1.1", "layer2.0", "layer3.0", "layer4.0", "fc"]
    assert list(captured) == [f"0.{name}" for name in blocks]
    assert_close(captured["0.fc"], model(IMAGES))


def test_parallel_branches_stay_one_block():
    fire = torchvision.models.squeezenet.Fire
    assert list(features(nn.Sequential(fire(3, 2, 2, 2), fire(4, 2, 2, 2)), IMAGES)) == ["0", "1"]


def test_a_timm_transformer_with_registers():
    timm = pytest.importorskip("timm")
    model = timm.models.VisionTransformer(32, 8, embed_dim=8, depth=2, num_heads=2, reg_tokens=2)
    captured = features(model.eval(), IMAGES, skip_tokens=3)
    assert list(captured) == ["patch_embed", "blocks.0", "blocks.1", "norm", "head"]
    assert_close(captured["norm"], model.forward_features(IMAGES)[:, 3:].mean(1))
    assert_close(captured["patch_embed"], model.patch_embed(IMAGES).flatten(1, -2).mean(1))


def test_hugging_face_text_models_match_their_hidden_states():
    transformers = pytest.importorskip("transformers")
    config = transformers.BertConfig(vocab_size=30, intermediate_size=8, **SIZES)
    model = transformers.BertForMaskedLM(config).eval()
    real = torch.arange(8) < torch.arange(2, 8)[:, None]
    tokens = {"input_ids": torch.randint(1, 30, (6, 8)), "attention_mask": real.long()}
    captured = features(model, transformers.BatchEncoding(tokens))
    assert captured.popitem()[0] == "cls.predictions.transform"  # and no scores of the vocabulary
    assert list(captured) == ["bert.embeddings", "bert.encoder.layer.0", "bert.encoder.layer.1"]
    states = model(**tokens, output_hidden_states=True).hidden_states
    for rows, state in zip(captured.values(), states, strict=True):
        assert_close(rows, (state * real[..., None]).sum(1) / real.sum(1, keepdim=True))
    whole = features(model, tokens, layers=["bert"], pool="cls")
    assert_close(whole["bert"], states[-1][:, 0])


@pytest.mark.parametrize("spec", ["torchvision:squeezenet1_1", "timm:test_resnet"])
def test_a_fine_tuned_checkpoint_loads_with_the_models_preprocessing(spec, tmp_path):
    library, name = spec.split(":")
    is_timm = library == "timm"
    build = pytest.importorskip("timm").create_model if is_timm else torchvision.models.get_model
    state = build(name, num_classes=3).state_dict()
    wrapped = {f"module.{key}": value for key, value in state.items()}
    torch.save({"epoch": 3, "state_dict": wrapped}, tmp_path / "last.pt")
    network, preprocess, *_ = load_model(spec, tmp_path / "last.pt")
    torch.testing.assert_close(network.state_dict(), state)
    image = torchvision.transforms.functional.to_pil_image(torch.zeros(3, 20, 31))
    assert preprocess(image).shape == ((3, 160, 160) if is_timm else (3, 224, 224))
    assert preprocess(image).max() < 0


class Pickled:
    def __reduce__(self):
        return open, ("unpickled", "w")


@pytest.mark.parametrize(
    ("spec", "weights", "message"),
    [
        ("resnet18", None, "should be torchvision:NAME"),
        ("torchvision:resnet81", None, "Did you mean 'resnet18'"),
        ("absent_module:build", None, "Could not import 'absent_module'"),
        ("torch.nn:Identty", None, "Did you mean 'Identity'"),
        ("builtins:dict", None, "returned dict"),
        ("torch.nn:PReLU", "absent.pt", "absent.pt does not exist"),
        ("torch.nn:PReLU", "other.safetensors", "other.safetensors does not fit.*Missing"),
        ("torch.nn:PReLU", "pickled.pt", "pickled.pt .* never loaded"),
    ],
)
def test_bad_models_and_weights(spec, weights, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    save_file({"other": torch.ones(1)}, "other.safetensors")
    torch.save(Pickled(), "pickled.pt")
    with pytest.raises(LayerscopeError, match=message):
        load_model(spec, weights)
    assert not (tmp_path / "unpickled").exists()

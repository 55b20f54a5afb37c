"""Tiny Hugging Face models with their processors, saved as the hub would give them."""

import string

import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

SMALL = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}


def letter_tokenizer(limit=64):
    """Each letter is a piece, so every longer word has several."""
    letters = string.ascii_letters + string.digits + string.punctuation
    pieces = ["[UNK]", "[CLS]", "[SEP]", *letters, *(f"##{letter}" for letter in letters)]
    tokenizer = Tokenizer(
        models.WordPiece({p: at for at, p in enumerate(pieces)}, unk_token="[UNK]")
    )
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    ends = [("[CLS]", 1), ("[SEP]", 2)]
    tokenizer.post_processor = processors.TemplateProcessing("[CLS] $A [SEP]", special_tokens=ends)
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, model_max_length=limit)


def saved(folder, kind, processor, **sizes):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **SMALL, intermediate_size=24, **sizes)
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    if processor is not None:
        processor.save_pretrained(folder)
    return folder


def text_model(folder, kind="bert"):
    return saved(folder, kind, letter_tokenizer(), vocab_size=200)


def image_model(folder):
    processor = transformers.ViTImageProcessor(size={"height": 16, "width": 16})
    return saved(folder, "vit", processor, image_size=16, patch_size=8)


def audio_model(folder):
    sizes = {"conv_dim": (8, 8), "conv_stride": (8, 4), "conv_kernel": (16, 4)}
    return saved(folder, "wav2vec2", transformers.Wav2Vec2FeatureExtractor(), **sizes)

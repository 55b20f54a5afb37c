"""The user's own network, or a pretrained one to fine-tune, as a study."""

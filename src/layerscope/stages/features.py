"""Store each layer's features, for every trained network and each of the user's models."""

from layerscope.pipeline.features import store_features
from layerscope.stages import run_stage

main = store_features

if __name__ == "__main__":
    run_stage(main)

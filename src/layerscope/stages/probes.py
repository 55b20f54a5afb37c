"""Run each study's probes on every trial's features."""

from layerscope.pipeline.probing import probe_features
from layerscope.stages import run_stage

main = probe_features

if __name__ == "__main__":
    run_stage(main)

"""Train the networks of every sweep under `sweeps`."""

from layerscope.pipeline.schema import Params
from layerscope.pipeline.sweeping import train_sweeps
from layerscope.stages import run_stage


def main(params: Params) -> None:
    train_sweeps("sweep", params)


if __name__ == "__main__":
    run_stage(main)

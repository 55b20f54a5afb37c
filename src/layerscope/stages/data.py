"""Read or download each data set in use, and store it in one format."""

from layerscope.pipeline.prepared import keep_only, prepare
from layerscope.pipeline.schema import Params
from layerscope.pipeline.stamps import read_stamp
from layerscope.stages import run_stage


def main(_: Params) -> None:
    origins = read_stamp("data")["sets"]
    for name, origin in origins.items():
        prepare(name, origin)
    keep_only(set(origins))


if __name__ == "__main__":
    run_stage(main)

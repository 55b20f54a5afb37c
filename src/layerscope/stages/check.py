"""Refuse bad input before any work, and note the code and files that each stage depends on."""

from layerscope.files import write_json
from layerscope.project.paths import STAMPS, optuna_uri, root
from layerscope.project.schema import Params
from layerscope.project.stamps import stamps
from layerscope.stages import run_stage
from layerscope.tracking.location import check_reachable, tracking_uri


def main(params: Params) -> None:
    check_reachable(tracking_uri(root()))
    check_reachable(optuna_uri())
    if params.device == "cuda":
        from layerscope.numerics.backend import select_backend

        select_backend("cuda")
    for stage, content in stamps(params).items():
        write_json(STAMPS / f"{stage}.json", content)


if __name__ == "__main__":
    run_stage(main)

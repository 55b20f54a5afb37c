"""Refuse bad input before any work, and note what each stage depends on."""

from layerscope.pipeline.models import model_origin, probe_origins
from layerscope.pipeline.paths import root
from layerscope.pipeline.prepared import data_origin
from layerscope.pipeline.safeguards import check_nothing_is_lost, keep_out_of_git
from layerscope.pipeline.schema import Params
from layerscope.pipeline.stamps import write_stamps
from layerscope.stages import run_stage
from layerscope.tracking.location import check_reachable, optuna_uri, tracking_uri


def main(params: Params) -> None:
    check_nothing_is_lost(params)
    check_reachable(tracking_uri(root()))
    check_reachable(optuna_uri(root()))
    if params.device == "cuda":
        from layerscope.numerics.backend import select_backend

        select_backend("cuda")
    sets = {name: data_origin(name, source) for name, source in params.used_data().items()}
    models = {
        name: model_origin(name, params, sets[model.data]) for name, model in params.models.items()
    }
    keep_out_of_git(params, [file for origin in models.values() for file in origin.get("read", ())])
    probes = {"probes": probe_origins(params)}
    write_stamps({"data": {"sets": sets}, "features": {"models": models}, "probes": probes})


if __name__ == "__main__":
    run_stage(main)

"""Refuse bad input before any work, and note what each stage depends on."""

from layerscope.files import digest
from layerscope.numerics.backend import select_backend
from layerscope.options import CAPTURE, PROBING
from layerscope.pipeline.models import model_origin, probe_origins
from layerscope.pipeline.paths import root
from layerscope.pipeline.prepared import data_origin
from layerscope.pipeline.rehearsals import own_sweeps, rehearse_sweeps
from layerscope.pipeline.safeguards import check_nothing_is_lost, keep_out_of_git
from layerscope.pipeline.schema import Params
from layerscope.pipeline.stamps import write_stamps
from layerscope.runs import OWN_MODEL
from layerscope.stages import run_stage
from layerscope.studies.custom.study import CUSTOM
from layerscope.tracking.location import check_reachable, optuna_uri, tracking_uri


def main(params: Params) -> None:
    check_nothing_is_lost(params)
    check_reachable(tracking_uri(root()))
    check_reachable(optuna_uri(root()))
    if params.device.startswith("cuda"):
        select_backend(params.device)
    sets = {name: data_origin(name, source) for name, source in params.used_data().items()}
    swept = rehearse_sweeps(params, sets)
    models = {
        name: model_origin(name, params, sets[model.data]) for name, model in params.models.items()
    }
    origins = [*models.values(), *swept["origins"].values()]
    keep_out_of_git(params, [file for origin in origins for file in origin.get("read", ())])
    # DVC watches `models` for one stage and `probes` for the next, but options cross between them.
    options = {name: params.options(OWN_MODEL, name) for name in params.models}
    options |= {f"sweeps.{name}": params.options(CUSTOM, name) for name in own_sweeps(params)}
    captured = {name: each.chosen(CAPTURE) for name, each in options.items()}
    probed = {name: each.chosen(PROBING) for name, each in options.items()}
    own_probes = probe_origins(params)
    write_stamps(
        {
            "data": {"sets": sets},
            "sweep": swept,
            "features": {"models": models, "options": captured},
            "probes": {
                "probes": {spec: digest(origin) for spec, origin in own_probes.items()},
                "files": {spec: list(origin["read"]) for spec, origin in own_probes.items()},
                "options": probed,
            },
        }
    )


if __name__ == "__main__":
    run_stage(main)

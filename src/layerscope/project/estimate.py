"""What running the pipeline with given parameters will roughly cost."""

from layerscope.console import duration
from layerscope.datasets.catalogue import PUBLISHED
from layerscope.numerics.backend import thread_limit
from layerscope.probes.run import estimate_seconds
from layerscope.project.cost import Nominal, training_seconds
from layerscope.project.plan import montavon_settings, plain_settings
from layerscope.project.schema import Params
from layerscope.training.settings import Settings

STAGE_START_SECONDS = 40
LAYER_WIDTHS = {"mlp": [784] * 4, "pmlp": [784] * 4, "cnn": [784, 7056, 900, 400]}


def _nominal(name: str) -> Nominal:
    if name not in PUBLISHED:
        return Nominal(4000, 1000, [1, 28, 28], 10)
    shape = [3, 32, 32] if name.startswith("cifar") else [1, 28, 28]
    return Nominal(*PUBLISHED[name].rows, shape, len(PUBLISHED[name].classes))


def describe_preset_cost(params: Params) -> str:
    """Presets hold grids on built-in sets, whose sizes are known before they are read."""
    training: dict[tuple[str, Settings], float] = {}
    probing = 0.0
    for sweep in params.active_sweeps.values():
        for cell in sweep.grid_cells():
            data = _nominal(cell.data)
            settings, _ = plain_settings(cell, data.train_rows)
            if (cell.data, settings) not in training:
                training[cell.data, settings] = training_seconds(settings, data)
                widths, rows = [cell.width] * cell.depth, (data.train_rows, data.test_rows)
                probing += estimate_seconds(*rows, widths, data.classes, params.probes.oyallon)
    data = _nominal(params.montavon.data)
    rows = data.train_rows // 24, data.train_rows // 8
    for each in montavon_settings(params.montavon):
        training[params.montavon.data, each] = training_seconds(each, data)
        widths = LAYER_WIDTHS[each.network]
        probing += estimate_seconds(*rows, widths, data.classes, params.probes.montavon)
    seconds = STAGE_START_SECONDS + sum(training.values()) / thread_limit() + probing
    return (
        f"{len(training)} networks on {', '.join(dict.fromkeys(name for name, _ in training))}: "
        f"roughly {duration(seconds)} on this machine's {thread_limit()} CPU cores, without a GPU."
    )

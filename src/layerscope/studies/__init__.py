"""A folder for each paper, with its network, recipe, claims and figures."""

from layerscope.studies.base import Study
from layerscope.studies.montavon.study import Montavon
from layerscope.studies.oyallon.study import Oyallon

STUDIES: dict[str, Study] = {
    "oyallon": Oyallon(),
    "montavon": Montavon(),
}

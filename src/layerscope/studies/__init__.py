"""A folder for each paper, with its network, recipe, claims and figures, and one for users'."""

from layerscope.studies.base import Study
from layerscope.studies.custom.study import CUSTOM, Custom
from layerscope.studies.montavon.study import Montavon
from layerscope.studies.oyallon.study import Oyallon

STUDIES: dict[str, Study] = {
    CUSTOM: Custom(),
    "oyallon": Oyallon(),
    "montavon": Montavon(),
}

"""What is measured in each layer: the built-in probes, and what it takes to write your own."""

from layerscope.metrics import Metric
from layerscope.probes.base import Column, Note, Probe, Value
from layerscope.probes.measures.boundary import Boundary
from layerscope.probes.measures.cka import Cka
from layerscope.probes.measures.collapse import Collapse
from layerscope.probes.measures.contraction import Contraction
from layerscope.probes.measures.cosine_knn import CosineKnn
from layerscope.probes.measures.depth import Depth
from layerscope.probes.measures.dimension import Dimension
from layerscope.probes.measures.knn import Knn
from layerscope.probes.measures.kpca import Kpca
from layerscope.probes.measures.linear import Linear
from layerscope.probes.measures.svm import Svm
from layerscope.probes.study import Layer

__all__ = [
    "Boundary",
    "Cka",
    "Collapse",
    "Column",
    "Contraction",
    "CosineKnn",
    "Depth",
    "Dimension",
    "Knn",
    "Kpca",
    "Layer",
    "Linear",
    "Metric",
    "Note",
    "Probe",
    "Svm",
    "Value",
]

"""A layer's linear probe as a fitted scikit-learn estimator, built from plain arrays."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import LabelBinarizer, StandardScaler


def estimator(
    kept: Mapping[str, np.ndarray], target: str, classes: list[Any], c: float
) -> Pipeline:
    """`kept` has the standardisation, and the weights with the intercept in their last column."""
    weights, varies = kept["weights"].astype(float), kept["factor"] > 0
    # A feature that is constant in the training rows counts for nothing.
    weights[:, :-1] *= varies
    scale = 1 / np.where(varies, kept["factor"], 1)
    scaler = _fitted(
        StandardScaler(), len(scale), mean_=kept["centre"], scale_=scale, var_=scale**2
    )
    if target == "values":
        weights = weights[0] if len(weights) == 1 else weights
        model = _fitted(
            Ridge(1 / c), len(scale), coef_=weights[..., :-1], intercept_=weights[..., -1]
        )
    elif target == "multilabel":
        model = _fitted(
            OneVsRestClassifier(LogisticRegression(C=c)),
            len(scale),
            estimators_=[_logistic(row[None], [0, 1], c) for row in weights],
            label_binarizer_=LabelBinarizer(sparse_output=True).fit(
                np.eye(len(weights), dtype=int)
            ),
            classes_=np.arange(len(weights)),
        )
    else:
        model = _logistic(np.diff(weights, axis=0) if len(classes) == 2 else weights, classes, c)
    return make_pipeline(scaler, model)


def _logistic(weights: np.ndarray, classes: list[Any], c: float) -> LogisticRegression:
    fitted = {"coef_": weights[:, :-1], "intercept_": weights[:, -1], "classes_": np.array(classes)}
    return _fitted(LogisticRegression(C=c), weights.shape[1] - 1, **fitted)


def _fitted(model: Any, width: int, **attributes: Any) -> Any:
    vars(model).update(attributes, n_features_in_=width)
    return model

"""What a careful user of scikit-learn, its Intel extension, faiss and SciPy would write.

Each function takes the features of one layer, and returns the numbers to compare.
"""

import importlib
import warnings
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from layerscope.feature_files import Features
from layerscope.numerics.kernel_analysis import QUANTILES
from layerscope.numerics.logistic import C_GRID, FOLDS
from layerscope.probes.measures.boundary import LARGEST_K, local_support_vectors
from layerscope.probes.measures.kpca import DIMENSIONS
from layerscope.splits import folds_of

SVM_CACHE_MEGABYTES = 2000


def _only_layer(features: Features) -> tuple[np.ndarray, np.ndarray]:
    (train,), (test,) = features.train.values(), features.test.values()
    return train, test


def _standardised(features: Features) -> tuple[np.ndarray, np.ndarray]:
    from sklearn.preprocessing import StandardScaler

    train, test = _only_layer(features)
    scaler = StandardScaler().fit(train)
    return scaler.transform(train), scaler.transform(test)


def _estimator(library: str, module: str, name: str) -> Any:
    """scikit-learn-intelex mirrors scikit-learn's modules and classes."""
    return getattr(importlib.import_module(f"{library}.{module}"), name)


def neighbours(features: Features, library: str) -> dict[str, float]:
    train, test = _standardised(features)
    if library == "faiss":
        import faiss

        among = faiss.knn(train, train, LARGEST_K + 1)[1]
        nearest = faiss.knn(test, train, 1)[1]
    else:
        index = _estimator(library, "neighbors", "NearestNeighbors")(algorithm="brute").fit(train)
        among = index.kneighbors(train, LARGEST_K + 1)[1]
        nearest = index.kneighbors(test, 1)[1]
    labels = features.train_labels
    return {
        "nn_accuracy": np.mean(labels[nearest[:, 0]] == features.test_labels),
        "local_support_vectors": local_support_vectors(labels[among[:, 1:]] != labels[:, None])[-1],
    }


def svm(features: Features, library: str) -> dict[str, float]:
    train, test = _standardised(features)
    gamma = 0.5 / float(np.linalg.norm(train, axis=1).mean()) ** 2
    model = _estimator(library, "svm", "SVC")(gamma=gamma, cache_size=SVM_CACHE_MEGABYTES)
    model.fit(train, features.train_labels)
    return {"svm_accuracy": np.mean(model.predict(test) == features.test_labels)}


def contraction(features: Features, library: str) -> dict[str, float]:
    train, _ = _standardised(features)
    in_chunks = _estimator(library, "metrics", "pairwise_distances_chunked")
    variances, distances = [], []
    for label in np.unique(features.train_labels):
        rows = train[features.train_labels == label]
        centred = rows - rows.mean(axis=0)
        scatter = centred.T @ centred if len(rows) > rows.shape[1] else centred @ centred.T
        variances.append(np.cumsum(np.linalg.eigvalsh(scatter)[::-1])[-1] / len(rows))
        total = sum(chunk.sum(dtype=float) for chunk in in_chunks(rows, working_memory=32))
        distances.append(total / len(rows) ** 2)
    return {
        "class_variance": float(np.mean(variances)),
        "intra_class_distance": float(np.mean(distances)),
    }


def linear(
    features: Features, library: str, tol: float, threads: int | None = None
) -> dict[str, float]:
    from scipy.special import logsumexp

    train, test = _standardised(features)
    model = _estimator(library, "linear_model", "LogisticRegression")(tol=tol, max_iter=5000)
    with threadpool_limits(threads), warnings.catch_warnings(action="ignore"):
        model.fit(train, features.train_labels)
        scores = (train @ model.coef_.T + model.intercept_).astype(float)
    if scores.shape[1] == 1:
        scores = np.column_stack([np.zeros(len(scores)), scores])
    truth = scores[np.arange(len(scores)), np.searchsorted(model.classes_, features.train_labels)]
    objective = (logsumexp(scores, axis=1) - truth).sum() + (model.coef_**2).sum() / 2
    return {
        "linear_accuracy": np.mean(model.predict(test) == features.test_labels),
        "linear_objective": objective / len(train),
    }


def tuned_linear(features: Features, library: str) -> dict[str, float]:
    """It gets our grid and folds. It is fastest with a process for each core, on one thread."""
    train, test = _standardised(features)
    classes = np.unique(features.train_labels, return_inverse=True)[1]
    folds = _estimator(library, "model_selection", "PredefinedSplit")(
        folds_of(classes, None, FOLDS, 0)
    )
    model = _estimator(library, "linear_model", "LogisticRegressionCV")(
        Cs=list(C_GRID), cv=folds, scoring="accuracy", n_jobs=-1
    )
    with warnings.catch_warnings(action="ignore"), threadpool_limits(1):
        model.fit(train, features.train_labels)
    return {"tuned_linear_accuracy": np.mean(model.predict(test) == features.test_labels)}


def kernel_analysis(features: Features) -> dict[str, np.ndarray]:
    """`eigh` finds only the vectors needed, on all threads. L-BFGS is fastest on one thread."""
    from scipy.linalg import eigh
    from sklearn.metrics import euclidean_distances

    train, test = (rows.astype(float) for rows in _only_layer(features))
    among, across = (euclidean_distances(rows, train, squared=True) for rows in (train, test))
    classes = np.unique(features.train_labels)
    targets = (features.train_labels[:, None] == classes).astype(float)
    n, errors = len(train), []
    distances = np.sqrt(among[np.triu_indices(n, 1)])
    for sigma in np.quantile(distances[distances > 0], QUANTILES):
        leading = (max(n - max(DIMENSIONS), 0), n - 1)
        values, vectors = eigh(np.exp(among / (-2 * sigma**2)), subset_by_index=leading)
        kept = np.flatnonzero(values >= 1e-10 * values[-1])[::-1]
        basis = vectors[:, kept] * n**0.5
        components = np.exp(across / (-2 * sigma**2)) @ (basis / values[kept])
        with threadpool_limits(1):
            scores = (components[:, :d] @ _fit(basis[:, :d].copy(), targets) for d in DIMENSIONS)
            errors.append([np.mean(classes[s.argmax(1)] != features.test_labels) for s in scores])
    return {"kpca_test_error": np.min(errors, axis=0)}


def _fit(basis: np.ndarray, targets: np.ndarray) -> np.ndarray:
    from scipy.optimize import minimize

    shape = basis.shape[1], targets.shape[1]

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        fitted = np.exp(np.minimum(basis @ flat.reshape(shape), 30))
        residual = fitted - targets
        return float(np.vdot(residual, residual)), 2 * (basis.T @ (residual * fitted)).ravel()

    options = {"ftol": 1e-8, "gtol": 0, "maxiter": 2000}
    start = np.zeros(shape).ravel()
    return minimize(objective, start, jac=True, method="L-BFGS-B", options=options).x.reshape(shape)

from layerscope.feature_files import Features
from layerscope.profiling import probe_arrays


def run_probes(features, **options):
    return probe_arrays(*features, **{"maps": False} | options)


def probe(name, device, train, train_labels, test, test_labels, **options):
    """Run probes on a single layer, called "only"."""
    features = Features({"only": train}, train_labels, {"only": test}, test_labels)
    return run_probes(features, probes=name, device=device, **options)


def values(results, metric):
    return results.table.loc[results.table["metric"] == metric, "value"].to_numpy()


def value(results, metric):
    (only,) = values(results, metric)
    return only

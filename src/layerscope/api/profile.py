"""What `probe` returns: the numbers for each layer, and ways to show and keep them."""

import textwrap
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from layerscope.environment import private_mlflow
from layerscope.outputs import PROFILE_FILES, replace_output
from layerscope.reports.findings import findings, undefined_metrics
from layerscope.results import ProbeResults, as_csv
from layerscope.runs import Run

# (metric, x): heading and format. The table has the rest.
PRINTED = {
    ("linear_accuracy", None): ("linear", ".1%"),
    ("nn_accuracy", None): ("1-NN", ".1%"),
    ("cosine_knn_accuracy", None): ("cos-kNN", ".1%"),
    ("svm_accuracy", None): ("SVM", ".1%"),
    ("kpca_test_error", 16): ("e(16)", ".1%"),
    ("local_support_vectors", 1): ("boundary", ",.0f"),
    ("intra_class_distance", None): ("spread", ".2f"),
    ("twonn_dimension", None): ("TwoNN", ".1f"),
    ("nc1", None): ("NC1", ".2f"),
    ("prediction_depth", None): ("settled", ".1%"),
}
LINE_WIDTH = 100


@dataclass(repr=False)
class Profile:
    """Print it, read `table` and `samples`, `save` it, or log it to MLflow."""

    run: Run

    @property
    def results(self) -> ProbeResults:
        assert self.run.results is not None
        return self.run.results

    @property
    def table(self) -> pd.DataFrame:
        """A row for each value: layer, metric, label, x, value."""
        return self.results.table

    @property
    def samples(self) -> pd.DataFrame:
        """A row for each probed sample, hardest first."""
        return self.results.samples

    @property
    def baseline(self) -> pd.DataFrame | None:
        """Like `table`, for the same model with untrained weights."""
        return self.run.baseline.table if self.run.baseline else None

    @property
    def findings(self) -> list[str]:
        return findings(self.results, self.run.baseline)

    def curve(self, metric: str, x: float | None = None) -> pd.Series:
        """Return one metric by layer, as in `profile.curve("linear_accuracy").plot()`."""
        return self.results.curve(metric, x)

    def save(self, folder: Path | str) -> None:
        """Write metrics.csv, samples.csv and report.html, and baseline.csv if there is one."""
        from layerscope.reports.page import render_report

        files = self.results.files() | {"report.html": render_report([self.run]).encode()}
        if self.baseline is not None:
            files["baseline.csv"] = as_csv(self.baseline)
        replace_output(Path(folder), files, earlier=PROFILE_FILES)

    def log_to_mlflow(self, *, step: int | None = None, images: bool | None = None) -> str:
        """Log into the active run, or a new one, and return the run's id.

        With `step`, such as the epoch, the profile becomes a child of the active run.
        Thumbnails and file paths go to a remote server only with `images=True`.
        """
        with private_mlflow():
            from layerscope.tracking.profiles import log_profile

            return log_profile(self.run, step=step, images=images)

    def __repr__(self) -> str:
        results = self.results
        heading = (
            f"{self.run.name}: {results.train_rows:,} training and {results.test_rows:,} test "
            f"rows, {len(results.classes):,} classes"
        )
        remarks = dict.fromkeys([*self.findings, *results.notes, *undefined_metrics(results)])
        lines = [textwrap.fill(f"- {text}", LINE_WIDTH, subsequent_indent="  ") for text in remarks]
        return "\n\n".join([heading, self._layer_rows(), "\n".join(lines)]).rstrip()

    def _layer_rows(self) -> str:
        results, baseline = self.results, self.run.baseline
        columns = {"width": [str(width) for width in results.widths]}
        measured = set(self.table["metric"])
        for (metric, x), (heading, style) in PRINTED.items():
            if metric in measured:
                columns[heading] = _cells(results.curve(metric, x), style)
                if baseline and len(columns) == 2:
                    columns["(untrained)"] = _cells(baseline.curve(metric, x), style)
        frame = pd.DataFrame(columns, index=results.layers).rename_axis(columns="layer")
        return frame.to_string()

    def _repr_html_(self) -> str:
        from layerscope.reports.page import render_fragment

        return render_fragment(self.run)


def _cells(values: pd.Series, style: str) -> list[str]:
    return ["-" if pd.isna(value) else format(value, style) for value in values]

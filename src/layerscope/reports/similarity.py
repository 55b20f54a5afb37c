"""The result of `compare`: a table that can show itself as a heat map."""

from pathlib import Path

import pandas as pd

from layerscope.outputs import replace_output
from layerscope.reports.charts import Chart, HeatMap, layer_axis
from layerscope.reports.profile_charts import CKA_READING
from layerscope.reports.sections import Section
from layerscope.reports.tables import Row, Table, number


class Similarity(pd.DataFrame):
    """The linear CKA of each layer of one model (rows) with each of another (columns)."""

    def save(self, folder: Path | str) -> None:
        """Write the heat map as report.html and figures/cka-compare.png and .pdf."""
        from layerscope.reports.page import figure_files, render_page

        content = [self._section()]
        files = {"report.html": render_page(content).encode()} | figure_files(content)
        replace_output(Path(folder), files, earlier=())

    def _repr_html_(self) -> str:
        from layerscope.reports.page import render_section

        return render_section(self._section())

    def _section(self) -> Section:
        first, second = list(map(str, self.index)), list(map(str, self.columns))
        x, y = layer_axis(second), layer_axis(first)
        x.label, y.label = f"{x.label} of the second model", f"{y.label} of the first model"
        reading = (
            f"{CKA_READING} A light diagonal means that the two models go through like stages."
        )
        heat = HeatMap(x, y, self.to_numpy(float), "Linear CKA")
        rows = [
            Row(
                {"First model’s layer": name}
                | {other: number(value, ".2f") for other, value in zip(second, row, strict=True)}
            )
            for name, row in zip(first, heat.values, strict=True)
        ]
        return Section(
            "Two models, layer against layer",
            "compare",
            charts=[Chart("cka", "Similarity between their layers", reading, [heat])],
            tables=[Table("Each column is a layer of the second model.", rows)],
        )

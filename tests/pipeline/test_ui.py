import re
from contextlib import contextmanager

import pytest

from tests.browser import browser_page
from tests.servers import free_port, listens, wait_for


@contextmanager
def interfaces(project):
    ports = free_port(), free_port()
    options = ["--mlflow-port", str(ports[0]), "--optuna-port", str(ports[1])]
    with project.start("layerscope", "ui", *options) as process:
        try:
            lines = [process.stdout.readline() for _ in ports]
            yield [re.search(r"http://127\.0\.0\.1:\S+", line)[0] for line in lines]
        finally:
            process.terminate()
    wait_for(lambda: not any(map(listens, ports)))


@pytest.mark.servers
def test_both_interfaces_show_a_sweep_that_runs_while_they_are_open(project):
    with browser_page() as page, interfaces(project) as (mlflow, optuna):
        page.route(re.compile(r"^https?://(?!127\.0\.0\.1)"), lambda route: route.abort())
        page.goto(mlflow)
        page.get_by_role("link", name="tiny", exact=True).wait_for()

        project.edit("sweeps.tiny.grid.degree", [0, 1])
        assert "Training goes on" not in project.stage("sweep")

        page.goto(optuna)
        page.get_by_text(
            project.json("results/sweep/index.json")["studies"]["tiny"]["name"]
        ).click()
        page.get_by_text("Best Trial").first.wait_for()
        page.goto(f"{optuna}/dashboard/studies/1/trials?numbers=1")
        link = page.get_by_role("link", name="Open its MLflow run")
        assert link.get_attribute("href").startswith(mlflow.partition("?")[0])
        link.click()
        page.get_by_text("nn_accuracy").first.wait_for()

"""The real trainers, logging to a real server."""

import os
import socket

import lightning
import mlflow
import pandas as pd
import pytest
import torch
import transformers
from lightning.pytorch.loggers import CSVLogger, MLFlowLogger
from torch import nn
from torch.utils.data import DataLoader

from layerscope import Monitor
from layerscope.callbacks import huggingface
from layerscope.callbacks.lightning import MonitorCallback
from layerscope.reports.history_charts import history_charts
from layerscope.reports.page import render_report
from layerscope.tracking.reading import fetch_runs
from tests.monitor.test_monitor import DATA, QUICK, network
from tests.servers import HOST, free_port, mlflow_server

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("server"), free_port()
    with mlflow_server(f"sqlite:///{folder}/mlflow.db", folder, port):
        yield f"http://{HOST}:{port}"


@pytest.fixture
def client(server, monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ.copy())
    mlflow.set_tracking_uri(server)
    yield mlflow.MlflowClient()
    mlflow.set_tracking_uri(None)


def assert_logged(client, run_id, monitor, metric, layer, steps):
    rows = monitor.table[(monitor.table["metric"] == metric) & (monitor.table["layer"] == layer)]
    assert rows["step"].tolist() == steps
    history = client.get_metric_history(run_id, f"{metric}/{layer}")
    assert sorted((p.step, p.value) for p in history) == list(
        zip(steps, rows["value"], strict=True)
    )


def test_a_plain_loop_gets_curves_and_a_report_with_its_own_numbers(client):
    monitor, model = Monitor(DATA, **QUICK), network()
    with mlflow.start_run(run_name="plain") as own:
        mlflow.log_params({"rate": 0.01, "data": "/home/me/private/leaves", "sweep": "007"})
        for step in range(3):
            nn.init.normal_(model[0].weight)
            mlflow.log_metric("val/loss", 1 / (1 + step), step)
            monitor(model, step=step)
    assert_logged(client, own.info.run_id, monitor, "rankme", "2", [0, 1, 2])
    (run,) = fetch_runs(client, ["plain"])
    assert run.params.items() >= {"rate": 0.01, "data": "leaves", "sweep": "007"}.items()
    assert run.scores == {"val/loss": 1 / 3}
    pd.testing.assert_series_equal(run.history["value"], monitor.table["value"])
    assert run.profile.values("rankme").tolist() == monitor.profile.values("rankme").tolist()
    assert [chart.title for chart in history_charts(run)][-1] == "Layer by step"


def test_a_server_that_is_gone_ends_no_training(client, capsys):
    monitor = Monitor(DATA, **QUICK)
    with mlflow.start_run(), socket.socket() as deaf:
        deaf.bind((HOST, 0))
        address = mlflow.get_tracking_uri()
        mlflow.set_tracking_uri(f"http://{HOST}:{deaf.getsockname()[1]}")
        monitor(network(), step=4)
        mlflow.set_tracking_uri(address)
    assert "Step 4 is not in MLflow" in capsys.readouterr().err
    assert set(monitor.table["step"]) == {4}


class Classifier(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = network()

    def forward(self, inputs):
        return self.net(inputs)

    def training_step(self, batch):
        return nn.functional.cross_entropy(self(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.01)


def test_lightning(client, server, tmp_path):
    def fit(**options):
        model = Classifier()
        quiet = {"enable_checkpointing": False, "enable_progress_bar": False, "accelerator": "cpu"}
        lightning.Trainer(max_epochs=4, **quiet, **options).fit(model, loader)
        return model.state_dict()

    loader = DataLoader(DATA, 40, shuffle=True)
    monitor = Monitor(loader, probes=["knn", "dimension"], layers=["net.2"])
    loggers = [MLFlowLogger("lit", tracking_uri=server), CSVLogger(tmp_path)]
    watched = fit(logger=loggers, callbacks=[MonitorCallback(monitor, every_n_epochs=2)])
    torch.testing.assert_close(watched, fit(logger=False), rtol=0, atol=0)
    assert_logged(client, loggers[0].run_id, monitor, "rankme", "net.2", [0, 6, 12])
    assert pd.read_csv(f"{loggers[1].log_dir}/metrics.csv")["rankme/net.2"].count() == 3
    (run,) = fetch_runs(client, experiment="lit")
    assert run.history["step"].unique().tolist() == [0, 6, 12]


def test_the_hugging_face_trainer(client, tmp_path):
    tokens = torch.randint(3, 30, (48, 6), generator=torch.Generator().manual_seed(0))
    rows = [{"input_ids": row.tolist(), "labels": int(row[0] % 2)} for row in tokens]
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "vocab_size": 30}

    def train(monitor):
        torch.manual_seed(0)
        model = transformers.BertForSequenceClassification(transformers.BertConfig(**sizes))
        arguments = transformers.TrainingArguments(
            tmp_path,
            num_train_epochs=2,
            per_device_train_batch_size=16,
            logging_strategy="epoch",
            save_strategy="no",
            report_to="mlflow" if monitor else "none",
            use_cpu=True,
        )
        trainer = transformers.Trainer(model, arguments, train_dataset=rows)
        if monitor:
            trainer.add_callback(huggingface.MonitorCallback(monitor, trainer))
        trainer.train()
        return model.state_dict(), [
            log["loss"] for log in trainer.state.log_history if "loss" in log
        ]

    monitor = Monitor(rows, probes=["dimension"], layers=["bert.encoder.layer.0"])
    (watched, losses), (plain, plain_losses) = train(monitor), train(None)
    torch.testing.assert_close(watched, plain, rtol=0, atol=0)
    assert losses == plain_losses
    assert len(losses) == 2
    run_id = mlflow.last_active_run().info.run_id
    assert_logged(client, run_id, monitor, "rankme", "bert.encoder.layer.0", [0, 3, 6])
    (run,) = fetch_runs(client, [run_id])
    assert (run.params["num_train_epochs"], run.scores["loss"]) == (2, losses[-1])
    assert str(tmp_path) not in render_report([run])

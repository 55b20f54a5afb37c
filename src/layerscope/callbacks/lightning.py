"""Watching a LightningModule's layers while it trains."""

from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.loggers import MLFlowLogger

from layerscope.monitor import Monitor, log_to_run


class MonitorCallback(Callback):
    """Run `monitor` before training and after each epoch, and log through the trainer's loggers.

    The step is the trainer's global step.

    >>> Trainer(callbacks=[MonitorCallback(layerscope.Monitor(train, test))])
    """

    def __init__(self, monitor: Monitor, every_n_epochs: int = 1) -> None:
        self.monitor, self.every_n_epochs = monitor, every_n_epochs

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.global_step == 0:
            self._log(trainer, pl_module)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if (trainer.current_epoch + 1) % self.every_n_epochs == 0:
            self._log(trainer, pl_module)

    def _log(self, trainer: Trainer, model: LightningModule) -> None:
        # `model.log` would add them to what checkpoints and early stopping can watch, on one rank.
        if trainer.is_global_zero:
            step = trainer.global_step
            scalars = self.monitor.scalars(model, step)
            for logger in trainer.loggers:
                logger.log_metrics(scalars, step)
                if scalars and self.monitor.profile and isinstance(logger, MLFlowLogger):
                    run = logger.experiment, str(logger.run_id)
                    log_to_run(self.monitor.profile, step, *run, curves=False)

"""Training the user's network, by one recipe that suits any, or by the user's own loop."""

import math
from contextlib import suppress
from copy import deepcopy
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.optim import AdamW

from layerscope.datasets.source import Source, Split
from layerscope.errors import LayerscopeError
from layerscope.splits import folds_of, stratified_split
from layerscope.studies.custom.arguments import Functions
from layerscope.studies.custom.network import about_data, blueprint_of, build_model
from layerscope.studies.custom.own_loop import own_epochs
from layerscope.studies.custom.study import SCORE_OF_TARGET, CustomSettings
from layerscope.training.feeding import Batches
from layerscope.training.goals import AnyGoal, outputs_of
from layerscope.training.loop import Task, fit, seed_torch, uses_bfloat16
from layerscope.training.optimisers import Recipe
from layerscope.training.outcome import Outcome, Workplace
from layerscope.training.trial import CHECKPOINT, Loop, follow

WARM_UP = 0.1  # of the steps
# Where the first convolution has fewer channels, they do not fill a vector register.
FEWEST_CHANNELS_LAST = 8


def adamw_recipe(network: nn.Module, settings: CustomSettings, steps: int) -> Recipe:
    """The rate rises linearly and then falls along a cosine. Biases and scales do not decay."""
    weights = [weight for weight in network.parameters() if weight.requires_grad]
    groups = [
        {"params": [w for w in weights if w.ndim > 1], "weight_decay": settings.weight_decay},
        {"params": [w for w in weights if w.ndim <= 1], "weight_decay": 0.0},
    ]
    assert settings.learning_rate
    optimiser = AdamW(
        groups, settings.learning_rate, fused=all(map(torch.is_floating_point, weights))
    )

    def rate_factor(done: float) -> float:
        if done < WARM_UP:
            return min(1, (done + 1 / steps) / WARM_UP)
        return (1 + math.cos(math.pi * (done - WARM_UP) / (1 - WARM_UP))) / 2

    return Recipe(
        [optimiser],
        rate_factor,
        bfloat16_on_cpu=True,
        mixed_precision=settings.mixed_precision,
        compiles=False,
        largest_gradient=1.0,
    )


def validation_split(source: Source, share: float) -> list[np.ndarray]:
    """Every seed holds out the same rows, so that validation scores can be compared."""
    split, has_classes = source.train, source.target == "classes"
    rows = split.rows
    strata = split.labels[rows] if has_classes else np.zeros(len(rows), int)
    if share and (groups := split.groups) is not None:
        is_held = folds_of(strata, groups[rows], round(1 / share), seed=0) == 0
        if is_held.all():
            raise LayerscopeError("The training rows are one group, so `validation` must be 0.")
        return [rows[~is_held], rows[is_held]]
    kept = len(rows) - math.ceil(len(rows) * share - 1e-9)
    return [rows[part] for part in stratified_split(strata, [kept], seed=0)]


class Training:
    """All that a trial needs. With `most_rows` it is a rehearsal, on that many of each split."""

    def __init__(
        self,
        settings: CustomSettings,
        source: Source,
        device: torch.device,
        most_rows: int | None = None,
    ) -> None:
        self.settings, self.source, self.device = settings, source, device
        self.functions = Functions(settings)
        rows, held_out = validation_split(source, settings.validation)
        self.blueprint = blueprint_of(self.functions, source, rows)
        seed_torch(settings.seed, 0)
        self.model = build_model(
            self.blueprint, Path(settings.weights) if settings.weights else None
        )
        self.network = self.model.network.to(device)

        def batches(split: Split, rows: np.ndarray) -> Batches:
            rows = rows[:: -(-len(rows) // most_rows)] if most_rows and len(rows) else rows
            size = min(settings.batch_size, max(1, len(rows)))
            return Batches(self.model, source, split, rows, size, device)

        self.train = replace(
            batches(source.train, rows), for_training=True, augment=settings.augment
        )
        self.validation = batches(source.train, held_out)
        self.test = batches(source.test, source.test.rows)
        spread = self.blueprint.get("units", {}).get("spread", 1.0)
        score = SCORE_OF_TARGET.get(str(source.target), "")
        objective, direction = settings.judged_by()
        is_scored = len(held_out) and not settings.has_own_objective
        if (
            is_scored
            and score != "accuracy"
            and not np.ptp(source.train.labels[held_out], axis=0).any()
        ):
            raise LayerscopeError(
                f"The {len(held_out)} validation row(s) all have the same labels, so they give no "
                f"{score}. Raise `validation`, or set it to 0."
            )
        self.task = Task(
            settings.epochs * len(self.train),
            len(self.train),
            lambda _: self.train,
            (lambda: self.validation) if is_scored else None,
            settings.seed,
            AnyGoal(score, len(source.classes), torch.tensor(spread, device=device)),
            objective,
            1 if direction == "maximize" else -1,
        )
        self.bfloat16 = False
        if any(map(nn.parameter.is_lazy, self.network.parameters())):
            # Lazy layers get their weights from the first batch.
            with torch.no_grad():
                outputs_of(self.network.eval(), next(iter(self.train))[0])

    def loop(self, folder: Path) -> Loop:
        if self.functions.loop:
            offered = about_data(self.source) | {"device": self.device}
            offered |= {"validation_batches": self.validation, "batch_size": self.train.size}
            keywords = self.functions.keywords(self.functions.loop, offered)
            return partial(
                own_epochs, self.functions.loop, keywords, self.network, self.train, self.task
            )
        return partial(fit, self.network, self.task, self._fastest_recipe(), folder / CHECKPOINT)

    def _fastest_recipe(self) -> Recipe:
        """Channels-last and bfloat16 are faster, but break some code, such as `x.view(n, -1)`."""
        recipe = adamw_recipe(self.network, self.settings, self.task.steps)
        state = deepcopy(self.network.state_dict())
        precisions = dict.fromkeys([uses_bfloat16(recipe, self.device), False])
        first = next((len(w) for w in self.network.parameters() if w.ndim == 4), 0)
        layouts = [torch.channels_last] if first >= FEWEST_CHANNELS_LAST else []
        for self.bfloat16, layout in product(precisions, [*layouts, torch.contiguous_format]):
            self._lay_out(layout)
            # If the plainest way fails too, training raises that error.
            with suppress(Exception):
                inputs, labels = next(iter(self.train))
                with torch.autocast(self.device.type, torch.bfloat16, self.bfloat16):
                    outputs = outputs_of(self.network.train(), inputs)
                self.task.goal.loss(outputs, labels).backward()
                break
        self.network.zero_grad()
        self.network.load_state_dict(state)
        return replace(recipe, mixed_precision=self.bfloat16)

    def _lay_out(self, layout: torch.memory_format) -> None:
        self.network.zero_grad()
        for weight in self.network.parameters():
            if weight.ndim == 4:
                weight.data = weight.data.clone(memory_format=layout)
        self.train.layout = self.validation.layout = self.test.layout = layout

    def run(self, place: Workplace) -> Outcome:
        outcome = follow(self.loop(place.folder), self.network, self.blueprint, self.task, place)
        outcome.bfloat16 = self.bfloat16
        if outcome.status != "complete":
            return outcome
        outcome.scores |= {name: curve[-1] for name, curve in outcome.curves.items()}
        if self.functions.loop:
            # A loop may go on after its last yield, such as to restore its best weights.
            outcome.scores |= self.task.validated(self.network)
        if not self.settings.has_own_objective:
            scores = self.task.goal.scores(self.network, self.test)
            outcome.scores |= {f"test_{name}": value for name, value in scores.items()}
            outcome.scores["test_rows"] = len(self.test.rows)
        return outcome


def train_custom(settings: CustomSettings, source: Source, place: Workplace) -> Outcome:
    return Training(settings, source, place.device).run(place)

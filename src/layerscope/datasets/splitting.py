"""From the inputs and labels that were read to a source with a training and a test split."""

from dataclasses import replace

import numpy as np

from layerscope.datasets.columns import Table, objects
from layerscope.datasets.source import TOKENS, Source, Split
from layerscope.errors import LayerscopeError, did_you_mean
from layerscope.files import printable
from layerscope.labels import read_labels
from layerscope.probes.targets import CLASSES, IGNORED, interpreted, labelled_rows
from layerscope.splits import held_out

# Stands for a negative label among classes whose numbers were replaced by their names.
NO_LABEL = "(no label)"


def unsplit_source(name: str, table: Table, task: str) -> Source:
    """Return a source whose training rows are all of the table's."""
    labels: np.ndarray = np.zeros(len(table.inputs), int)
    target, classes = None, np.array(table.label_columns)
    if table.labels is not None:
        flat = np.concatenate(table.labels.tolist()) if table.has_tags else table.labels
        target, read = interpreted({"train": read_labels(flat, f"the labels of {name}")}, task)
        labels = read["train"]
        if table.has_tags and target != CLASSES:
            raise LayerscopeError(f"The labels of the words in {name} must be classes.")
        if target == CLASSES:
            labelled = labelled_rows(target, read)[0]["train"]
            labelled = labelled[labels[labelled].astype(str) != NO_LABEL]
            classes, places = np.unique(labels[labelled], return_inverse=True)
            labels = np.full(len(labels), IGNORED)
            labels[labelled] = places
        elif len(classes) != labels.shape[1]:
            classes = np.arange(labels.shape[1])
        if table.has_tags:
            ends = np.cumsum([len(words) for words in table.inputs])
            target, labels = TOKENS, objects(np.split(labels, ends[:-1]))
    train = Split.whole(table.inputs, labels, kind=table.kind, groups=table.groups)
    names, test = [printable(str(each)) for each in classes], replace(train, rows=train.rows[:0])
    return Source(name, names, train, test, notes=list(table.notes), target=target, given=classes)


def table_source(name: str, table: Table, task: str, seed: int) -> Source:
    source = unsplit_source(name, table, task)
    train, test = source.train, source.test
    if source.target == CLASSES and (count := np.count_nonzero(train.labels == IGNORED)):
        train.rows = np.flatnonzero(train.labels != IGNORED)
        source.notes.append(
            f"{count:,} row(s) labelled -1 or -100 are taken as unlabelled, and left out."
        )
    if table.parts is not None:
        parts = table.parts[train.rows]
        if "train" not in parts and len(set(parts)) > 1:
            raise LayerscopeError(f"No row of {name} has the split train.")
        if len(held := sorted(set(parts) - {"train"})) and "train" in parts:
            # "test" comes before the names for validation rows, but for "dev".
            chosen = "test" if "test" in held else held[0]
            train.rows, test.rows = train.rows[parts == "train"], train.rows[parts == chosen]
            if unused := [part for part in held if part != chosen]:
                source.notes.append(f"Not used in {name}: the split {' and '.join(unused)}.")
    return with_test_rows(source, seed) if source.target else source


def with_test_rows(source: Source, seed: int) -> Source:
    """Check the classes, and hold rows out if there is no test split."""
    train, test, name = source.train, source.test, source.name
    has_classes = source.target == CLASSES
    strata = train.labels[train.rows] if has_classes else 0 * train.rows
    known = np.unique(strata)
    if has_classes and len(known) < 2:
        only = source.classes[known[0]] if len(known) else None
        raise LayerscopeError(f"{name} has a single class, {only!r}. Two are needed.")
    if not len(test.rows):
        if has_classes and len(known) == len(strata):
            raise LayerscopeError(f"{name} has one row for each class, so none is left to test on.")
        groups = None if train.groups is None else train.groups[train.rows]
        kept, held, note = held_out(strata, groups, seed)
        train.rows, test.rows = train.rows[kept], train.rows[held]
        source.notes.append(note)
    elif has_classes and len(unknown := np.setdiff1d(test.labels[test.rows], known)):
        stranger = source.classes[unknown[0]]
        case = f"{stranger!r} is a test class of {name} and no training class"
        if len(unknown) == len(np.unique(test.labels[test.rows])):
            hint = did_you_mean(stranger, [source.classes[label] for label in known])
            raise LayerscopeError(f"{case}, like all the others. {hint}")
        source.notes.append(f"{case} ({len(unknown):,} in all). Such rows count as errors.")
    return source

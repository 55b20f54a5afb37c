"""Choosing the layers to capture: those that the user names, or else the model's blocks."""

from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import pairwise

from torch import nn

from layerscope.capture.tracing import Call, module_names
from layerscope.errors import LayerscopeError, did_you_mean
from layerscope.options import Options

LIBRARIES = ("torch", "torchvision", "timm", "transformers")
# More weight matrices than one transformer or Inception block has.
MOST_MATRICES_IN_A_BLOCK = 12

LeftOut = dict[str, list[Call]]  # by the reason


def matches(name: str, pattern: str) -> bool:
    """`*` stays within one level of a name, so `blocks.*` means the blocks and not their parts."""
    parts = pattern.split(".")
    return pattern in (name, name.partition("#")[0]) or any(
        (len(parts) == text.count(".") + 1 or "**" in pattern) and fnmatchcase(text, pattern)
        for text in (name, name.partition("#")[0])
    )


def chosen_layers(root: Call, options: Options) -> tuple[list[Call], LeftOut]:
    """Return the layers to capture, and the default layers that are left out."""
    patterns = [options.layers] if isinstance(options.layers, str) else options.layers
    calls, left_out = (
        default_layers(root) if patterns is None else (named_layers(root, patterns), {})
    )
    if options.output is not None and not any(call.parts.get(options.output) for call in calls):
        held = (key for call in calls for key, flow in call.parts.items() if flow)
        offered = [str(key) for key in dict.fromkeys(held) if not str(key).startswith("-")]
        hint = did_you_mean(str(options.output), offered) if offered else "Leave it out."
        raise LayerscopeError(f"No captured layer has the output {options.output!r}. {hint}")
    return calls, left_out


def named_layers(root: Call, patterns: Sequence[str]) -> list[Call]:
    """Return the calls that match, in the order in which they end."""
    if not patterns:
        raise LayerscopeError("`layers` is empty. Name some, or leave it out to get the blocks.")
    calls = [call for call in root.walk() if call.name]
    modules = module_names(root.module)
    chosen: set[Call] = set()
    for pattern in patterns:
        found = [call for call in calls if matches(call.name, pattern)]
        found = found or [call for call in calls if call.module is modules.get(pattern)]
        if not found and (idle := [name for name in modules if matches(name, pattern)]):
            is_list = isinstance(modules[idle[0]], nn.ModuleList | nn.ModuleDict)
            hint = f" It only holds other modules: try '{idle[0]}.*'." if is_list else ""
            raise LayerscopeError(f"Layer {idle[0]!r} never ran in the forward pass.{hint}")
        if not found:
            hint = did_you_mean(pattern, [call.name for call in calls])
            raise LayerscopeError(f"The model has no layer {pattern!r}. {hint}")
        chosen.update(found)
    return [call for call in calls if call in chosen]


def default_layers(root: Call) -> tuple[list[Call], LeftOut]:
    """Return the blocks in execution order. A lone weight layer counts with its activation."""
    units = list(_units(root, *_block_and_stage_classes(root), root.matrices))
    varied = [at for at, call in enumerate(units) if call.batch_axes and not _is_constant(call)]
    chosen: list[Call] = []
    unpooled: list[Call] = []
    tables: list[Call] = []
    extendable = False
    for at, call in enumerate(units):
        if not (call.batch_axes or call.unclear_keys):
            unpooled += [call] * bool(call.matrices)
            continue
        # What is the same for every row, while later layers differ, is a table and not the data.
        if _is_constant(call) and not call.matrices and varied and at < varied[-1]:
            tables += [call] * _has_parameters(call)
            continue
        if _does_nothing(call) or _scores_vocabulary(call, root):
            continue
        is_users = type(call.module).__module__.split(".")[0] not in LIBRARIES
        is_pooling = "Pool" in type(call.module).__name__
        keeps_shape = bool(chosen) and call.shape == chosen[-1].shape and not is_pooling
        if call.matrices or call.unclear_keys or (is_users and not call.children):
            chosen.append(call)
            extendable = not call.children and not is_users
        elif extendable and keeps_shape and not _has_table(call):
            chosen[-1] = call
        elif keeps_shape or _has_parameters(call):
            chosen.append(call)
            extendable = not call.children
        else:
            extendable = False  # pooling or reshaping, which adds no information
    chosen = chosen or [call for call in root.children or [root] if call.batch_axes]
    if not chosen:
        raise LayerscopeError(
            "No module of the model gave a tensor with a row for each input. "
            "Name the layers with `layers`, and pool them with a function as `pool`."
        )
    return chosen, {
        "none of their axes has an entry for each row": unpooled,
        "they gave the trial rows equal values, as a table of positions does": tables,
    }


def _block_and_stage_classes(root: Call) -> tuple[set[type], set[type]]:
    """A class is one everywhere if it is one somewhere: a stage's first block may lack its skip."""
    calls = [call for call in root.walk() if call.children]
    blocks = [call for call in calls if call.is_sum or _branches(call)]
    blocks += [member for call in calls for member in _stack_in(call)]
    blocks += [call for call in calls if _is_listed_block(call, root.matrices)]
    stages = [call for call in calls if 2 * _stacked_matrices(call) > call.matrices]
    as_blocks, as_stages = ({type(call.module) for call in each} for each in (blocks, stages))
    return as_blocks - {nn.Sequential}, as_stages - {nn.Sequential}


def _is_member(call: Call) -> bool:
    """Whether it has a numbered place, such as blocks.3, and is more than one layer."""
    return call.matrices > 1 and call.name.partition("#")[0].rpartition(".")[2].isdigit()


def _stack_in(call: Call) -> set[Call]:
    """Return the children of one class that follow each other, each on the last one's output."""
    members = [child for child in call.children if _is_member(child)]
    return {
        member
        for one, later in pairwise(members)
        for member in (one, later)
        if type(one.module) is type(later.module) and one.output and later.input is one.output
    }


def _stacked_matrices(call: Call) -> int:
    stack = _stack_in(call)
    return sum(c.matrices if c in stack else _stacked_matrices(c) for c in call.children)


def _is_listed_block(call: Call, total: int) -> bool:
    is_innermost = not any(_is_member(inner) for inner in call.walk() if inner is not call)
    return _is_member(call) and is_innermost and call.matrices <= total / 2


def _units(parent: Call, blocks: set[type], stages: set[type], total: int) -> Iterator[Call]:
    """Open up stacks and plain chains of layers, and leave whole whatever has skips or branches."""
    for call in parent.children:
        kind = type(call.module)
        is_chain = call.matrices > 1 and kind not in blocks and not _branches(call)
        is_trunk = call.matrices > max(MOST_MATRICES_IN_A_BLOCK, total / 2)
        if (is_chain or is_trunk or kind in stages) and call.children:
            yield from _units(call, blocks, stages, total)
        else:
            yield call


def _branches(call: Call) -> bool:
    """Whether a tensor is read again after one of the call's layers has dealt with it."""
    layers = [child for child in call.children if _has_parameters(child)]
    used = [(child.input, child.end) for child in layers if child.input is not child.output]
    used += [(call.input, child.end) for child in layers[:1]]
    return any(flow and any(end < step <= call.end for step in flow.read_at) for flow, end in used)


def _is_constant(call: Call) -> bool:
    return bool(call.batch_axes) and call.batch_axes[0] in call.equal_along


def _has_table(call: Call) -> bool:
    return isinstance(call.module, nn.Embedding)


def _has_parameters(call: Call) -> bool:
    return next(call.module.parameters(), None) is not None


def _does_nothing(call: Call) -> bool:
    """An in-place activation also returns its input, but runs an operation on it."""
    is_idle = call.start == call.end or isinstance(call.module, nn.Flatten)
    return call.input is call.output and (is_idle or "Drop" in type(call.module).__name__)


def _scores_vocabulary(call: Call, root: Call) -> bool:
    """A language model's head is wider than all other layers together, and is no representation."""
    if not call.shape or len(call.shape) != 3 or call.end != root.children[-1].end:
        return False
    tables = (module for module in root.module.modules() if isinstance(module, nn.Embedding))
    return any(table.embedding_dim < table.num_embeddings == call.shape[-1] for table in tables)

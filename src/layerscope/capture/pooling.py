"""Turning a layer's output into one row of features for each input."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import torch

from layerscope.capture.layers import matches
from layerscope.capture.tracing import Call
from layerscope.errors import LayerscopeError, did_you_mean
from layerscope.options import Options

POOLS = ("mean", "flatten", "cls", "last", "tokens")
LACKING = {"cls": "class token", "last": "last token", "tokens": "position for each token"}
ROWS_TO_JUDGE_ROUNDING = 16

Pool = str | Callable[[torch.Tensor], torch.Tensor]
Layout = str | Mapping[str, str] | None


class _Steadier:
    """Holds a mean at its first value if only rounding moves it, as after an instance norm.

    This is the last place to know: without its terms, such a mean looks like a tiny real feature.
    """

    def __init__(self, means: torch.Tensor, rounding: torch.Tensor) -> None:
        self._first, self._first_rounding, self._rows = means[0].clone(), rounding[0], 0
        self._steady = torch.ones_like(self._first, dtype=torch.bool)
        self._moved = ~self._steady
        self.is_needed = True

    def __call__(self, means: torch.Tensor, rounding: torch.Tensor) -> torch.Tensor:
        if means.shape[1:] != self._first.shape:
            return means
        close = (means - self._first).abs() <= rounding + self._first_rounding
        if self._rows < ROWS_TO_JUDGE_ROUNDING:
            self._rows += len(means)
            self._steady &= close.all(0)
            self._moved |= (means != self._first).any(0)
            if self._rows >= ROWS_TO_JUDGE_ROUNDING:
                self.is_needed = bool((self._steady & self._moved).any())
        return torch.where(close & self._steady, self._first, means)


def _rounding(
    means: torch.Tensor, sizes: torch.Tensor, terms: float, given: torch.dtype
) -> torch.Tensor:
    """Bound the rounding in means of `terms` values, whose absolute values average `sizes`."""
    # Terms that cancel come from a subtraction, which magnifies the rounding before it.
    summing = torch.finfo(means.dtype).eps * (64 * (sizes - means.abs()) + sizes)
    storing = torch.finfo(given).eps / terms**0.5 if given.is_floating_point else 0
    return summing + 2 * storing * sizes


@dataclass
class Pooler:
    """`axes` has a letter for each axis: B for rows, C or D for features, others for positions."""

    layer: str
    pool: Pool
    axes: str
    skip_tokens: int = 0
    _steadier: _Steadier | None = field(default=None, init=False, repr=False)

    def __call__(self, output: torch.Tensor, real: torch.Tensor | str | None) -> torch.Tensor:
        """Return a new tensor, which no later in-place operation of the model can reach."""
        if output.is_complex():
            raise LayerscopeError(f"Layer {self.layer!r} is complex. Probes need real features.")
        given, output = output.dtype, output.to(torch.promote_types(output.dtype, torch.float32))
        pooled = self._pooled(output, real)
        is_mean = self.pool == "mean" and output.numel() > pooled.numel() > 0
        if not is_mean or (self._steadier and not self._steadier.is_needed):
            return pooled
        sizes = self._pooled(output.abs(), real)
        rounding = _rounding(pooled, sizes, output.numel() / pooled.numel(), given)
        self._steadier = self._steadier or _Steadier(pooled, rounding)
        return self._steadier(pooled, rounding)

    def fits(self, output: torch.Tensor, real: torch.Tensor) -> bool:
        """Whether the mask has a place for each of the output's tokens, if that has any."""
        if not output.ndim == len(self.axes) == 3:
            return True
        axis = next(axis for axis, letter in enumerate(self.axes) if letter not in "BCD")
        return real.shape[1] % output.shape[axis] == 0

    def _pooled(self, output: torch.Tensor, real: torch.Tensor | str | None) -> torch.Tensor:
        if callable(self.pool):
            return _copied_rows(torch.as_tensor(self.pool(output)).to(output.dtype))
        if output.ndim != len(self.axes):
            # `squeeze()` in a model drops the axis of a last batch of one row.
            output = output.unsqueeze(self.axes.index("B"))
        positions = [axis for axis, letter in enumerate(self.axes) if letter not in "BCD"]
        is_sequence = len(self.axes) == 3 and len(positions) == 1
        if is_sequence and (self.pool != "flatten" or real is not None or self.skip_tokens):
            tokens = output.movedim((self.axes.index("B"), positions[0]), (0, 1))
            return self._pool_tokens(tokens, real)
        if self.pool == "flatten" or not positions:
            return _copied_rows(output.movedim(self.axes.index("B"), 0))
        pooled = output.mean(positions, keepdim=True).movedim(self.axes.index("B"), 0)
        return pooled.flatten(1)

    def _pool_tokens(self, tokens: torch.Tensor, real: torch.Tensor | str | None) -> torch.Tensor:
        if self.pool == "mean" and real is None:
            return tokens[:, self.skip_tokens :].mean(1)
        keep = self._checked_mask(tokens, real)
        if self.pool == "tokens":
            return tokens[keep]
        if self.pool in ("cls", "last"):
            chosen = keep.int() if self.pool == "cls" else keep.cumsum(1)
            return tokens[torch.arange(len(tokens)), chosen.argmax(1)]
        # Only real tokens count towards those skipped, since the padding may be on the left.
        keep = keep & (keep.cumsum(1) > self.skip_tokens)
        tokens = tokens.where(keep[:, :, None], 0)
        if self.pool == "flatten":
            return tokens[:, self.skip_tokens if real is None else 0 :].flatten(1)
        return tokens.sum(1) / keep.sum(1, keepdim=True).clamp(min=1)

    def _checked_mask(self, tokens: torch.Tensor, real: torch.Tensor | str | None) -> torch.Tensor:
        if real is None:
            return tokens.new_ones(tokens.shape[:2], dtype=torch.bool)
        hint = "Pass mask=lambda inputs: ..., giving True for real tokens, or None for no mask."
        if isinstance(real, str):
            raise LayerscopeError(f"The input {real!r} may mark padding or real tokens. {hint}")
        mask = real
        if real.ndim == 2 and real.shape[1] % tokens.shape[1] == 0:
            # A strided layer has a position for each few of the input's, as Whisper's encoder has.
            mask = real.unflatten(1, (tokens.shape[1], -1)).any(2)
        if mask.shape != tokens.shape[:2]:
            raise LayerscopeError(
                f"Layer {self.layer!r} has {tokens.shape[1]} tokens for each of {len(tokens)} "
                f"rows, but the padding mask has shape {tuple(real.shape)}. {hint}"
            )
        return mask.to(tokens.device, torch.bool)


def _copied_rows(values: torch.Tensor) -> torch.Tensor:
    values = torch.atleast_1d(values)
    return values.clone(memory_format=torch.contiguous_format).view(len(values), -1)


def check_pool(pool: Pool) -> None:
    if not callable(pool) and pool not in POOLS:
        raise LayerscopeError(f"Unknown pool {pool!r}. {did_you_mean(str(pool), POOLS)}")


def make_poolers(calls: list[Call], options: Options, tokens: int | None) -> dict[Call, Pooler]:
    """Default layers that lack the tokens which `pool` takes are left out.

    `tokens` is how many the trial's rows have, if each of them is to be a row.
    """
    pool, layout, skip_tokens = options.pool, options.layout, options.skip_tokens
    if isinstance(layout, Mapping):
        for pattern in layout:
            if not any(matches(call.name, pattern) for call in calls):
                hint = did_you_mean(pattern, [call.name for call in calls])
                raise LayerscopeError(f"`layout` names {pattern!r}, which is not captured. {hint}")
    poolers = {call: Pooler(call.name, pool, _axes(call, pool, layout)) for call in calls}
    lengths = _sequences_with_prefix(poolers)
    if skip_tokens and (not lengths or pool == "tokens"):
        raise LayerscopeError("`skip_tokens` is set, but no captured layer is pooled over tokens.")
    for call, length in lengths.items():
        if not 0 <= skip_tokens < length:
            raise LayerscopeError(
                f"skip_tokens is {skip_tokens}, and layer {call.name!r} has {length} tokens."
            )
        poolers[call].skip_tokens = skip_tokens
    if pool not in LACKING:
        return poolers
    sequences = {call: n for call in calls if (n := _length(call, poolers[call].axes))}
    fitting = {
        "cls": list(lengths),
        "last": list(sequences),
        "tokens": [call for call, length in sequences.items() if length == tokens],
    }[pool]
    for call in calls:
        if call not in fitting and (pool == "tokens" or len(poolers[call].axes) > 2):
            if options.layers is not None or not fitting:
                raise LayerscopeError(
                    f"Layer {call.name!r} ({poolers[call].axes}) has no {LACKING[pool]}. "
                    "Use pool='mean', or choose other `layers`."
                )
            del poolers[call]
    return poolers


def _length(call: Call, axes: str) -> int | None:
    positions = [axis for axis, letter in enumerate(axes) if letter not in "BCD"]
    return call.shape[positions[0]] if call.shape and len(axes) == 3 else None


def _sequences_with_prefix(poolers: dict[Call, Pooler]) -> dict[Call, int]:
    """Return the token count of each layer that can hold class and register tokens.

    A model adds those tokens after its patch embedding, so they start at the longest sequence.
    """
    lengths = [
        (call, call.shape[pooler.axes.index("T")])
        for call, pooler in poolers.items()
        if call.shape and sorted(pooler.axes) == ["B", "D", "T"]
    ]
    counts = [count for _, count in lengths]
    return dict(lengths[counts.index(max(counts)) :]) if lengths else {}


def _axes(call: Call, pool: Pool, layout: Layout) -> str:
    if call.shape is None or call.output is None:
        if call.unclear_keys:
            raise LayerscopeError(
                f"Layer {call.name!r} returns a dict with the keys {call.unclear_keys}. "
                f"Choose one, as in output={call.unclear_keys[0]!r}."
            )
        raise LayerscopeError(f"Layer {call.name!r} returns no tensor. Choose other `layers`.")
    if callable(pool):
        return ""
    if given := _given_axes(call, len(call.shape), layout):
        return given
    if not call.batch_axes:
        raise LayerscopeError(
            f"Layer {call.name!r} has no axis with one entry for each input. "
            "Choose other `layers`, or pass a function as `pool`."
        )
    batch = call.batch_axes[0]
    others = [axis for axis in range(len(call.shape)) if axis != batch]
    channel = call.channel_axis
    if channel not in others:
        channel = _channels_beside_a_square(call.shape, others)
    if channel is None and pool == "flatten" and len(call.batch_axes) == 1:
        return "".join("B" if axis == batch else "?" for axis in range(len(call.shape)))
    if len(call.batch_axes) > 1 or (channel is None and others):
        sizes = ["B" if [axis] == call.batch_axes else str(n) for axis, n in enumerate(call.shape)]
        example = {2: "'BD' or 'DB'", 3: "'BTD', 'TBD' or 'BCT'"}.get(
            len(sizes), "'BCHW' or 'BHWC'"
        )
        raise LayerscopeError(
            f"Layer {call.name!r} has shape ({', '.join(sizes)}), and nothing in the model shows "
            f"what its axes are. Say so with the option `layout`, such as {example}."
        )
    positions = iter("HW" if len(others) == 3 else "THW" + "X" * len(others))
    features = "D" if len(others) <= 2 and channel == len(call.shape) - 1 else "C"
    letters = {batch: "B", channel: features}
    return "".join(letters.get(axis) or next(positions) for axis in range(len(call.shape)))


def _channels_beside_a_square(shape: tuple[int, ...], others: list[int]) -> int | None:
    if len(others) == 1:
        return others[0]
    if len(others) == 3:
        first, middle, last = (shape[axis] for axis in others)
        if first != last and middle in (first, last):
            return others[0] if middle == last else others[2]
    return None


def _given_axes(call: Call, ndim: int, layout: Layout) -> str | None:
    """One layout applies to every layer with that many axes; a dict names its layers."""
    if isinstance(layout, Mapping):
        given = next((axes for name, axes in layout.items() if matches(call.name, name)), None)
    else:
        given = layout
    if given is None:
        return None
    axes = "".join(filter(str.isalpha, given.upper())).replace("N", "B").replace("L", "T")
    if len(axes) == 3 and axes.endswith("C"):
        axes = axes.replace("C", "D")  # Three axes with the features last are a sequence.
    if axes.count("B") != 1 or axes.count("C") + axes.count("D") != 1:
        raise LayerscopeError(
            f"The layout {given!r} needs one B for the rows and one C or D for the features, "
            "as in 'BCHW', 'BHWC', 'BCT', 'BTD' or 'TBD'."
        )
    if len(axes) != ndim and isinstance(layout, Mapping):
        raise LayerscopeError(f"Layer {call.name!r} has {ndim} axes, but its layout is {given!r}.")
    return axes if len(axes) == ndim else None

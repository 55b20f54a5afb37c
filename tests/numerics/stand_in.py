"""A stand-in for CuPy: NumPy underneath, but as strict as a GPU about where arrays live."""

import inspect
import operator
from contextlib import contextmanager, suppress
from types import SimpleNamespace

import numpy as np

from tests.numerics import cuda_emulator

try:
    import cupy
except ImportError:
    cupy = None


def _unwrap(value):
    if isinstance(value, DeviceArray):
        if value._card != DeviceArray.current_card:
            raise ValueError("The array lies on another card than the current one.")
        return value._array
    if isinstance(value, np.ndarray):
        raise TypeError("A NumPy array was mixed with device arrays.")
    if isinstance(value, (tuple, list)):
        return type(value)(map(_unwrap, value))
    return value


def _wrap(value):
    if isinstance(value, (np.ndarray, np.generic)):
        return DeviceArray(np.asarray(value))
    return tuple(map(_wrap, value)) if isinstance(value, tuple) else value


def _strict(function, original=None):
    """Wrap a NumPy function. Its arguments must also suit `original`, CuPy's own."""
    signature = None
    with suppress(TypeError, ValueError):
        signature = inspect.signature(original) if inspect.isfunction(original) else None

    def call(*arguments, **options):
        if signature:
            signature.bind(*arguments, **options)
        options = {name: _unwrap(value) for name, value in options.items()}
        return _wrap(function(*_unwrap(arguments), **options))

    return call


class DeviceArray:
    __array_ufunc__ = None
    __hash__ = None
    host_waits = 0
    current_card = 0

    def __init__(self, array):
        self._array, self._card = array, DeviceArray.current_card

    def __array__(self, *arguments, **options):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __dlpack_device__(self):
        return (2, self._card)

    def get(self):
        DeviceArray.host_waits += 1
        return self._array.copy()

    def __bool__(self):
        return bool(self.get())

    def __int__(self):
        return int(self.get())

    def __float__(self):
        return float(self.get())

    def __len__(self):
        return len(self._array)

    def __iter__(self):
        return map(_wrap, self._array)

    def __getattr__(self, name):
        if name.startswith("_") or (cupy and not hasattr(cupy.ndarray, name)):
            raise AttributeError(name)
        found = getattr(self._array, name)
        return _strict(found) if callable(found) else _wrap(found)


for _name in ["add", "sub", "mul", "truediv", "pow", "matmul", "and", "or", "rshift", "floordiv"]:
    _forward = getattr(operator, f"__{_name}__")
    setattr(DeviceArray, f"__{_name}__", _strict(_forward))
    setattr(DeviceArray, f"__r{_name}__", _strict(lambda a, b, forward=_forward: forward(b, a)))
    setattr(DeviceArray, f"__i{_name}__", _strict(getattr(operator, f"__i{_name}__")))
for _name in ["lt", "le", "gt", "ge", "eq", "ne", "neg", "invert", "getitem", "setitem"]:
    setattr(DeviceArray, f"__{_name}__", _strict(getattr(operator, f"__{_name}__")))


class _Namespace:
    def __init__(self, module, original):
        self._module, self._original = module, original

    def __getattr__(self, name):
        original = getattr(self._original, name) if self._original else None
        found = getattr(self._module, name)
        if inspect.ismodule(found):
            found = _Namespace(found, original)
        elif callable(found):
            found = _strict(found, original)
        setattr(self, name, found)
        return found


class StandInCupy(_Namespace):
    FREE_BYTES = 2**33
    CARDS = 2

    def __init__(self):
        super().__init__(np, cupy)
        runtime = SimpleNamespace(memGetInfo=lambda: (self.FREE_BYTES, self.FREE_BYTES))
        self.cuda = SimpleNamespace(is_available=lambda: True, runtime=runtime, Device=self._card)

    @contextmanager
    def _card(self, card=None):
        before = DeviceArray.current_card
        if card is not None and card >= self.CARDS:
            raise RuntimeError("cudaErrorInvalidDevice: invalid device ordinal")
        DeviceArray.current_card = before if card is None else card
        try:
            yield
        finally:
            DeviceArray.current_card = before

    def asarray(self, array):
        """As in CuPy, this alone copies an array from another card."""
        if not isinstance(array, DeviceArray):
            return DeviceArray(np.array(array))
        return array if array._card == array.current_card else DeviceArray(array._array.copy())

    def from_dlpack(self, array):
        with self._card(array._card):
            return DeviceArray(array._array)

    def get_default_memory_pool(self):
        return SimpleNamespace(total_bytes=lambda: 1, free_bytes=int, free_all_blocks=int)

    def RawKernel(self, source, name, options):
        return lambda grid, block, arguments: cuda_emulator.launch(
            source, name, options, grid, block, _unwrap(arguments)
        )

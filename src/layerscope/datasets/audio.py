"""Reading recordings at the rate that a model wants."""

import numpy as np

from layerscope.datasets.embedded import File, readable
from layerscope.errors import LayerscopeError, needing_extras

EXTENSIONS = {".aif", ".aiff", ".flac", ".m4a", ".mp3", ".ogg", ".opus", ".wav"}
USUAL_RATE = 16_000


@needing_extras()
def read_audio(file: File, rate: int = USUAL_RATE) -> np.ndarray:
    """Return the mean of the channels, as floats from −1 to 1."""
    import soundfile

    try:
        channels, own_rate = soundfile.read(readable(file), dtype="float32", always_2d=True)
    except soundfile.LibsndfileError as error:
        raise LayerscopeError(
            f"{file} is not readable as WAV, FLAC, Ogg or MP3 ({error.error_string.rstrip('.')})."
        ) from error
    if not len(channels):
        raise LayerscopeError(f"{file} holds no sound.")
    if own_rate == rate:
        return channels.mean(axis=1)
    from scipy.signal import resample_poly

    return resample_poly(channels.mean(axis=1), rate, own_rate).astype(np.float32)

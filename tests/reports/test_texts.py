import numpy as np

from layerscope.datasets.origins import LONGEST_TEXT, Origin
from layerscope.feature_files import Features
from layerscope.options import Options
from layerscope.profile import Profile
from layerscope.profiling import profile_of


def test_texts_are_shown_as_text_and_are_as_private_as_thumbnails(tmp_path):
    labels = np.arange(100) % 2
    rows = np.random.default_rng(0).normal(size=(100, 3)) + 6 * labels[:, None]
    labels[7] = 0
    origin = Origin(np.arange(100), text=lambda index: f"</script><b>secret {index} " * 30)
    features = Features({"layer": rows}, labels, None, None)
    profile = profile_of([features], {"train": origin}, Options(probes=["linear"]))
    profile.save(tmp_path)

    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "&lt;/script&gt;&lt;b&gt;secret 7 " in page
    assert "<b>secret" not in page
    assert {len(text) for text in profile.texts.values()} == {LONGEST_TEXT + 1}
    assert Profile.load(tmp_path).texts == profile.texts
    assert not any(b"secret" in file for file in profile.shareable(False).files().values())

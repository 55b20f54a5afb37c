"""The Python examples in the manual run as written, page by page."""

import re
import shutil
import sys
from pathlib import Path

import pytest

from tests.projects import Project

CHECKOUT = Path(__file__).parents[1]
PAGES = [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"(<!-- needs [^>]*-->\s*)?^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)


def examples(page):
    return [code for needs, code in EXAMPLE.findall(page.read_text()) if not needs]


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, finished, tmp_path):
    shutil.copytree(finished.folder / "results", tmp_path / "results")
    # The manual names a trial of the `quick` preset, and the tests' project is smaller.
    code = "\n".join(examples(page)).replace("digits/K8-k4-seed0", "tiny/K4-k2-seed0")
    (tmp_path / "example.py").write_text(code)
    Project(tmp_path).run(sys.executable, "example.py")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []

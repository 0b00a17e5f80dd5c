import doctest
import re

import pytest
import torch

from tests.support import ROOT, photo
from torchfuse.faces import _correction, _detect
from torchfuse.fusion import _api

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("module", [_api, _correction, _detect], ids=lambda module: module.__name__)
def test_docstring_examples_run(module):
    failed, attempted = doctest.testmod(module)
    assert attempted and not failed


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_links_lead_somewhere(page):
    text = page.read_text()
    struct = photo().float()[None]
    names = {"batch_struct": struct, "batch_prc": (struct + 0.03 * torch.randn_like(struct)).clamp(0, 1)}
    for example in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(example, names)
    assert all((page.parent / link).exists() for link in re.findall(r"\]\((?!http)([^)#]+)", text))

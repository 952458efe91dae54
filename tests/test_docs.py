"""The examples in the README, the manual and the docstrings run, the links resolve, and the API page is current."""

import doctest
import re
import runpy
import shlex
from importlib import import_module
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
WITH_EXAMPLES = [
    ".".join(path.relative_to(ROOT).with_suffix("").parts)
    for directory in ("bench", "methods", "problems", "reports")
    for path in sorted((ROOT / directory).rglob("*.py"))
    if ">>> " in path.read_text()
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page_examples_run_and_links_resolve(page, cli):
    text, names = page.read_text(), {"__name__": "example"}
    for language, code in re.findall(r"^```(python|sh)\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
            continue
        for line in code.replace("\\\n", " ").splitlines():
            if line.startswith("momentumscan "):
                result = cli(*shlex.split(line, comments=True)[1:])
                assert result.status == 0, f"{line}\n{result.err}"
    plt.close("all")

    for file, anchor in re.findall(r"\]\((?!https?:)([\w./-]*)(?:#([\w-]+))?\)", text):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_api_page_is_current():
    expected = runpy.run_path(str(ROOT / "docs/build.py"))["build_api_page"]()
    assert (ROOT / "docs/api.md").read_text("utf-8") == expected, "run python docs/build.py"


def test_pictures_are_shown_and_generated_by_examples():
    text = "".join(page.read_text("utf-8") for page in PAGES)
    pictures = {path.name for path in ROOT.glob("docs/*.png")}
    assert pictures == set(re.findall(r"([\w-]+\.png)\)", text))
    assert pictures - {"explorer.png"} == set(re.findall(r'savefig\("([\w-]+\.png)"', text))


@pytest.mark.parametrize("module", WITH_EXAMPLES)
def test_docstring_examples_pass(module):
    failed, attempted = doctest.testmod(import_module(f"momentumscan.{module}"))
    assert attempted
    assert not failed

import os
import shutil
import subprocess
import sys
from pathlib import Path

LINKED_PACKAGES = ("bench", "methods", "problems", "reports")
SCRIPT = """
import momentumscan as ms
from momentumscan.reports import html

print(html.__file__, *ms.scan("lrp", "heavy_ball", start=[3.0, 3.3]).outcome, sep="\\n")
"""


def test_package_imports_from_a_clone_without_symbolic_links(tmp_path):
    root = Path(__file__).parents[1]
    for name in ("momentumscan", *LINKED_PACKAGES):
        shutil.copytree(root / name, tmp_path / name, ignore=shutil.ignore_patterns(*LINKED_PACKAGES))
    for name in LINKED_PACKAGES:
        (tmp_path / "momentumscan" / name).write_text(f"../{name}")  # as Git writes a link
    environment = os.environ | {"PYTHONPATH": ""}
    output = subprocess.check_output([sys.executable, "-c", SCRIPT], cwd=tmp_path, env=environment, text=True)
    assert output.splitlines() == [str(tmp_path / "reports" / "html" / "__init__.py"), "converged", "cycle"]

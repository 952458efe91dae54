"""`python docs/build.py` writes api.md from the docstrings. With pages as arguments, it redraws their pictures too."""

import contextlib
import inspect
import re
import shutil
import sys
import tempfile
import textwrap
from collections.abc import Iterator
from pathlib import Path

import momentumscan as ms

DOCS_DIRECTORY = Path(__file__).resolve().parent
HEADER = """# API

`python docs/build.py` writes this page from the docstrings. An argument that several functions share is described
at the first. The [reference](reference.md) covers axes, starts, columns and commands. `ms.problems` has
[a page of its own](problems.md).
"""


def iterate_public_members(module: object = ms, prefix: str = "") -> Iterator[tuple[str, object]]:
    """Yield each public function and class with its name: `scan` first, and the submodules last."""
    members = {name: getattr(module, name) for name in module.__all__}
    for name in sorted(members, key=lambda name: (inspect.ismodule(members[name]), name != "scan", name.lower())):
        if members[name] is ms.problems:  # documented in problems.md
            continue
        if inspect.ismodule(members[name]):
            yield from iterate_public_members(members[name], f"{name}.")
        elif callable(members[name]):
            yield prefix + name, members[name]


def format_signature(member: object) -> str:
    """Return the parameters without their types. A class's keyword fields are left to its docstring."""
    parameters = inspect.signature(member).parameters.values()
    shown = [item for item in parameters if not (inspect.isclass(member) and item.kind is item.KEYWORD_ONLY)]
    text = str(inspect.Signature([item.replace(annotation=item.empty) for item in shown]))
    return text if len(shown) == len(parameters) else f"{text[:-1]}, **fields)"


def format_docstring(member: object, seen: set[str]) -> Iterator[str]:
    """Yield a docstring's paragraphs as Markdown, without its doctests and the argument lines already in `seen`."""
    for block in inspect.getdoc(member).split("\n\n"):
        if block.startswith(("Args:", "Attributes:")):
            entries = re.findall(r"^    (\S+): (.*(?:\n {8}.*)*)", block, re.MULTILINE)
            lines = [f"- `{name}`: {' '.join(text.split())}" for name, text in entries]
            block = "\n".join(line for line in lines if line not in seen)
            seen.update(lines)
        if block.startswith("    "):
            yield f"```text\n{textwrap.dedent(block)}\n```"
        elif block and not block.startswith(">>>"):
            yield re.sub(r"(`[^`]*`)|\*", lambda match: match[1] or r"\*", block)


def build_api_page() -> str:
    members, seen = dict(iterate_public_members()), set()
    parts = [HEADER + "\n" + " · ".join(f"[{name}](#{name.replace('.', '').lower()})" for name in members)]
    for name, member in members.items():
        first, *rest = format_docstring(member, seen)
        parts += [f"## {name}\n`ms.{name}{format_signature(member)}`\\\n{first}", *rest]
    return "\n\n".join(parts) + "\n"


def render_images(page: Path) -> None:
    """Run a page's Python examples, and copy the images that they save to the docs directory."""
    examples = re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        exec("\n".join(examples), {"__name__": "example"})
        for image in Path().glob("*.png"):
            shutil.copy(image, DOCS_DIRECTORY)


if __name__ == "__main__":
    (DOCS_DIRECTORY / "api.md").write_text(build_api_page(), "utf-8")
    for page in sys.argv[1:]:
        render_images(Path(page))

"""Adds to the manual's site the pages that lie outside docs/, the recipes, and a reference from the docstrings."""

import inspect
import re
import textwrap
from pathlib import Path

import nbformat
from mkdocs.structure.files import File

import labtrials
from labtrials.api.magic import TrialMagics

ROOT = Path(__file__).parent
FROM_THE_ROOT = {"README.md": "index.md", "CHANGELOG.md": "CHANGELOG.md", "CONTRIBUTING.md": "CONTRIBUTING.md"}


def fenced(text, language="text"):
    return f"```{language}\n{text.rstrip()}\n```"


def entry(heading, name, thing):
    """Indented parts of a docstring are examples or tables of options, and keep their layout."""
    parts = [f"{heading} `{name}`"]
    if inspect.isfunction(thing):
        parameters = [
            each for each in inspect.signature(thing).parameters.values() if not re.match("_|self$", each.name)
        ]
        plain = inspect.Signature([each.replace(annotation=each.empty) for each in parameters])
        parts.append(fenced(textwrap.fill(f"{name}{plain}", 80, subsequent_indent="    "), "python"))
    for paragraph in (inspect.getdoc(thing) or "").split("\n\n"):
        parts.append(fenced(paragraph) if re.search(r"^(  |-|>>>)", paragraph, re.MULTILINE) else paragraph)
    return "\n\n".join(parts)


def reference():
    entries = ["# Reference", entry("##", "%%trial", type("Magic", (), {"__doc__": TrialMagics.trial.__doc__}))]
    for name in sorted(dir(labtrials), key=lambda name: (name[0].isupper(), name)):
        thing = getattr(labtrials, name)
        entries.append(entry("##", f"lt.{name}", thing))
        members = vars(thing).items() if name in ("Sweep", "Trial") else ()
        entries += [entry("###", f"{name}.{own}", member) for own, member in members if not own.startswith("_")]
    return "\n\n".join(entries)


def notebook_as_a_page(path):
    parts = []
    for cell in nbformat.read(path, 4).cells:
        parts.append(fenced(cell.source, "python") if cell.cell_type == "code" else cell.source)
        for output in cell.get("outputs", ()):
            data = output.get("data", {})
            parts.append(data.get("text/html") or fenced(data.get("text/plain") or output.get("text", "")))
    return "\n\n".join(parts)


def on_files(files, config):
    pages = {page: (ROOT / name).read_text().replace("](docs/", "](") for name, page in FROM_THE_ROOT.items()}
    pages |= {f"notebooks/{path.stem}.md": notebook_as_a_page(path) for path in ROOT.glob("notebooks/recipe_*.ipynb")}
    for page, text in {**pages, "reference.md": reference()}.items():
        files.append(File.generated(config, page, content=text))
    return files


def on_page_markdown(markdown, **_):
    markdown = re.sub(r"\]\((?:\.\./)?(notebooks/recipe_\w+)\.ipynb\)", r"](\1.md)", markdown)
    markdown = re.sub(r"\[([^\]]+)\]\((?:LICENSE|notebooks)\)", r"\1", markdown)  # Those are not on the site.
    return markdown.replace("```python not run", "```python")

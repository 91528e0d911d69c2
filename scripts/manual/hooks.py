"""What MkDocs adds to docs/: the README as the front page, the changelog, and the generated reference."""

import re
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files
from reference import command_reference, python_reference

_ROOT = Path(__file__).parents[2]
_GENERATED = {"api.md": python_reference, "commands.md": command_reference}


def on_files(files: Files, config: Any) -> None:
    for source, page in (("README.md", "index.md"), ("CHANGELOG.md", "CHANGELOG.md")):
        text = (_ROOT / source).read_text(encoding="utf-8").replace("](docs/", "](")
        files.append(File.generated(config, page, content=text))


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    if generate := _GENERATED.get(page.file.src_uri):
        # The last paragraph tells a reader of the bare file how to get the rest.
        return markdown.rpartition("\n\n")[0] + "\n\n" + generate()
    return markdown


def on_post_page(output: str, page: Any, **_: Any) -> None:
    """The manual must work offline, and tell no other host that it is being read."""
    if found := re.search(r'(?:\bsrc|<link[^>]*\bhref)="((?:https?:)?//[^"]*)', output):
        raise ValueError(f"{page.file.src_uri} would load {found[1]}.")

"""The examples of the manual. `python -m scripts.manual.examples PAGE...` writes their output into it.

A `python` block is run, or saved if the line before it ends in a file's name and a colon, as a `toml` block
is. A `py` block is too costly for the tests, and runs only here. A `text` block straight after either
kind of Python is what it prints.
"""

import contextlib
import io
import re
import sys
import tempfile
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

_BLOCK = re.compile(r"(?:`(\S+)`:\n\n)?```(\w+)\n(.*?)```(?:\n\n```text\n(.*?)```)?", re.DOTALL)


class Example(NamedTuple):
    file: str | None
    language: str
    code: str
    shown: str | None
    #: Where the shown output lies in the page.
    span: tuple[int, int]

    @property
    def is_file(self) -> bool:
        return self.language == "toml" or (self.language == "python" and (self.file or "").endswith(".py"))

    def run(self, names: dict[str, Any]) -> str:
        """Saves a file, or runs Python among the page's `names` and returns what it prints."""
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            if self.is_file:
                Path(str(self.file)).write_text(self.code, encoding="utf-8")
            else:
                exec(compile(self.code, "example", "exec"), names)
        return _wrapped(printed.getvalue())


def _wrapped(text: str) -> str:
    """Long sentences are broken to fit the page. Tables and calls, which have a margin or bars, are not."""
    lines = (line if re.match(r"[ |]", line) else textwrap.fill(line, 110) for line in text.splitlines())
    return "".join(f"{line.rstrip()}\n" for line in lines)


def examples(page: Path) -> Iterator[Example]:
    for match in _BLOCK.finditer(page.read_text(encoding="utf-8")):
        yield Example(*match.groups(), match.span(4))


def refresh(page: Path) -> None:
    names, outputs = {"__name__": __name__}, {}
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        sys.path.insert(0, folder)
        for example in examples(page):
            if example.language in ("python", "py", "toml"):
                printed = example.run(names)
                if example.shown is not None:
                    outputs[example.span] = printed
    text = page.read_text(encoding="utf-8")
    for (start, end), printed in reversed(outputs.items()):
        text = text[:start] + printed + text[end:]
    page.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        refresh(Path(argument).resolve())

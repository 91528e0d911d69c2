"""Runs the examples of each page in order: Python blocks, and the jaxfdr commands of shell blocks."""

import re
import shlex
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_links_resolve(page, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, names = page.read_text(), {"__name__": __name__}
    for target in re.findall(r"\]\(([^)#]+)", text):
        assert (page.parent / target).exists(), target
    for file, language, code in re.findall(r"(?:`(\S+)`:\n\n)?```(\w+)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            exec(compile(code, str(page), "exec"), names)
        elif language == "toml":
            Path(file).write_text(code)
        elif language == "sh":
            for program, *arguments in (shlex.split(line, comments=True) for line in code.splitlines()):
                assert cli(*arguments)[0] == 0 if program == "jaxfdr" else (ROOT / program).exists()

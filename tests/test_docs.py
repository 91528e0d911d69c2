"""Runs the examples of each page in order: Python blocks, and the jaxfdr commands of shell blocks."""

import re
import shlex
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
@pytest.mark.slow
def test_examples_run_and_links_resolve(page, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, names = page.read_text(), {"__name__": __name__}
    for target in re.findall(r"\]\(([^)#]+)", text):
        assert (page.parent / target).exists(), target
    for file, language, code in re.findall(r"(?:`(\S+)`:\n\n)?```(\w+)\n(.*?)```", text, re.DOTALL):
        if language == "python" and file.endswith(".py"):
            Path(file).write_text(code)
        elif language == "python":
            exec(compile(code, str(page), "exec"), names)
        elif language == "toml":
            Path(file).write_text(code)
        elif language == "sh":
            for program, *arguments in (shlex.split(line, comments=True) for line in code.splitlines()):
                assert cli(*arguments)[0] == 0 if program == "jaxfdr" else (ROOT / program).exists()


def tutorial_blocks(language):
    return "".join(
        re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL)
    )


def test_the_tutorial_has_under_25_lines_of_code():
    assert 0 < len(tutorial_blocks("python").splitlines()) < 25


@pytest.mark.slow
def test_the_tutorial_shows_what_it_prints(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    exec(tutorial_blocks("python"), {"__name__": __name__})
    number = r"-?\d+\.\d+"
    printed, shown = capsys.readouterr().out, tutorial_blocks("text")
    assert re.findall(r"[a-zA-Z]+", printed) == re.findall(r"[a-zA-Z]+", shown)
    # Another device can round a replicate the other way.
    found, expected = (list(map(float, re.findall(number, text))) for text in (printed, shown))
    assert found == pytest.approx(expected, abs=0.002)
    assert (tmp_path / "comparison.png").stat().st_size > 0

"""Runs the examples of each page in order: Python blocks, and the jaxfdr commands of shell blocks.

After a change of output, `python -m scripts.manual.examples PAGE` brings the page up to date.
"""

import dataclasses
import inspect
import re
import shlex
from pathlib import Path

import pytest
from typer.main import get_group

import jaxfdr as jf
from jaxfdr.cli import app
from scripts.manual.examples import examples
from scripts.manual.reference import command_reference, public, python_reference

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
TUTORIAL = ROOT / "docs/tutorial.md"


def words(text):
    return re.findall(r"\b[a-zA-Z_]{2,}", text)


def numbers(text):
    return list(map(float, re.findall(r"-?\d+\.\d+", text)))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
@pytest.mark.slow
def test_examples_print_what_is_shown_and_links_resolve(page, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    names = {"__name__": __name__}
    for target in re.findall(r"\]\(([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target
    for example in examples(page):
        if example.language in ("python", "toml"):
            printed = example.run(names)
            if example.shown is not None:
                assert words(printed) == words(example.shown), example.code
            if example.shown is not None and page == TUTORIAL:
                # Another device can round a replicate the other way.
                assert numbers(printed) == pytest.approx(numbers(example.shown), abs=0.002)
        elif example.language == "sh":
            for line in example.code.splitlines():
                program, *arguments = shlex.split(line, comments=True)
                assert cli(*arguments)[0] == 0 if program == "jaxfdr" else (ROOT / program).exists()
    assert page != TUTORIAL or (tmp_path / "comparison.png").stat().st_size > 0


def test_the_tutorial_has_under_25_lines_of_code():
    code = "".join(example.code for example in examples(TUTORIAL) if example.language == "python")
    assert 0 < len(code.splitlines()) < 25


def test_every_page_is_in_the_readme_and_the_site():
    readme, site = (ROOT / "README.md").read_text(), (ROOT / "mkdocs.yml").read_text()
    for page in PAGES[1:]:
        assert f"](docs/{page.name})" in readme and f" {page.name}\n" in site, page.name


@pytest.fixture(scope="module")
def entries():
    parts = re.split(r"^### (\S+) .*$", python_reference(), flags=re.MULTILINE)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def test_every_public_name_is_in_the_reference(entries):
    assert set(entries) == {*jf.__all__, "StreamingRegressor", "plots.plot_lines"} - {"plots"}
    for name, thing in public().items():
        assert thing.__doc__ and not thing.__doc__.startswith(f"{name}("), f"{name} has no docstring"
        assert not re.search(r"^: *$", entries[name], re.MULTILINE), f"a member of {name} has no docstring"


def test_the_reference_has_every_field_and_no_private_one(entries):
    assert "jf.Spikes(n, count, height, *, noise=Independent(), sigma=1.0, at='random')" in entries["Spikes"]
    for name, thing in public().items():
        if hasattr(thing, "sealed") and not inspect.isabstract(thing):  # a model, a procedure or a part
            for field in dataclasses.fields(thing):
                is_listed = re.search(rf"[( `]{field.name}[=,)]", entries[name]) is not None
                assert is_listed != field.name.startswith("_"), (name, field.name)


def test_every_option_of_every_command_is_in_the_reference():
    parts = re.split(r"^## jaxfdr (\S+)$", command_reference(), flags=re.MULTILINE)
    entries = dict(zip(parts[1::2], parts[2::2], strict=True))
    for name, command in get_group(app).commands.items():
        options = [option for each in command.params for option in each.opts if option.startswith("--")]
        assert all(option in entries[name] for option in ["--help", *options]), name

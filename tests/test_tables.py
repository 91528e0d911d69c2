"""Sweeps over models, wide tables, and the labels in plots."""

import functools
import itertools
import json
import math
import re
from xml.etree import ElementTree

import jax
import numpy as np
import pytest
from markdown_it import MarkdownIt
from scipy import stats

import jaxfdr as jf
from jaxfdr.evaluation import simulation
from jaxfdr.evaluation.varying import varying

RULES = {"BH": jf.BH(0.1), "_at $5 or $\\bad{": jf.BH(0.2)}
RHOS = [0.0, 3 * 0.2, 0.3]
MODELS = [jf.Spikes(20, 4, 2.5, noise=jf.Equicorrelated(rho)) for rho in RHOS]
AWKWARD = ["a|b", "*x* _y_ `z` ~~w~~", "<b>&amp;</b>", "[a](b) ![c](d)", "$x$ \\ \\| 5% #1 {^}", "a_b __c__"]


@pytest.fixture(scope="module")
def sweep():
    return jf.simulate(MODELS, RULES, 300, seed=3, metrics=["fnr"])


def simulated(procedure="P", metric="fdr", estimate=0.123456, stderr=0.0012):
    return jf.Row("M", procedure, metric, estimate, stderr, estimate - 2 * stderr, estimate + 2 * stderr)


def cells(page):
    """What a reader sees in each cell of the first table of some HTML."""
    table = ElementTree.fromstring(f"<body>{page.replace('<br>', '<br/>')}</body>").find(".//table")
    return [["".join(cell.itertext()) for cell in row] for row in table.iter("tr")]


def rendered(markdown):
    return cells(MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(markdown))


def legend(figure):
    return [text.get_text().replace("\\$", "$") for text in figure.legends[0].get_texts()]


def test_each_model_has_the_figures_of_its_own_call(sweep):
    frame = sweep.to_frame()
    assert list(frame.columns) == ["rho", *jf.Row._fields]
    for index, (rho, model) in enumerate(zip(RHOS, MODELS, strict=True)):
        alone = jf.simulate(model, RULES, 300, seed=3, metrics=["fnr"])
        assert frame[frame.rho == rho].drop(columns="rho").reset_index(drop=True).equals(alone.to_frame())
        for which in ({"rho": round(rho, 3)}, {"model": index}, {"model": model}):
            assert sweep.get("fnr", "BH", **which) == alone.get("fnr", "BH")
        assert sweep.differences("BH").get("power", rho=rho) == alone.differences("BH").get("power")
    assert [row["rho"] for row in json.loads(json.dumps(sweep.to_dict()))["rows"]] == list(frame.rho)


@pytest.mark.parametrize("which", [{}, {"rho": 0.9}, {"rh": 0.3}, {"model": 3}, {"model": 0, "rho": 0.3}])
def test_get_needs_exactly_one_model(sweep, which):
    with pytest.raises(jf.InputError, match="rho"):
        sweep.get("fdr", "BH", **which)


def draw(rng, shift=0.0):
    return stats.norm.sf(rng.normal(size=3) + shift), np.full(3, shift == 0)


@pytest.mark.parametrize(
    ("models", "expected"),
    [
        ([jf.TwoSample(jf.Spikes(9, 2, 1), k) for k in (3, 5)], {"samples": [3, 5]}),
        (
            [jf.OneSample(jf.Spikes(8, 2, h, noise=jf.Blocks(2, h / 4)), 3) for h in (1, 2)],
            {"rho": [0.25, 0.5], "height": [1, 2]},
        ),
        (
            [jf.Spikes(9, 2, 1, noise=noise) for noise in (jf.AR1(0.5), jf.Equicorrelated(0.5))],
            {"noise": ["AR1(rho=0.5)", "Equicorrelated(rho=0.5)"]},
        ),
        ([jf.Generated(functools.partial(draw, shift=s), 3) for s in (1, 2)], {"shift": [1, 2]}),
        ([jf.Means([1.0]), jf.Means([2.0])], {"values": [1, 2]}),
        ([jf.Spikes(9, 2, 1), jf.TwoPoint(9, 0.1, 2)], {}),
    ],
)
def test_what_varies(models, expected):
    assert varying(models) == expected


def test_a_field_does_not_take_the_name_of_a_column():
    models = [jf.Generated(functools.partial(draw, low=k), 3) for k in (1, 2)]
    assert list(varying(models)) == ["function.low"]


def test_an_exact_sweep_has_labels_and_differences():
    models = {"few": jf.Spikes(4, 1, 1.0), "many": jf.Spikes(4, 3, 2.0)}
    result = jf.exact(models, (jf.Uncorrected(level) for level in (0.05, 0.1)))
    assert list(result.to_frame().columns[:3]) == ["count", "height", "model"]
    assert [row[0] for row in rendered(result.to_markdown("fdr"))] == ["model", "few", "few", "many", "many"]
    cutoffs = stats.norm.isf([0.025, 0.05])
    low, high = stats.norm.sf(cutoffs - 2) + stats.norm.sf(cutoffs + 2)
    gain = result.differences().get("power", model="many")
    assert gain.low <= high - low <= gain.high and gain.figure_kind == "computed"
    ticks = result.plot(metrics="power").axes[0].get_xticklabels()
    assert [tick.get_text() for tick in ticks] == ["few", "many"]


@pytest.mark.slow
def test_an_exact_sweep_is_differentiable():
    def power(height):
        models = [jf.Spikes(4, 1, height), jf.Spikes(4, 1, 2 * height)]
        return jf.exact(models, jf.HardThreshold(2.0)).get("power", model=1).estimate

    assert jax.grad(power)(1.0) == pytest.approx(2 * (stats.norm.pdf(0) - stats.norm.pdf(4)), rel=1e-5)


@pytest.mark.parametrize("models", [[MODELS[0]], [MODELS[0]] * 2])
def test_models_that_do_not_differ_stay_apart(models):
    result = jf.simulate(models, RULES, 300, metrics=["fnr"])
    assert result.to_frame().model.nunique() == len(models)
    assert len(rendered(result.to_markdown())) == 1 + 2 * len(models) and "fnr" in repr(result)


@pytest.mark.parametrize("evaluate", [jf.simulate, jf.exact])
@pytest.mark.parametrize("models", [[], {}, itertools.repeat(MODELS[0])])
def test_an_empty_or_endless_sweep_is_refused(evaluate, models):
    with pytest.raises(jf.InputError, match="from 1 to 1,000 models"):
        evaluate(models, jf.BH())


def test_every_model_is_checked_before_any_runs(monkeypatch):
    monkeypatch.setattr(simulation.Setup, "run", lambda *_: pytest.fail("A model ran."))
    with pytest.raises(jf.InputError, match="model 2 of 2: The model must be"):
        jf.simulate([MODELS[0], jf.BH()], jf.BH())
    with pytest.raises(jf.InputError, match="model 'big': each_power"):
        jf.simulate({"small": MODELS[0], "big": jf.Spikes(500, 5, 1)}, jf.BH(), metrics="each_power")


def test_a_sweep_has_one_progress_bar(monkeypatch):
    totals, bar = [], simulation.progress_bar
    monkeypatch.setattr(simulation, "progress_bar", lambda *given: totals.append(given[1]) or bar(*given))
    jf.simulate(MODELS, RULES, 300, metrics=["fnr"])
    assert totals == [900]


def test_the_wide_table_of_a_sweep(sweep):
    header, *rows = rendered(sweep.to_markdown(metrics=["fnr", "fdr"]))
    assert header == ["rho", "procedure", "fnr", "fdr"]
    assert [row[:2] for row in rows] == [[rho, label] for rho in ("0", "0.6", "0.3") for label in RULES]
    for rho, label, _, text in rows:
        figure = sweep.get("fdr", label, rho=float(rho))
        estimate, stderr = map(float, re.fullmatch(r"(\S+) \((\S+)\)", text).groups())
        assert (estimate, stderr) == pytest.approx((figure.estimate, figure.stderr), abs=figure.stderr / 20)
        assert text in repr(sweep) and text in sweep._repr_html_()


@pytest.mark.parametrize(
    ("row", "text", "latex"),
    [
        (simulated(), "0.1235 (0.0012)", "$0.1235$ ($0.0012$)"),
        (simulated(estimate=-2.5e-6, stderr=1e-6), "-2.5e-06 (1.0e-06)", r"$-2.5\times10^{-6}$ ($1.0"),
        (simulated(estimate=math.nan), "n/a", "n/a"),
        (simulated(stderr=math.nan), "0.123 (n/a)", "$0.123$ (n/a)"),
        (jf.Row("M", "P", "fdr", 2.0, 0, 1.975, 2.025, "computed"), "2.000 ± 0.025", r"$2.000 \pm 0.025$"),
    ],
)
def test_figures_are_rounded_to_their_error(row, text, latex):
    result = jf.Result((row,), "")
    assert rendered(result.to_markdown())[1] == cells(result._repr_html_())[1] == ["P", text]
    assert latex in result.to_latex()


def test_caveats_go_with_their_figures():
    rows = simulated().qualified("lower bound").qualified("50% done"), simulated(metric="power")
    result = jf.Result(rows, "")
    assert rendered(result.to_markdown())[1] == ["P", "0.1235 (0.0012) [a,b]", "0.1235 (0.0012)"]
    assert "[a] lower bound" in result.to_markdown() and "<sup>a</sup> lower bound" in result._repr_html_()
    assert r"\textsuperscript{b} 50\% done" in result.to_latex()
    assert "lower bound" not in result.to_latex("power")


@pytest.mark.parametrize("label", AWKWARD)
def test_labels_stay_text(label):
    result = jf.Result((simulated(label, label)._replace(model=label),), label)
    expected = [["procedure", label], [label, "0.1235 (0.0012)"]]
    assert rendered(result.to_markdown()) == cells(result._repr_html_()) == expected
    assert "<b>" not in result._repr_html_()


def test_latex_escapes():
    latex = jf.Result((simulated("[1] a_b & 5%\n\n#$ {\\x} ~^ α<1 --", "k*"),), "").to_latex()
    assert r"{[}1{]} a\_b \& 5\% \#\$ \{\textbackslash{}x\} \textasciitilde{}\textasciicircum{} " in latex
    assert r"\ensuremath{\alpha}\textless{}1 -{}- &" in latex and "k{*}" in latex and latex.isascii()


def test_twins_keep_a_row_each_and_an_empty_result_has_a_table():
    assert len(rendered(jf.Result((simulated(), simulated()), "").to_markdown())) == 3
    assert cells(jf.Result((), "")._repr_html_()) == [["procedure"]]


@pytest.mark.parametrize(("metrics", "message"), [("powr", "did you mean power"), ([], "at least one")])
def test_bad_metrics_are_refused(sweep, metrics, message):
    for show in (sweep.to_markdown, sweep.to_latex, sweep.plot):
        with pytest.raises(jf.InputError, match=message):
            show(metrics=metrics)


def test_curves_have_a_row_for_each_time():
    curves = jf.Curves((simulated(), simulated(estimate=0.2)), "", (5, 10))
    assert rendered(curves.to_markdown())[1:] == [
        ["P", "5", "0.1235 (0.0012)"],
        ["P", "10", "0.2000 (0.0012)"],
    ]


@pytest.mark.slow
def test_a_worst_case_stays_a_lower_bound():
    worst = jf.worst_case(jf.HardThreshold(t=2), n=5, starts=1)
    for table in (worst.to_markdown(), worst.to_latex(), worst._repr_html_().partition("<details>")[0]):
        assert "lower bound on the worst case" in table


def test_the_plot_of_a_sweep(sweep):
    figure = sweep.plot()
    figure.canvas.draw()
    assert [(axes.get_xlabel(), axes.get_ylabel()) for axes in figure.axes] == [
        ("rho", name) for name in ("fdr", "power", "fnr")
    ]
    assert legend(figure) == list(RULES)
    bars, line = figure.axes[2].lines[:2]
    rows = [sweep.get("fnr", "BH", rho=rho) for rho in sorted(RHOS)]
    assert line.get_xydata().tolist() == [
        [x, row.estimate] for x, row in zip(sorted(RHOS), rows, strict=True)
    ]
    assert bars.get_ydata().reshape(-1, 3)[:, :2].tolist() == [[row.low, row.high] for row in rows]


def test_a_grid_has_a_line_for_each_value_of_the_other_field():
    grid = jf.exact([jf.Spikes(4, k, h) for k in (1, 2) for h in (1.0, 2.0, 3.0)], {"U": jf.Uncorrected(0.1)})
    assert legend(grid.plot(metrics="fdr")) == ["U, count = 1", "U, count = 2"]
    assert legend(grid.plot(metrics="fdr", x="count")) == [f"U, height = {h}" for h in (1, 2, 3)]
    with pytest.raises(jf.InputError, match="did you mean height"):
        grid.plot(x="hight")


def test_a_plot_reads_no_markup_in_a_metric():
    figure = jf.Result((simulated("$\\bad{$", "$\\worse{$"), simulated()), "").plot(metrics="$\\worse{$")
    figure.canvas.draw()
    assert len(figure.axes) == 1

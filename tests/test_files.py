"""Files in and out. Unless a test says otherwise, a file holds the p-values `P`."""

import csv
import errno
import gzip
import io
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxfdr as jf

FILES = Path(__file__).parent / "files"
P, ADJUSTED = [0.0004, 0.62, 0.011, 0.3], [0.0016, 0.62, 0.022, 0.4]
CLEAN = "gene,p\na,0.0004\nb,0.62\nc,0.011\nd,0.3\n"


@pytest.fixture
def saved(tmp_path):
    def save(text, name="data.csv"):
        (path := tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return save


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text, newline="")))


@pytest.mark.parametrize(
    ("name", "options", "column", "first_cell"),
    [
        ("row_names.tsv", [], "P.Value", "g1"),
        ("row_names_vector.txt", [], "x", "1"),
        ("z_is_a_coordinate.csv", [], "p_unc", "r1"),
        ("z_and_p.tsv", [], "P-value", "m0"),
        ("log10p.regenie", [], "LOG10P", "1"),
        ("spaced_header.csv", [], "Nominal P-Value", "g1"),
        ("spaced_header_one_column.csv", [], "Uncorrected p", "0.0004"),
        ("minus_inf_text.csv", [], "p", "g1"),
        ("greek.csv", [], "p", "β1"),
        ("windows_1252.tsv", ["--encoding", "cp1252"], "pvalue", "µ-site"),
        ("unicode_text.txt", ["--encoding", "utf-16"], "pvalue", "g1"),
        ("no_header.tsv", ["--column", "3"], "column3", "g1"),
        ("table.tsv.gz", [], "pvalue", "g1"),
        ("table.parquet", [], "pvalue", "a"),
    ],
)
def test_the_samples(cli, name, options, column, first_cell):
    code, out, err = cli("apply", FILES / name, "BH", "--format", "csv", *options)
    rows = rows_of(out)
    assert code == 0 and f"from column '{column}'" in err and next(iter(rows[0].values())) == first_cell
    assert [float(row["adjusted"]) for row in rows] == pytest.approx(ADJUSTED)
    assert [row["rejected"] for row in rows] == ["True", "False", "True", "False"]


def test_the_samples_with_extreme_values(cli):
    assert jf.apply(jf.BH(), FILES / "just_over_one.csv").pvalues.tolist() == [0.0004, 1, 0.011, 0.3]
    rows = json.loads(cli("apply", FILES / "infinite_z.csv", "BH", "--format", "json")[1])["rows"]
    assert [row["rejected"] for row in rows] == [True, False, True]
    assert (rows[0]["pvalue"], rows[0]["estimate"]) == (0, "Inf")
    assert "g1,-Inf,+-+,0.0004," in cli("apply", FILES / "minus_inf_text.csv", "BH", "--format", "csv")[1]


@pytest.mark.parametrize(
    ("name", "procedure", "cause"),
    [
        ("open_quote.tsv", "BH", "Line 3 opens a quote"),
        ("row_names_blank_last.tsv", "BH", "one cell more than the header"),
        ("windows_1252.tsv", "BH", "--encoding"),
        ("unicode_text.txt", "BH", "--encoding"),
        ("no_header.tsv", "BH", "column option"),
        pytest.param("mostly_signal.csv", "LocalFDR(null='empirical')", "signals", marks=pytest.mark.slow),
    ],
)
def test_the_samples_that_are_refused(cli, name, procedure, cause):
    code, out, err = cli("apply", FILES / name, procedure)
    assert (code, out) == (2, "") and cause in err


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace(",", "\t").replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", "\r\r\n"),
        CLEAN.replace(",", "|").upper().rstrip(),
        CLEAN.replace(",", ", "),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", ",\n").replace("p,", "p"),
        CLEAN.replace("c,", "\ufeffgene,p\n# chromosome 2\nc,"),
        CLEAN + ",\n,\n  \n",
        f"```csv\n{CLEAN}```\n",
        "\ufeff" + CLEAN.replace(",", ";").replace(".", ","),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "Results, with p\n\n" + CLEAN.replace(",p", ", P-Value ").replace("b,", ",\n\nb,"),
        "##source=made up\n" * 120 + "#" + CLEAN,
        CLEAN.replace("p\n", "p\n,-\n"),
        CLEAN.replace("a,", '"a, first\n\nof four",'),
        "Table of p-values,\np,gene\n0.0004,a\n0.62,b\n0.011,c\n0.3,d\n",
        "  gene   p \n a  0.04%\n b  6.2E-1\n c  .011\n d  +0.3\n",
        "# x p\n1 0.0004\n2 0.62\n3 0.011\n4 0.3\n",
        "p\n0,0004\n0,62\n\n0,011\n0,3\n",
        "My study\n\nscore\n0.0004\n0.62\n0.011\n0.3\n",
        "0.0004\n0.62\n0.011\n0.3",
        '"","x"\n"1",0.0004\n"2",0.62\n"3",0.011\n"4",0.3\n',
        "p,t\na,0.0004,2\nb,0.62,2\nc,0.011,2\nd,0.3,2\n",
        "t\tp\t\na\t.5\t0.0004\t\nb\t.5\t0.62\t\nc\t.5\t0.011\t\nd\t.5\t0.3\t\n",
        "t\tp\tnote\na\t3\t0.0004\t\nb\t3\t0.62\t\nc\t3\t0.011\t\nd\t3\t0.3\t\n",
    ],
)
def test_files_as_people_save_them(saved, text):
    found = jf.apply(jf.BH(), saved(text))
    assert found.adjusted == pytest.approx(ADJUSTED) and len(found.to_frame()) == 4


@pytest.mark.parametrize(
    "mark", ["", '""', "NA", "#NA", "#N/A", "nan", "-nan", "n/a", "null", ".", "-", " NA "]
)
def test_marks_of_a_missing_value(saved, mark):
    for text in (CLEAN.replace("a,", f"x,{mark}\na,"), f"p\n{P[0]}\n{mark or 'NA'}\n0.62\n0.011\n0.3"):
        adjusted = jf.apply(jf.BH(), saved(text)).adjusted
        assert len(adjusted) == 5 and adjusted[~np.isnan(adjusted)] == pytest.approx(ADJUSTED)


@pytest.mark.parametrize(
    ("header", "column", "pvalue"),
    [
        ("baseMean log2FoldChange lfcSE stat pvalue padj", "pvalue", 0.5),
        ("logFC logCPM F PValue FDR", "PValue", 0.5),
        ("logFC AveExpr t P.Value adj.P.Val B", "P.Value", 0.5),
        ("p_val avg_log2FC pct.1 pct.2 p_val_adj", "p_val", 0.5),
        ("names scores pvals pvals_adj", "pvals", 0.5),
        ("#CHROM POS ID Z_STAT P ERRCODE", "P", 0.5),
        ("#CHROM POS ID Z_STAT NEG_LOG10_P", "NEG_LOG10_P", 10**-0.5),
        ("CHR SNP UNADJ GC BONF HOLM FDR_BH", "UNADJ", 0.5),
        ("CHR BETA Tstat p.value p.value.NA Is.SPA", "p.value", 0.5),
        ("MarkerName Zscore P-value Direction HetPVal", "P-value", 0.5),
        ("chromosome beta neg_log_10_p_value", "neg_log_10_p_value", 10**-0.5),
        ("gene -log10(p-value)", "-log10(p-value)", 10**-0.5),
        ("p(FWE-corr) p(FDR-corr) T equivZ p(unc) x y z", "p(unc)", 0.5),
        ("Index Z x y z", "Z", 2 * stats.norm.sf(0.5)),
        ("coef z P>|z|", "P>|z|", 0.5),
        ("gene wald_pvalue", "wald_pvalue", 0.5),
        ("id z Sig.(1-tailed)", "Sig.(1-tailed)", 0.5),
        ("id F Sig.", "Sig.", 0.5),
        ("Z Asymp.Sig.(2-tailed)", "Asymp.Sig.(2-tailed)", 0.5),
        ("z One-Sided.p", "One-Sided.p", 0.5),
        ("tValue Probt", "Probt", 0.5),
        ("z padj HetPVal", "z", 2 * stats.norm.sf(0.5)),
    ],
)
def test_columns_by_their_usual_names(saved, header, column, pvalue):
    found = jf.apply(jf.BH(), saved(f"{header}\n{' '.join('0.5' for _ in header.split())}\n"))
    assert found.column == column and found.pvalues == pytest.approx([pvalue])


def test_logarithms_of_either_sign(saved):
    for text in ("ID LOG10P\na 400\nb 1\n", "MarkerName log(P)\na -400\nb -1\n", "ID,p\na,1e-400\nb,0.1\n"):
        assert jf.apply(jf.BH(), saved(text)).adjusted.tolist() == [0, 0.1]


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ("p,pvalue\n0.1,0.2\n", [], "'p' and 'pvalue' could each"),
        ("z,wald_pvalue\n0.1,0.2\n", [], "'z' and 'wald_pvalue' could each"),
        ("z,p-Wert\n-2.5,0.994\n", [], "'z' and 'p-Wert' could each"),
        ("z,significance\n-2.5,<.001\n", [], "'z' and 'significance' could each"),
        ("N,P,K,Sig.\n.2,.01,.3,.6\n", [], "'P' and 'Sig.' could each"),
        ("id,p\na,<.001\n", [], "write its bound, .001,"),
        ("id,p\na,0.1\nb,n.s.\n", [], "write 1,"),
        ("id,p\na,0.01**\n", [], "remove the marks"),
        ("gene,padj,FDR\na,0.1,0.2\n", [], "'padj' looks adjusted"),
        ("qvalue\n0.1\n", [], "looks adjusted"),
        ("Cluster Index\tP\t-log10(P)\tZ-MAX\n1\t0.1\t1\t4\n", [], "looks adjusted"),
        ("x,y,z\n1,2,3\n", ["--z"], "coordinate"),
        ("voxel,1-pvalue\n1,0.2\n", [], "not p itself"),
        ("id,logP\na,0.5\n", ["--column", "logP"], "logarithm"),
        ("id,evalue\na,0.5\n", ["--column", "evalue"], "BLAST"),
        ('id,e\na,5\nb,"1,250"\n', ["--evalues"], "line 3) holds '1,250'"),
        ("gene,p\na,0,0001\n", [], "Line 2 has 3 cells"),
        ("p,x\n0.1,0.2,0.3\n0.1,0.4,0.5\n", [], "Line 2 has 3 cells"),
        (CLEAN + "e\n", [], "Line 6 has 1 cell,"),
        (CLEAN + "e,0.1,0.2\n", [], "Line 6 has 3 cells"),
        ('p,note\n0.1,"cut\n0.2,x\n0.3,y\n', [], "Line 2 opens a quote"),
        ("gene,p\n\na,<0.001\n", [], "line 3"),
        ("gene,p\n\na,0.1\nb,1.2\n", [], "line 4"),
        ("p\nfailed\n0.1\n0.2\n0.3\n", [], "line 2"),
        ("<0.001\n0.02\n0.04\n", [], "line 1"),
        ("gene,p\na,0.1\nTotal,0.1\n", [], "summary"),
        ("", [], "no rows"),
        (",,\n,,\n", [], "no rows"),
        (CLEAN, ["--column", "7"], "from 1 to 2"),
        (CLEAN, ["--encoding", "klingon"], "Unknown encoding"),
        (CLEAN, ["--z", "--evalues"], "only one"),
        (CLEAN, ["--out", "results.rds"], "Cannot tell the format"),
        (CLEAN, ["--out", "absent/results.csv"], "does not exist"),
    ],
)
def test_a_doubtful_file_names_the_cause(cli, saved, text, options, cause):
    code, out, err = cli("apply", saved(text), "BH", *options)
    assert (code, out) == (2, "") and cause in err


def test_a_column_by_its_number(saved):
    bare = "3,5,NA\n3,5,\n" + "".join(f"3,5,{p}\n" for p in P)
    assert jf.apply(jf.BH(), saved(bare), column=3).adjusted[2:] == pytest.approx(ADJUSTED)
    for text, column in (
        (CLEAN, "2"),
        ("0,0004\n0,62\n0,011\n0,3\n", "1"),
        ("a 0,0004\nb 0,62\nc 0,011\nd 0,3\n", "2"),
        (CLEAN.replace(",p", ",1"), "1"),
        (CLEAN.replace(",p", ",2020"), "2020"),
    ):
        assert jf.apply(jf.BH(), saved(text), column=column).adjusted == pytest.approx(ADJUSTED)


def test_the_options_of_the_command(cli, saved):
    path = saved("tissue,w,stat\nliver,1,2\nlung,1,2\nliver,3,1\n")
    for options, expected in (
        (["--neg-log10", "--by", "Tissue"], [0.02, 0.01, 0.1]),
        (["--neg-log10", "--by", "tissue", "--n", "1e1"], [0.1, 0.1, 0.5]),
        (["--neg-log10", "--by", "tissue", "--weights", "w"], [0.04, 0.01, 0.1 / 1.5]),
        (["--evalues"], [0.75, 0.75, 1]),
    ):
        rows = rows_of(cli("apply", path, "BH", "--column", "stat", "--format", "csv", *options)[1])
        assert [float(row["adjusted"]) for row in rows] == pytest.approx(expected)


READERS = {".parquet": pd.read_parquet, ".xlsx": pd.read_excel, ".tsv": pd.read_table}


@pytest.mark.parametrize(
    "suffix", [".csv", ".tsv", ".CSV.gz", ".csv.bz2", ".csv.xz", ".csv.zip", ".csv.zst", ".parquet", ".xlsx"]
)
def test_each_format_out_and_in_again(cli, saved, tmp_path, suffix):
    out = tmp_path / f"out{suffix}"
    assert cli("apply", saved(CLEAN), "BH", "--out", out)[:2] == (0, "")
    if suffix != ".csv.zst":  # which pandas reads only with another package
        assert READERS.get(suffix, pd.read_csv)(out).adjusted.tolist() == pytest.approx(ADJUSTED)
    again = jf.apply(jf.BH(), out)
    assert again.pvalues.tolist() == P and list(again.to_frame())[-1] == "adjusted_jaxfdr"
    if suffix not in (".csv", ".tsv"):
        code, _, err = cli("apply", saved(out.read_bytes()[:-12], out.name), "BH")
        assert code == 2 and "truncated" in err
    assert cli("apply", saved("gene,p\n"), "BH", "--out", out)[0] == 0
    assert list(jf.apply(jf.BH(), out).to_frame())[:4] == ["gene", "p", "rejected", "adjusted"]


def test_text_stays_text_and_numbers_stay_numbers(cli, saved, tmp_path):
    import openpyxl

    texts = [
        "=SUM(A1)",
        "@x",
        "+cmd",
        "-2+3",
        "-E5",
        'say "hi", twice\n\nor not',
        "007",
        "-",
        "+-?",
        "#REF!",
    ]
    numbers = ["-4", "-Inf", "-1e-05", "-.5", "NA", "Inf", "0", "1", "2", "0.30000000000000004"]
    frame = pd.DataFrame({"=name": texts, "fc": numbers, "p": 0.5})
    path = saved(frame.to_csv(index=False))
    frame.astype({"=name": "category"}).to_parquet(typed := tmp_path / "typed.parquet")
    for given in (path, typed):
        rows = rows_of(cli("apply", given, "BH", "--format", "csv")[1])
        assert [row["'=name"] for row in rows] == [f"'{text}" for text in texts[:5]] + texts[5:]
        assert [row["fc"] for row in rows] == numbers
    cli("apply", path, "BH", "--out", tmp_path / "out.xlsx")
    names, changes, *_ = openpyxl.load_workbook(tmp_path / "out.xlsx").active.columns
    assert [(cell.value, cell.data_type) for cell in names] == [(text, "s") for text in ["=name", *texts]]
    assert [cell.value for cell in changes[1:]] == [-4, "-Inf", -1e-5, -0.5, None, "Inf", 0, 1, 2, 0.1 + 0.2]


def test_the_sheet_of_a_workbook(tmp_path, monkeypatch):
    def save(**frames):
        with pd.ExcelWriter(path := tmp_path / "book.xlsx") as book:
            for name, frame in frames.items():
                frame.to_excel(book, sheet_name=name, startrow=2, startcol=1, index=False)
        return path

    notes, table = (
        pd.DataFrame({"About these p-values": ["made up"]}),
        pd.DataFrame({"gene": list("abcd"), "p": P}),
    )
    assert jf.apply(jf.BH(), save(notes=notes, liver=table)).pvalues.tolist() == P
    path = save(liver=table, lung=table.assign(p=[0.1, 7, 0.1, 0.1]))
    for sheet, cause in ((None, "'liver', 'lung'"), ("lung", "line 5"), ("lunk", "did you mean lung")):
        with pytest.raises(jf.InputError, match=cause):
            jf.apply(jf.BH(), path, sheet=sheet)
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(jf.InputError, match=r"jaxfdr\[excel\]"):
        jf.apply(jf.BH(), path)


@pytest.mark.parametrize("flaw", ["", "\n,,\n", "gene,note,p\n", 'x,"two\nlines",NA\n'])
def test_a_long_file_written_over_itself(cli, saved, flaw):
    pvalues = np.random.default_rng(0).random(30_000) ** 3
    lines = [f"g{index},-{index},{p}\n" for index, p in enumerate(pvalues)]
    path = saved("".join(["gene,note,p\n", *lines[:25_000], flaw, *lines[25_000:]]))
    assert cli("apply", path, "BH", "--out", path)[0] == 0
    found = pd.read_csv(path, dtype=str).dropna()
    assert found.p.tolist() == list(map(str, pvalues)) and found.note.tolist() == [
        f"-{k}" for k in range(30_000)
    ]
    np.testing.assert_allclose(found.adjusted.map(float), stats.false_discovery_control(pvalues), rtol=1e-12)


def test_a_fault_far_down_is_found_before_anything_is_printed(cli, saved):
    for fault, cause in ((b"x\n", "Line 60002"), (b"\xb5,0.5\n", "--encoding"), (b"x,high\n", "line 60002")):
        code, out, err = cli(
            "apply", saved(b"gene,p\n" + b"g,0.5\n" * 60_000 + fault), "BH", "--format", "csv"
        )
        assert (code, out) == (2, "") and cause in err


def test_writing_over_the_input_is_refused_if_it_holds_more_than_the_table(cli, saved, tmp_path):
    cli("apply", saved(CLEAN), "BH", "--out", book := tmp_path / "book.xlsx")
    for path in (saved(f"My title\n{CLEAN}"), saved(f"{CLEAN}# a note\n", "noted.csv"), book):
        before = path.read_bytes()
        code, _, err = cli("apply", path, "BH", "--out", path)
        assert code == 2 and "would lose" in err and path.read_bytes() == before


@pytest.mark.parametrize("name", ["out.csv", "out.csv.gz", "out.parquet", "out.xlsx"])
def test_a_failed_write_leaves_the_output_whole(cli, saved, monkeypatch, name):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", full)
    code, _, err = cli("apply", saved(CLEAN), "BH", "--out", out := saved("earlier", name))
    assert code == 2 and f"Cannot write {out}: No space left" in err
    assert out.read_text() == "earlier" and len(list(out.parent.iterdir())) == 2


def test_an_output_keeps_its_link_and_permissions(cli, saved, tmp_path):
    (private := saved("earlier", "private.csv")).chmod(0o600)
    (link := tmp_path / "link.csv").symlink_to(private)
    cli("apply", saved(CLEAN), "BH", "--out", link)
    assert link.is_symlink() and private.stat().st_mode & 0o777 == 0o600 and "adjusted" in private.read_text()


def test_blocks_of_gzip_as_bgzip_writes_them(saved):
    packed = gzip.compress(CLEAN[:20].encode()) + gzip.compress(CLEAN[20:].encode())
    assert jf.apply(jf.BH(), saved(packed, "data.tsv.bgz")).pvalues.tolist() == P


def test_a_result_outlives_its_file(saved):
    found = jf.apply(jf.BH(), path := saved(CLEAN))
    path.unlink()
    assert found.to_frame().gene.tolist() == list("abcd")


def test_stdin_in_an_ascii_locale_and_without_pandas():
    code = (
        "import atexit, sys; atexit.register(lambda: print('pandas' in sys.modules)); import jaxfdr.__main__"
    )
    ascii_only = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0", "PYTHONIOENCODING": "ascii"}
    command = [sys.executable, "-c", code, "apply", "-", "BH", "--format", "csv"]
    out = subprocess.check_output(
        command, input=(FILES / "greek.csv").read_bytes(), env=os.environ | ascii_only
    )
    assert "β1,0.0004,True,0.0016\n" in out.decode() and out.endswith(b"False\n")


def test_stars_and_flags_are_no_pvalues_and_the_summary_gives_the_sides(saved):
    assert jf.apply(jf.BH(), saved("p,Sig.\n0.01,**\n0.5,\n")).column == "p"
    flagged = saved("z,sig\n-2.5,1\n0.3,0\n")
    assert jf.apply(jf.BH(), flagged).summary.endswith("column 'z'; z tested on both sides.")
    assert "0 of 1 tests; z tested on the positive side only" in jf.apply(jf.BH(sides=1), z=[-3.0]).summary


def test_decimal_commas_and_semicolons_come_back(cli, saved, tmp_path):
    path, out = saved("id;size;p\na, b;1.250;0,001\nc;-2,5;NA\nd;3;0,4\n"), tmp_path / "out.csv"
    assert cli("apply", path, "BH", "--out", out)[0] == 0
    rows = ["id;size;p;rejected;adjusted", "a, b;1.250;0,001;True;0,002", "c;-2,5;NA;;", "d;3;0,4;False;0,4"]
    assert out.read_text().splitlines() == rows
    assert cli("apply", path, "BH")[1].splitlines() == [
        "  id  size     p rejected adjusted",
        "a, b 1.250 0,001     True    0,002",
        "   c  -2,5    NA                  ",
        "   d     3   0,4    False      0,4",
    ]
    cli("apply", path, "BH", "--out", tmp_path / "out.parquet")
    typed = pd.read_parquet(tmp_path / "out.parquet")
    assert (typed.p[0], typed["size"][0]) == (0.001, "1.250")
    assert cli("apply", saved("id;p\na;0.5\n"), "BH", "--format", "csv")[1].endswith("a;0.5;False;0.5\n")


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("fdr_bh", "procedure BH(q="),
        ("holm-sidak", "HolmSidak("),
        ("mine", "such as BH"),
        ("mine", "--module"),
    ],
)
def test_an_unknown_procedure_points_to_ours(cli, saved, name, advice):
    code, _, err = cli("apply", saved(CLEAN), name)
    assert code == 2 and advice in err

import pandas as pd
import pytest


@pytest.fixture
def run(reference, mastos, tmp_path):
    folder = reference / "tables" / "tcga_brca"
    published = [
        folder / "nationwidechildrens.org_clinical_patient_brca.txt",
        "--manifest",
        folder / "gdc_manifest.2023-10-30.txt",
    ]
    published += ["--cbioportal", folder / "brca_tcga_pan_can_atlas_2018_clinical_data.tsv"]
    return lambda *more: mastos("import", "tcga-brca", *published, "--out", tmp_path / "cases.csv", *more)


def cases(tmp_path):
    return pd.read_csv(tmp_path / "cases.csv", dtype=str, keep_default_na=False).set_index("patient_id")


def test_the_user_must_choose_a_rule_and_sees_what_each_leaves(run, tmp_path):
    outcome = run()
    assert (outcome.code, "--rule" in outcome.err, list(tmp_path.iterdir())) == (2, True, [])
    assert run("--rule", "st-gallen").code == 0
    rows = cases(tmp_path)
    unsettled = rows["exclude_reason"].str.startswith("no subtype").sum()
    assert f"st-gallen leaves {unsettled} unsettled, and finds 0 luminal_a" in outcome.out
    assert "luminal_a" not in set(rows["label"])


def test_pam50_and_sites_agree_with_diao_et_al(run, reference, tmp_path):
    assert run("--rule", "pam50", "--slides", tmp_path / "gdc").code == 0
    rows = cases(tmp_path)
    theirs = pd.read_csv(reference / "tables" / "tcga_brca" / "labels.csv", dtype=str, index_col=0)
    both = rows.join(theirs.rename(columns={"site": "site_theirs"}), how="inner")
    names = {"BRCA_LumA": "luminal_a", "BRCA_LumB": "luminal_b", "BRCA_Her2": "her2_enriched", "BRCA_Basal": "tnbc"}
    assert (len(rows), len(both) > 850) == (1051, True)
    assert both["label"].tolist() == both["pam50"].map(names).fillna("").tolist()
    assert both["site"].tolist() == both["site_theirs"].tolist()
    assert rows.loc["TCGA-AR-A1AU", "file"].startswith(
        "gdc/a76d99dd-cd22-4dc1-a0b4-9631e465d2b2/TCGA-AR-A1AU-01Z-00-DX1."
    )
    assert {"not a primary tumour", "no clinical record", "neoadjuvant therapy"} < set(rows["exclude_reason"])


def test_receptors_are_read_from_the_primary_tumours_columns(run, tmp_path):
    assert run("--rule", "receptors-only").code == 0
    rows = cases(tmp_path)
    assert rows.loc[["TCGA-3C-AALI", "TCGA-4H-AAAK"], "label"].tolist() == ["luminal_b", ""]
    assert "equivocal" in rows.loc["TCGA-4H-AAAK", "exclude_reason"]
    assert 100 < (rows["label"] == "tnbc").sum() < 180

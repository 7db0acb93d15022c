//! The report as a spreadsheet and as a page.

use crate::program::{SHOP, audit, command, finish};

#[test]
fn a_name_stays_text_in_the_spreadsheet_and_on_the_page() {
    let name = "=<script>,\"x\"";
    let manifests = SHOP.replace("name: fluent-bit", &format!("name: '{name}'"));
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("in.yaml"), manifests).unwrap();
    let arguments = ["audit", "-f", "in.yaml", "-o", "csv", "--html", "page.html"];
    let table = finish(command(&arguments).current_dir(&folder)).stdout;

    let rows = csv::Reader::from_reader(table.as_bytes()).into_records();
    let rows = Vec::from_iter(rows.map(Result::unwrap));
    assert_eq!((&rows[0][3], &rows[0][4]), ("MissingRequest", &*format!("'{name}")));
    assert!(rows.iter().flatten().all(|cell| !cell.starts_with('=')), "{table}");
    let page = std::fs::read_to_string(folder.path().join("page.html")).unwrap();
    assert!(page.contains("=&lt;script&gt;") && !page.contains("<script"), "{page}");
}

#[test]
fn a_bad_price_or_selector_is_refused_and_one_that_matches_nothing_is_named() {
    for (flag, cause) in [
        ("--core-price=$4", "without a currency"),
        ("--core-price=NaN", "such as 0.04"),
        ("--selector=a b", "is not a requirement"),
    ] {
        let outcome = audit(SHOP, &[flag]);
        assert!(outcome.code == 2 && outcome.stderr.contains(cause), "{}", outcome.stderr);
    }
    let nothing = audit(SHOP, &["-l", "team=none"]).stdout;
    assert_eq!(nothing, "There is no HPA in the input with the labels team=none.\n");
}

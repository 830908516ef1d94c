//! The manual cites tests and functions by name. Each must exist.

use std::path::PathBuf;

use super::{read, sources};

#[test]
fn every_cited_test_exists() {
    let [plain, guest] = ["src/tests", "guest-tests"].map(sources);
    for page in ["docs/features.md", "docs/qp-context.md"] {
        let text = read(page);
        let code_spans = text.split('`').skip(1).step_by(2);
        let cited = Vec::from_iter(code_spans.filter_map(|span| span.split_once("::")));
        assert!(!cited.is_empty(), "{page}");
        for (file, name) in cited {
            let has = |sources: &[(PathBuf, String)], text: String| {
                let paths = [format!("{file}.rs"), format!("{file}/mod.rs")];
                sources.iter().any(|(path, source)| {
                    paths.iter().any(|end| path.ends_with(end)) && source.contains(&text)
                })
            };
            // A guest topic may have more files in a directory of its name.
            let in_guest = format!("\"{file}::{name}");
            let is_below = |(path, source): &(PathBuf, String)| {
                path.parent().is_some_and(|dir| dir.ends_with(file)) && source.contains(&in_guest)
            };
            let exists = has(&plain, format!("fn {name}()"))
                || guest.iter().any(is_below)
                || has(&guest, in_guest);
            assert!(exists, "{page} cites {file}::{name}");
        }
    }
}

#[test]
fn every_function_on_the_data_path_exists() {
    let text = read("docs/data-path.md");
    let code_spans = text.split('`').skip(1).step_by(2);
    let cited = Vec::from_iter(code_spans.filter_map(|span| span.split_once(".rs: ")));
    assert!(cited.len() > 20);
    for (file, name) in cited {
        let source = read(format!("src/{file}.rs"));
        let is_there = ["(", "<"]
            .iter()
            .any(|next| source.contains(&format!("fn {name}{next}")));
        assert!(is_there, "{file}.rs has no {name}");
    }
}

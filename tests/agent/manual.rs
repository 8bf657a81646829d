//! What the manual says of the code.

use std::path::Path;

fn read(path: impl AsRef<Path>) -> String {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(path);
    std::fs::read_to_string(&path).unwrap_or_else(|cause| panic!("{}: {cause}", path.display()))
}

fn all_rust_in(folder: &Path) -> String {
    let entries = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let wanted = entries.filter(|path| path.is_dir() || path.extension().is_some_and(|extension| extension == "rs"));
    wanted.map(|path| if path.is_dir() { all_rust_in(&path) } else { read(path) }).collect()
}

fn quoted(text: &str) -> impl Iterator<Item = &str> {
    text.split('`').skip(1).step_by(2)
}

#[test]
fn each_rule_of_the_safety_page_names_functions_and_tests_that_exist() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let (page, all_code) = (read("docs/safety.md"), all_rust_in(&root.join("src")) + &all_rust_in(&root.join("tests")));
    let rules: Vec<_> = page.lines().filter(|line| line.starts_with("| **")).collect();
    assert_eq!(rules.len(), 19);
    for rule in rules {
        let [_, _, places, tests, _] = rule.split('|').collect::<Vec<_>>()[..] else { panic!("{rule}") };
        for place in places.split(';') {
            let mut names = quoted(place);
            let file = names.next().unwrap();
            let code = read(if file.starts_with("src/") { file.into() } else { format!("src/protocol/{file}") });
            for function in names {
                let is_defined = ["fn ", "function "].iter().any(|word| code.contains(&format!("{word}{function}")));
                assert!(is_defined, "{file} has no {function}");
            }
        }
        quoted(tests).for_each(|test| assert!(all_code.contains(&format!("fn {test}()")), "no test {test}"));
    }
}

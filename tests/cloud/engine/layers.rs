//! Imports run one way.

use std::{fs, path::Path};

use regex::Regex;

/// In each list, a module may use only those before it.
const CRATE: [&str; 7] = ["compute", "address", "ilb", "audit", "convert", "diagnosis", "controller"];
const ENGINE: [&str; 6] = ["spec", "model", "observe", "plan", "execute", "provisioner"];

/// The paths that `code` names under `crate`, with groups in braces spelled out.
fn paths(code: &str) -> Vec<Vec<String>> {
    let tokens = Regex::new(r"\w+|::|\S").unwrap();
    let code = String::from_iter(
        code.lines().filter(|line| !line.trim_start().starts_with("//")).map(|line| format!("{line}\n")),
    );
    let mut paths = Vec::new();
    for (start, _) in code.match_indices("crate::") {
        let (mut path, mut groups) = (Vec::new(), Vec::new());
        for token in tokens.find_iter(&code[start + "crate::".len()..]).map(|token| token.as_str()) {
            match token {
                "::" => {}
                "{" => groups.push(path.len()),
                "," | "}" if !groups.is_empty() => {
                    paths.push(path.clone());
                    path.truncate(if token == "}" {
                        groups.pop().unwrap()
                    } else {
                        groups[groups.len() - 1]
                    });
                }
                word if word.starts_with(char::is_alphabetic) => path.push(word.to_owned()),
                _ => break,
            }
        }
        paths.push(path);
    }
    paths
}

fn is_upward(from: &[String], to: &[String]) -> bool {
    let rank = |layers: &[&str], name: Option<&String>| {
        layers.iter().position(|layer| Some(*layer) == name.map(String::as_str))
    };
    if let (Some(from), Some(to)) = (rank(&CRATE, from.first()), rank(&CRATE, to.first()))
        && from != to
    {
        return to > from;
    }
    let is_in_engine = |path: &[String]| path.first().is_some_and(|first| first == "ilb");
    let Some(from) = rank(&ENGINE, from.get(1)).filter(|_| is_in_engine(from) && is_in_engine(to)) else {
        return false;
    };
    // The engine's own root shows the items of all layers, so a layer may take only these from it.
    let is_for_all =
        to.get(1).is_none_or(|name| ["Error", "Harm", "Cut", "Warning"].contains(&name.as_str()));
    !is_for_all && rank(&ENGINE, to.get(1)).is_none_or(|to| to > from)
}

fn check_folder(folder: &Path, module: &[String], found: &mut Vec<String>) -> usize {
    let mut files = 0;
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let module = [module, &[path.file_stem().unwrap().to_str().unwrap().to_owned()]].concat();
        if path.is_dir() {
            assert!(!path.with_extension("rs").exists(), "{} should be its folder's mod.rs", path.display());
            files += check_folder(&path, &module, found);
        } else {
            let upward =
                paths(&fs::read_to_string(&path).unwrap()).into_iter().filter(|to| is_upward(&module, to));
            found.extend(upward.map(|to| format!("{} uses {}", path.display(), to.join("::"))));
            files += 1;
        }
    }
    files
}

#[test]
fn no_import_runs_upward_or_in_a_circle() {
    let mut found = Vec::new();
    assert!(check_folder(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), &[], &mut found) > 100);
    assert_eq!(found, [""; 0]);
}

#[test]
fn an_upward_import_is_caught() {
    let from = ["ilb", "observe", "reader"].map(String::from);
    for (code, expected) in [
        ("use crate::{compute::Link, ilb::{Error, model::{Record, Request}}};", 0),
        ("use crate::{compute::Link, ilb::{model::Record, plan::Plan}};", 1),
        ("use crate::ilb::Provisioner;", 1),
        ("let _ = crate::audit::places(x);", 1),
    ] {
        assert_eq!(paths(code).iter().filter(|to| is_upward(&from, to)).count(), expected, "{code}");
    }
}

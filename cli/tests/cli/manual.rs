//! Runs the examples of the README and the manual, and follows their links. docs/architecture.md has the rules.

use std::{env, fs, os::unix::fs::symlink, path::Path, process::Command};

use crate::{
    cloud::ServedCloud,
    google_tools::Gcloud,
    support::{LBADDR, lbaddr, page, pages, run},
};

/// Stands in for cargo, so that nothing is built twice. `scripts/release-check` uses the real one.
const CARGO: &str = r#"
cargo() {
  case "$*" in
    "run --example "*) "$(dirname "$(command -v lbaddr)")/examples/$3" ;;
    "run -p lbaddr-cli -- "*) shift 4; lbaddr "$@" ;;
    "install --locked --path cli" | "test --workspace") ;;
    *) echo "the test does not know: cargo $*" >&2; return 1 ;;
  esac
}
"#;

/// Printed after each step, to tell their outputs apart.
const END_OF_STEP: &str = "--- end of step ---\n";

/// Something to type, and the lines that the page shows below it.
struct Step {
    command: String,
    shown: Vec<String>,
}

impl Step {
    fn new(command: &str) -> Self {
        Self { command: command.to_owned(), shown: Vec::new() }
    }

    /// The shell's text for it. Under `sh -e`, that ends the script unless the command does as the page shows.
    fn script(&self) -> String {
        let command = &self.command;
        if self.shown.iter().any(|line| line.starts_with("error:")) {
            format!("if {command}; then echo 'this should have failed'; exit 1; fi\n")
        } else {
            format!("{command}\n")
        }
    }
}

fn steps(page: &str) -> Vec<Step> {
    let mut steps = Vec::new();
    for block in page.split("```").skip(1).step_by(2) {
        match block.split_once('\n').unwrap() {
            ("sh", commands) => steps.push(Step::new(commands)),
            ("console", session) => {
                for line in session.lines() {
                    match line.strip_prefix("$ ") {
                        Some(command) => steps.push(Step::new(command)),
                        None => steps.last_mut().unwrap().shown.push(line.to_owned()),
                    }
                }
            }
            ("yaml", text) => {
                if let Some(path) = text.lines().next().unwrap().strip_prefix("# ") {
                    steps.push(Step::new(&format!(
                        "mkdir -p $(dirname {path})\ncat >{path} <<'END'\n{text}END"
                    )));
                }
            }
            _ => {}
        }
    }
    steps
}

/// Whether `printed` is the line that a page shows. `…` matches anything, and the widths of columns do not count.
fn is_shown_as(printed: &str, shown: &str) -> bool {
    let squeeze = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    let (printed, shown) = (squeeze(printed), squeeze(shown));
    let Some((start, rest)) = shown.split_once('…') else { return printed == shown };
    let Some(printed) = printed.strip_prefix(start) else { return false };
    (0..=printed.len()).filter_map(|skipped| printed.get(skipped..)).any(|tail| is_shown_as(tail, rest))
}

/// The first of the lines shown that is not printed after those before it.
fn first_missing<'a>(printed: &str, shown: &'a [String]) -> Option<&'a String> {
    let mut printed = printed.lines();
    shown.iter().filter(|shown| *shown != "…").find(|shown| !printed.any(|line| is_shown_as(line, shown)))
}

/// Types a page into a shell on a new emulator, with the settings of `client`, and returns all that it printed.
fn follow(text: &str, client: &Command) -> String {
    let folder = tempfile::tempdir().unwrap();
    symlink(pages().join("examples"), folder.path().join("examples")).unwrap();

    let steps = steps(text);
    assert!(!steps.is_empty(), "the page has no example");
    let mut script = format!("exec 2>&1\n{CARGO}");
    for step in &steps {
        script += &format!("{}printf %s '{END_OF_STEP}'\n", step.script());
    }

    let mut emulator = lbaddr();
    emulator.envs(client.get_envs().filter_map(|(name, value)| Some((name, value?))));
    emulator.env("LBADDR_STORE", folder.path().join("store.db")).current_dir(&folder);
    let ran = run(emulator.args(["emulator", "--operation-delay", "0s", "--", "sh", "-ec", &script]));

    let outputs: Vec<&str> = ran.stdout.split(END_OF_STEP).collect();
    for (index, (step, printed)) in steps.iter().zip(&outputs).enumerate() {
        assert!(index + 1 < outputs.len(), "the page stopped at:\n$ {}\n{printed}", step.command);
        if let Some(line) = first_missing(printed, &step.shown) {
            panic!("{line:?} is missing from:\n$ {}\n{printed}", step.command);
        }
    }
    outputs.concat()
}

fn follow_on_a_new_cloud(text: &str) -> String {
    follow(text, &lbaddr())
}

#[test]
fn readme() {
    assert!(
        Path::new(LBADDR).with_file_name("examples/provision_ilb").exists(),
        "`cargo test --workspace` builds the examples; or run `cargo build --workspace --examples`"
    );
    let printed = follow_on_a_new_cloud(&page("README.md"));
    for words in ["the IP stayed", "0 parts are left", "2 of 2 healthy", "released address orders"] {
        assert!(printed.contains(words), "{words:?} is not in:\n{printed}");
    }
}

#[test]
fn pages_that_need_only_lbaddr() {
    let names = "tutorial command-line json load-balancers settings traffic pools fleet on-call audit ranges services";
    for name in names.split(' ') {
        println!("docs/{name}.md");
        follow_on_a_new_cloud(&page(&format!("docs/{name}.md")));
    }
}

#[test]
fn the_self_tests_page() {
    follow_on_a_new_cloud(&page("docs/selftest.md"));
}

#[test]
fn the_fake_clouds_page() {
    follow_on_a_new_cloud(&page("docs/fake-cloud.md"));
}

#[test]
#[ignore = "needs gcloud; run scripts/interop"]
fn pages_that_need_gcloud() {
    // This confines gcloud to loopback. Each page's emulator then takes the place of this cloud.
    let served = ServedCloud::start();
    let gcloud = Gcloud::new(&served);
    // `scripts/compat` names those of the last release.
    for name in env::var("LBADDR_PAGE_NAMES").as_deref().unwrap_or("publishing").split(' ') {
        println!("docs/{name}.md");
        follow(&page(&format!("docs/{name}.md")), &gcloud.command());
    }
}

#[test]
fn a_page_that_shows_something_else_is_caught() {
    let is_caught = |session: &str| {
        let text = format!("```console\n{session}\n```");
        std::panic::catch_unwind(|| follow_on_a_new_cloud(&text)).is_err()
    };
    assert!(!is_caught("$ echo one; echo two  words\no…e\n…\ntwo words"));
    assert!(!is_caught("$ echo 'error: no' >&2; false\nerror: no"));
    for session in ["$ echo one\non", "$ echo a; echo b\nb\na", "$ false", "$ echo 'error: no'\nerror: no"] {
        assert!(is_caught(session), "{session}");
    }
}

/// The lines of a page, without its code blocks.
fn prose(text: &str) -> impl Iterator<Item = &str> {
    text.split("```").step_by(2).flat_map(str::lines)
}

/// The anchor that GitHub gives a heading.
fn anchor(heading: &str) -> String {
    let words = heading.trim_start_matches('#').trim().to_lowercase();
    words.replace(' ', "-").replace(|letter: char| !letter.is_alphanumeric() && !"-_".contains(letter), "")
}

fn leads_somewhere(from: &Path, link: &str) -> bool {
    let (path, wanted) = link.split_once('#').unwrap_or((link, ""));
    let target = if path.is_empty() { from.to_owned() } else { from.with_file_name(path) };
    if wanted.is_empty() {
        return target.exists();
    }
    let text = fs::read_to_string(target).unwrap_or_default();
    prose(&text).any(|line| line.starts_with('#') && anchor(line) == wanted)
}

#[test]
fn every_link_leads_somewhere() {
    let manual = fs::read_dir(pages().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let (mut broken, mut followed) = (Vec::new(), 0);
    for path in manual.chain(["README.md", "CHANGELOG.md"].map(|name| pages().join(name))) {
        let text = fs::read_to_string(&path).unwrap();
        let links = prose(&text).flat_map(|line| line.split("](").skip(1));
        for link in links.map(|rest| rest.split(')').next().unwrap()).filter(|link| !link.contains("://")) {
            followed += 1;
            if !leads_somewhere(&path, link) {
                broken.push(format!("{}: {link}", path.file_name().unwrap().display()));
            }
        }
    }
    assert!(broken.is_empty() && followed > 100, "{followed} links, and these are broken: {broken:#?}");
}

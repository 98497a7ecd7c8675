//! Runs the commands that the README and the command line's page show.

use std::path::Path;

use crate::support::{LBADDR, Ran, lbaddr, page, pages, run};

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

fn run_page(path: &str) -> Ran {
    let page = page(path);
    let script: String =
        page.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap()).collect();
    let emulator = ["emulator", "--operation-delay", "0s", "--", "sh", "-ec", &format!("{CARGO}{script}")];
    run(lbaddr().current_dir(pages()).args(emulator))
}

#[test]
fn the_readmes_commands_work() {
    let example = Path::new(LBADDR).with_file_name("examples/provision_ilb");
    assert!(
        example.exists(),
        "`cargo test --workspace` builds the examples; or run `cargo build --workspace --examples`"
    );
    let ran = run_page("README.md");
    for words in ["the IP stayed", "0 parts are left", "2 of 2 healthy", "released address orders"] {
        assert!(ran.ok().contains(words), "{words:?} is not in {ran:#?}");
    }
}

#[test]
fn the_command_line_pages_commands_work() {
    assert!(run_page("docs/command-line.md").ok().ends_with("orders: deleted"));
}

//! What holds for the command as a whole.

use crate::support::{lbaddr, run};

#[test]
fn completions_are_printed_for_a_known_shell() {
    assert!(run(lbaddr().args(["completions", "bash"])).ok().contains("--timeout"));
    run(lbaddr().args(["completions", "cmd"])).fails(2, &["cmd", "zsh"]);
}

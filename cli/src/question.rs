//! Asks before what cannot be undone.

use std::io::{self, IsTerminal};

use crate::{failure::Failure, output};

pub(crate) fn can_ask() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

pub(crate) async fn agrees(question: String) -> bool {
    output::note(question);
    let (sender, receiver) = tokio::sync::oneshot::channel();
    // A thread of its own, so that Ctrl-C and the deadline end the wait.
    std::thread::spawn(move || sender.send(io::stdin().lines().next()));
    matches!(receiver.await, Ok(Some(Ok(answer))) if ["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
}

/// Fails unless the user agrees to what was listed, with `--yes` or on the terminal.
pub(crate) async fn confirm(yes: bool, question: String) -> Result<(), Failure> {
    if !yes && !can_ask() {
        let failure = Failure::failed("nothing was changed, because there is no terminal to ask on");
        return Err(failure.hint("pass --yes to do what is listed, or --dry-run only to list it"));
    }
    if yes || agrees(question).await { Ok(()) } else { Err(Failure::failed("nothing was changed")) }
}

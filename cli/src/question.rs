//! Asks before what cannot be undone.

use std::io::{self, IsTerminal};

use crate::output;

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

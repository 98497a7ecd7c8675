//! Wording that messages share.

/// The start of a message names the field, and its end says what was expected.
const HEAD_BYTES: usize = 300;
const TAIL_BYTES: usize = 700;

/// Joins items with commas.
pub(crate) fn listed(items: impl IntoIterator<Item: ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

/// `message`, without its middle if it is long.
pub(crate) fn excerpt(message: impl ToString) -> String {
    let message = message.to_string();
    // The slack leaves an excerpt whole when another message quotes it.
    if message.len() <= 2 * (HEAD_BYTES + TAIL_BYTES) {
        return message;
    }
    let (cut, resume) =
        (message.floor_char_boundary(HEAD_BYTES), message.ceil_char_boundary(message.len() - TAIL_BYTES));
    format!("{}[… {} bytes …]{}", &message[..cut], resume - cut, &message[resume..])
}

/// The first ten between commas, and the number of the rest.
pub(crate) fn first_few(mut items: impl ExactSizeIterator<Item: ToString>) -> String {
    let shown = listed(items.by_ref().take(10));
    if items.len() == 0 { shown } else { format!("{shown} and {} more", items.len()) }
}

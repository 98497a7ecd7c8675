//! lbaddr's REST client, over real HTTP, against scripted replies.

mod credentials;
mod listing;
mod replacements;
mod retries;
mod script;
mod writes;

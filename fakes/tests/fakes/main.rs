//! The fake cloud, in process and over HTTP, and lbaddr's client against it and against scripted replies.

mod conformance;

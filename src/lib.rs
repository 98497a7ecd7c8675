//! lbaddr.

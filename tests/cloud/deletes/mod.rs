//! What holds, deletes, prunes and sweeps spare when no flag is passed.

mod holds;

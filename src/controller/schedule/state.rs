//! What the controller owes a Service, as a state machine. No I/O.

use crate::controller::service::Role;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    /// Nothing is owed, so nothing is remembered.
    Untracked,
    /// It is ours to serve, but has not had our finalizer, so nothing is in the cloud.
    New,
    Served,
    /// It asks for us, but another controller has it. Its condition says so.
    Blocked,
    /// The same, but it has had our finalizer. Its load balancer is left as it is.
    Suspended,
    /// It was blocked and no longer asks for us, or it is going back to Google's controller. Our condition must go.
    Unblocked,
    /// Its load balancer, and then our finalizer, must go.
    Deleting,
    /// They have gone, but the watch has yet to show it.
    Deleted,
    /// It went, or stopped asking for us, without our finalizer. Its load balancer must go.
    Orphaned,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Input {
    /// The watch shows it with this role, and with or without our finalizer.
    Seen { role: Role, has_finalizer: bool },
    /// A listing of all Services lacks it.
    Unlisted,
    /// A sync has removed what there was of ours.
    CleanedUp,
}

impl State {
    pub(crate) fn next(self, input: Input) -> Self {
        use Input::*;
        use Role::*;
        use State::*;
        match (self, input) {
            (_, Seen { role: Serve, has_finalizer: true }) => Served,
            (Served | Suspended | Deleting | Orphaned, Seen { role: Serve, .. }) => Served,
            (_, Seen { role: Serve, .. }) => New,

            (_, Seen { role: Contested, has_finalizer: true }) => Suspended,
            (Served | Suspended | Deleting | Orphaned, Seen { role: Contested | Stock, .. }) => Suspended,
            (_, Seen { role: Contested, .. }) => Blocked,

            (_, Seen { role: Returning, .. }) => Unblocked,

            (Deleted, Seen { role: Leave, .. }) => Deleted,
            (_, Seen { role: Leave, .. }) => Deleting,

            (Served | Suspended | Deleting | Orphaned, Seen { role: Unrelated, .. }) => Orphaned,
            (Blocked | Unblocked, Seen { role: Unrelated | Stock, .. }) => Unblocked,
            (_, Seen { role: Unrelated | Stock, .. }) => Untracked,

            // Absence may be that of a restored backup, so it deletes nothing. An audit finds what is left.
            (Orphaned, Unlisted) => Orphaned,
            (_, Unlisted) => Untracked,

            (Orphaned | Unblocked, CleanedUp) => Untracked,
            (Served, CleanedUp) => New,
            (Deleting, CleanedUp) => Deleted,
            (state, CleanedUp) => state,
        }
    }

    pub(crate) fn is_ours_to_serve(self) -> bool {
        matches!(self, Self::New | Self::Served)
    }

    /// Whether getting here from `earlier` calls for a sync, whatever else has changed.
    pub(crate) fn needs_sync_after(self, earlier: Self) -> bool {
        let stays = self == earlier || self.is_ours_to_serve() && earlier.is_ours_to_serve();
        !stays && !matches!(self, Self::Untracked | Self::Deleted)
    }
}

//! The flags that consent to side effects on traffic, or forbid them.

use clap::Args;
use lbaddr::ilb::ProvisionerBuilder;

#[derive(Args)]
pub(super) struct InterruptionArgs {
    /// Allow edits that cut traffic which the entry still wants
    #[arg(long)]
    pub allow_interruption: bool,
    /// Refuse such edits, even where the entry has `allowInterruption` or `forwarding: exact`
    #[arg(long, conflicts_with = "allow_interruption")]
    no_interruption: bool,
}

impl InterruptionArgs {
    pub(super) fn configure(&self, builder: ProvisionerBuilder) -> ProvisionerBuilder {
        if self.allow_interruption || self.no_interruption {
            builder.allow_interruption(self.allow_interruption)
        } else {
            builder
        }
    }
}

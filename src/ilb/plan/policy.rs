//! The one gate. Every plan passes it before its first write, whoever made the plan.

use super::step::Plan;
use crate::ilb::{Error, Harm};

/// What the user has consented to.
#[derive(Clone, Debug)]
pub(crate) struct Policy {
    /// Whether an edit may give up an IP.
    pub replace: bool,
    /// Whether an edit may cut traffic that is still wanted.
    pub allow_interruption: bool,
}

impl Policy {
    /// Refuses a plan that does harm without consent.
    pub(crate) fn approve(&self, plan: &Plan) -> Result<(), Error> {
        for harm in &plan.harms {
            match harm {
                Harm::GivesUpIps(ips) if !self.replace => {
                    return Err(Error::ReplaceNeeded { ips: ips.clone() });
                }
                Harm::Interrupts(cuts) if !self.allow_interruption => {
                    return Err(Error::WouldInterrupt { cuts: cuts.clone() });
                }
                Harm::GivesUpIps(_) | Harm::Interrupts(_) => {}
            }
        }
        Ok(())
    }
}

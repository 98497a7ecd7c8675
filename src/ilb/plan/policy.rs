//! The one gate. Every plan passes it before its first write, whoever made the plan.

use super::step::Plan;
use crate::ilb::{Cut, Error, Harm};

/// What the user has consented to.
#[derive(Clone, Debug)]
pub(crate) struct Policy {
    /// Whether an edit may give up an IP.
    pub replace: bool,
    /// Whether an edit may cut traffic that is still wanted. `None` leaves that to the keys of each spec.
    pub allow_interruption: Option<bool>,
}

impl Policy {
    /// Refuses a plan that does harm without consent.
    pub(crate) fn approve(&self, plan: &Plan) -> Result<(), Error> {
        plan.harms.iter().try_for_each(|harm| self.judge(harm))
    }

    /// The policy for a plan that is only shown. Such a plan says which consent its apply will need.
    pub(crate) fn for_preview(&self) -> Self {
        let mut policy = self.clone();
        policy.replace = true;
        policy.allow_interruption.get_or_insert(true);
        policy
    }

    fn judge(&self, harm: &Harm) -> Result<(), Error> {
        match harm {
            Harm::GivesUpIps(_) if self.replace => Ok(()),
            Harm::GivesUpIps(ips) => Err(Error::ReplaceNeeded { ips: ips.clone() }),
            Harm::Interrupts(cuts) => {
                let is_allowed = |cut: &&Cut| self.allow_interruption.unwrap_or(!cut.needs_consent);
                let cuts: Vec<Cut> = cuts.iter().filter(|cut| !is_allowed(cut)).cloned().collect();
                if cuts.is_empty() { Ok(()) } else { Err(Error::WouldInterrupt { cuts }) }
            }
        }
    }
}

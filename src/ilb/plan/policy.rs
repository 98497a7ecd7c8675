//! The one gate. Every plan passes it before its first write, whoever made the plan.

use std::sync::Arc;

use super::{approval::Approvals, step::Plan};
use crate::ilb::{Cut, Error, Harm};

/// How many load balancers may be deleted with no word on their number, however few stay.
const FEW_DELETES: usize = 3;

/// What the user has consented to. The default is nothing.
#[derive(Clone, Debug, Default)]
pub(crate) struct Policy {
    /// Whether an edit may give up an IP.
    pub replace: bool,
    /// Whether an edit may cut traffic that is still wanted. `None` leaves that to the keys of each spec.
    pub allow_interruption: Option<bool>,
    /// How many load balancers one prune may delete. `None` allows a few, or as many as stay.
    pub max_deletes: Option<usize>,
    /// The plans that were reviewed. With these, nothing beyond them is done.
    pub approvals: Option<Arc<Approvals>>,
}

impl Policy {
    /// Refuses a plan that does harm without consent.
    pub(crate) fn approve(&self, plan: &Plan) -> Result<(), Error> {
        self.approvals.iter().try_for_each(|approvals| approvals.check(plan))?;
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
            Harm::GivesUpIps(_) | Harm::ReplacesLostIp(_) if self.replace => Ok(()),
            Harm::ReplacesLostIp(address) => Err(Error::IpLost { address: address.clone() }),
            Harm::GivesUpIps(ips) => Err(Error::ReplaceNeeded { ips: ips.clone() }),
            &Harm::Deletes { deleted, kept } => {
                let limit = self.max_deletes.unwrap_or(kept.max(FEW_DELETES));
                if deleted <= limit { Ok(()) } else { Err(Error::TooManyDeletes { deleted, limit }) }
            }
            Harm::GivesUpRetainedIps(ips) => Err(Error::Retained { ips: ips.clone() }),
            Harm::AdmitsEveryone(admitted) => Err(Error::WouldAdmitEveryone { admitted: admitted.clone() }),
            Harm::Interrupts(cuts) => {
                let is_allowed = |cut: &&Cut| self.allow_interruption.unwrap_or(!cut.needs_consent);
                let cuts: Vec<Cut> = cuts.iter().filter(|cut| !is_allowed(cut)).cloned().collect();
                if cuts.is_empty() { Ok(()) } else { Err(Error::WouldInterrupt { cuts }) }
            }
        }
    }
}

/// Judges a prune or a sweep as a whole, which the plan of no one load balancer shows.
///
/// # Errors
/// [`Error::TooManyDeletes`].
pub fn approve_deletes(deleted: usize, kept: usize, max_deletes: Option<usize>) -> Result<(), Error> {
    Policy { max_deletes, ..Policy::default() }.judge(&Harm::Deletes { deleted, kept })
}

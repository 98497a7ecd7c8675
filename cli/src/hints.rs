//! Turns the library's errors into an exit status and what to do next.
//!
//! A hint never leads with what gives up an IP or cuts traffic, if there is a gentler way.

use std::net::IpAddr;

use lbaddr::{
    address::{self, Holder, Mismatch},
    audit,
    compute::{self, ErrorKind},
    diagnosis, ilb,
};

use crate::failure::Failure;

const MORE_QUOTA: &str = "raise the quota, or free some of it (see `lbaddr audit`), then run again";
const REPLACE: &str = "ask for what it has now; or, if the IP may go, pass --replace";

impl From<compute::Error> for Failure {
    fn from(error: compute::Error) -> Self {
        Self::failed(&error).hint(cloud_hint(&error))
    }
}

impl From<address::Error> for Failure {
    fn from(error: address::Error) -> Self {
        use address::Error::*;
        let failure = Self::failed(&error);
        match &error {
            Invalid { .. } => Self::usage(&error),
            ReplaceNeeded { .. } => failure.hint(REPLACE),
            NotOurs { holder: Holder::User, .. } => failure
                .hint("choose another name; --adopt-unmarked takes over an address with no description"),
            NotOurs { .. } => {
                failure.hint("if it is yours, pass the --owner and --service that it was made with")
            }
            Taken { ip, .. } => failure.hint(another_ip(*ip)),
            IpInUse { ip, .. } => failure.hint(format!(
                "{}; `hold --used-by RULE` allows a forwarding rule of yours",
                another_ip(*ip)
            )),
            NextHop { .. } => failure.hint("point those routes elsewhere first"),
            PoolFull { .. } => failure.hint("add a block to the pool; that moves no IP"),
            OutsidePool { .. } => failure.hint("name an IP of the pool, or none"),
            PoolDoesNotFit { .. } => failure.hint("correct the pool, or name the subnet that has it"),
            NotUndone { .. } => {
                failure.hint("no traffic is affected; when you delete that address, its users keep the IP")
            }
            Mismatch { mismatch: self::Mismatch::Subnet { .. }, .. }
            | OutsideSubnet { .. }
            | NoRange { .. } => failure.hint("name the subnet that has the IP"),
            Mismatch { mismatch: self::Mismatch::Purpose { .. }, .. } => failure.hint(
                "ask for the purpose that the address has; it cannot change, so any other takes another IP",
            ),
            Mismatch { .. } => failure.hint("ask for what the address has, or choose another name or IP"),
            Cloud { cause, .. } => failure.hint(cloud_hint(cause)),
            _ => failure,
        }
    }
}

impl From<ilb::Error> for Failure {
    fn from(error: ilb::Error) -> Self {
        use ilb::Error::*;
        let failure = Self::failed(&error);
        match error {
            Invalid { .. } => Self::usage(&error),
            Address(address::Error::IpInUse { ip, .. }) => failure.hint(another_ip(ip)),
            Address(address::Error::Taken { ip, .. }) => failure.hint(format!(
                "{}; to serve beside it, name its address in `address`, which another owner must allow with `shareWith`",
                another_ip(ip)
            )),
            Address(error) => error.into(),
            IpOfAnother { address, balancer, .. } => failure.hint(format!(
                "if this entry renames it, add `movedFrom: {balancer}`; to serve beside it, write `address: {}` instead of `ip`",
                address.name()
            )),
            IpLost { .. } => failure.hint("name the IP that its clients use in `ip`; or, if any IP will do, pass --replace"),
Abandoned { reclaim, .. } => failure.hint(format!(
                "take its entry out, which deletes nothing; or, to take it back, add `reclaim: {reclaim}`"
            )),
            NotGiven { taker, .. } => {
                failure.hint(format!("have them add `movedTo: {taker}` to its entry and apply that, then apply again"))
            }
            NotShared { guest, .. } => failure.hint(format!(
                "have them apply `shareWith: [{guest}]`, or for a hold pass --share-with; or use an address of your own"
            )),
            Protected { .. } => failure.hint("if it may go, apply its entry without `protect` and with no other change, then run this again"),
            Retained { .. } => failure
                .hint("ask for what it has now; or, if the IP may go, take out `retainAddress` and pass --replace"),
            WouldAdmitEveryone { .. } => failure
                .hint("name the clients in `sourceRanges`; or, to admit everyone, write `0.0.0.0/0` or `::/0` there"),
            ReplaceNeeded { .. } => failure.hint(REPLACE),
            WouldInterrupt { cuts, .. } if cuts.iter().any(|cut| cut.needs_consent) => failure.hint(
                "follow the advice above; or, if the cut is acceptable, pass --allow-interruption or set `allowInterruption: true`",
            ),
            WouldInterrupt { .. } => failure
                .hint("follow the advice above; or, if the cut is acceptable, leave out --no-interruption"),
            NotOurs { holder: Holder::User, .. } => failure
                .hint("`lbaddr ilb import RULE` takes over a live load balancer, and `address` uses a reservation of yours; or choose another name"),
            NotOurs { .. } => failure.hint("if it is yours, use the --owner and service that it was made with; in a file, the service is the name, and `movedFrom` takes it over"),
            PortConflict { ip, .. } => failure.hint(format!("choose other ports or another IP; `lbaddr who {ip}` shows whose that rule is")),
            Missing { .. } | Unusable { .. } => {
                failure.hint("correct the file, then apply again")
            }
            Referenced { .. } => failure.hint(
                "for a port edit, take out `forwarding` or leave the ports; otherwise point them elsewhere first",
            ),
            Down { cause, .. } => {
                failure.hint(format!("to end the outage, {}", next_step(*cause).unwrap_or("apply again".into())))
            }
            PutBack { cause, .. } => next_step(*cause).into_iter().fold(failure, Self::hint),
            NotHealthy { .. } => failure.hint("`lbaddr ilb status` on this load balancer shows why the probes fail"),
            QuotaExceeded { .. } => failure.hint(MORE_QUOTA),
            PlanChanged { .. } => failure.hint("if that change is wanted, put it in the files; then plan again, and review that plan"),
            TooManyDeletes { deleted, .. } => failure.hint(format!(
                "check that -f names all of the owner's files; if all those are to go, pass --max-deletes {deleted}"
            )),
            Remains { .. } => failure.hint("leave it to them for as long as they need it; once they are gone, delete again"),
            FirewallDenied { project, commands, cause, .. } => {
                let failure =
                    Self::failed(format!("cannot write firewall rules in project {project}: {cause}"));
                let hint = "have the network's administrator run this, then run again";
                commands.iter().fold(failure.hint(hint), Self::line)
            }
            Cloud { cause, .. } => failure.hint(cloud_hint(&cause)),
            _ => failure,
        }
    }
}

impl From<audit::Error> for Failure {
    fn from(error: audit::Error) -> Self {
        match &error {
            audit::Error::SharedOwner => Self::usage(&error)
                .hint("`lbaddr audit` shows what there is; what is yours and unneeded goes with `ilb delete` and `release`"),
            audit::Error::Refused(refusal) => refusal.clone().into(),
            audit::Error::Cloud { cause, .. } => {
                Self::failed(format!("{error}; nothing was changed")).hint(cloud_hint(cause))
            }
            _ => Self::failed(&error),
        }
    }
}

impl From<diagnosis::Error> for Failure {
    fn from(error: diagnosis::Error) -> Self {
        let failure = Self::failed(&error);
        match &error {
            diagnosis::Error::OtherFamily { .. } => {
                Self::usage(&error).hint("give --from an IP of the other family")
            }
            diagnosis::Error::Cloud { cause, .. } if cause.kind() == ErrorKind::Incomplete => {
                failure.hint("pass --region to look in only one")
            }
            diagnosis::Error::Cloud { cause, .. } => failure.hint(cloud_hint(cause)),
            _ => failure,
        }
    }
}

fn next_step(error: ilb::Error) -> Option<String> {
    Failure::from(error).next_step().map(String::from)
}

fn another_ip(ip: IpAddr) -> String {
    format!("choose another IP; `lbaddr who {ip}` shows what has this one")
}

fn cloud_hint(error: &compute::Error) -> &'static str {
    match error.kind() {
        ErrorKind::Unauthenticated => {
            "run `gcloud auth application-default login`, or set CLOUDSDK_AUTH_ACCESS_TOKEN to a fresh token"
        }
        ErrorKind::Denied => "grant the account that permission; docs/iam.md lists all that are needed",
        ErrorKind::QuotaExceeded => MORE_QUOTA,
        ErrorKind::SubnetFull => {
            "widen the subnet, or free some of its IPs (see `lbaddr audit`), then run again"
        }
        ErrorKind::RateLimited => "wait a minute, then run again with a lower --rate-limit",
        ErrorKind::NotFound => "check the name, --project and --region",
        ErrorKind::IpInUse => "choose another IP",
        ErrorKind::InUse => {
            "find out whose that is (see `lbaddr audit`); once it no longer needs this, run again"
        }
        ErrorKind::Invalid | ErrorKind::ConditionNotMet => "correct what the cloud refused, then run again",
        _ => "run the command again; it carries on from where this one stopped",
    }
}

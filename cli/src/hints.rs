//! Turns the library's errors into an exit status and what to do next.

use lbaddr::{
    address::{self, Holder, Mismatch},
    audit,
    compute::{self, ErrorKind},
    diagnosis, ilb,
};

use crate::failure::Failure;

const REPLACE: &str = "pass --replace to give up the IP, or ask for what it has now";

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
            Taken { .. } => failure.hint("choose another IP, or release that one first"),
            IpInUse { .. } => {
                failure.hint("choose another IP; `hold --used-by RULE` allows a forwarding rule of yours")
            }
            NotUndone { .. } => failure.hint("delete that address; its users keep the IP"),
            Mismatch { mismatch: self::Mismatch::Subnet { .. }, .. }
            | OutsideSubnet { .. }
            | NoRange { .. } => failure.hint("name the subnet that has the IP"),
            Mismatch { mismatch: self::Mismatch::Purpose { .. }, .. } => {
                failure.hint("a purpose cannot change, so this takes another address")
            }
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
            Address(address::Error::IpInUse { .. }) => failure.hint("choose another IP"),
            Address(error) => error.into(),
            ReplaceNeeded { .. } => failure.hint(REPLACE),
            NotOurs { holder: Holder::User, .. } => failure
                .hint("rename the load balancer; to serve on an address of yours, name it in `address`"),
            NotOurs { .. } => failure.hint("if it is yours, use the --owner and service that it was made with; in a file, the service is the name"),
            Missing { .. } | Unusable { .. } | PortConflict { .. } => {
                failure.hint("correct the file, then apply again")
            }
            Remains { .. } => failure.hint("move them off it, then delete again"),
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
                .hint("delete yours one by one, with `lbaddr ilb delete` and `lbaddr release`"),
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

fn cloud_hint(error: &compute::Error) -> &'static str {
    match error.kind() {
        ErrorKind::Unauthenticated => {
            "run `gcloud auth application-default login`, or set CLOUDSDK_AUTH_ACCESS_TOKEN to a fresh token"
        }
        ErrorKind::Denied => "grant the account that permission; docs/iam.md lists all that are needed",
        ErrorKind::QuotaExceeded => {
            "raise the quota, or free some of it (see `lbaddr audit`), then run again"
        }
        ErrorKind::SubnetFull => {
            "widen the subnet, or free some of its IPs (see `lbaddr audit`), then run again"
        }
        ErrorKind::RateLimited => "wait a minute, then run again with a lower --rate-limit",
        ErrorKind::NotFound => "check the name, --project and --region",
        ErrorKind::IpInUse => "choose another IP",
        ErrorKind::InUse => "remove what is using it, then run again",
        ErrorKind::Invalid | ErrorKind::ConditionNotMet => "correct what the cloud refused, then run again",
        _ => "run the command again; it carries on from where this one stopped",
    }
}

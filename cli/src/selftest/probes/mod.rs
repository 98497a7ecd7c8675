//! Asks the cloud about each assumption. No forwarding rule here has a backend VM.

mod addresses;
mod attachments;
mod consumers;
mod groups;
mod ipv6;
mod listings;
mod operations;
mod policies;
mod request_window;
mod routes;
mod rules;

use std::ops::Deref;

use futures::{FutureExt, future::join_all};
use lbaddr::compute::Result;
use lbaddr_fakes::{Assumption, Guess, Quirk};

pub(super) use self::request_window::HOUR;
use super::{
    Selftest, nat,
    report::{Finding, Log},
    scratch::Scratch,
    wire::Written,
};
use crate::output;

/// What no call of this API can settle, and why.
const OUT_OF_REACH: &[(Guess, &str)] = &[
    (Guess::WritesSpareTraffic, "no API call shows it, only packets do, and no client is admitted"),
    (
        Guess::InternalRanges,
        "it takes an internal range over your subnet, which another API makes, and which could keep your VMs off its IPs",
    ),
];

/// What the probes of one subject share.
struct Bench<'a> {
    scratch: &'a Scratch,
    log: &'a Log,
}

impl Deref for Bench<'_> {
    type Target = Scratch;

    fn deref(&self) -> &Scratch {
        self.scratch
    }
}

impl Bench<'_> {
    /// Runs one probe. Its failure does not stop the next.
    async fn probe(&self, assumption: impl Into<Assumption>, probe: impl Future<Output = Result<Finding>>) {
        self.log.settle(assumption, probe.await.unwrap_or_else(Finding::unknown));
    }

    fn settle(&self, assumption: impl Into<Assumption>, finding: Finding) {
        self.log.settle(assumption, finding);
    }

    /// Runs the probes of a subject. If their setup fails, each assumption that is still open gets that error.
    async fn subject(&self, name: &str, settles: &[Assumption], probes: impl Future<Output = Result<()>>) {
        if let Err(error) = probes.await {
            self.settle_all(settles, &Finding::unknown(format!("cannot set it up: {error}")));
        }
        output::note(format_args!("probed {name}"));
    }

    fn settle_all(&self, assumptions: &[Assumption], finding: &Finding) {
        assumptions.iter().for_each(|assumption| self.settle(*assumption, finding.clone()));
    }
}

/// For a write that is assumed to succeed.
fn accepted(what: &str, written: &Written) -> Finding {
    Finding::of(written.is_done(), format!("{what} {written}"))
}

/// The probes that need the NAT subnet begin once `nat_user` has ended.
pub(super) async fn run(scratch: &Scratch, log: &Log, args: &Selftest, nat_user: impl Future<Output = ()>) {
    let bench = &Bench { scratch, log };
    for (guess, why) in OUT_OF_REACH {
        bench.settle(*guess, Finding::not_probed(why));
    }
    let mut subjects = vec![
        bench.subject("addresses", addresses::SETTLES, addresses::run(bench)).boxed_local(),
        bench.subject("Operations", operations::SETTLES, operations::run(bench)).boxed_local(),
        bench.subject("listings", listings::SETTLES, listings::run(bench)).boxed_local(),
        bench.subject("backend services", policies::SETTLES, policies::run(bench)).boxed_local(),
        bench
            .subject("forwarding rules", rules::SETTLES, rules::run(bench, args.untagged_routes))
            .boxed_local(),
    ];
    match scratch.site.ipv6 {
        Some(range) => {
            subjects.push(bench.subject("IPv6", ipv6::SETTLES, ipv6::run(bench, range)).boxed_local())
        }
        None => bench.settle_all(ipv6::SETTLES, &Finding::not_probed("the subnet has no internal IPv6")),
    }
    match &scratch.site.backend {
        Some(backend) => {
            subjects.push(
                bench.subject("groups", groups::SETTLES, groups::run(bench, &backend.vm)).boxed_local(),
            );
        }
        None => bench.settle_all(groups::SETTLES, &Finding::not_probed("it needs --backend")),
    }
    let publishing = async {
        nat_user.await;
        let settles = [attachments::SETTLES, consumers::SETTLES].concat();
        match scratch.site.nat_subnets.first() {
            Some(subnet) => {
                bench.subject("service attachments", &settles, attachments::run(bench, subnet)).await;
            }
            None => bench.settle_all(&settles, &Finding::not_probed(nat::MISSING)),
        }
    };
    subjects.push(publishing.boxed_local());
    let (first_request, _) = futures::join!(request_window::open(bench), join_all(subjects));
    bench
        .probe(Guess::RequestIdWindow, async { first_request?.repeat_late(bench, args.wait_an_hour).await })
        .await;
    settle_what_was_noticed(bench);
}

fn settle_what_was_noticed(bench: &Bench<'_>) {
    let noticed = &bench.wire.noticed;
    let (done, early) = (noticed.done_at_once.get(), noticed.early_waits.get());
    let observed = format!("{done} of {} writes answered DONE", noticed.writes.get());
    bench.settle(Quirk::DoneAtOnce, Finding::of_sighting(done > 0, observed));
    let observed = format!("{early} of {} waits returned early", noticed.waits.get());
    bench.settle(Quirk::EarlyWaits, Finding::of_sighting(early > 0, observed));
    let finding = match noticed.spent_quota.get() {
        Some(written) => Finding::of(matches!(written, Written::Refused(_)), format!("an insert {written}")),
        None => Finding::not_probed("only a spent quota shows it, and none was"),
    };
    bench.settle(Quirk::QuotaInOperation, finding);
}

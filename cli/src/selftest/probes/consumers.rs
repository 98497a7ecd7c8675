//! Endpoints that connect to an attachment. They are the run's own, and nothing answers behind them.

use std::time::Duration;

use lbaddr::compute::{
    AcceptedConsumer, ConnectionStatus, Error, ErrorKind, Link, Result, ServiceAttachment,
};
use lbaddr_fakes::{
    Assumption::{self, Guess as G},
    Guess,
};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{
    Bench,
    attachments::{own_project, read, set_accept_list},
};
use crate::selftest::{permissions::FOR_AN_ENDPOINT, report::Finding, site::NatSubnet, wire::Written};

pub(super) const SETTLES: &[Assumption] = &[
    G(Guess::NoLimitAcceptsNobody),
    G(Guess::ConnectKeepsFingerprint),
    G(Guess::NatIpsRunOut),
    G(Guess::NatSubnetStays),
];

/// The smallest subnet, and how many of its IPs are usable.
const SMALLEST_PREFIX: u8 = 29;
const NAT_IPS: usize = 4;
/// A limit that all of the run's endpoints fit in.
const ROOM: u32 = 10;

const PATIENCE: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_secs(2);

/// The endpoints that have been made for one attachment.
struct Consumers<'a> {
    bench: &'a Bench<'a>,
    attachment: &'a Link,
    endpoints: Vec<Link>,
}

pub(super) async fn run(bench: &Bench<'_>, attachment: &Link, subnet: &NatSubnet) -> Result<()> {
    if let Some(finding) = bench.unless_permitted(FOR_AN_ENDPOINT).await {
        bench.settle_all(SETTLES, &finding);
        return Ok(());
    }
    let mut consumers = Consumers { bench, attachment, endpoints: Vec::new() };
    if let Some(refusal) = consumers.connect_with_no_limit().await? {
        bench.settle_all(SETTLES, &Finding::not_probed(format!("an endpoint was refused: {refusal}")));
        return Ok(());
    }
    bench.settle(Guess::ConnectKeepsFingerprint, consumers.watch_the_fingerprint().await?);
    bench.settle(Guess::NatIpsRunOut, consumers.use_up(subnet).await?);
    bench.settle(Guess::NatSubnetStays, consumers.swap_the_subnet().await?);
    // Now, since a sweep spares an attachment that has consumers.
    for endpoint in &consumers.endpoints {
        bench.wire.delete(endpoint).await?.required()?;
    }
    Ok(())
}

impl Consumers<'_> {
    /// Makes the first endpoint, and leaves it accepted. Returns the refusal if this project may not have one.
    async fn connect_with_no_limit(&mut self) -> Result<Option<Error>> {
        let unlimited = self.accept(0).await?;
        let began = Instant::now();
        match self.connect().await {
            Ok(Written::Done) => {}
            Ok(Written::Refused(error) | Written::Failed(error)) => return Ok(Some(error)),
            // An organisation's policy may forbid it, and Service Directory has permissions of its own.
            Err(error) if error.kind() == ErrorKind::Denied => return Ok(Some(error)),
            Err(error) => return Err(error),
        }
        // An endpoint that will be accepted may begin as pending, so it gets as long again as its insert took.
        sleep(began.elapsed().min(PATIENCE)).await;
        let seen = self.await_endpoints("list the endpoint", |_| true).await?;
        // That a limit lets it in shows that nothing else kept it out.
        self.accept(ROOM).await?.required()?;
        self.await_accepted().await?;
        let finding = match unlimited.is_done() {
            true => Finding::of(count(&seen, &ConnectionStatus::Accepted) == 0, describe(&seen)),
            false => Finding::of(false, format!("such an entry {unlimited}")),
        };
        self.bench.settle(Guess::NoLimitAcceptsNobody, finding);
        Ok(None)
    }

    async fn watch_the_fingerprint(&mut self) -> Result<Finding> {
        let before = read(self.bench, self.attachment).await?.fingerprint;
        self.connect().await?.required()?;
        let is_kept = self.await_accepted().await?.fingerprint == before;
        let fate = if is_kept { "stayed" } else { "changed" };
        Ok(Finding::of(is_kept, format!("an endpoint was accepted, and the fingerprint {fate}")))
    }

    async fn use_up(&mut self, subnet: &NatSubnet) -> Result<Finding> {
        if subnet.range.prefix_len() < SMALLEST_PREFIX {
            return Ok(Finding::not_probed("it needs a /29 as the first --nat-subnet"));
        }
        while self.endpoints.len() < NAT_IPS {
            self.connect().await?.required()?;
        }
        let written = self.connect().await?;
        if !written.is_done() {
            return Ok(Finding::of(false, format!("an endpoint beyond the NAT IPs {written}")));
        }
        let is_decided = |found: &ServiceAttachment| count(found, &ConnectionStatus::Pending) == 0;
        // One that stays pending is an answer too.
        let found = self.watch(is_decided).await?;
        let waits = count(&found, &ConnectionStatus::NeedsAttention) > 0;
        Ok(Finding::of(waits, format!("with {NAT_IPS} NAT IPs, {}", describe(&found))))
    }

    async fn swap_the_subnet(&self) -> Result<Finding> {
        let (wire, [first, second]) = (&self.bench.wire, self.bench.site.nat_subnets.as_slice()) else {
            return Ok(Finding::not_probed("it needs a second --nat-subnet"));
        };
        // That the second can be added shows that a refusal is about the first.
        wire.patch(self.attachment, json!({ "natSubnets": [first.link, second.link] })).await?.required()?;
        let written = wire.patch(self.attachment, json!({ "natSubnets": [second.link] })).await?;
        Ok(Finding::of(!written.is_done(), format!("removing it {written}")))
    }

    /// A limit of 0 is sent as none.
    async fn accept(&self, limit: u32) -> Result<Written> {
        let entry = AcceptedConsumer::new(own_project(self.bench), limit);
        set_accept_list(self.bench, self.attachment, &[entry]).await
    }

    async fn connect(&mut self) -> Result<Written> {
        let (bench, number) = (self.bench, self.endpoints.len() + 1);
        let address = bench.address(&format!("guest-ip-{number}"));
        bench.wire.insert(&address).await?.required()?;
        // A load balancer's further rules count from 2, and a sweep knows only those names.
        let role = format!("tcp-{}", number + 1);
        let endpoint = bench.parts("guest").endpoint(&role, &address.link, self.attachment);
        let written = bench.wire.insert(&endpoint).await?;
        if written.is_done() {
            self.endpoints.push(endpoint.link);
        }
        Ok(written)
    }

    async fn await_accepted(&self) -> Result<ServiceAttachment> {
        let all = self.endpoints.len();
        self.await_endpoints("accept an endpoint", |found| count(found, &ConnectionStatus::Accepted) == all)
            .await
    }

    async fn await_endpoints(
        &self,
        what: &str,
        is_ready: impl Fn(&ServiceAttachment) -> bool,
    ) -> Result<ServiceAttachment> {
        let found = self.watch(&is_ready).await?;
        if self.lists_all(&found) && is_ready(&found) {
            return Ok(found);
        }
        let message = format!("the attachment did not {what} within two minutes: {}", describe(&found));
        Err(Error::new(ErrorKind::Incomplete, message))
    }

    /// Reads the attachment until it lists every endpoint and `is_ready`, or patience ends.
    async fn watch(&self, is_ready: impl Fn(&ServiceAttachment) -> bool) -> Result<ServiceAttachment> {
        let since = Instant::now();
        loop {
            let found = read(self.bench, self.attachment).await?;
            if self.lists_all(&found) && is_ready(&found) || since.elapsed() >= PATIENCE {
                return Ok(found);
            }
            sleep(POLL).await;
        }
    }

    fn lists_all(&self, found: &ServiceAttachment) -> bool {
        found.connected_endpoints.len() >= self.endpoints.len()
    }
}

fn count(attachment: &ServiceAttachment, status: &ConnectionStatus) -> usize {
    attachment.connected_endpoints.iter().filter(|endpoint| endpoint.status.as_ref() == Some(status)).count()
}

fn describe(attachment: &ServiceAttachment) -> String {
    let statuses = attachment.connected_endpoints.iter().filter_map(|endpoint| endpoint.status.as_ref());
    format!("its endpoints were [{}]", Vec::from_iter(statuses.map(ConnectionStatus::as_str)).join(", "))
}

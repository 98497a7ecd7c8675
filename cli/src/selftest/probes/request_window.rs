//! For how long the cloud remembers a `requestId`. One request is sent before the other probes, and again after them.

use std::time::Duration;

use lbaddr::{compute::Result, internal::RawRequest};
use serde_json::Value;
use tokio::time::{Instant, sleep_until};

use super::{Bench, operations::send};
use crate::{
    output,
    selftest::{
        report::{Finding, Verdict},
        wire::new_request_id,
    },
};

pub(in crate::selftest) const HOUR: Duration = Duration::from_secs(3600);
/// The repeat must arrive within the hour.
const NEARLY_AN_HOUR: Duration = Duration::from_secs(59 * 60);

pub(super) struct FirstRequest {
    request: RawRequest,
    sent: Instant,
    /// Its Operation's name, unless even a prompt repeat got another.
    operation: Option<Value>,
}

/// It reserves an address. If a repeat is executed again, the name is taken, so nothing more is made.
pub(super) async fn open(bench: &Bench<'_>) -> Result<FirstRequest> {
    let (request, sent) =
        (bench.address("window").insert().with("requestId", new_request_id()), Instant::now());
    let (first, written) = send(bench, &request).await?;
    written.required()?;
    let (second, _) = send(bench, &request).await?;
    Ok(FirstRequest { request, sent, operation: (first == second).then_some(first) })
}

impl FirstRequest {
    pub(super) async fn repeat_late(self, bench: &Bench<'_>, waits_an_hour: bool) -> Result<Finding> {
        let Some(first) = self.operation else {
            return Ok(Finding::not_probed("even a prompt repeat is executed again"));
        };
        if waits_an_hour {
            output::note("Waiting until the run is an hour old");
            sleep_until(self.sent + NEARLY_AN_HOUR).await;
        }
        let age = self.sent.elapsed();
        let (repeated, _) = send(bench, &self.request).await?;
        let after = format!("after {}", humantime::format_duration(Duration::from_secs(age.as_secs())));
        Ok(match (repeated == first, age) {
            (true, age) if age >= NEARLY_AN_HOUR => Finding::of(true, format!("it was remembered {after}")),
            (true, _) => Finding::new(
                Verdict::NotSeen,
                format!("it was remembered {after}; --wait-an-hour settles it"),
            ),
            (false, age) if age < HOUR => Finding::of(false, format!("it was forgotten {after}")),
            (false, _) => Finding::not_probed("the other probes took more than an hour"),
        })
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use lbaddr::compute::Kind;
    use lbaddr_fakes::{FakeCloud, sample};

    use super::*;
    use crate::selftest::{
        report::{Log, Mode, Report},
        scratch::{RunId, Scratch},
        site::Site,
        wire::Wire,
    };

    /// The verdict if `passes` goes by between the two requests.
    async fn verdict(passes: Duration, waits_an_hour: bool, forgets: bool) -> &'static str {
        let cloud = FakeCloud::new();
        let emulator = cloud.serve_on_free_port().await.unwrap();
        let site = Site {
            region: sample::region(),
            subnet: sample::link(Kind::Subnetwork, "default"),
            network: sample::link(Kind::Network, "default"),
            range: "10.128.0.0/20".parse().unwrap(),
            ipv6: None,
            backend: None,
            nat_subnets: Vec::new(),
            zone: "us-central1-a".parse().unwrap(),
        };
        let scratch = &Scratch { site, run: RunId(1), wire: Wire::new(Arc::new(emulator.client().unwrap())) };
        let bench = Bench { scratch, log: &Log::new(Report::new(scratch.run, Mode::Full)) };
        let first = open(&bench).await.unwrap();
        // The clock must run while a request is under way, or its timeout would come at once.
        tokio::time::pause();
        tokio::time::advance(passes).await;
        tokio::time::resume();
        if forgets {
            cloud.expire_operations();
        }
        first.repeat_late(&bench, waits_an_hour).await.unwrap().verdict.words()
    }

    #[tokio::test]
    async fn only_the_whole_wait_settles_that_a_request_is_remembered() {
        let almost = NEARLY_AN_HOUR - Duration::from_secs(1);
        assert_eq!(verdict(almost, true, false).await, "as assumed");
        assert_eq!(verdict(almost, true, true).await, "DIFFERS");
        assert_eq!(verdict(HOUR / 2, false, false).await, "not seen");
        assert_eq!(verdict(HOUR, true, false).await, "not probed");
    }
}

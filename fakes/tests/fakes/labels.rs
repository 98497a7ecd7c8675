//! `setLabels`, the compare-and-swap through which writers take turns.

use std::time::Duration;

use lbaddr::compute::{
    Address, AddressService, ComputeService, ErrorKind::*, ForwardingRule, LabelWrite, Labels, Update,
};
use lbaddr_fakes::{FakeCloud, Fault, Quirk, Verb, sample};
use tokio::time::Instant;

use crate::support::{Rest, fails};

const DELAY: Duration = Duration::from_secs(3600);

fn team(name: &str) -> Labels {
    Labels::from([("team".into(), name.into())])
}

#[tokio::test]
async fn labels_are_set_in_one_request_however_slow_other_operations_are() {
    let Rest { cloud, emulator, .. } = Rest::start().await;
    let client = emulator.client().unwrap();
    cloud.set_operation_delay(DELAY);
    let services: [(&dyn AddressService, _); 2] = [(&cloud, "direct"), (&client, "http")];
    for (service, name) in services {
        let address = cloud.add(sample::internal_address(name, None)).unwrap();
        cloud.clear_calls();
        assert_eq!(service.set_address_labels(&address, &team("shop")).await, Ok(LabelWrite::Done));
        assert_eq!(cloud.calls().iter().map(|call| call.verb).collect::<Vec<_>>(), [Verb::SetLabels]);
        assert_eq!(cloud.find::<Address>(&address.link).unwrap().labels, team("shop"));
    }
}

#[tokio::test]
async fn a_stale_fingerprint_is_refused_until_the_labels_are_as_they_were() {
    let cloud = FakeCloud::new();
    let unlabelled = cloud.add(sample::internal_address("web", None)).unwrap();
    assert_eq!(cloud.set_address_labels(&unlabelled, &team("a")).await, Ok(LabelWrite::Done));
    fails(cloud.set_address_labels(&unlabelled, &team("b")).await, ConditionNotMet, "");
    let labelled = cloud.find(&unlabelled.link).unwrap();
    assert_eq!(cloud.set_address_labels(&labelled, &Labels::new()).await, Ok(LabelWrite::Done));
    assert_eq!(cloud.set_address_labels(&unlabelled, &team("b")).await, Ok(LabelWrite::Done));
}

#[tokio::test(start_paused = true)]
async fn labels_wait_for_a_running_operation_unless_the_quirk_is_on() {
    for (quirk, wait) in [(false, DELAY), (true, Duration::ZERO)] {
        let (cloud, start) = (FakeCloud::new(), Instant::now());
        let rule = cloud.add_rule("web", None).unwrap();
        cloud.set_quirk(Quirk::LabelWhileBusy, quirk);
        cloud.set_operation_delay(DELAY);
        cloud.fail_call(0, Fault::LoseTrack);
        cloud.update(&rule.link, &Update::global_access(true)).await.unwrap_err();

        cloud.update(&rule.link, &Update::labels(team("shop"), rule.label_fingerprint)).await.unwrap();
        assert_eq!(start.elapsed(), wait);
        cloud.settle();
        let rule: ForwardingRule = cloud.find(&rule.link).unwrap();
        assert_eq!((rule.labels, rule.allow_global_access), (team("shop"), true));
    }
}

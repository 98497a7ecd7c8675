//! A forwarding rule that was deleted, and cannot be made in its new form.

use lbaddr::{
    compute::{ForwardingRule, Kind},
    ilb::{Error, Spec},
    internal::{Amendment, Intent},
};
use lbaddr_fakes::{ApiError, Call, Connection, FakeCloud, Fault, Verb};

use crate::{
    ilb_settings::{apply, try_apply},
    support::*,
    wish::{ORDERS, Wish, provisioner},
};

fn inserts_a_rule(call: &Call) -> bool {
    call.is(Verb::Insert, Kind::ForwardingRule)
}

fn refusals() -> [Fault; 3] {
    let refusal = |status, reason| ApiError::new(status, reason, "No.");
    [
        Fault::RefuseWith(refusal(403, "forbidden")),
        Fault::FailOperationWith(refusal(403, "quotaExceeded")),
        Fault::RefuseWith(refusal(429, "rateLimitExceeded")),
    ]
}

#[tokio::test(start_paused = true)]
async fn the_old_rule_is_put_back_when_only_the_new_one_is_refused() {
    let edits = ["forwarding: exact\nports: [80, 443]", "ip: 10.128.0.51", "allProtocols: true"];
    for (first, edit) in ["sharedAddress: false", "adopt: legacy"]
        .into_iter()
        .flat_map(|first| edits.map(|edit| (first, edit)))
    {
        let cloud = FakeCloud::new();
        cloud.add_rule("legacy", Some("10.128.0.50")).unwrap();
        let first = format!("sourceRanges: [10.0.0.0/8]\n{first}");
        let before = format!("{first}\nforwarding: exact");
        let old = Connection::tcp(ip("10.128.0.200"), apply(&cloud, &before).await.ips[0], 80);
        cloud.fail_once(inserts_a_rule, refusals()[0].clone());

        let edit = format!("{first}\n{edit}");
        let edited = try_apply(&cloud, &edit).await;
        assert!(edited.is_err() && cloud.trace(&old).is_served(), "{edit}: {edited:?}");
        if edit.contains("exact") {
            assert!(matches!(edited, Err(Error::PutBack { .. })), "{edited:?}");
        }
        apply(&cloud, &edit).await;
    }
}

#[tokio::test(start_paused = true)]
async fn once_a_rule_cannot_be_made_again_no_more_are_deleted_and_the_error_says_which_are_down() {
    let specs = |ports| -> Vec<Spec> {
        (0..20)
            .map(|index| {
                Wish {
                    name: format!("lb-{index}").leak(),
                    ports,
                    instances: &["us-central1-a/vm-1"],
                    ..ORDERS
                }
                .spec()
            })
            .collect()
    };
    let (cloud, edited) = (FakeCloud::new(), specs(&["80", "443"]));
    for refusal in refusals() {
        cloud.clear_faults();
        assert!(provisioner(&cloud).build().ensure_all(&specs(&["80"])).await.iter().all(Result::is_ok));
        cloud.fail_when(inserts_a_rule, refusal);

        let errors: Vec<Error> = provisioner(&cloud)
            .build()
            .ensure_all(&edited)
            .await
            .into_iter()
            .map(Result::unwrap_err)
            .collect();
        let (down, others): (Vec<_>, Vec<_>) =
            errors.iter().partition(|error| matches!(error, Error::Down { .. }));
        assert!(
            (1..=8).contains(&down.len()) && down[0].to_string().starts_with("forwarding rule lb-"),
            "{errors:#?}"
        );
        assert!(others.iter().all(|error| matches!(error, Error::NotAttempted { .. })), "{others:#?}");
        assert_eq!(cloud.all::<ForwardingRule>().len(), others.len());
    }

    // One call after another, as a controller makes them.
    cloud.clear_faults();
    assert!(provisioner(&cloud).build().ensure_all(&specs(&["80"])).await.iter().all(Result::is_ok));
    cloud.fail_when(inserts_a_rule, refusals()[0].clone());
    let ours = provisioner(&cloud).build();
    for spec in &edited {
        ours.ensure(spec).await.unwrap_err();
        // What succeeds without making the rule again does not end the outage.
        ours.run(&ours.request(spec.id(), Intent::Amend(Amendment::RemoveFirewalls(&[])))).await.unwrap();
    }
    assert_eq!(cloud.all::<ForwardingRule>().len(), 12);
}

//! Cuts and warnings in plans, and the flags that consent to them.

use crate::{cloud::ServedCloud, repository::entry};

const ORDERS: &str = "name: orders\nforwarding: exact\nbackends: {instances: [us-central1-a/vm-1]}\nports: ";

#[test]
fn a_plan_tells_a_cut_that_was_asked_for_from_a_side_effect() {
    let served = ServedCloud::start();
    served.lbaddr_with_input("ilb apply -f -", format!("{ORDERS}[80, 443]")).ok();
    let plan = |format: &str| {
        served
            .lbaddr_with_input(&format!("ilb plan -f - -o {format}"), format!("{ORDERS}[80]"))
            .ok()
            .to_owned()
    };
    let text = plan("text");
    let says = |kind: &str, port: &str| text.lines().any(|line| line.contains(kind) && line.contains(port));
    assert!(says("cuts, as asked: ", "443") && says("cuts, as a side effect: ", "80"), "{text}");
    assert!(!says("cuts, as a side effect: ", "443"), "{text}");

    let markdown = plan("markdown");
    let sections: Vec<&str> = markdown.split("### ").collect();
    assert!(sections[1].contains("still wanted") && sections[1].contains("80"), "{markdown}");
    assert!(sections[2].contains("as asked") && sections[2].contains("443"), "{markdown}");
}

#[test]
fn no_interruption_refuses_a_side_effect_and_names_the_way_round() {
    let served = ServedCloud::start();
    served.lbaddr_with_input("ilb apply -f -", format!("{ORDERS}[80]")).ok();
    served.cloud.clear_calls();
    let edited = format!("{ORDERS}[80, 443]");
    for command in ["plan", "apply"] {
        let ran = served.lbaddr_with_input(&format!("ilb {command} -f - --no-interruption"), &edited);
        ran.fails(1, &["error: orders: ", "additive"]);
    }
    let refused = served.lbaddr_with_input("ilb plan -f - --no-interruption -o markdown", &edited);
    assert!(refused.stdout.contains("though it is still wanted\n\n- **orders**"), "{refused:#?}");
    assert_eq!(served.cloud.writes().len(), 0);

    let additive = edited.replace("forwarding: exact\n", "");
    served.lbaddr_with_input("ilb apply -f - --no-interruption", additive).ok();
}

#[test]
fn with_no_flag_a_plan_names_the_consent_and_an_apply_needs_it() {
    let served = ServedCloud::start();
    served.lbaddr_with_input("ilb apply -f -", format!("{ORDERS}[80]\nsharedAddress: false")).ok();
    served.cloud.clear_calls();
    let edited = format!("{ORDERS}[80, 443]").replace("forwarding: exact\n", "");
    let run = |command: &str| served.lbaddr_with_input(&format!("ilb {command} -f -"), &edited);

    let plan = run("plan").ok().to_owned();
    assert!(
        plan.contains("- delete forwarding rule") && plan.contains("needs --allow-interruption"),
        "{plan}"
    );
    assert!(run("plan -o markdown").ok().contains("`--allow-interruption`"));
    assert!(!run("plan --allow-interruption").ok().contains("--allow-interruption"));
    run("apply").fails(1, &["--allow-interruption", "allowInterruption"]);
    run("apply --allow-interruption --no-interruption").fails(2, &["cannot be used with"]);
    assert_eq!(served.cloud.writes().len(), 0);
    run("apply --allow-interruption").ok();
}

#[test]
fn plan_and_apply_show_a_warning_once() {
    let served = ServedCloud::start();
    for command in ["plan -o markdown", "plan", "apply"] {
        let ran = served.lbaddr_with_input(&format!("ilb {command} -f -"), entry("orders", ""));
        let warnings = ran
            .stderr
            .lines()
            .filter(|line| line.starts_with("warning: orders: ") && line.contains("no backend VM"));
        assert_eq!(warnings.count(), 1, "{ran:#?}");
        assert_eq!(ran.ok().contains("### Warnings"), command.contains("markdown"));
    }
}

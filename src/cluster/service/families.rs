//! Decides which IP families a Service has, from its policy, its IPs and the cluster's ranges.

use k8s_openapi::api::core::v1::ServiceSpec;

use super::spec::{Family, HEADLESS, PREFER_DUAL_STACK, REQUIRE_DUAL_STACK, SINGLE_STACK, Spec};
use crate::cluster::{Result, error::Problems, items, syntax};

const POLICY: &str = "spec.ipFamilyPolicy";

/// Fills in `ipFamilyPolicy` and `ipFamilies`. `cluster` has the primary family first.
pub(super) fn resolve(spec: &mut ServiceSpec, old: Option<&ServiceSpec>, cluster: &[Family]) -> Result<()> {
    if !spec.has_ip_fields() || old.is_some_and(|old| is_settled_preference(spec, old)) {
        return Ok(());
    }
    // Its endpoints are written by hand and may be of any family, whatever ranges the cluster has.
    let is_free_form = spec.cluster_ip.as_deref() == Some(HEADLESS) && spec.selector.is_none();
    if spec.ip_family_policy.is_none() {
        let default = if is_free_form { REQUIRE_DUAL_STACK } else { SINGLE_STACK };
        spec.ip_family_policy = old.and_then(|old| old.ip_family_policy.clone()).or(Some(default.into()));
    }
    check_form(spec).into_result()?;

    let mut problems = Problems::default();
    fit_to_policy(spec, old, &mut problems);
    let mut families: Vec<_> =
        items(&spec.ip_families).iter().filter_map(|text| Family::parse(text)).collect();
    for (index, ip) in items(&spec.cluster_ips).iter().enumerate().skip(families.len()) {
        let Ok(family) = syntax::ip(ip).map(Family::of) else { break };
        let field = format_args!("spec.clusterIPs[{index}]");
        problems.add_if(!cluster.contains(&family), field, format_args!("the cluster has no {family} range"));
        families.push(family);
    }
    problems.into_result()?;

    if !is_free_form {
        check_against_cluster(spec, &families, cluster).into_result()?;
    }
    let first = families.first().copied().unwrap_or(cluster[0]);
    let is_dual = !spec.has_policy(SINGLE_STACK) && (is_free_form || cluster.len() == 2);
    let families = [first].into_iter().chain(is_dual.then(|| first.other()));
    spec.ip_families = Some(families.map(|family| family.to_string()).collect());
    Ok(())
}

/// A Service that only prefers two families does not gain one just because the cluster has.
fn is_settled_preference(spec: &ServiceSpec, old: &ServiceSpec) -> bool {
    spec.has_policy(PREFER_DUAL_STACK)
        && old.has_policy(PREFER_DUAL_STACK)
        && (spec.kind(), &spec.cluster_ips, &spec.ip_families)
            == (old.kind(), &old.cluster_ips, &old.ip_families)
}

/// What can be said of the IP fields without knowing the cluster.
pub(super) fn check_form(spec: &ServiceSpec) -> Problems {
    let mut problems = Problems::default();
    let (ips, families) = (items(&spec.cluster_ips), items(&spec.ip_families));
    problems.add_if(
        ips.first() != spec.cluster_ip.as_ref(),
        "spec.clusterIPs",
        "must start with spec.clusterIP",
    );
    for (index, family) in families.iter().enumerate() {
        let field = format!("spec.ipFamilies[{index}]");
        if problems.check(&field, syntax::one_of(family, &["IPv4", "IPv6"])).is_some() {
            problems.add_if(families[..index].contains(family), field, "is listed twice");
        }
    }
    if let Some(policy) = &spec.ip_family_policy {
        problems
            .check(POLICY, syntax::one_of(policy, &[SINGLE_STACK, PREFER_DUAL_STACK, REQUIRE_DUAL_STACK]));
    }

    let is_headless = ips.first().is_some_and(|ip| ip == HEADLESS);
    problems.add_if(is_headless && ips.len() > 1, "spec.clusterIPs", "must have nothing after None");
    problems.add_if(ips.len() > 2, "spec.clusterIPs", "may have at most two IPs");
    let parse = |(index, ip): (usize, &String)| {
        problems.check(format_args!("spec.clusterIPs[{index}]"), syntax::ip(ip))
    };
    let parsed: Vec<_> =
        ips.iter().enumerate().skip(is_headless.into()).filter_map(parse).map(Family::of).collect();
    if parsed.len() == ips.len() {
        let is_one_family = parsed.len() > 1 && parsed.iter().all(|family| *family == parsed[0]);
        problems.add_if(is_one_family, "spec.clusterIPs", "may have only one IP of each family");
        for (index, (actual, wanted)) in parsed.iter().zip(families).enumerate() {
            let message = format_args!("is {actual}, but spec.ipFamilies[{index}] is {wanted}");
            problems.add_if(
                Family::parse(wanted) == Some(actual.other()),
                format_args!("spec.clusterIPs[{index}]"),
                message,
            );
        }
    }
    problems
}

/// Only the policy moves a Service between one family and two.
fn fit_to_policy(spec: &mut ServiceSpec, old: Option<&ServiceSpec>, problems: &mut Problems) {
    let is_single = spec.has_policy(SINGLE_STACK);
    for (what, list, old_list) in [
        ("cluster IP", &mut spec.cluster_ips, old.map(|old| items(&old.cluster_ips))),
        ("IP family", &mut spec.ip_families, old.map(|old| items(&old.ip_families))),
    ] {
        let Some(list) = list else { continue };
        if is_single && old_list == Some(list) {
            list.truncate(1);
        }
        let message = format_args!("must be {PREFER_DUAL_STACK} or {REQUIRE_DUAL_STACK} for a second {what}");
        problems.add_if(is_single && list.len() == 2, POLICY, message);
        let is_shorter = old_list.is_some_and(|old_list| list.len() < old_list.len());
        problems.add_if(
            !is_single && is_shorter,
            POLICY,
            format_args!("must be {SINGLE_STACK} to give up the second {what}"),
        );
    }
}

fn check_against_cluster(spec: &ServiceSpec, families: &[Family], cluster: &[Family]) -> Problems {
    let mut problems = Problems::default();
    problems.add_if(
        spec.has_policy(REQUIRE_DUAL_STACK) && cluster.len() < 2,
        POLICY,
        "the cluster is not dual-stack",
    );
    for (index, family) in families.iter().enumerate() {
        let field = format_args!("spec.ipFamilies[{index}]");
        problems.add_if(!cluster.contains(family), field, format_args!("the cluster has no {family} range"));
    }
    problems
}

//! The policies of backend services: draining, logging, affinity, tracking, failover and subsetting.

use serde_json::{Value, json};

use crate::{
    Quirk,
    error::Result,
    model::{Body, context::Context},
};

const AFFINITIES: &[&str] =
    &["NONE", "CLIENT_IP", "CLIENT_IP_PROTO", "CLIENT_IP_PORT_PROTO", "CLIENT_IP_NO_DESTINATION"];
const SUBSETTING: &str = "CONSISTENT_HASH_SUBSETTING";
const MAX_GROUPS_WITH_FAILOVER: usize = 50;

/// How many VMs a service with this `subsetting` can have.
pub(super) fn max_vms(subsetting: &Value) -> usize {
    if subsetting["policy"] == SUBSETTING { 2000 } else { 250 }
}

pub(super) fn check(context: &Context, body: &mut Body) -> Result<()> {
    let may_drain = body.get("protocol") == "TCP" || !context.has(Quirk::RefuseUdpDraining);
    body.set_default("connectionDraining", json!({}));
    body.within("connectionDraining", |draining| {
        draining.number_or("drainingTimeoutSec", 0..=if may_drain { 3600 } else { 0 }, 0).map(drop)
    })?;
    let old_logging = context.current.map_or(&Value::Null, |current| &current.document["logConfig"]);
    body.within("logConfig", |logging| check_logging(context, logging, old_logging))?;

    let is_five_tuple =
        matches!(body.choice_or_first("sessionAffinity", AFFINITIES)?, "NONE" | "CLIENT_IP_PORT_PROTO");
    body.within("connectionTrackingPolicy", |tracking| check_tracking(tracking, is_five_tuple))?;
    body.within("subsetting", |subsetting| {
        subsetting.choice_or_first("policy", &["NONE", SUBSETTING]).map(drop)
    })?;
    let is_subset = body.get("subsetting")["policy"] == SUBSETTING;
    body.ensure(!is_subset || is_five_tuple, "sessionAffinity", "Subsetting needs 5-tuple affinity.")?;
    body.within("networkPassThroughLbTrafficPolicy", |policy| {
        policy.within("zonalAffinity", |affinity| check_zonal_affinity(affinity, is_subset))
    })?;

    let is_internal = body.get("loadBalancingScheme") == "INTERNAL";
    let policies = if is_internal {
        ["GCP_RENDEZVOUS", "WEIGHTED_GCP_RENDEZVOUS"]
    } else {
        ["MAGLEV", "WEIGHTED_MAGLEV"]
    };
    if context.has(Quirk::ShowDefaultLocalityPolicy) {
        body.set_default("localityLbPolicy", policies[0]);
    }
    body.choice("localityLbPolicy", &policies)?;
    check_failover(context, body)
}

fn check_logging(context: &Context, logging: &mut Body, old: &Value) -> Result<()> {
    const MODES: &[&str] = &["EXCLUDE_ALL_OPTIONAL", "INCLUDE_ALL_OPTIONAL", "CUSTOM"];
    let is_enabled = logging.flag("enable")?;
    logging.set("enable", is_enabled);
    if !is_enabled {
        // To turn logging off, gcloud sends the other fields back as it read them.
        for field in ["sampleRate", "optionalMode", "optionalFields"] {
            let value = logging.get(field);
            let is_idle = value.is_null() || *value == old[field] || value == MODES[0] || *value == 0.0;
            logging.ensure(is_idle, field, "It can be set only when logging is enabled.")?;
            logging.remove(field);
        }
        return Ok(());
    }
    logging.set_default("sampleRate", 1.0);
    if logging.ratio("sampleRate")? == 0.0 && context.has(Quirk::ZeroLogRateReadsAsOne) {
        logging.set("sampleRate", 1.0);
    }
    let is_custom = logging.choice_or_first("optionalMode", MODES)? == "CUSTOM";
    let fields = logging.list("optionalFields", "names of fields", |_| Some(()))?;
    logging.ensure(is_custom || fields.is_empty(), "optionalFields", "They need the mode CUSTOM.")
}

fn check_tracking(tracking: &mut Body, is_five_tuple: bool) -> Result<()> {
    const PERSISTENCE: &str = "connectionPersistenceOnUnhealthyBackends";
    let per_session =
        tracking.choice_or_first("trackingMode", &["PER_CONNECTION", "PER_SESSION"])? == "PER_SESSION";
    let persistence = tracking
        .choice_or_first(PERSISTENCE, &["DEFAULT_FOR_PROTOCOL", "NEVER_PERSIST", "ALWAYS_PERSIST"])?;
    tracking.ensure(
        !per_session || persistence != "ALWAYS_PERSIST",
        PERSISTENCE,
        "It needs the mode PER_CONNECTION.",
    )?;
    let longest = if per_session && !is_five_tuple { 57_600 } else { 600 };
    tracking.number_or("idleTimeoutSec", 60..=longest, 600).map(drop)
}

fn check_zonal_affinity(affinity: &mut Body, is_subset: bool) -> Result<()> {
    const MODES: &[&str] =
        &["ZONAL_AFFINITY_DISABLED", "ZONAL_AFFINITY_STAY_WITHIN_ZONE", "ZONAL_AFFINITY_SPILL_CROSS_ZONE"];
    let is_on = affinity.choice_or_first("spillover", MODES)? != MODES[0];
    affinity.ensure(!is_on || !is_subset, "spillover", "Zonal affinity cannot be used with subsetting.")?;
    affinity.ratio("spilloverRatio").map(drop)
}

fn check_failover(context: &Context, body: &mut Body) -> Result<()> {
    let roles = body
        .objects("backends")?
        .iter()
        .map(|backend| backend.flag("failover"))
        .collect::<Result<Vec<_>>>()?;
    let failovers = roles.iter().filter(|is_failover| **is_failover).count();
    let primaries = roles.len() - failovers;
    if failovers > 0 {
        let fits = primaries.max(failovers) <= MAX_GROUPS_WITH_FAILOVER;
        body.ensure(fits, "backends", "There can be at most 50 primary and 50 failover backends.")?;
    }
    let Some(policy) = body.object("failoverPolicy")? else { return Ok(()) };
    policy.ratio("failoverRatio")?;
    policy.flag("dropTrafficIfUnhealthy")?;
    const NO_DRAIN: &str = "disableConnectionDrainOnFailover";
    let may_not_drain = body.get("protocol") == "TCP" || !context.has(Quirk::RefuseUdpNoFailoverDrain);
    policy.ensure(!policy.flag(NO_DRAIN)? || may_not_drain, NO_DRAIN, "It needs the protocol TCP.")
}

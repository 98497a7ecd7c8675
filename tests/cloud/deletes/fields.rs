//! Every writable field of each part in Compute Engine's schema is mapped to a key, carried over, or refused by name.

use lbaddr::{
    compute::{Kind, NextHop, Resource},
    ilb::{Error, Spec},
};
use lbaddr_fakes::{FakeCloud, sample};
use serde_json::{Value, json};

use super::{
    adoption::{apply_json, import, imported, try_apply},
    imported_referrers::published_legacy,
};
use crate::{diagnosis_support::*, support::*};

/// The writable fields of one kind, between blanks. A dot leads into an object, or into each one of a list.
struct Fields {
    kind: Kind,
    /// A key says it, or it is the same on every internal passthrough load balancer.
    mapped: &'static str,
    /// No key says it, and every write keeps it.
    carried: &'static str,
    /// An import and an adoption are refused, with its name.
    refused: &'static str,
}

/// Any part has these. The marker replaces a description, which both an import and the plan say.
const COMMON: &str = "name description";
/// The cloud sets these, or takes them and never returns them.
const NOT_KEPT_BY_THE_USER: &str = "creationTimestamp fingerprint id kind labelFingerprint params region selfLink \
                                    selfLinkWithId serviceName usedBy pscConnectionId \
                                    connectedEndpoints pscServiceAttachmentId";

/// The user's addresses and groups are used and never written to, so all their fields stay. The `direction`, `denied` and
/// `disabled` of a firewall rule are refused in `adoption.rs`.
const PARTS: [Fields; 4] = [
    Fields {
        kind: Kind::ForwardingRule,
        mapped: "IPAddress IPProtocol allPorts allowGlobalAccess backendService ipVersion labels loadBalancingScheme \
                 network networkTier ports serviceLabel subnetwork",
        carried: "allowPscGlobalAccess externalManagedBackendBucketMigrationState \
                  externalManagedBackendBucketMigrationTestingPercentage metadataFilters noAutomateDnsZone \
                  serviceDirectoryRegistrations sourceIpRanges",
        refused: "IPAddresses ipCollection isMirroringCollector portRange target",
    },
    Fields {
        kind: Kind::BackendService,
        mapped: "backends.balancingMode backends.failover backends.group connectionDraining.drainingTimeoutSec \
                 connectionTrackingPolicy.connectionPersistenceOnUnhealthyBackends connectionTrackingPolicy.idleTimeoutSec \
                 connectionTrackingPolicy.trackingMode failoverPolicy healthChecks loadBalancingScheme localityLbPolicy \
                 logConfig.enable logConfig.optionalFields logConfig.optionalMode logConfig.sampleRate network \
                 networkPassThroughLbTrafficPolicy protocol sessionAffinity subsetting",
        carried: "affinityCookieTtlSec backends.capacityScaler backends.customMetrics backends.description \
                  backends.maxConnections backends.maxConnectionsPerEndpoint backends.maxConnectionsPerInstance \
                  backends.maxInFlightRequests backends.maxInFlightRequestsPerEndpoint \
                  backends.maxInFlightRequestsPerInstance backends.maxRate backends.maxRatePerEndpoint \
                  backends.maxRatePerInstance backends.maxUtilization backends.orchestrationInfo backends.preference \
                  backends.trafficDuration cdnPolicy circuitBreakers compressionMode \
                  connectionTrackingPolicy.enableStrongAffinity consistentHash customMetrics customRequestHeaders \
                  customResponseHeaders dynamicForwarding edgeSecurityPolicy enableCDN externalManagedMigrationState \
                  externalManagedMigrationTestingPercentage iap ipAddressSelectionPolicy localityLbPolicies \
                  logConfig.loggingHttpRequestHeaders logConfig.loggingHttpResponseHeaders maxStreamDuration metadatas \
                  orchestrationInfo outlierDetection port portName securityPolicy securitySettings serviceBindings \
                  serviceLbPolicy strongSessionAffinityCookie timeoutSec tlsSettings",
        refused: "haPolicy",
    },
    Fields {
        kind: Kind::HealthCheck,
        mapped: "checkIntervalSec grpcHealthCheck grpcTlsHealthCheck healthyThreshold http2HealthCheck httpHealthCheck \
                 httpsHealthCheck logConfig sslHealthCheck tcpHealthCheck timeoutSec type unhealthyThreshold",
        carried: "tcpHealthCheck.portName",
        refused: "sourceRegions tcpHealthCheck.portSpecification",
    },
    Fields {
        kind: Kind::Firewall,
        mapped: "allowed denied destinationRanges direction disabled logConfig network priority sourceRanges \
                 sourceServiceAccounts sourceTags targetServiceAccounts targetTags",
        carried: "",
        refused: "",
    },
];

/// An import leaves out an attachment with a refused field, and says so by that name. The attachment stays the user's.
const ATTACHMENT: Fields = Fields {
    kind: Kind::ServiceAttachment,
    mapped: "connectionPreference consumerAcceptLists.connectionLimit consumerAcceptLists.networkUrl \
             consumerAcceptLists.projectIdOrNum consumerRejectLists domainNames enableProxyProtocol natSubnets \
             producerForwardingRule reconcileConnections targetService",
    carried: "metadata natIpsPerEndpoint propagatedConnectionLimit",
    refused: "consumerAcceptLists.endpointUrl",
};

/// A route has one next hop, so one with another kind of next hop is no part.
const ROUTE: Fields = Fields {
    kind: Kind::Route,
    mapped: "destRange network nextHopIlb priority tags",
    carried: "",
    refused: "",
};

fn json_of(cloud: &FakeCloud, kind: &Kind) -> Vec<Value> {
    cloud.all::<Resource>().iter().filter(|part| part.link().kind() == kind).map(|part| json!(part)).collect()
}

fn at<'a>(part: &'a mut Value, path: &str) -> &'a mut Value {
    path.split('.')
        .fold(part, |value, key| if value.is_array() { &mut value[0][key] } else { &mut value[key] })
}

fn sample_of(field: &str) -> Value {
    match field.rsplit('.').next().unwrap() {
        "portSpecification" => "USE_SERVING_PORT".into(),
        "serviceDirectoryRegistrations" => json!([{"namespace": "shop", "service": "orders"}]),
        "isMirroringCollector" | "enableStrongAffinity" => true.into(),
        "port" | "timeoutSec" | "capacityScaler" => 1.into(),
        _ => "set-by-hand".into(),
    }
}

/// The load balancer of [`add_legacy`], with `field` set on its part of this kind. `None` if the cloud does not take that.
fn legacy_with(kind: &Kind, field: &str) -> Option<FakeCloud> {
    let cloud = FakeCloud::new();
    add_legacy(&cloud);
    let kinds = [Kind::ForwardingRule, Kind::BackendService, Kind::HealthCheck];
    let parts = kinds.map(|kind| (sample::link(kind.clone(), "legacy"), json_of(&cloud, &kind).remove(0)));
    parts.iter().for_each(|(link, _)| cloud.remove(link).unwrap());
    for (link, mut body) in parts.into_iter().rev() {
        if link.kind() == kind {
            if field.starts_with("tcpHealthCheck") {
                body["tcpHealthCheck"] = json!({});
            }
            if field.starts_with("logConfig") {
                body["logConfig"] = json!({"enable": true});
            }
            *at(&mut body, field) = sample_of(field);
        }
        let collection = link.to_string().trim_end_matches("/legacy").to_owned();
        cloud.write_json("POST", &collection, &body).ok()?;
    }
    Some(cloud)
}

#[tokio::test(start_paused = true)]
async fn each_field_with_no_key_outlasts_an_adoption_a_rename_and_a_rule_that_is_made_again() {
    let mut not_taken = Vec::new();
    for Fields { kind, carried, .. } in PARTS {
        for field in carried.split_whitespace() {
            let Some(cloud) = legacy_with(&kind, field) else {
                not_taken.push(field);
                continue;
            };
            let mut entry = imported(&cloud).await;
            apply_json(&cloud, &entry).await;
            entry.as_object_mut().unwrap().remove("adopt");
            (entry["name"], entry["movedFrom"]) = ("sales".into(), "legacy".into());
            (entry["ports"], entry["forwarding"]) = (json!([80, 443]), "exact".into());
            apply_json(&cloud, &entry).await;

            assert_eq!(json_of(&cloud, &Kind::ForwardingRule)[0]["name"], "sales");
            let [part] = &mut json_of(&cloud, &kind)[..] else { panic!("{field}") };
            assert_eq!(*at(part, field), sample_of(field), "{field}");
        }
    }
    assert_eq!(not_taken, [""; 0], "the cloud refuses these on such a load balancer");
}

#[tokio::test(start_paused = true)]
async fn a_field_that_could_not_be_kept_is_refused_by_name_by_both_an_import_and_an_adoption() {
    let by_hand = "{name: orders, adopt: [legacy], ports: [80], sourceRanges: [10.0.0.0/8], \
                   backends: {groups: [us-central1-c/legacy]}}";
    let (by_hand, mut not_taken) = (&Spec::parse(by_hand.as_bytes()).unwrap()[0], Vec::new());
    for Fields { kind, refused: fields, .. } in PARTS {
        for field in fields.split_whitespace() {
            let Some(cloud) = legacy_with(&kind, field) else {
                not_taken.push(field);
                continue;
            };
            let name = format!("`{}`", field.rsplit('.').next().unwrap());
            let error = refused(without_writes(&cloud, try_apply(&cloud, by_hand)).await, &[&name]);
            assert_eq!(import(&cloud).await.skipped[0].reason, error.to_string());
            assert!(matches!(error, Error::Unusable { resource, .. } if *resource.kind() == kind));
        }
    }
    assert_eq!(not_taken, ["portRange", "target"], "the cloud refuses these on such a load balancer");
}

#[tokio::test(start_paused = true)]
async fn each_field_of_an_attachment_that_has_no_key_is_kept_or_named() {
    for field in ATTACHMENT.carried.split_whitespace() {
        let value = if field == "metadata" { json!({"team": "shop"}) } else { json!(2) };
        let cloud = published_legacy(json!({field: value}));
        assert!(import(&cloud).await.entries[0].notes.iter().any(|note| note.contains(field)), "{field}");
        let mut entry = imported(&cloud).await;
        entry["publish"]["accept"] = json!(["partner", "newcomer"]);
        apply_json(&cloud, &entry).await;
        let attachment = json_of(&cloud, &ATTACHMENT.kind).remove(0);
        assert_eq!(
            (&attachment[field], attachment["consumerAcceptLists"].as_array().unwrap().len()),
            (&value, 2)
        );
    }
    let (list, field) = ATTACHMENT.refused.split_once('.').unwrap();
    let cloud =
        published_legacy(json!({list: [{field: "projects/partner/regions/us-central1/forwardingRules/42"}]}));
    assert!(import(&cloud).await.entries[0].notes.iter().any(|note| note.contains(&format!("`{field}`"))));
    assert!(imported(&cloud).await["publish"].is_null());
}

#[test]
fn the_list_has_each_field_once_and_every_field_that_the_cloud_returns() {
    let cloud = published_legacy(json!({}));
    cloud.add(sample::route("egress", NextHop::Ip(ip(LEGACY_IP)))).unwrap();
    for Fields { kind, mapped, carried, refused } in PARTS.into_iter().chain([ATTACHMENT, ROUTE]) {
        let lists = [mapped, carried, refused, COMMON, NOT_KEPT_BY_THE_USER];
        let mut fields: Vec<&str> = lists.into_iter().flat_map(str::split_whitespace).collect();
        fields.sort_unstable();
        assert!(fields.windows(2).all(|pair| pair[0] != pair[1]), "{kind}");
        for part in json_of(&cloud, &kind) {
            for field in part.as_object().unwrap().keys() {
                assert!(
                    fields.iter().any(|listed| listed.split('.').next() == Some(field)),
                    "{kind} {field}"
                );
            }
        }
    }
}

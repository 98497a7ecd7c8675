//! Writes that have an id in place of a name, in process and over HTTP.

use lbaddr::compute::{
    Address, AddressService, Client, ComputeService, ErrorKind::*, HealthCheck, LabelWrite, Labels, Resource,
    Update,
};
use lbaddr_fakes::{FakeCloud, Fault, Quirk, Verb, conformance::Suite, sample};
use serde_json::Value;

use crate::{
    six_methods::SixMethods,
    support::{REGION, Rest, fails},
};

fn labels() -> Labels {
    Labels::from([("team".into(), "shop".into())])
}

fn described(check: &HealthCheck) -> Update {
    let mut wanted = check.clone();
    wanted.description = "edited".into();
    Update::replace_health_check(check, &wanted)
}

#[tokio::test]
async fn a_write_by_id_reaches_its_resource_and_never_a_successor() {
    let Rest { cloud, emulator, .. } = Rest::start().await;
    let client = emulator.client().unwrap();
    cloud.add_rule("other", None).unwrap();
    let services: [&dyn ComputeService; 2] = [&cloud, &client];
    for service in services {
        let resources: [Resource; 5] = [
            sample::internal_address("web", None).into(),
            sample::forwarding_rule("web", "sample", None).into(),
            sample::backend_service("web", "sample").into(),
            sample::health_check("web").into(),
            sample::firewall("web").into(),
        ];
        for resource in resources {
            let (link, first) = (resource.link(), cloud.add(resource.clone()).unwrap().id().unwrap());
            cloud.remove(link).unwrap();
            let successor = cloud.add(resource.clone()).unwrap().id().unwrap();
            fails(service.delete_by_id(link, first).await, NotFound, "");
            cloud.clear_calls();
            service.delete_by_id(link, successor).await.unwrap();
            assert_eq!(cloud.find::<Resource>(link), None);
            assert_eq!((cloud.calls()[0].link.as_ref(), cloud.calls()[0].id), (Some(link), Some(successor)));
        }

        let first = cloud.add(sample::health_check("web")).unwrap();
        cloud.remove(&first.link).unwrap();
        let successor = cloud.add(sample::health_check("web")).unwrap();
        fails(service.update_by_id(&first.link, first.id.unwrap(), &described(&first)).await, NotFound, "");
        assert_eq!(cloud.find(&first.link), Some(successor.clone()));
        service.update_by_id(&first.link, successor.id.unwrap(), &described(&successor)).await.unwrap();
        assert_eq!(cloud.find::<HealthCheck>(&first.link).unwrap().description, "edited");
        cloud.remove(&first.link).unwrap();

        let group = cloud.add(sample::endpoint_group("web")).unwrap();
        fails(service.delete_by_id(&group.link, group.id.unwrap()).await, Invalid, "");
        cloud.remove(&group.link).unwrap();
    }
}

#[tokio::test]
async fn an_id_is_found_only_in_its_own_collection_and_not_at_all_with_the_quirk() {
    let rest = Rest::start().await;
    let id = rest.cloud.add(sample::internal_address("web", None)).unwrap().id.unwrap().0;
    let status = async |path: &str| rest.send(&format!("GET {path}/{id}"), Value::Null).await.0;
    assert_eq!(rest.get(&format!("{REGION}/addresses/{id}")).await["name"], "web");
    assert_eq!(status(&format!("{REGION}/forwardingRules")).await, 404);
    assert_eq!(status("demo/regions/europe-west1/addresses").await, 404);
    rest.cloud.set_quirk(Quirk::NoIdsInPaths, true);
    assert_eq!(status(&format!("{REGION}/addresses")).await, 404);
}

#[tokio::test]
async fn on_a_cloud_that_takes_no_ids_a_write_goes_by_name_if_the_name_still_has_the_id() {
    let cloud = FakeCloud::new();
    cloud.set_quirk(Quirk::NoIdsInPaths, true);
    let first = cloud.add(sample::internal_address("web", None)).unwrap();
    cloud.remove(&first.link).unwrap();
    let successor = cloud.add(sample::internal_address("web", None)).unwrap();

    fails(cloud.set_address_labels(&first, &labels()).await, NotFound, "");
    assert_eq!(cloud.find(&first.link), Some(successor.clone()));
    cloud.clear_calls();
    assert_eq!(cloud.set_address_labels(&successor, &labels()).await, Ok(LabelWrite::Done));
    let calls: Vec<_> = cloud.calls().iter().map(|call| (call.verb, call.id)).collect();
    assert_eq!(calls, [(Verb::SetLabels, successor.id), (Verb::Get, None), (Verb::SetLabels, None)]);
}

#[tokio::test]
async fn a_lost_write_by_id_is_not_judged_by_a_successor() {
    let Rest { cloud, emulator, .. } = Rest::start().await;
    let client =
        Client::builder().endpoint(emulator.endpoint()).retry_deadline(Default::default()).build().unwrap();
    let first = cloud.add(sample::health_check("web")).unwrap();
    cloud.remove(&first.link).unwrap();
    let successor = cloud.add(sample::health_check("web")).unwrap();
    cloud.edit(&first.link, &described(&successor)).unwrap();
    cloud.fail_when(|call| call.is_write(), Fault::Refuse);

    let (link, id) = (&first.link, first.id.unwrap());
    assert!(client.update_by_id(link, id, &described(&first)).await.unwrap_err().is_outcome_unknown());
    assert_eq!(client.delete_by_id(link, id).await, Ok(()));
    assert!(client.delete_by_id(link, successor.id.unwrap()).await.unwrap_err().is_outcome_unknown());
}

#[tokio::test]
async fn a_service_with_only_the_required_methods_conforms_deletes_by_id_and_sets_no_labels() {
    let (cloud, suite) = (FakeCloud::new(), Suite::new(sample::region(), sample::subnet_link("default")));
    let service = SixMethods(cloud.clone());
    suite.check_addresses(&service).await;
    let address = cloud.add(sample::internal_address("web", None)).unwrap();
    assert_eq!(service.set_address_labels(&address, &labels()).await, Ok(LabelWrite::Unsupported));
    service.delete_address_by_id(&address.link, address.id.unwrap()).await.unwrap();
    assert_eq!(cloud.all::<Address>(), []);
}

//! `audit` and `sweep` with the real gcloud, and with a real kube-apiserver.

use std::sync::Arc;

use lbaddr::{
    compute::{Address, ForwardingRule, Kind},
    ilb::{Backends, Port, Provisioner, Spec},
    internal::balancer_id,
};

use lbaddr_fakes::sample;

use crate::{
    audit::{LAST, Project},
    google_tools::Gcloud,
    loopback::{ApiServer, capture},
    support::{run, run_with_input},
};

#[test]
#[ignore = "needs gcloud; run scripts/interop"]
fn suggested_gcloud_commands_mend_their_findings() {
    let project = Project::new();
    project.apply("prod", &["moving, ip: 10.128.0.50"]).ok();
    project.interrupted(Kind::ForwardingRule, || project.apply("prod", &["moving, ip: 10.128.0.70"]));
    // The name of this rule is taken by an address that a VM uses.
    project.cloud.add_rule("legacy", Some("10.128.0.90")).unwrap();
    project.cloud.add(sample::internal_address("legacy", Some("10.128.0.2"))).unwrap();
    project.add_described("dns", "for the resolvers");
    let gcloud = Gcloud::new(&project.served);
    assert_eq!(
        project.mend_all_by(LAST, &[], &gcloud.command()),
        ["unfinishedChange", "unprotected", "idleUser"]
    );
    let left: Vec<_> = project.cloud.all::<Address>().iter().map(|one| one.ip.unwrap().to_string()).collect();
    assert_eq!(left, ["10.128.0.2", "10.128.0.90", "10.128.0.50"]);
}

/// Makes the load balancer that the controller would make for the Service `default/NAME`.
fn serve(project: &Project, owner: &str, name: &str) {
    let owner = owner.parse().unwrap();
    let id = balancer_id(&owner, "default", name).unwrap();
    let backends = Backends::instances(["us-central1-a/vm-1".parse().unwrap()]);
    let spec = Spec::builder(id, [Port::tcp(80)], backends).build().unwrap();
    let provisioner =
        Provisioner::builder(Arc::new(project.cloud.clone()), project.cloud.region()).owner(owner);
    tokio::runtime::Runtime::new().unwrap().block_on(provisioner.build().ensure(&spec)).unwrap();
}

#[test]
#[ignore = "needs kube-apiserver; run scripts/interop"]
fn a_cluster_says_which_of_its_balancers_are_gone() {
    let (project, mut server) = (Project::new(), ApiServer::start(&[]));
    let kubectl = |arguments: &str| capture(server.kubectl().args(arguments.split(' '))).unwrap();
    let owner = kubectl("get namespace kube-system -o jsonpath={.metadata.uid}");
    let service = "{apiVersion: v1, kind: Service, metadata: {name: cart}, \
                   spec: {type: LoadBalancer, loadBalancerClass: lbaddr/internal, ports: [{port: 80}]}}";
    run_with_input(server.kubectl().args(["create", "-f", "-"]), format!("---\n{service}").as_bytes()).ok();
    for (owner, name) in [(owner.as_str(), "cart"), (&owner, "gone"), ("other-cluster", "gone")] {
        serve(&project, owner, name);
    }
    project.apply(&owner, &["from-a-file"]).ok();
    let kubeconfig = server.kubeconfig();
    let sweep = |owner: &str, kubeconfig: &std::path::Path| {
        let flags = ["sweep", "--yes", "--min-age=0s", "--owner", owner, "--kubeconfig"];
        run(project.command().args(flags).arg(kubeconfig))
    };

    let report = run(project.command().args(["audit", "-o", "json", "--kubeconfig"]).arg(&kubeconfig)).json();
    let [finding] = &report["findings"].as_array().unwrap()[..] else { panic!("{report:#}") };
    assert_eq!(["kind", "owner", "service"].map(|key| &finding[key]), ["orphaned", &owner, "default/gone"]);

    project.cloud.clear_calls();
    sweep("other-cluster", &kubeconfig).fails(1, &["the cluster's owner is", &owner]);
    // It may learn whose the cluster is, but not list its Services.
    kubectl("create serviceaccount nosy");
    kubectl("create clusterrole nosy --verb=get --resource=namespaces,leases");
    kubectl("create clusterrolebinding nosy --clusterrole=nosy --serviceaccount=default:nosy");
    sweep(&owner, &server.kubeconfig_for("nosy", kubectl("create token nosy").trim()))
        .fails(1, &["forbidden"]);
    assert_eq!(project.cloud.writes(), []);

    assert!(sweep(&owner, &kubeconfig).ok().contains("from-a-file was not made from a Service"));
    let left = || project.cloud.all::<ForwardingRule>();
    assert_eq!(left().len(), 3);
    assert!(
        !left()
            .iter()
            .any(|rule| rule.description.contains("default/gone") && rule.description.contains(&owner))
    );

    kubectl("delete service cart");
    assert_eq!(
        project.mend_all(&["--kubeconfig", kubeconfig.to_str().unwrap()], &project.command()),
        ["orphaned"]
    );
    server.kill();
    sweep(&owner, &kubeconfig).fails(1, &["hint:"]);
    assert_eq!(left().len(), 2);
}

//! The Helm chart, and all else in `deploy/`.

use std::{fs, process::Command};

use k8s_openapi::api::core::v1::Service;
use kube::{Api, api::PostParams};
use lbaddr::compute::{Firewall, Resource};
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::{
    googles::INTERNAL,
    pages::documented,
    rig::{Replica, Rig, eventually, manifest, repository},
};
use crate::support::{Ran, program, run};

const REQUIRED: &str = "--set=project=demo,region=us-central1,image.repository=example/lbaddr";

/// It knows of no cluster.
fn without_cluster(program: impl AsRef<std::ffi::OsStr>, arguments: &[&str]) -> Ran {
    let (home, mut command) = (tempfile::tempdir().unwrap(), Command::new(program));
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", home.path());
    run(command.current_dir(repository("")).args(arguments))
}

#[test]
fn the_chart_is_of_this_version() {
    let chart = fs::read_to_string(repository("deploy/chart/Chart.yaml")).unwrap();
    assert!(chart.contains(&format!("version: {0}\nappVersion: {0}\n", env!("CARGO_PKG_VERSION"))));
}

#[test]
#[ignore = "needs helm; run scripts/interop"]
fn the_plain_manifests_are_what_the_chart_renders() {
    let folder = tempfile::tempdir().unwrap();
    without_cluster("bash", &["scripts/render-deploy", folder.path().to_str().unwrap()]).ok();
    let rendered = Vec::from_iter(fs::read_dir(&folder).unwrap().map(Result::unwrap));
    assert_eq!(rendered.len(), 5);
    for file in rendered {
        let kept = repository(&format!("deploy/{}", file.file_name().display()));
        assert_eq!(
            fs::read_to_string(&kept).unwrap(),
            fs::read_to_string(file.path()).unwrap(),
            "run scripts/render-deploy"
        );
    }
}

#[test]
#[ignore = "needs helm; run scripts/interop"]
fn a_value_that_is_missing_or_wrong_is_named() {
    without_cluster(program("helm"), &["lint", "--strict", "deploy/chart", REQUIRED]).ok();
    for (value, words) in [
        ("project=", "--set project="),
        ("region=", "--set region="),
        ("image.repository=", "--set image.repository="),
        ("region=us-central1-a", "region"),
        ("projcet=demo", "projcet"),
        ("replicas=two", "replicas"),
        ("workloadIdentity.serviceAccount=lbaddr", "serviceAccount"),
        ("admissionPolicy.enabled=true", "does not serve MutatingAdmissionPolicy"),
    ] {
        without_cluster(program("helm"), &["template", "deploy/chart", REQUIRED, "--set", value])
            .fails(1, &[words]);
    }
}

#[test]
#[ignore = "needs Lua; run scripts/interop"]
fn argo_cd_judges_a_service_by_its_condition() {
    let patch = fs::read_to_string(repository("deploy/argocd-health.yaml")).unwrap();
    let check = patch.split_once("resource.customizations.health.Service: |\n").unwrap().1;
    let with_ip = r#"loadBalancer = {ingress = {{ip = "10.0.0.1"}}}"#;
    let showing = |reason| {
        format!(
            r#"{{{with_ip}, conditions = {{{{type = "Other"}}, {{type = "lbaddr/Ready", reason = "{reason}"}}}}}}"#
        )
    };
    for (kind, status, expected) in [
        ("ClusterIP", "nil".into(), "Healthy"),
        ("LoadBalancer", "nil".into(), "Progressing"),
        ("LoadBalancer", "{loadBalancer = {}}".into(), "Progressing"),
        ("LoadBalancer", format!("{{{with_ip}}}"), "Healthy"),
        ("LoadBalancer", showing("ServingWithWarnings"), "Healthy"),
        ("LoadBalancer", showing("NoBackends"), "Progressing"),
        ("LoadBalancer", showing("Moved"), "Suspended"),
        ("LoadBalancer", showing("ConsentNeeded"), "Degraded"),
    ] {
        let script = format!(
            r#"obj = {{spec = {{type = "{kind}"}}, status = {status}}}; print((function() {check} end)().status)"#
        );
        assert_eq!(without_cluster(program("lua"), &["-e", &script]).ok(), expected, "{kind} {status}");
    }
}

impl Rig {
    fn installed(&self, what: &str) -> Value {
        serde_json::from_str(&self.kubectl(&["get", what, "--namespace=lbaddr", "-o=json"])).unwrap()
    }

    /// Does what a kubelet would with the chart's Deployment: its arguments, variables, file and account.
    fn run_installed(&self) -> Replica {
        let pod = self.installed("deployment/lbaddr-controller")["spec"]["template"]["spec"].take();
        let (container, text) = (&pod["containers"][0], |value: &Value| value.as_str().unwrap().to_owned());
        let data = |name: &Value| self.installed(&format!("configmap/{}", text(name)))["data"].take();
        let token =
            self.kubectl(&["create", "token", &text(&pod["serviceAccountName"]), "--namespace=lbaddr"]);
        let mut command = self.command_as(&self.server.kubeconfig_for("chart", token.trim()), &[]);
        let variables = data(&container["envFrom"][0]["configMapRef"]["name"]);
        command.envs(variables.as_object().unwrap().iter().map(|(name, value)| (name, text(value))));

        let (volume, mount) =
            (tempfile::tempdir().unwrap(), text(&container["volumeMounts"][0]["mountPath"]));
        for (name, content) in data(&pod["volumes"][0]["configMap"]["name"]).as_object().unwrap() {
            fs::write(volume.path().join(name), text(content)).unwrap();
        }
        let flags = container["args"].as_array().unwrap()[1..]
            .iter()
            .map(text)
            .filter(|flag| !flag.starts_with("--listen"));
        command.args(flags.map(|flag| {
            flag.replace("$(POD_NAMESPACE)", "lbaddr").replace(&mount, volume.path().to_str().unwrap())
        }));
        let replica = Replica::start(command);
        replica.wait_for_log("leading");
        replica
    }
}

#[test]
#[ignore = "needs helm and kube-apiserver; run scripts/interop"]
fn the_chart_is_installed_upgraded_and_uninstalled() {
    let rig = Rig::start(&[]);
    let untouched = rig.cloud.all::<Resource>();
    rig.kubectl(&["delete", "-k", &repository("deploy")]);
    let install = |project| {
        rig.sh(&format!(
            "PROJECT={project} REGION=us-central1 IMAGE=example/lbaddr\n{}",
            documented("installing", "helm install")
        ))
    };
    install("").fails(1, &["project is not set"]);
    install("demo").ok();
    let pod = || rig.installed("deployment/lbaddr-controller")["spec"]["template"].take();
    let first = pod();
    assert!(first["spec"]["priorityClassName"].is_null());
    assert_eq!(
        rig.installed("poddisruptionbudget/lbaddr-controller")["spec"]["selector"]["matchLabels"],
        first["metadata"]["labels"]
    );
    let replica = rig.run_installed();
    rig.create("cart", json!({}));
    let ip = rig.served("cart");
    replica.stop();

    let values = NamedTempFile::new().unwrap();
    let upgraded = json!({
        "settings": {"sourceRanges": ["10.0.0.0/8"]},
        "flags": ["--node-tag=workers"],
        "tolerations": [{"key": "system", "operator": "Exists"}],
        "workloadIdentity": {"serviceAccount": "lbaddr@demo.iam.gserviceaccount.com"},
        "networkPolicy": {"enabled": true, "metricsFrom": [{"namespaceSelector": {}}], "egress": [{"ports": [{"port": 3128}]}]},
        "admissionPolicy": {"enabled": true},
    });
    fs::write(&values, upgraded.to_string()).unwrap();
    rig.sh(&format!(
        "helm upgrade lbaddr deploy/chart --namespace lbaddr --reuse-values -f {}",
        values.path().display()
    ))
    .ok();
    assert_ne!(
        pod()["metadata"]["annotations"],
        first["metadata"]["annotations"],
        "new settings must roll the pods"
    );
    assert_eq!(pod()["spec"]["tolerations"], upgraded["tolerations"]);
    let account = rig.installed("serviceaccount/lbaddr-controller")["metadata"]["annotations"].take();
    assert_eq!(account["iam.gke.io/gcp-service-account"], upgraded["workloadIdentity"]["serviceAccount"]);
    assert_eq!(
        rig.installed("networkpolicy/lbaddr-controller")["spec"]["egress"][3]["ports"][0]["port"],
        3128
    );
    rig.cloud
        .all::<lbaddr::compute::Instance>()
        .iter()
        .for_each(|vm| rig.cloud.set_tags(&vm.link, &["workers"]).unwrap());
    let replica = rig.run_installed();
    let is_upgraded = |rule: &Firewall| {
        rule.source_ranges == ["10.0.0.0/8".parse().unwrap()] && rule.target_tags.len() == 1
    };
    eventually(|| rig.parts_of::<Firewall>("cart"), |rules| rules.iter().any(is_upgraded));
    replica.wait_until_idle();
    the_policy_gives_the_class_to_internal_services_of_labelled_namespaces(&rig);

    let uninstall = format!("{} --yes", documented("installing", "lbaddr uninstall"));
    rig.sh(&uninstall).fails(1, &["still leads", "helm uninstall"]);
    replica.stop();
    rig.sh(&documented("installing", "helm uninstall")).ok();
    let kinds = "deployments,configmaps,poddisruptionbudgets,networkpolicies,roles,clusterroles,mutatingadmissionpolicies";
    assert!(!rig.kubectl(&["get", kinds, "--namespace=lbaddr", "-o=name"]).contains("lbaddr"));
    rig.cloud.clear_calls();
    assert!(rig.sh(&uninstall).ok().contains("let go of 2 Services"));
    let kept = rig.get("cart").unwrap();
    assert_eq!((kept.is_claimed, kept.ips, rig.cloud.writes()), (false, vec![ip], vec![]));

    let delete = uninstall.replace("--keep-", "--delete-");
    let unasked = rig.sh(&delete.replace(" --yes", ""));
    unasked.fails(1, &["no terminal"]);
    assert!(unasked.stdout.contains(&format!("is deleted, and releases {ip}")), "{unasked:#?}");
    assert_eq!(rig.sh(&format!("{delete} -o=json")).json()["uninstalled"], true);
    assert_eq!(rig.cloud.all::<Resource>().len(), untouched.len());
    rig.kubectl(&["delete", "lease", "lbaddr-controller", "--namespace=lbaddr"]);
}

fn the_policy_gives_the_class_to_internal_services_of_labelled_namespaces(rig: &Rig) {
    rig.kubectl(&["create", "namespace", "shop"]);
    rig.sh(&documented("installing", "kubectl label")).ok();
    let service = |annotations: Value, spec: Value| {
        let mut service = manifest("web", json!({"metadata": {"annotations": annotations}, "spec": spec}));
        service.spec.as_mut().unwrap().load_balancer_class.take_if(|class| class == "lbaddr/internal");
        service
    };
    let api = |namespace| Api::<Service>::namespaced(rig.client.clone(), namespace);
    let class_in = |namespace, service: &Service| {
        let dry_run = PostParams { dry_run: true, ..PostParams::default() };
        rig.runtime
            .block_on(api(namespace).create(&dry_run, service))
            .unwrap()
            .spec
            .unwrap()
            .load_balancer_class
    };
    let (internal, ours) =
        (service(json!({INTERNAL: "Internal"}), json!({})), Some("lbaddr/internal".to_owned()));
    // A new policy takes a moment to apply.
    eventually(|| class_in("shop", &internal), |class| *class == ours);
    assert_eq!(class_in("default", &internal), None);
    let older_key = "cloud.google.com/load-balancer-type";
    assert_eq!(class_in("shop", &service(json!({older_key: "internal"}), json!({}))), ours);
    let mut restored = internal.clone();
    restored.metadata.finalizers = Some(vec!["gke.networking.io/l4-ilb-v2".into()]);
    for other in [
        service(Value::Null, json!({})),
        service(json!({INTERNAL: "External", older_key: "Internal"}), json!({})),
        service(json!({INTERNAL: "Internal"}), json!({"type": "ClusterIP"})),
        service(json!({INTERNAL: "Internal"}), json!({"loadBalancerClass": "example.com/lb"})),
        service(json!({INTERNAL: "Internal", "lbaddr/handback": "{}"}), json!({})),
        restored,
    ] {
        assert_eq!(class_in("shop", &other), other.spec.clone().unwrap().load_balancer_class, "{other:?}");
    }

    // A chart that replaces its Service, or changes its type and back, keeps the class.
    rig.runtime.block_on(api("shop").create(&PostParams::default(), &internal)).unwrap();
    let patched = |patch: Value| {
        rig.kubectl(&[
            "patch",
            "service/web",
            "--namespace=shop",
            "--type=merge",
            "-o=jsonpath={.spec.loadBalancerClass}",
            "-p",
            &patch.to_string(),
        ])
    };
    assert_eq!(patched(json!({"spec": {"loadBalancerClass": null}})), "lbaddr/internal");
    assert_eq!(patched(json!({"spec": {"type": "ClusterIP"}})), "");
    assert_eq!(patched(json!({"spec": {"type": "LoadBalancer"}})), "lbaddr/internal");
    rig.kubectl(&["wait", "--for=condition=lbaddr/Ready", "service/web", "--namespace=shop", "--timeout=2m"]);
}

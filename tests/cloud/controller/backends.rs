//! Nodes that die, and what a new Service starts with.

use lbaddr::compute::{Address, ForwardingRule, HealthCheck};
use lbaddr_fakes::{FakeCloud, sample};
use serde_json::{Value, json};

use super::{
    cluster::{Cluster, Replica, eventually, pass},
    ip, on_ports, plain,
};

fn local() -> Value {
    json!({"spec": {"externalTrafficPolicy": "Local"}})
}

#[tokio::test(start_paused = true)]
async fn the_default_subnet_is_the_nodes_and_a_balancer_elsewhere_stays() {
    let cloud = FakeCloud::new();
    cloud.add(sample::subnet("nodes", "default", "10.9.0.0/24")).unwrap();
    let mut vm = sample::vm("us-central1-a/node", None);
    vm.network_interfaces[0].subnetwork = Some(sample::subnet_link("nodes"));
    cloud.add(vm).unwrap();
    let cluster = Cluster::in_cloud(&cloud, "prod", &[]);
    let replica = Replica::start(cluster.builder().default_subnet("default".parse().unwrap()));
    cluster.create("a/old", plain());
    let old = cluster.shows("a/old", "NoBackends").await.ips[0];
    replica.stop().await;

    let replica = cluster.start();
    cluster.create("a/new", plain());
    cluster.shows("a/new", "ResourceMissing").await;
    cluster.add_node("us-central1-a/node");
    assert!((ip("10.9.0.0")..ip("10.9.1.0")).contains(&cluster.served("a/new").await));
    cluster.patch("a/old", on_ports(&[81]));
    cluster.wait_until_it_answers(old, 81).await;

    // Its status is then all that tells its subnet.
    replica.stop().await;
    cluster.parts::<ForwardingRule>("a/old").iter().for_each(|rule| cloud.remove(&rule.link).unwrap());
    cloud.remove(&cluster.parts::<Address>("a/old")[0].link).unwrap();
    let _replica = cluster.start();
    cluster.wait_until_it_answers(old, 81).await;
}

#[tokio::test(start_paused = true)]
async fn nodes_that_stay_unreachable_give_way_to_ready_ones_and_flapping_costs_no_write() {
    let cluster = Cluster::new();
    (3..52).for_each(|number| {
        cluster.add_node(&format!("us-central1-{}/n{number}", ["a", "b", "c"][number % 3]))
    });
    let _replica = cluster.start();
    cluster.serve("a/web", plain()).await;
    let chosen = cluster.members("a/web");
    let set_ready = |status| chosen.iter().for_each(|node| cluster.set_ready(node, status));
    cluster.cloud.clear_calls();
    for status in ["Unknown", "True"].repeat(3) {
        set_ready(status);
        pass(25).await;
    }
    assert_eq!((chosen.len(), cluster.cloud.writes()), (25, vec![]));

    set_ready("Unknown");
    pass(40).await;
    let live = cluster.members("a/web");
    assert!(
        live.len() == 25 && live.is_disjoint(&chosen) && cluster.get("a/web").unwrap().is_ready,
        "{live:?}"
    );
    cluster.cloud.clear_calls();
    set_ready("True");
    pass(60).await;
    assert_eq!(cluster.cloud.writes(), []);
}

#[tokio::test(start_paused = true)]
async fn a_service_with_no_ready_backend_is_not_ready_and_keeps_its_ip_and_its_nodes() {
    let cluster = Cluster::new();
    let _replica = cluster.start();
    cluster.create("a/local", local());
    let ips = cluster.shows("a/local", "NoBackends").await.ips;
    cluster.set_pods("a/local", &[("vm-1", false)]);
    cluster.wait_for_members("a/local", &["vm-1"]).await;
    assert!(!cluster.get("a/local").unwrap().is_ready);
    cluster.set_pods("a/local", &[("vm-1", true)]);
    assert_eq!([cluster.served("a/local").await], *ips);

    let vip = cluster.serve("a/web", plain()).await;
    cluster.cloud.clear_calls();
    ["vm-1", "vm-2", "vm-3"].iter().for_each(|node| cluster.set_ready(node, "Unknown"));
    cluster.shows("a/local", "NoBackends").await;
    assert_eq!(cluster.shows("a/web", "NoBackends").await.ips, [vip]);
    cluster.set_ready("vm-2", "True");
    assert_eq!((cluster.served("a/web").await, cluster.cloud.writes()), (vip, vec![]));
}

#[tokio::test(start_paused = true)]
async fn only_a_new_service_under_policy_local_probes_as_fast_as_googles() {
    let cluster = Cluster::new();
    let _replica = cluster.start();
    let check = |name| cluster.parts::<HealthCheck>(name).remove(0);
    let schedule = |check: HealthCheck| {
        [check.check_interval_sec, check.timeout_sec, check.healthy_threshold, check.unhealthy_threshold]
    };
    cluster.set_pods("a/local", &[("vm-1", true)]);
    cluster.serve("a/local", local()).await;
    assert_eq!(schedule(check("a/local")), [3, 1, 1, 2].map(Some));

    cluster.serve("a/web", plain()).await;
    let before = schedule(check("a/web"));
    cluster.patch("a/web", local());
    let after = eventually(|| check("a/web"), |check| check.effective_port() == Some(31000)).await;
    assert_eq!(schedule(after), before);
}

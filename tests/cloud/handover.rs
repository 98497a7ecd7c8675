//! One live balancer that changes hands. After every change it serves, and its IP is reserved once reported.

use std::{
    net::IpAddr,
    sync::{Arc, Mutex, OnceLock},
};

use lbaddr::{
    audit::Selection,
    compute::{Allowed, BackendService, Endpoint, ForwardingRule, Kind, Link, Update},
    ilb::{Action, Error, Event, Id, ProvisionerBuilder, Retention, Spec},
};
use lbaddr_fakes::{FakeCloud, Fault, sample};
use serde_json::json;

use crate::{
    audit_support::{links, sweeper},
    each_fault::Scene,
    support::*,
    wish::{ORDERS, provisioner},
    wish_traffic::Flow,
};

const IP: &str = "10.128.0.50";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Holder {
    pub owner: &'static str,
    pub name: &'static str,
}

impl Holder {
    fn id(self) -> Id {
        Id::new(parse(self.name), parse(self.name))
    }
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Start {
    Ours(Holder),
    StrangersOnAnEphemeralIp,
    StrangersOnAReservedIp,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Command {
    Adopt(Holder),
    Move { from: Holder, to: Holder },
    Abandon(Holder),
}

pub(crate) struct Handover {
    pub cloud: FakeCloud,
    /// Whoever has had it, or has tried to take it.
    claimants: Vec<Holder>,
    reported: Arc<OnceLock<IpAddr>>,
    abandons: u32,
}

impl Scene for Handover {
    fn cloud(&self) -> &FakeCloud {
        &self.cloud
    }
}

impl Handover {
    pub(crate) async fn new(start: Start) -> Self {
        let mut handover =
            Self { cloud: FakeCloud::new(), claimants: Vec::new(), reported: Arc::default(), abandons: 0 };
        match start {
            Start::Ours(holder) => handover.apply(holder, "ip", json!(IP), ORDERS.instances).await.unwrap(),
            Start::StrangersOnAnEphemeralIp => add_strangers_balancer(&handover.cloud),
            Start::StrangersOnAReservedIp => {
                add_users_address(&handover.cloud, "vip", IP);
                add_strangers_balancer(&handover.cloud);
            }
        }
        handover.cloud.set_operation_delay(SECOND);
        tokio::time::sleep(10 * SECOND).await;
        handover.fork()
    }

    /// The same balancer in a cloud of its own, which is watched.
    pub(crate) fn fork(&self) -> Self {
        let (cloud, reported) = (self.cloud.fork(), Arc::new(OnceLock::clone(&self.reported)));
        let watched = reported.clone();
        cloud.after_change(move |cloud, change| {
            let trace = Flow::to(ip(IP), "80").trace(cloud);
            assert!(trace.is_served(), "after {change:?}, traffic {trace}");
            assert!(watched.get().is_none_or(|ip| is_reserved(cloud, *ip)), "{change:?} lost the IP");
        });
        Self { cloud, claimants: self.claimants.clone(), reported, abandons: self.abandons }
    }

    fn provisioner(&self, holder: Holder) -> ProvisionerBuilder {
        provisioner(&self.cloud).owner(parse(holder.owner)).replace(false).allow_interruption(false)
    }

    async fn apply(
        &mut self,
        holder: Holder,
        key: &str,
        value: serde_json::Value,
        vms: &[&str],
    ) -> Result<(), Error> {
        if !self.claimants.contains(&holder) {
            self.claimants.push(holder);
        }
        let mut file = json!({"name": holder.name, "ports": [80], "sourceRanges": "10.0.0.0/8", key: value});
        file["backends"] = json!({"instances": vms});
        if key == "adopt"
            && self.cloud.find::<lbaddr::compute::Firewall>(&sample::link(Kind::Firewall, "legacy")).is_some()
        {
            file["adoptFirewallRules"] = json!("legacy");
        }
        if key == "adopt" {
            file["reclaim"] = json!(self.abandons);
        }
        let spec = Spec::parse(file.to_string().as_bytes()).unwrap().remove(0);
        let ips = self.provisioner(holder).build().ensure(&spec).await?.ips;
        assert!(ips == [ip(IP)] && is_reserved(&self.cloud, ips[0]), "{ips:?}");
        self.reported.get_or_init(|| ips[0]);
        Ok(())
    }

    /// The giver's side of a move to another owner. It changes nothing else, and is no part of the calls.
    pub(crate) async fn agree_to(&mut self, command: Command) {
        if let Command::Move { from, to } = command
            && from.owner != to.owner
        {
            let groups = self.cloud.all::<BackendService>().remove(0).backends;
            let vms = groups.iter().flat_map(|backend| &backend.group).flat_map(|group| {
                let zone = group.scope().to_string().replace("zones/", "");
                self.cloud.endpoints(group).into_iter().map(move |vm| format!("{zone}/{}", vm.instance))
            });
            let vms = Vec::from_iter(vms);
            let vms = Vec::from_iter(vms.iter().map(String::as_str));
            self.apply(from, "movedTo", json!(to.owner), &vms).await.unwrap();
            self.cloud.clear_calls();
        }
    }

    /// One that takes the balancer gives it `vms` in the same edit.
    pub(crate) async fn run(&mut self, command: Command, vms: &[&str]) -> Result<(), Error> {
        match command {
            Command::Adopt(holder) => {
                let rule = self.cloud.all::<ForwardingRule>().remove(0).link;
                self.apply(holder, "adopt", json!(rule.name()), vms).await
            }
            Command::Move { from, to } => self.apply(to, "movedFrom", json!(from.name), vms).await,
            Command::Abandon(holder) => {
                self.abandons += 1;
                self.provisioner(holder).build().abandon(&holder.id()).await.map(drop)
            }
        }
    }

    /// Runs a command that meets no fault, and returns who has the balancer then. Nobody else can delete any of it.
    pub(crate) async fn finish(&mut self, command: Command, vms: &[&str]) -> Option<Holder> {
        self.cloud.clear_faults();
        self.run(command, vms).await.unwrap();
        self.cloud.settle();
        let cloud = self.cloud.clone();
        without_steps(&cloud, self.run(command, vms)).await.unwrap();
        let holder = match command {
            Command::Adopt(holder) | Command::Move { to: holder, .. } => Some(holder),
            Command::Abandon(_) => None,
        };
        assert_eq!(self.able_to_delete(|_| true).await, holder.as_slice());
        holder
    }

    /// Of a half-finished command, each side may delete a health check or firewall rule that it made itself.
    pub(crate) async fn assert_one_deleter_at_most(&self) {
        let is_the_balancer =
            |link: &Link| matches!(link.kind(), Kind::Address | Kind::ForwardingRule | Kind::BackendService);
        let able = self.able_to_delete(is_the_balancer).await;
        assert!(able.len() <= 1, "{able:?}");
    }

    /// Tries each claimant's delete, and a sweep of its owner, while the cloud takes no write.
    async fn able_to_delete(&self, counts: fn(&Link) -> bool) -> Vec<Holder> {
        self.cloud.clear_faults();
        self.cloud.fail_when(is_step, Fault::Refuse);
        let able = Arc::<Mutex<Vec<Holder>>>::default();
        for holder in self.claimants.iter().copied() {
            let found = able.clone();
            let watched = self.provisioner(holder).on_progress(move |event| {
                if let Event::Planned(plan) = event
                    && plan.steps.iter().any(|step| step.action == Action::Delete && counts(&step.resource))
                {
                    found.lock().unwrap().push(holder);
                }
            });
            let _refused = watched.build().delete(&holder.id(), Retention::Delete).await;
        }
        let mut able = able.lock().unwrap().clone();
        for holder in &self.claimants {
            if able.iter().all(|able| able.owner != holder.owner) {
                let sweeper = sweeper(&self.cloud, holder.owner);
                let plan = sweeper.plan(&Selection::All).await.unwrap();
                self.cloud.clear_calls();
                sweeper.run(&Selection::All, &plan).await.unwrap();
                let has_tried = steps(&self.cloud).iter().flat_map(|call| &call.link).any(counts);
                able.extend(has_tried.then_some(*holder));
            }
        }
        self.cloud.clear_faults();
        able.dedup();
        able
    }

    /// Deletes it, and asserts that no rule, service, check or firewall rule is left.
    pub(crate) async fn delete(self, holder: Holder) {
        self.cloud.clear_hooks();
        self.provisioner(holder).build().delete(&holder.id(), Retention::Delete).await.unwrap();
        let kinds = [Kind::ForwardingRule, Kind::BackendService, Kind::HealthCheck, Kind::Firewall];
        let left = Vec::from_iter(links(&self.cloud).into_iter().filter(|link| kinds.contains(link.kind())));
        assert_eq!(left, []);
    }
}

fn is_reserved(cloud: &FakeCloud, ip: IpAddr) -> bool {
    cloud.holders(ip).iter().any(|holder| *holder.kind() == Kind::Address)
}

/// Its probe has a port of its own, which one firewall rule admits together with the traffic.
fn add_strangers_balancer(cloud: &FakeCloud) {
    let group = cloud.add(sample::endpoint_group("legacy")).unwrap().link;
    cloud.edit(&group, &Update::attach(vec![Endpoint::new(parse("vm-1"))])).unwrap();
    let mut check = sample::health_check("legacy");
    check.tcp_health_check.as_mut().unwrap().port = Some(8080);
    cloud.add(check).unwrap();
    let mut service = sample::backend_service("legacy", "legacy");
    service.backends = vec![serde_json::from_value(json!({"group": group})).unwrap()];
    cloud.add(service).unwrap();
    cloud.add(sample::forwarding_rule("legacy", "legacy", Some(IP))).unwrap();
    let mut firewall = sample::firewall("legacy");
    firewall.allowed = vec![Allowed::new("tcp", vec![80.into(), 8080.into()])];
    firewall.source_ranges.push(parse("35.191.0.0/16"));
    firewall.destination_ranges = vec![ip(IP).into()];
    cloud.add(firewall).unwrap();
}

//! Builds a project from a seed: several owners, the user's resources, crashes and hand deletions.
//!
//! It reads no marker to learn who made what: it knows which job was running when the fake recorded an insert.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use lbaddr::{
    compute::{Kind, Link, Resource, ResourceId, ServiceAttachment},
    ilb::{Retention, Spec},
};
use lbaddr_fakes::{FakeCloud, Fault, Quirk, Verb, sample};
use rand::{
    RngExt, SeedableRng,
    rngs::StdRng,
    seq::{IndexedRandom, SliceRandom},
};
use serde_json::{Value, json};

use crate::{
    audit_support::*,
    support::*,
    wish::{ORDERS, Wish, provisioner},
};

const OWNERS: [&str; 4] = ["dead", "dead-2", "Dead", "default"];
const NAMES: [&str; 10] = ["a", "a-b", "b", "c", "d", "e", "f", "g", "h", "i"];

/// What a resource was made by.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Maker {
    Balancer { owner: &'static str, name: &'static str },
    Hold { owner: &'static str, name: &'static str },
    Kubernetes,
    User,
}

impl Maker {
    pub(crate) fn owner(self) -> Option<&'static str> {
        if let Self::Balancer { owner, .. } | Self::Hold { owner, .. } = self { Some(owner) } else { None }
    }
}

pub(crate) struct Project {
    pub cloud: FakeCloud,
    random: StdRng,
    makers: HashMap<ResourceId, Maker>,
    /// The balancers that no crash or hand has touched.
    pub whole: BTreeSet<Maker>,
    /// The balancers that one of their parts was taken from, where another part shows that.
    pub broken: BTreeSet<Maker>,
    /// The address that each balancer was asked to borrow.
    pub borrows: BTreeMap<Maker, Link>,
    pub young: BTreeSet<Maker>,
    pub in_file: Vec<Wish>,
}

impl Project {
    pub(crate) async fn build(seed: u64) -> Self {
        let mut project = Self {
            cloud: FakeCloud::new(),
            random: StdRng::seed_from_u64(seed),
            makers: HashMap::new(),
            whole: BTreeSet::new(),
            broken: BTreeSet::new(),
            borrows: BTreeMap::new(),
            young: BTreeSet::new(),
            in_file: Vec::new(),
        };
        project.cloud.set_operation_delay(SECOND);
        project.cloud.set_quirk(Quirk::RefuseDeleteInUse, project.random.random());
        add_vm_in(&project.cloud, "guest", &add_shared_vpc(&project.cloud));
        for (index, name) in NAMES.into_iter().enumerate() {
            let owner = if project.random.random() { "dead" } else { project.pick(&OWNERS) };
            let spare_ip = format!("10.128.1.{index}").leak();
            match project.random.random_range(0..8) {
                0 => project.add_hold(owner, name, Some(spare_ip)).await,
                1 => {
                    project.add_hold(owner, name, None).await;
                    project
                        .borrows
                        .insert(Maker::Balancer { owner, name }, sample::link(Kind::Address, name));
                    project.add_balancer(owner, Wish { name, ..ORDERS }, None).await;
                }
                2 => project.add_hold(owner, name, None).await,
                _ => {
                    let wish = project.wish(owner, name);
                    project.add_balancer(owner, wish, Some(spare_ip)).await;
                }
            }
        }
        for attachment in project.cloud.all::<ServiceAttachment>() {
            if project.random.random() {
                project.cloud.connect(&attachment.link, &sample::consumer_network("partner")).unwrap();
            }
        }
        (0..6).for_each(|index| project.meddle(index));
        backdate_all(&project.cloud, HOUR);
        for _ in 0..2 {
            let (resource, maker) = project.pick(&project.resources());
            project.cloud.backdate(resource.link(), SECOND).unwrap();
            project.young.insert(maker);
        }
        project.cloud.set_page_size(project.random.random_range(3..40));
        project
    }

    fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items.choose(&mut self.random).unwrap().clone()
    }

    pub(crate) fn resources(&self) -> Vec<(Resource, Maker)> {
        let made = |resource: Resource| self.makers.get(&resource.id()?).map(|maker| (resource, *maker));
        let mut all: Vec<_> = self.cloud.all().into_iter().filter_map(made).collect();
        all.sort_by_key(|(resource, _)| resource.link().clone());
        all
    }

    /// Whatever has been inserted since the last call is `maker`'s.
    fn credit(&mut self, maker: Maker) {
        self.cloud.settle();
        self.cloud.clear_faults();
        let inserts = self.cloud.changes().into_iter().filter(|change| change.verb() == Verb::Insert);
        let inserts = inserts.filter(|change| {
            !matches!(change.link().kind(), Kind::Instance | Kind::Network | Kind::Subnetwork)
        });
        self.makers.extend(inserts.map(|change| (change.id(), maker)));
        self.cloud.clear_changes();
    }

    /// Runs a job that, one time in three, is killed at some call. Returns whether it succeeded.
    async fn job<T, E>(
        &mut self,
        maker: Maker,
        calls: usize,
        work: impl Future<Output = Result<T, E>>,
    ) -> bool {
        if self.random.random_ratio(1, 3) {
            let fault = self.pick(&[Fault::Hang, Fault::ApplyAndHang]);
            self.cloud.fail_call(self.random.random_range(0..calls), fault);
        }
        let succeeded = matches!(unless_it_hangs(work).await, Some(Ok(_)));
        self.credit(maker);
        succeeded
    }

    async fn add_hold(&mut self, owner: &'static str, name: &'static str, moves_to: Option<&str>) {
        let (maker, hold) = (Maker::Hold { owner, name }, manager(&self.cloud, name).owner(parse(owner)));
        hold.clone().build().unwrap().hold().await.unwrap();
        self.credit(maker);
        if let Some(ip) = moves_to {
            self.cloud.fail_call(self.random.random_range(3..9), Fault::Hang);
            self.job(maker, 9, hold.ip(parse(ip)).build().unwrap().hold()).await;
        }
    }

    fn wish(&mut self, owner: &'static str, name: &'static str) -> Wish {
        let wish = Wish { name, retain: self.random.random_ratio(1, 4), ..ORDERS };
        match self.random.random_range(0..7) {
            0 => Wish { ports: &["53", "53/udp"], ..wish },
            1 => Wish { families: &["IPv4", "IPv6"], ..wish },
            2 => Wish { firewall: false, ..wish },
            3 => Wish { subnet: Some(HOST_SUBNET), instances: &["us-central1-a/guest"], ..wish },
            4 => {
                let vip = format!("vip-{name}").leak();
                self.borrows
                    .insert(Maker::Balancer { owner, name }, add_described(&self.cloud, vip, "").link);
                self.credit(Maker::User);
                Wish { address: Some(vip), ..wish }
            }
            _ => wish,
        }
    }

    /// The keys that give some of the balancers that can have them an attachment or routes.
    fn attachment_or_routes(&mut self, wish: &Wish) -> Value {
        if wish.ports.len() > 1 || wish.subnet.is_some() {
            return json!({});
        }
        let number = NAMES.iter().position(|name| *name == wish.name).unwrap();
        match self.random.random_range(0..6) {
            0 | 1 => {
                let subnet = sample::nat_subnet(&format!("nat-{number}"), &format!("10.200.{number}.0/24"));
                let subnet = self.cloud.add(subnet).unwrap().link;
                json!({"forwarding": "all", "publish": {"natSubnets": [subnet], "accept": "everyone"}})
            }
            2 => {
                let routes = [0, 1].map(|half| json!({"to": format!("172.{}.{number}.0/24", 16 + half)}));
                json!({"sharedAddress": false, "globalAccess": true, "targetTags": ["router"], "routes": routes})
            }
            _ => json!({}),
        }
    }

    async fn add_balancer(&mut self, owner: &'static str, wish: Wish, spare_ip: Option<&'static str>) {
        let maker = Maker::Balancer { owner, name: wish.name };
        let provisioner = provisioner(&self.cloud).owner(parse(owner)).build();
        let further = self.attachment_or_routes(&wish);
        let spec = with_keys(wish, &further);
        let mut is_whole = self.job(maker, 22, provisioner.ensure(&spec)).await;
        let may_move = is_whole && wish.subnet.is_none() && wish.address.is_none();
        match self.random.random_range(0..5) {
            0 | 1 if may_move => {
                is_whole = self
                    .job(maker, 24, provisioner.ensure(&with_keys(Wish { ip: spare_ip, ..wish }, &further)))
                    .await;
            }
            2 => {
                self.job(maker, 16, provisioner.delete(spec.id(), Retention::ByLabel)).await;
                is_whole = false;
            }
            _ => {}
        }
        self.whole.extend(is_whole.then_some(maker));
        self.in_file.extend((owner == "dead" && self.random.random()).then_some(wish));
    }

    /// Does one of the things that people and other tools do.
    fn meddle(&mut self, index: usize) {
        let (cloud, name) = (self.cloud.clone(), format!("user-{index}"));
        let mut resources = self.resources();
        resources.shuffle(&mut self.random);
        let first = |kind| resources.iter().find(|(resource, _)| *resource.link().kind() == kind);
        match self.random.random_range(0..8) {
            0 => {
                add_described(&cloud, &name, &format!(r#"{{"kubernetes.io/service-name":"shop/{name}"}}"#));
                return self.credit(Maker::Kubernetes);
            }
            1 => drop(cloud.add_rule(&name, None)),
            2 => {
                let copied = resources.iter().find(|(_, maker)| matches!(maker, Maker::Balancer { .. }));
                add_described(&cloud, &name, copied.map_or("", |(part, _)| part.description()));
            }
            // The cloud refuses these two on many resources, and then nothing happens.
            3 => {
                if let Some((service, _)) = first(Kind::BackendService) {
                    cloud.add(sample::forwarding_rule(&name, service.link().name().as_str(), None)).ok();
                }
            }
            4 => {
                if let Some((Resource::Address(address), _)) = first(Kind::Address) {
                    cloud.add(sample::vm(&name, Some(&address.ip.unwrap().to_string()))).ok();
                }
            }
            _ => {
                if let Some((gone, maker)) =
                    resources.iter().find(|(any, _)| cloud.remove(any.link()).is_ok())
                {
                    // A second loss can leave a smaller balancer that is whole, such as one without its TCP side.
                    self.broken.remove(maker);
                    // Only the spec knows whether each family should have a firewall rule for traffic.
                    let may_be_meant = gone.link().name().as_str().contains("-fw");
                    if self.whole.remove(maker) && *gone.link().kind() != Kind::Address && !may_be_meant {
                        self.broken.insert(*maker);
                    }
                    self.whole.retain(|balancer| self.borrows.get(balancer) != Some(gone.link()));
                }
            }
        }
        self.credit(Maker::User);
    }
}

fn with_keys(wish: Wish, keys: &Value) -> Spec {
    let (mut entry, keys) = (json!(wish.spec()), keys.as_object().unwrap());
    entry.as_object_mut().unwrap().extend(keys.clone());
    // The firewall keys are bad input beside `manageFirewall: false`.
    if !wish.firewall {
        entry.as_object_mut().unwrap().remove("targetTags");
    }
    Spec::parse(entry.to_string().as_bytes()).unwrap().remove(0)
}

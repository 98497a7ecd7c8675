//! Time, peak memory and requests of the real binary's `audit` and `sweep`, beside those of `list`.
//!
//! Run with `cargo bench --workspace --bench audit`.

mod measure;

use std::{process::Command, sync::Arc};

use lbaddr::{
    AddressManager,
    address::{Owner, hold_all},
    compute::{Address, ComputeService, Resource, ResourceName},
    ilb::{Backends, Port, Provisioner, Spec},
};
use lbaddr_fakes::{Emulator, FakeCloud, sample};

const SIZES: [usize; 2] = [1000, 10_000];
const OWNERS: usize = 10;
const RUNS: usize = 5;
const SUBNET: &str = "wide";
const SWEEP: &str = "sweep --owner team-0 --all --min-age 0s";

/// A project's addresses, in percent. The rest are the user's.
struct Mix {
    name: &'static str,
    balancers: usize,
    holds: usize,
}

const MIXES: [Mix; 2] = [
    Mix { name: "10% load balancers, 60% idle holds, 30% the user's", balancers: 10, holds: 60 },
    Mix { name: "all load balancers", balancers: 100, holds: 0 },
];

async fn project(addresses: usize, mix: &Mix) -> FakeCloud {
    let cloud = FakeCloud::new();
    cloud.set_recording(false);
    cloud.add(sample::subnet(SUBNET, "default", "10.64.0.0/16")).unwrap();
    let shared = Arc::new(cloud.clone());
    for team in 0..OWNERS {
        let owner: Owner = format!("team-{team}").parse().unwrap();
        let names = |role: &'static str, percent: usize| {
            let count = addresses * percent / 100 / OWNERS;
            (0..count).map(move |index| format!("{role}-{team}-{index}").parse::<ResourceName>().unwrap())
        };
        let spec = |name| {
            let backends = Backends::instances(["us-central1-a/vm-1".parse().unwrap()]);
            Spec::builder(name, [Port::tcp(80)], backends).subnet(SUBNET.parse().unwrap()).build().unwrap()
        };
        let specs: Vec<Spec> = names("balancer", mix.balancers).map(spec).collect();
        let service: Arc<dyn ComputeService> = shared.clone();
        let provisioner = Provisioner::builder(service, cloud.region()).owner(owner.clone()).build();
        assert!(provisioner.ensure_all(&specs).await.iter().all(Result::is_ok));

        let manager = |name| {
            let manager = AddressManager::builder(shared.clone(), cloud.region(), name).owner(owner.clone());
            manager.subnet(SUBNET.parse().unwrap()).build().unwrap()
        };
        let managers: Vec<AddressManager> = names("hold", mix.holds).map(manager).collect();
        assert!(hold_all(&managers, 32).await.iter().all(Result::is_ok));

        for name in names("user", 100 - mix.balancers - mix.holds) {
            let mut address = sample::internal_address(name.as_str(), None);
            address.subnetwork = Some(sample::subnet_link(SUBNET));
            cloud.add(address).unwrap();
        }
    }
    assert_eq!(cloud.all::<Address>().len(), addresses);
    cloud.set_recording(true);
    cloud
}

fn measure(cloud: &FakeCloud, emulator: &Emulator, label: &str, arguments: &str, runs: usize) {
    cloud.clear_calls();
    let mut command = Command::new(measure::LBADDR);
    command.env_clear().envs(emulator.env()).env("LBADDR_OWNER", "default").args(arguments.split(' '));
    let mut costs: Vec<_> = (0..runs).map(|_| measure::cost(&mut command)).collect();
    costs.sort_by(|one, other| one.seconds.total_cmp(&other.seconds));
    let (median, peak) =
        (costs[runs / 2].seconds, costs.iter().map(|cost| cost.megabytes).fold(0.0, f64::max));
    let (requests, deletes) = (cloud.calls().len() / runs, cloud.writes().len());
    println!("  {label:<24}{median:>7.3} s {peak:>6.1} MB {requests:>6} requests {deletes:>5} deletes");
}

fn main() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    println!("Median time and highest peak memory of {RUNS} runs; `sweep --yes` runs once.");
    for mix in &MIXES {
        for addresses in SIZES {
            let cloud = runtime.block_on(project(addresses, mix));
            let emulator = runtime.block_on(cloud.serve_on_free_port()).unwrap();
            println!("{addresses} addresses, {} resources ({})", cloud.all::<Resource>().len(), mix.name);
            measure(&cloud, &emulator, "list (baseline)", "list", RUNS);
            measure(&cloud, &emulator, "audit", "audit", RUNS);
            measure(&cloud, &emulator, "audit -o json", "audit -o json", RUNS);
            measure(&cloud, &emulator, "sweep --dry-run", &format!("{SWEEP} --dry-run"), RUNS);
            measure(&cloud, &emulator, "sweep --yes, 1 of 10", &format!("{SWEEP} --yes"), 1);
        }
    }
}

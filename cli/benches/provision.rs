//! Holds and load balancers over HTTP, against the fake cloud on loopback.

mod measure;

use std::{
    process::Command,
    sync::Arc,
    time::{Duration, Instant},
};

use lbaddr::{AddressManager, address::hold_all, compute::AddressService};
use lbaddr_fakes::{Emulator, FakeCloud, sample};
use measure::{Cost, LBADDR, cost};
use tokio::runtime::Runtime;

/// The longest chain of writes in each stage, and in the Go controllers' best case.
const STAGES: [(&str, &str, &str, u32, u32); 4] = [
    ("create", "apply", "80", 3, 5),
    ("no change", "apply", "80", 0, 2),
    ("port edit", "apply", "80, 443", 1, 5),
    ("delete", "delete", "80, 443", 3, 5),
];

fn main() {
    let runtime = Runtime::new().unwrap();
    holds(&runtime);
    wall_time(&runtime);
    growth(&runtime);
}

fn serve(runtime: &Runtime, delay: Duration) -> Emulator {
    let cloud = FakeCloud::new();
    cloud.set_recording(false);
    cloud.set_operation_delay(delay);
    runtime.block_on(cloud.serve_on_free_port()).unwrap()
}

fn holds(runtime: &Runtime) {
    let rate = |count: u32, concurrency| {
        let emulator = serve(runtime, Duration::from_millis(200));
        let client: Arc<dyn AddressService> = Arc::new(emulator.client().unwrap());
        let manager = |index| {
            let name = format!("hold-{index}").parse().unwrap();
            AddressManager::builder(client.clone(), sample::region(), name).build().unwrap()
        };
        let managers: Vec<_> = (0..count).map(manager).collect();
        let started = Instant::now();
        assert!(runtime.block_on(hold_all(&managers, concurrency)).iter().all(Result::is_ok));
        f64::from(count) / started.elapsed().as_secs_f64()
    };
    let (alone, together) = (rate(100, 1), rate(1000, 64));
    println!("Fresh holds, 200 ms operations, no rate limit");
    println!("  100, one at a time   {alone:6.1} a second");
    println!("  1,000, 64 at a time  {together:6.1} a second: {:.1} times as fast", together / alone);
}

fn stages(runtime: &Runtime, balancers: usize, delay: Duration, concurrency: usize) -> [Cost; 4] {
    let emulator = serve(runtime, delay);
    let file = tempfile::NamedTempFile::new().unwrap();
    STAGES.map(|(_, verb, ports, _, _)| {
        let backends = "{instances: [us-central1-a/vm-1, us-central1-b/vm-2]}";
        let entry = |index| format!("---\n{{name: lb-{index}, ports: [{ports}], backends: {backends}}}\n");
        std::fs::write(&file, (0..balancers).map(entry).collect::<String>()).unwrap();
        let mut command = Command::new(LBADDR);
        command.env_clear().envs(emulator.env()).env("LBADDR_OWNER", "default").args([
            "ilb",
            verb,
            "--concurrency",
            &concurrency.to_string(),
            "-f",
        ]);
        cost(command.arg(file.path()))
    })
}

fn wall_time(runtime: &Runtime) {
    for balancers in [1, 100] {
        println!("{balancers} at once, 1 s operations");
        for ((stage, _, _, chain, theirs), cost) in
            STAGES.iter().zip(stages(runtime, balancers, Duration::from_secs(1), balancers))
        {
            let ratio = (*chain > 0).then(|| format!(", {:.2} times that", cost.seconds / f64::from(*chain)));
            let ratio = ratio.unwrap_or_default();
            println!(
                "  {stage:10} {:5.2} s; chain {chain} s{ratio}; the Go controllers' chain is {theirs} s or more",
                cost.seconds
            );
        }
    }
}

fn growth(runtime: &Runtime) {
    println!("100 and 1,000 balancers, instant operations, 32 at once");
    let [few, many] = [100, 1000].map(|balancers| stages(runtime, balancers, Duration::ZERO, 32));
    for ((stage, ..), (few, many)) in STAGES.iter().zip(few.iter().zip(many)) {
        let time =
            format!("{:.2} s, {:.2} s ({:.1} times)", few.seconds, many.seconds, many.seconds / few.seconds);
        let memory = format!(
            "{:.0} MB, {:.0} MB ({:.1} times)",
            few.megabytes,
            many.megabytes,
            many.megabytes / few.megabytes
        );
        println!("  {stage:10} {time}; {memory}");
    }
}

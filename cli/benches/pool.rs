//! How many inserts 200 holds take in a pool of 250. One each is the least possible.

use std::{
    process::{Command, Stdio},
    sync::Arc,
    thread,
    time::Duration,
};

use lbaddr::{AddressManager, address::hold_all, compute::AddressService};
use lbaddr_fakes::{Emulator, FakeCloud, Quirk, Verb, sample};
use tokio::runtime::Runtime;

const POOL: &str = "10.128.4.1-10.128.4.250";
const HOLDS: usize = 200;

fn main() {
    let runtime = Runtime::new().unwrap();
    println!(
        "{HOLDS} holds in a pool of 250; operations take 500 ms, and no listing shows one that is running"
    );
    for (what, batches) in [("one batch", 1), ("8 clients, a batch each", 8)] {
        measure(&runtime, what, |emulator| runtime.block_on(in_batches(emulator, batches)));
    }
    measure(&runtime, "8 processes at a time", in_processes);
}

fn measure(runtime: &Runtime, what: &str, hold: impl FnOnce(&Emulator)) {
    let cloud = FakeCloud::new();
    cloud.set_operation_delay(Duration::from_millis(500));
    cloud.set_quirk(Quirk::HideUnfinished, true);
    hold(&runtime.block_on(cloud.serve_on_free_port()).unwrap());
    let each = |verb| cloud.calls().iter().filter(|call| call.verb == verb).count() as f64 / HOLDS as f64;
    println!("  {what:24} {:.2} inserts and {:.2} listings for each", each(Verb::Insert), each(Verb::List));
}

async fn in_batches(emulator: &Emulator, batches: usize) {
    let batch = async |first: usize| {
        let client: Arc<dyn AddressService> = Arc::new(emulator.client().unwrap());
        let manager = |index| {
            let manager = AddressManager::builder(
                client.clone(),
                sample::region(),
                format!("h{index}").parse().unwrap(),
            );
            manager.ip_from(POOL.parse().unwrap()).build().unwrap()
        };
        let managers: Vec<_> = (first..HOLDS).step_by(batches).map(manager).collect();
        hold_all(&managers, HOLDS).await.into_iter().for_each(|held| drop(held.unwrap()));
    };
    futures::future::join_all((0..batches).map(batch)).await;
}

fn in_processes(emulator: &Emulator) {
    let hold = |index| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_lbaddr"));
        command.env_clear().envs(emulator.env()).env("LBADDR_OWNER", "default").args([
            "hold",
            &format!("h{index}"),
            "--from",
            POOL,
        ]);
        assert!(command.stdout(Stdio::null()).status().unwrap().success());
    };
    thread::scope(|scope| {
        for first in 0..8 {
            scope.spawn(move || (first..HOLDS).step_by(8).for_each(hold));
        }
    });
}

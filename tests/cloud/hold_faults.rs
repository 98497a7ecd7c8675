//! The promises under races, dropped futures, and each fault at each call.

use futures::future::join_all;
use lbaddr::{
    AddressManager,
    address::{AddressManagerBuilder, Error},
    compute::{Address, AddressType},
};
use lbaddr_fakes::{FakeCloud, Quirk};

use crate::{
    each_fault::{Scene, each_fault_at_each_call},
    promises::Promises,
    support::*,
};

const OLD: &str = "10.128.0.20";

#[derive(Clone, Copy)]
struct Story {
    name: &'static str,
    holds_old_ip: bool,
    ask: fn(AddressManagerBuilder) -> AddressManagerBuilder,
    fits: fn(&Address) -> bool,
}

const STORIES: [Story; 9] = [
    Story { name: "fresh", holds_old_ip: false, ask: |hold| hold, fits: |_| true },
    Story {
        name: "fresh, given",
        holds_old_ip: false,
        ask: |hold| hold.ip(ip(OLD)).shared(true),
        fits: |_| true,
    },
    Story { name: "held", holds_old_ip: true, ask: |hold| hold, fits: |_| false },
    Story {
        name: "another IP",
        holds_old_ip: true,
        ask: |hold| hold.ip(ip("10.128.0.21")),
        fits: |address| address.ip == Some(ip("10.128.0.21")),
    },
    Story {
        name: "the user's IP",
        holds_old_ip: true,
        ask: |hold| hold.ip(ip("10.128.0.60")),
        fits: |address| address.ip == Some(ip("10.128.0.60")),
    },
    Story {
        name: "another subnet",
        holds_old_ip: true,
        ask: |hold| hold.subnet(parse("prod")),
        fits: |address| address.subnetwork.as_ref().is_some_and(|subnet| subnet.name().as_str() == "prod"),
    },
    Story {
        name: "from a pool",
        holds_old_ip: false,
        ask: |hold| hold.ip_from(parse("10.128.0.0-10.128.0.5")),
        fits: |_| true,
    },
    Story {
        name: "another subnet's pool",
        holds_old_ip: true,
        ask: |hold| hold.subnet(parse("prod")).ip_from(parse("10.10.0.9")),
        fits: |address| address.ip == Some(ip("10.10.0.9")),
    },
    Story {
        name: "another type",
        holds_old_ip: true,
        ask: |hold| hold.address_type(AddressType::External),
        fits: |address| address.effective_type() == AddressType::External,
    },
];

async fn begin(story: Story) -> (FakeCloud, Promises, AddressManager) {
    let cloud = FakeCloud::new();
    add_prod_subnet(&cloud);
    add_users_address(&cloud, "vip", "10.128.0.60");
    cloud.set_operation_delay(SECOND);
    let promises = Promises::watch(&cloud);
    if story.holds_old_ip {
        promises.reported("a", asking(&cloud, "a", OLD).hold().await.unwrap().ip);
        promises.is_bare_hold("a");
        promises.asks_for("a", story.fits);
    }
    cloud.clear_calls();
    let manager = (story.ask)(manager(&cloud, "a")).build().unwrap();
    (cloud, promises, manager)
}

/// After an interruption, a rerun must finish the job, and a release must leave nothing.
async fn recover(
    cloud: &FakeCloud,
    promises: &Promises,
    manager: &AddressManager,
    rerun: bool,
    context: &str,
) {
    cloud.clear_faults();
    if rerun {
        let held = manager.hold().await.unwrap_or_else(|error| panic!("{context}: {error}"));
        promises.reported("a", held.ip);
        assert_eq!(promises.repeat(manager.hold()).await.unwrap(), held, "{context}");
        assert!(promises.alive().iter().all(|link| link.name().as_str() == "a"), "{context}");
    }
    promises.releases("a");
    plain(cloud, "a").release().await.unwrap_or_else(|error| panic!("{context}: {error}"));
    promises.all_released();
    promises.assert_kept(context);
}

type Begun = (FakeCloud, Promises, AddressManager);

impl Scene for Begun {
    fn cloud(&self) -> &FakeCloud {
        &self.0
    }
}

async fn hold((_, _, manager): &mut Begun) -> Result<lbaddr::address::Held, Error> {
    manager.hold().await
}

#[tokio::test(start_paused = true)]
async fn each_fault_at_each_call_of_a_hold_or_a_replace() {
    for (story, rerun) in STORIES.into_iter().flat_map(|story| [(story, true), (story, false)]) {
        each_fault_at_each_call(
            async || begin(story).await,
            hold,
            async |(cloud, promises, manager), held| {
                if let Some(Ok(held)) = held {
                    promises.reported("a", held.ip);
                }
                recover(&cloud, &promises, &manager, rerun, story.name).await;
            },
        )
        .await;
    }
}

#[tokio::test(start_paused = true)]
async fn each_fault_at_each_call_of_a_hold_that_must_be_undone() {
    let story = Story {
        name: "a VM's IP",
        holds_old_ip: true,
        ask: |hold| hold.ip(ip("10.128.0.2")),
        fits: |_| false,
    };
    each_fault_at_each_call(
        async || begin(story).await,
        hold,
        async |(cloud, promises, manager), held| {
            assert!(!matches!(held, Some(Ok(_))));
            refused(manager.hold().await, &["vm-1"]);
            assert_eq!(addresses(&cloud), [format!("a={OLD}").as_str(), "vip=10.128.0.60"]);
            promises.assert_kept(story.name);
        },
    )
    .await;
}

#[tokio::test(start_paused = true)]
async fn each_fault_at_each_call_of_a_release() {
    let in_use = async || {
        let (cloud, promises, manager) = begin(STORIES[2]).await;
        cloud.add_rule("a", Some(OLD)).unwrap();
        promises.releases("a");
        (cloud, promises, manager)
    };
    let release = async |(_, _, manager): &mut Begun| manager.release().await;
    each_fault_at_each_call(in_use, release, async |(cloud, promises, manager), released| {
        if let Some(Ok(_)) = released {
            assert_eq!(address(&cloud, "a"), None, "success was reported");
        }
        recover(&cloud, &promises, &manager, false, "a release").await;
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_future_dropped_at_any_moment_is_finished_by_an_immediate_rerun() {
    for story in STORIES {
        for half_seconds in 0..9 {
            let (cloud, promises, manager) = begin(story).await;
            let _dropped = tokio::time::timeout(half_seconds * SECOND / 2, manager.hold()).await;
            recover(&cloud, &promises, &manager, true, &format!("{} after {half_seconds}", story.name)).await;
        }
    }
}

/// Runs holds that start `stagger` apart, on a cloud whose operations take ten seconds.
async fn race(
    hidden: bool,
    stagger: u32,
    holds: &[(&str, Option<&str>)],
) -> (FakeCloud, Vec<Result<String, Error>>) {
    let cloud = FakeCloud::new();
    cloud.set_quirk(Quirk::HideUnfinished, hidden);
    cloud.set_operation_delay(10 * SECOND);
    let promises = Promises::watch(&cloud);
    let racers = holds.iter().zip(0..).map(async |((name, wanted), place)| {
        tokio::time::sleep(place * stagger * SECOND).await;
        let held = wanted.map_or(plain(&cloud, name), |wanted| asking(&cloud, name, wanted)).hold().await?;
        promises.reported(name, held.ip);
        Ok(format!("{name}={}", held.ip))
    });
    let results = join_all(racers).await;
    promises.assert_kept(format!("{holds:?} {hidden} {stagger}"));
    (cloud, results)
}

#[tokio::test(start_paused = true)]
async fn racing_holds_end_with_one_address_and_one_holder() {
    for hidden in [false, true] {
        for stagger in [0, 1, 4, 11] {
            for wanted in [None, Some(OLD)] {
                let (cloud, results) = race(hidden, stagger, &[("a", wanted); 4]).await;
                assert_eq!(results, vec![Ok(addresses(&cloud).concat()); 4]);
            }
            let (cloud, results) =
                race(hidden, stagger, &["a", "b", "c"].map(|name| (name, Some(OLD)))).await;
            let winners: Vec<String> = results.into_iter().flatten().collect();
            assert_eq!((winners.len(), &winners), (1, &addresses(&cloud)));
        }
    }
}

//! Shows that a call to the fake costs the same however much the cloud holds.
//!
//! `cargo bench --workspace --bench scale`

use std::{hint::black_box, time::Instant};

use lbaddr::compute::{AddressService, Backend, ComputeService, Filter, Resource, Result};
use lbaddr_fakes::{FakeCloud, sample};

const RUNS: usize = 5;

/// Looks each address up by name or IP, reserves it and reads it back, as a hold does.
async fn addresses(count: u32) -> Result<()> {
    let cloud = FakeCloud::new();
    let subnet = cloud.add(sample::subnet("large", "default", "10.0.0.0/16"))?.link;
    for index in 0..count {
        let ip = std::net::Ipv4Addr::from(0x0a00_0002 + index).to_string();
        let mut address = sample::internal_address(&format!("address-{index}"), Some(&ip));
        address.subnetwork = Some(subnet.clone());
        let filter = Filter::all().names([address.link.name().clone()]).ips(address.ip);
        cloud.list_addresses(&cloud.region(), &filter).await?;
        cloud.insert_address(&address).await?;
        cloud.get_address(&address.link).await?;
    }
    Ok(())
}

/// Creates seven resources for each balancer, and then deletes them all.
async fn balancers(count: u32) -> Result<()> {
    let cloud = FakeCloud::new();
    let mut created = Vec::new();
    for index in 0..count {
        let name = format!("balancer-{index}");
        let ip = std::net::Ipv4Addr::from(0x0a80_0010 + index).to_string();
        let group = sample::endpoint_group(&name);
        let mut service = sample::backend_service(&name, &name);
        service.backends = vec![Backend::new(group.link.clone())];
        let parts: [Resource; 7] = [
            sample::internal_address(&name, Some(&ip)).into(),
            sample::health_check(&name).into(),
            group.into(),
            service.into(),
            sample::forwarding_rule(&name, &name, Some(&ip)).into(),
            sample::firewall(&name).into(),
            sample::firewall(&format!("{name}-probes")).into(),
        ];
        for part in parts {
            cloud.insert(&part).await?;
            created.push(part.link().clone());
        }
    }
    for link in created.iter().rev() {
        cloud.delete(link).await?;
    }
    Ok(())
}

async fn clouds(count: u32) -> Result<()> {
    (0..count).for_each(|_| drop(black_box(FakeCloud::new())));
    Ok(())
}

async fn report(what: &str, count: u32, work: impl AsyncFn(u32) -> Result<()>) -> Result<()> {
    let mut times = Vec::new();
    for _ in 0..RUNS {
        let start = Instant::now();
        work(count).await?;
        times.push(start.elapsed());
    }
    times.sort();
    let median = times[RUNS / 2];
    println!("{count:>7} {what:<10} {median:>10.1?} in all, {:>8.1?} each", median / count);
    Ok(())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    report("new clouds", 100_000, clouds).await?;
    for count in [1_000, 10_000] {
        report("addresses", count, addresses).await?;
    }
    for count in [100, 1_000] {
        report("balancers", count, balancers).await?;
    }
    Ok(())
}

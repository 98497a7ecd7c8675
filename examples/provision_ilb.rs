//! Creates a load balancer, adds a port while the cloud fails once, and deletes it. The old ports never stop.
//!
//! With no arguments this runs on the embedded fake cloud. `PROJECT REGION FILE` runs it on Google Cloud, with
//! Application Default Credentials: it applies the file, and deletes its load balancers once you confirm.

use std::{
    error::Error,
    io,
    net::IpAddr,
    process::ExitCode,
    sync::{Arc, mpsc},
    time::Duration,
};

use lbaddr::{
    compute::{Client, ComputeService, Kind, Region},
    ilb::{Event, Provisioner, Retention, Spec},
};
use lbaddr_fakes::{Connection, FakeCloud, Fault, Verb};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const ORDERS: &str = include_str!("orders.yaml");

#[tokio::main]
async fn main() -> ExitCode {
    let outcome = match std::env::args().skip(1).collect::<Vec<_>>().as_slice() {
        [] => on_the_fake_cloud().await,
        [project, region, file] => on_google_cloud(project, region, file).await,
        _ => Err("usage: provision_ilb [PROJECT REGION FILE]".into()),
    };
    outcome.inspect_err(|error| eprintln!("error: {error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn provisioner(cloud: Arc<dyn ComputeService>, region: Region) -> Result<Provisioner> {
    let show = |event: Event<'_>| {
        if let Event::Finished { step, error, .. } = event {
            println!("  {step}{}", if error.is_some() { "  FAILED" } else { "" });
        }
    };
    Ok(Provisioner::builder(cloud, region).owner("example".parse()?).replace(false).on_progress(show).build())
}

async fn on_the_fake_cloud() -> Result {
    let cloud = FakeCloud::new();
    cloud.set_operation_delay(Duration::from_millis(200));
    let provisioner = provisioner(Arc::new(cloud.clone()), cloud.region())?;

    println!("Creating a load balancer on the fake cloud");
    let spec = Spec::parse(ORDERS.as_bytes())?.remove(0);
    let ip = provisioner.ensure(&spec).await?.ips[0];
    println!("Serving on {ip}\n");

    // After each change that the cloud makes, it traces a connection to the old port.
    let client: IpAddr = "10.128.0.200".parse()?;
    let trace = move |cloud: &FakeCloud, port| cloud.trace(&Connection::tcp(client, ip, port));
    let (sender, traces) = mpsc::channel();
    cloud.after_change(move |cloud, change| drop(sender.send((change.link().describe(), trace(cloud, 80)))));

    println!("Adding port 8443, while the cloud fails once");
    let edited = Spec::parse(ORDERS.replace("443", "443, 8443").as_bytes())?.remove(0);
    cloud.fail_once(|call| call.is(Verb::Insert, Kind::ForwardingRule), Fault::Refuse);
    let error = provisioner.ensure(&edited).await.err().ok_or("the edit should have failed")?;
    println!("Failed: {error}\n\nApplying again");
    if provisioner.ensure(&edited).await?.ips != [ip] {
        return Err("the IP changed".into());
    }
    cloud.clear_hooks();

    println!("\nThe fake cloud's trace of port 80, after each change");
    for (changed, trace) in traces.try_iter() {
        println!("  {changed}: {trace}");
        trace.is_served().then_some(()).ok_or("port 80 was cut")?;
    }
    trace(&cloud, 8443).is_served().then_some(()).ok_or("port 8443 is not served")?;
    println!("Port 80 was served throughout, and port 8443 is served on {ip} too: the IP stayed\n");

    println!("Deleting");
    provisioner.delete(spec.id(), Retention::ByLabel).await?;
    let left = provisioner.get(spec.id()).await?.map_or(0, |balancer| balancer.parts.len());
    println!("{left} parts are left");
    Ok(())
}

async fn on_google_cloud(project: &str, region: &str, file: &str) -> Result {
    let text = std::fs::read(file).map_err(|error| format!("{file}: {error}"))?;
    let specs = Spec::parse(&text).map_err(|error| format!("{file}: {error}"))?;
    let mut client = Client::builder();
    // Set by `lbaddr emulator`, so this path can be rehearsed too.
    if let Ok(endpoint) = std::env::var("CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE") {
        client = client.endpoint(endpoint.parse()?);
    }
    let provisioner = provisioner(Arc::new(client.build()?), Region::new(project.parse()?, region.parse()?))?;
    for spec in &specs {
        let applied = provisioner.ensure(spec).await?;
        println!("{} is serving on {:?}", applied.name, applied.ips);
    }

    println!("Type `delete` to delete it all, or anything else to keep it:");
    if io::stdin().lines().next().transpose()?.is_some_and(|answer| answer.trim() == "delete") {
        for spec in &specs {
            provisioner.delete(spec.id(), Retention::ByLabel).await?;
        }
    }
    Ok(())
}

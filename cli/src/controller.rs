//! `lbaddr controller`: serves a cluster's Services until it is stopped.

use std::{net::SocketAddr, path::PathBuf, process::ExitCode, time::Duration};

use clap::Args;
use lbaddr::{
    compute::{ResourceName, SubnetRef},
    controller::{Controller, ControllerBuilder},
    ilb::ClusterId,
};

use crate::{child::Signals, failure::Outcome, input::read_settings, kubeconfig, options::Options};

#[derive(Args)]
pub(crate) struct ControllerArgs {
    /// The cluster [default: $KUBECONFIG, ~/.kube/config, the pod's service account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// The cluster's defaults: keys of a load balancer file, for what a Service does not set
    #[arg(long, value_name = "FILE")]
    settings: Option<PathBuf>,

    /// The subnet of a new load balancer whose Service names none [default: the Nodes']
    #[arg(long)]
    subnet: Option<SubnetRef>,

    /// A subnet that Services may name; may be repeated [default: any]
    #[arg(long, value_name = "SUBNET", value_delimiter = ',')]
    allow_subnet: Vec<SubnetRef>,

    /// A namespace whose Services may have the key `publish`, or * for all; may be repeated [default: none]
    #[arg(long, value_name = "NS", value_delimiter = ',')]
    allow_publish: Vec<String>,

    /// Take over the load balancers of the cluster whose kube-system has this UID; may be repeated
    #[arg(long, value_name = "UID")]
    inherit_from: Vec<ClusterId>,

    /// Also serve Services with GKE's internal annotation and no class; the stock controller must be off
    #[arg(long)]
    serve_annotated: bool,

    /// A network tag of the Nodes, for firewall rules; may be repeated [default: every VM]
    #[arg(long, value_name = "TAG", value_delimiter = ',')]
    node_tag: Vec<ResourceName>,

    /// Leave firewall rules to the network's administrator, and delete those made earlier
    #[arg(long, conflicts_with = "node_tag")]
    no_firewall: bool,

    /// How many Services are synced at once at each priority
    #[arg(long, default_value_t = 64, value_name = "N")]
    workers: usize,

    /// The pause between checks of the cloud for drift
    #[arg(long, default_value = "10m", value_name = "DURATION", value_parser = humantime::parse_duration)]
    resync_period: Duration,

    /// How long an IP that a Service gives up stays reserved for it; 0 releases it at once
    #[arg(long, default_value = "5m", value_name = "DURATION", value_parser = humantime::parse_duration)]
    release_after: Duration,

    /// How long replicas wait for a silent leader
    #[arg(long, default_value = "15s", value_name = "DURATION", value_parser = humantime::parse_duration)]
    lease_duration: Duration,

    /// The namespace of the Lease through which replicas elect a leader
    #[arg(long, default_value = "kube-system", value_name = "NAME")]
    lease_namespace: String,

    /// Where to serve /healthz, /readyz and /metrics
    #[arg(long, default_value = "127.0.0.1:8080", value_name = "ADDR")]
    listen: SocketAddr,
}

pub(crate) async fn run(args: ControllerArgs, options: &Options) -> Outcome {
    let mut signals = Signals::catch()?;
    let (region, owner) = (options.cloud.region()?, options.cloud.named_owner()?);
    let cluster = kubeconfig::client(args.kubeconfig.as_deref()).await?;
    let mut controller = Controller::builder(cluster, options.cloud.client()?, region)
        .serve_annotated(args.serve_annotated)
        .manage_firewall(!args.no_firewall)
        .workers(args.workers)
        .sync_timeout(options.timeout)
        .resync_period(args.resync_period)
        .release_after(args.release_after)
        .lease_duration(args.lease_duration)
        .lease_namespace(args.lease_namespace)
        .listen(args.listen);
    if let Some(path) = &args.settings {
        controller = controller.default_settings(read_settings(path).await?);
    }
    if let Some(owner) = owner {
        controller = controller.owner(owner);
    }
    if let Some(subnet) = args.subnet {
        controller = controller.default_subnet(subnet);
    }
    controller = args.node_tag.into_iter().fold(controller, ControllerBuilder::node_tag);
    controller = args.inherit_from.into_iter().fold(controller, ControllerBuilder::inherit_from);
    controller = args.allow_subnet.into_iter().fold(controller, ControllerBuilder::allow_subnet);
    controller = args.allow_publish.into_iter().fold(controller, ControllerBuilder::allow_publish);
    controller.build()?.run(async { _ = signals.next().await }).await?;
    Ok(ExitCode::SUCCESS)
}

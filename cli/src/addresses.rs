//! `list`.

use std::{collections::BTreeSet, net::IpAddr, process::ExitCode};

use futures::future::try_join_all;
use lbaddr::{
    address::{Marker, MarkerKind, Owner},
    compute::{Address, AddressService, Filter, Link, ProjectId, Region, ResourceName},
};
use serde::Serialize;

use crate::{
    failure::{Failure, Outcome},
    fleet::Naming,
    options::Options,
    output,
    places::PlaceArgs,
};

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
enum Whose {
    Managed,
    Other,
    Kubernetes,
    User,
}

#[derive(Serialize)]
struct Row {
    name: ResourceName,
    project: ProjectId,
    region: ResourceName,
    ip: Option<IpAddr>,
    r#type: String,
    subnet: Option<Link>,
    shared: bool,
    ownership: Whose,
    owner: Option<String>,
    service: Option<String>,
    kind: Option<MarkerKind>,
    users: Vec<String>,
}

impl Row {
    fn new(region: &Region, address: &Address, ours: &BTreeSet<Owner>) -> Self {
        let marker = Marker::parse(&address.description);
        let owner = marker.as_ref().and_then(Marker::owner);
        let ownership = match &marker {
            Some(_) if owner.is_none() => Whose::Kubernetes,
            Some(_) if ours.iter().any(|ours| owner == Some(ours.as_str())) => Whose::Managed,
            Some(_) => Whose::Other,
            None => Whose::User,
        };
        Self {
            name: address.link.name().clone(),
            project: region.project().clone(),
            region: region.name().clone(),
            ip: address.ip,
            r#type: address.effective_type().as_str().to_lowercase(),
            subnet: address.subnetwork.clone(),
            shared: address.is_shared(),
            ownership,
            owner: owner.map(Into::into),
            service: marker.as_ref().and_then(Marker::service).map(Into::into),
            kind: marker.as_ref().and_then(Marker::kind).cloned(),
            users: address.users.iter().map(ToString::to_string).collect(),
        }
    }

    fn cells(&self, naming: &Naming) -> [String; 8] {
        let ownership = match (self.ownership, &self.kind) {
            (Whose::Managed, Some(kind)) => format!("managed ({kind})"),
            (Whose::Managed, None) => "managed".into(),
            (Whose::Other, _) => "other".into(),
            (Whose::Kubernetes, _) => "kubernetes".into(),
            (Whose::User, _) => "user".into(),
        };
        [
            Some(naming.label(&Region::new(self.project.clone(), self.region.clone()), &self.name)),
            self.ip.map(|ip| ip.to_string()),
            Some(self.r#type.clone()),
            self.subnet.as_ref().map(|subnet| subnet.name().to_string()),
            Some(ownership),
            self.owner.clone(),
            self.service.clone(),
            Some(self.users.join(", ")).filter(|users| !users.is_empty()),
        ]
        .map(|cell| cell.unwrap_or("-".into()))
    }
}

pub(crate) async fn list(places: &PlaceArgs, options: &Options) -> Outcome {
    let places = &places.read(&options.cloud).await?;
    let (regions, client) = (places.regions(&options.cloud)?, &options.cloud.client()?);
    let listings = regions.iter().map(|region| async move {
        match client.list_addresses(region, &Filter::all()).await {
            Ok(found) => {
                Ok(Vec::from_iter(found.iter().map(|address| Row::new(region, address, &places.owners))))
            }
            Err(error) => Err(Failure::from(error).about(format!("cannot list the addresses of {region}"))),
        }
    });
    let rows: Vec<Row> = try_join_all(listings).await?.into_iter().flatten().collect();
    let naming = Naming::new(&regions, false);
    let header = ["NAME", "IP", "TYPE", "SUBNET", "OWNERSHIP", "OWNER", "SERVICE", "USED BY"];
    output::result(options, &rows, || output::table(header, rows.iter().map(|row| row.cells(&naming))))?;
    Ok(ExitCode::SUCCESS)
}

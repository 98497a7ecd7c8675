//! The fake as a `ComputeService`, in process.

use async_trait::async_trait;
use lbaddr::compute::{
    self, BackendHealth, ComputeService, Endpoint, Error, ErrorKind, Filter, GroupMember, Kind, Link,
    Listing, ProjectId, Quota, Region, Resource, ResourceId, RunningOperations, Scope, Update,
};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::{Answer, Delivery, FakeCloud};
use crate::{
    Call, Origin, Verb,
    error::{ApiError, Result},
    model::{Body, Document, Page, Paging, Query, World, Write, url},
};

fn lost() -> Error {
    Error::new(ErrorKind::Unavailable, "the connection broke before the reply came")
}

fn incomplete(kind: &Kind, place: &Scope) -> Error {
    Error::new(ErrorKind::Incomplete, format!("the listing of {kind} could not reach {place}"))
}

fn read_as<T: DeserializeOwned>(reply: impl Into<Value>) -> compute::Result<T> {
    serde_json::from_value(reply.into()).map_err(|error| Error::new(ErrorKind::Other, error.to_string()))
}

impl FakeCloud {
    async fn read<T>(&self, call: Call, serve: impl FnOnce(&World) -> Result<T>) -> compute::Result<T> {
        let Answer { result, delivery } = self.answer(call, |_| serve(&self.lock().world)).await;
        drop(self.state());
        match delivery {
            Delivery::Lost | Delivery::Abandoned => Err(lost()),
            Delivery::Arrives => Ok(result?),
        }
    }

    async fn read_pages<T>(
        &self,
        call: impl Fn() -> Call,
        serve: impl Fn(&World, &Paging) -> Result<Page<T>>,
    ) -> compute::Result<Vec<T>> {
        let (mut all, mut paging) = (Vec::new(), Paging::default());
        loop {
            let page = self.read(call(), |world| serve(world, &paging)).await?;
            all.extend(page.items);
            paging.after = page.next;
            if paging.after.is_none() {
                return Ok(all);
            }
        }
    }

    /// Lists one scope, or with none, the places of the project that `covers` accepts.
    async fn list_where(
        &self,
        kind: &Kind,
        project: &ProjectId,
        scope: Option<Scope>,
        filter: &Filter,
        covers: impl Fn(&Scope) -> bool,
    ) -> compute::Result<Listing> {
        let filter = filter.expression(kind).map(|text| text.parse()).transpose()?;
        let mut query = Query {
            project: project.clone(),
            kind: kind.clone(),
            scope: scope.clone(),
            filter,
            newest_first: false,
        };
        let call = || Call::within(Verb::List, kind.clone(), project.clone(), scope.clone());
        let mut records = loop {
            let serve = |world: &World, paging: &Paging| {
                world.check_filter(&query).map(|()| world.list(&query, paging))
            };
            match self.read_pages(call, serve).await {
                // As the client does.
                Err(error) if error.kind() == ErrorKind::Invalid && query.filter.is_some() => {
                    query.filter = None
                }
                records => break records?,
            }
        };
        let world = &self.lock().world;
        let mut listing = Listing::default();
        if query.scope.is_none() {
            listing.unreachable = world.unreachable.iter().filter(|place| covers(place)).cloned().collect();
            if let Some(place) = listing.unreachable.iter().find(|place| !matches!(place, Scope::Zone(_))) {
                return Err(incomplete(kind, place));
            }
            records.retain(|record| covers(record.link().scope()));
        }
        for record in records {
            match world.garbled(&record) {
                Some(garbled) => listing.read(kind, &garbled)?,
                None => listing.resources.push(record.resource.clone()),
            }
        }
        Ok(listing)
    }

    async fn write(&self, write: impl Fn() -> Write) -> compute::Result<ResourceId> {
        let outcome = loop {
            let write = write();
            let changed_labels = self.lock().world.changed_labels(&write.link, write.action, &write.body);
            let call = Call { id: write.id, changed_labels, ..Call::on(write.action.verb(), &write.link) };
            let Answer { result, delivery } = self.answer(call, |error| self.start(write, None, error)).await;
            if let (Err(ApiError { waits_for: Some(busy), .. }), Delivery::Arrives) = (&result, delivery) {
                let in_the_way = self.lock().operations.running_on(busy);
                if let Some(operation) = in_the_way {
                    operation.outcome.wait().await;
                }
                continue;
            }
            let outcome = match result {
                Ok(operation) if delivery != Delivery::Abandoned => {
                    operation.outcome.wait().await.clone().map(|()| operation.target_id)
                }
                result => result.map(|operation| operation.target_id),
            };
            break match delivery {
                Delivery::Lost | Delivery::Abandoned => Err(lost().with_unknown_outcome()),
                Delivery::Arrives => outcome.map_err(Error::from),
            };
        };
        drop(self.state());
        outcome
    }
}

#[async_trait]
impl ComputeService for FakeCloud {
    async fn get(&self, link: &Link) -> compute::Result<Resource> {
        let record = self.read(Call::on(Verb::Get, link), |world| world.get(link).cloned()).await?;
        let Some(garbled) = self.lock().world.garbled(&record) else { return Ok(record.resource.clone()) };
        Resource::from_reply(link.kind(), garbled)
            .map_err(|cause| Error::new(ErrorKind::Other, format!("cannot read {link}: {cause}")))
    }

    async fn list(&self, kind: &Kind, region: &Region, filter: &Filter) -> compute::Result<Vec<Resource>> {
        self.list_reachable(kind, region, filter).await?.whole(kind)
    }

    async fn list_reachable(
        &self,
        kind: &Kind,
        region: &Region,
        filter: &Filter,
    ) -> compute::Result<Listing> {
        let scope = match kind {
            Kind::EndpointGroup | Kind::InstanceGroup | Kind::Instance => None,
            Kind::Firewall | Kind::Network | Kind::Route => Some(Scope::Global),
            _ => Some(Scope::Region(region.name().clone())),
        };
        self.list_where(kind, region.project(), scope, filter, |place| region.covers(place)).await
    }

    async fn list_in_project(
        &self,
        kind: &Kind,
        project: &ProjectId,
        filter: &Filter,
    ) -> compute::Result<Vec<Resource>> {
        self.list_where(kind, project, None, filter, |_| true).await?.whole(kind)
    }

    async fn insert(&self, resource: &Resource) -> compute::Result<Option<ResourceId>> {
        self.write(|| Write::insert(resource, Origin::Api)).await.map(Some)
    }

    async fn update(&self, link: &Link, update: &Update) -> compute::Result<()> {
        self.write(|| Write::update(link, update, Origin::Api)).await.map(drop)
    }

    async fn delete(&self, link: &Link) -> compute::Result<()> {
        self.write(|| Write::delete(link, Origin::Api)).await.map(drop)
    }

    async fn update_by_id(&self, link: &Link, id: ResourceId, update: &Update) -> compute::Result<()> {
        self.write(|| Write { id: Some(id), ..Write::update(link, update, Origin::Api) }).await.map(drop)
    }

    async fn delete_by_id(&self, link: &Link, id: ResourceId) -> compute::Result<()> {
        self.write(|| Write { id: Some(id), ..Write::delete(link, Origin::Api) }).await.map(drop)
    }

    async fn running_operations(&self, project: &ProjectId) -> compute::Result<Option<RunningOperations>> {
        self.read(Call::within(Verb::List, "operations".into(), project.clone(), None), |_| Ok(())).await?;
        let state = self.lock();
        let mut running = RunningOperations::default();
        running.unreachable = state.world.unreachable.clone();
        for operation in state.operations.unfinished() {
            if operation.target.project() == project && state.world.can_reach(operation.target.scope()) {
                running.targets.insert(operation.target.clone());
                running.target_ids.insert(operation.target_id);
            }
        }
        Ok(Some(running))
    }

    async fn list_endpoints(&self, group: &Link) -> compute::Result<Vec<Endpoint>> {
        let call = || Call::on(Verb::ListEndpoints, group);
        read_as(self.read_pages(call, |world, paging| world.endpoints(group, paging)).await?)
    }

    async fn backend_health(&self, service: &Link, group: &Link) -> compute::Result<Vec<BackendHealth>> {
        let request = Body::new(Document::from_iter([("group".into(), url(group).into())]));
        read_as(self.read(Call::on(Verb::GetHealth, service), |world| world.health(service, request)).await?)
    }

    async fn list_instances(&self, group: &Link) -> compute::Result<Vec<GroupMember>> {
        let call = || Call::on(Verb::ListInstances, group);
        let serve =
            |world: &World, paging: &Paging| world.instances(group, Body::new(Document::new()), paging);
        read_as(self.read_pages(call, serve).await?)
    }

    async fn project_quotas(&self, project: &ProjectId) -> compute::Result<Vec<Quota>> {
        let call = Call::within(Verb::Get, "projects".into(), project.clone(), None);
        read_as(self.read(call, |world| Ok(world.quotas(project, None))).await?)
    }

    async fn quotas(&self, region: &Region) -> compute::Result<Vec<Quota>> {
        let scope = Some(Scope::Region(region.name().clone()));
        let call = Call::within(Verb::Get, "regions".into(), region.project().clone(), scope);
        read_as(self.read(call, |world| Ok(world.quotas(region.project(), Some(region.name())))).await?)
    }
}

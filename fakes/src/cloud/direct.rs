//! Setting up and inspecting the cloud behind the API's back.

use std::{net::IpAddr, time::Duration};

use jiff::Timestamp;
use lbaddr::compute::{ConnectionStatus, Endpoint, ForwardingRule, Kind, Link, Result, Update};
use serde_json::json;

use super::FakeCloud;
use crate::{
    ApiError, Change, Connection, Origin, ResourceType, Trace,
    model::{Action, Write, timestamp},
    sample,
    trace::trace,
};

/// Direct access. It keeps the cloud's rules, but is not logged, meets no fault or denial, and takes no time.
impl FakeCloud {
    pub(crate) fn write_directly(&self, write: &Write) -> Result<Change> {
        let mut state = self.state();
        let change = state.write_at_once(write)?;
        self.announce(state, &change);
        drop(self.state());
        Ok(change)
    }

    /// Creates a resource, and returns it as the cloud completed it. [`sample`] has valid ones to start from.
    ///
    /// Unlike an insert, it keeps labels and may choose any external IP.
    ///
    /// # Errors
    /// Whatever the insert or its Operation would fail with.
    pub fn add<T: ResourceType>(&self, resource: T) -> Result<T> {
        let change = self.write_directly(&Write::insert(&resource.into(), Origin::Direct))?;
        let wrong_kind =
            || ApiError::invalid(format!("'{}' is another kind of resource.", change.link())).into();
        T::of(change.resource()).cloned().ok_or_else(wrong_kind)
    }

    /// Creates [`sample::forwarding_rule`] on `ip`, or on an ephemeral one. The first call also creates the
    /// backend service and the health check that such rules share, both named `sample`.
    ///
    /// # Errors
    /// As [`Self::add`].
    pub fn add_rule(&self, name: &str, ip: Option<&str>) -> Result<ForwardingRule> {
        const SHARED: &str = "sample";
        if self.state().world.store.get(&sample::link(Kind::BackendService, SHARED)).is_none() {
            self.add(sample::health_check(SHARED))?;
            self.add(sample::backend_service(SHARED, SHARED))?;
        }
        self.add(sample::forwarding_rule(name, SHARED, ip))
    }

    /// Puts a VM in an instance group, zonal or regional. No hook runs.
    ///
    /// # Errors
    /// Whatever `addInstances` would fail with, except that the VM may be a member already.
    pub fn add_to_instance_group(&self, group: &Link, vm: &Link) -> Result<()> {
        Ok(self.state().world.join_instance_group(group, vm)?)
    }

    /// Takes a VM out of an instance group, zonal or regional. No hook runs.
    ///
    /// # Errors
    /// If it is not a member.
    pub fn remove_from_instance_group(&self, group: &Link, vm: &Link) -> Result<()> {
        Ok(self.state().world.leave_instance_group(group, vm)?)
    }

    /// Replaces a VM's network tags.
    ///
    /// # Errors
    /// If there is no such VM, or a tag is not a lowercase name.
    pub fn set_tags(&self, vm: &Link, tags: &[&str]) -> Result<()> {
        let fingerprint = self.state().world.get(vm)?.document["tags"]["fingerprint"].clone();
        let body = json!({ "items": tags, "fingerprint": fingerprint });
        self.write_directly(&Write::new(vm, Action::SetTags, &body, Origin::Direct)).map(drop)
    }

    /// Stops or starts a VM. A stopped one stays in its groups, is unhealthy, and takes no connection.
    ///
    /// # Errors
    /// If there is no such VM.
    pub fn set_running(&self, vm: &Link, is_running: bool) -> Result<()> {
        let store = &mut self.state().world.store;
        let record = store.finished(vm).filter(|record| *record.link().kind() == Kind::Instance);
        let record = record.ok_or_else(|| ApiError::not_found(vm))?;
        store.put(record.with_fields([("status", if is_running { "RUNNING" } else { "TERMINATED" }.into())]));
        Ok(())
    }

    /// Makes an endpoint in a consumer's network, which asks to connect to a service attachment, and returns its
    /// link. Neither the network nor the endpoint is a resource of this cloud. No hook runs.
    ///
    /// # Errors
    /// If there is no such attachment.
    pub fn connect(&self, attachment: &Link, network: &Link) -> Result<Link> {
        Ok(self.state().world.connect(attachment, network)?)
    }

    /// Deletes an endpoint that [`Self::connect`] made. No hook runs.
    ///
    /// # Errors
    /// If no attachment has it.
    pub fn disconnect(&self, endpoint: &Link) -> Result<()> {
        Ok(self.state().world.disconnect(endpoint)?)
    }

    /// What became of an endpoint that [`Self::connect`] made. It is closed once its attachment is deleted.
    pub fn connection_status(&self, endpoint: &Link) -> ConnectionStatus {
        let state = self.state();
        let status = state.world.connection_of(endpoint).and_then(|(_, connected)| connected.status.clone());
        status.unwrap_or(ConnectionStatus::Closed)
    }

    /// Changes a resource in place.
    ///
    /// # Errors
    /// Whatever the update or its Operation would fail with.
    pub fn edit(&self, link: &Link, update: &Update) -> Result<()> {
        self.write_directly(&Write::update(link, update, Origin::Direct)).map(drop)
    }

    /// Deletes a resource.
    ///
    /// # Errors
    /// Whatever the delete or its Operation would fail with.
    pub fn remove(&self, link: &Link) -> Result<()> {
        self.write_directly(&Write::delete(link, Origin::Direct)).map(drop)
    }

    /// Makes a resource look as if it was created `age` ago.
    ///
    /// # Errors
    /// If it does not exist, or the age is beyond the calendar.
    pub fn backdate(&self, link: &Link, age: Duration) -> Result<()> {
        let created =
            Timestamp::now().checked_sub(age).map_err(|error| ApiError::invalid(error.to_string()))?;
        let world = &mut self.state().world;
        let older = world.get(link)?.with_fields([("creationTimestamp", timestamp(created).into())]);
        world.store.put(older);
        Ok(())
    }

    /// The resource at `link`, if its insert has finished.
    pub fn find<T: ResourceType>(&self, link: &Link) -> Option<T> {
        self.state().world.store.finished(link)?.typed().cloned()
    }

    /// All resources of a type whose insert has finished, in every project.
    pub fn all<T: ResourceType>(&self) -> Vec<T> {
        let state = self.state();
        let finished = state.world.store.all().filter(|record| record.is_finished);
        finished.filter_map(|record| record.typed().cloned()).collect()
    }

    /// The addresses, rules and VMs that have `ip`, in any network. With none, the IP is free.
    pub fn holders(&self, ip: IpAddr) -> Vec<Link> {
        let state = self.state();
        state
            .world
            .store
            .on_ip(ip)
            .filter(|record| record.is_finished)
            .map(|record| record.link().clone())
            .collect()
    }

    /// Follows a new connection through the cloud as it is now. A hook may call it.
    ///
    /// A connection to an IP outside its network's subnets follows that network's routes.
    ///
    /// ```
    /// use lbaddr::compute::Kind;
    /// use lbaddr_fakes::{Connection, FakeCloud, Hop, sample};
    ///
    /// let cloud = FakeCloud::new();
    /// cloud.add_rule("web", Some("10.128.0.50"))?;
    /// let (client, ip) = (sample::link(Kind::Instance, "vm-1"), "10.128.0.50".parse()?);
    /// let to_port = |port| Connection::tcp(client.clone(), ip, port);
    /// assert_eq!(cloud.trace(&to_port(443)).stop(), Some(Hop::Rule));
    /// assert_eq!(cloud.trace(&to_port(80)).stop(), Some(Hop::Backends));
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn trace(&self, connection: &Connection) -> Trace {
        trace(&self.state().world, connection)
    }

    /// The members of a group, by name, also those that are draining. A group that does not exist has none.
    pub fn endpoints(&self, group: &Link) -> Vec<Endpoint> {
        let state = self.state();
        let members = state.world.store.get(group).into_iter().flat_map(|group| &group.members);
        members.map(|vm| Endpoint::new(vm.name().clone())).collect()
    }

    /// Ends every running Operation now, in the order in which they would have ended.
    pub fn settle(&self) {
        while self.finish_next(|_| true) {}
        drop(self.state());
    }
}

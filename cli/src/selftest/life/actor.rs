//! Carries out the steps of one story, and checks what each must bring about.

use std::{
    net::IpAddr,
    sync::{Arc, OnceLock},
    time::Duration,
};

use lbaddr::{
    AddressManager,
    compute::{ComputeService, Kind, Link},
    ilb::{self, Applied, Backends, Event, Plan, Provisioner, ProvisionerBuilder, Retention, Spec, Wait},
    internal::Intent,
};
use lbaddr_fakes::Guess;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{
    Setback,
    stories::{Action, DRAINING_SECONDS, first_entry},
};
use crate::{
    output::{counted, spaced},
    selftest::{
        report::{Finding, Log, Verdict},
        scratch::{Draft, Scratch, ip_of, overlay},
    },
};

const HEALTH_PATIENCE: Duration = Duration::from_secs(180);
const HEALTH_POLL: Duration = Duration::from_secs(5);
const SETTLED: &str = "the second plan is empty";

/// What the cloud did in a step that went well.
type Did = Result<String, Setback>;

pub(super) struct Actor<'a> {
    scratch: &'a Scratch,
    log: &'a Log,
    story: &'static str,
    entry: Value,
    /// The IPv4 address that the load balancer must keep.
    ip: Option<IpAddr>,
    denial: Option<Link>,
}

impl<'a> Actor<'a> {
    pub(super) fn new(scratch: &'a Scratch, log: &'a Log, story: &'static str) -> Self {
        Self { scratch, log, story, entry: first_entry(scratch, story), ip: None, denial: None }
    }

    pub(super) async fn act(&mut self, action: Action) -> Did {
        match action {
            Action::Hold(suffix) => self.hold(suffix).await,
            Action::Release(suffix) => self.release(suffix).await,
            Action::Apply(keys) => self.apply(keys).await,
            Action::Move(keys) => self.move_ip(keys).await,
            Action::Race(one, other) => self.race(one, other).await,
            Action::Make(drafts) => self.make(&drafts).await,
            Action::Unmake(links) => self.unmake(&links).await,
            Action::Adopt(rule) => self.adopt(&rule).await,
            Action::Retain => self.retain().await,
            Action::Delete => self.delete().await,
            Action::Shut(ports) => self.shut(&ports).await,
            Action::Unshut => self.unshut().await,
            Action::AddVm(vm) => self.add_vm(&vm).await,
            Action::AwaitHealth => self.await_health().await,
            Action::ReadHealth => self.read_health().await,
            Action::Drain => self.drain().await,
        }
    }

    fn provisioner(&self) -> ProvisionerBuilder {
        let Scratch { site, run, wire } = self.scratch;
        // The quotas were read before the run began.
        Provisioner::builder(wire.client.clone(), site.region.clone()).owner(run.owner()).check_quotas(false)
    }

    fn manager(&self, suffix: &str) -> Result<AddressManager, Setback> {
        let Scratch { site, run, wire } = self.scratch;
        let subnet = site.subnet.to_string().parse().map_err(Setback::unknown)?;
        let builder = AddressManager::builder(wire.client.clone(), site.region.clone(), run.name(suffix));
        Ok(builder.owner(run.owner()).subnet(subnet).shared(true).build()?)
    }

    fn spec_with(&self, keys: Value) -> Result<Spec, Setback> {
        let mut entry = self.entry.clone();
        overlay(&mut entry, keys);
        let specs = Spec::parse(entry.to_string().as_bytes()).map_err(Setback::unknown)?;
        specs.into_iter().next().ok_or_else(|| Setback::unknown("the entry is empty"))
    }

    fn spec(&self) -> Result<Spec, Setback> {
        self.spec_with(Value::Null)
    }

    async fn hold(&mut self, suffix: &str) -> Did {
        let manager = self.manager(suffix)?;
        let held = manager.hold().await?;
        self.ip.get_or_insert(held.ip);
        let again = manager.plan_hold().await?;
        if !again.changes.is_empty() || again.ip != Some(held.ip) {
            return Err(Setback::differs(format!("a second hold of {} would write again", held.ip)));
        }
        Ok(format!("reserved {}; {SETTLED}", held.ip))
    }

    async fn release(&self, suffix: &str) -> Did {
        let manager = self.manager(suffix)?;
        if manager.release().await?.is_empty() {
            return Err(Setback::differs("the hold was gone before its release"));
        }
        if !manager.plan_release().await?.is_empty() {
            return Err(Setback::differs("the address is still there"));
        }
        Ok(SETTLED.into())
    }

    async fn apply(&mut self, keys: Value) -> Did {
        overlay(&mut self.entry, keys);
        let (spec, provisioner) = (self.spec()?, self.provisioner().build());
        let applied = provisioner.ensure(&spec).await?;
        if !applied.changed {
            return Err(Setback::differs("the apply found nothing to write"));
        }
        let ip = self.check_ip(&applied)?;
        check_is_empty(&provisioner.plan(&spec).await?)?;
        Ok(format!("on {ip}; {SETTLED}"))
    }

    fn check_ip(&mut self, applied: &Applied) -> Result<IpAddr, Setback> {
        let now = *applied.ips.first().ok_or_else(|| Setback::differs("the apply reported no IP"))?;
        match *self.ip.get_or_insert(now) {
            before if before == now => Ok(now),
            before => Err(Setback::differs(format!("the IP changed from {before} to {now}"))),
        }
    }

    async fn move_ip(&mut self, keys: Value) -> Did {
        let before = self.ip.take();
        let did = self.apply(keys).await?;
        if self.ip == before { Err(Setback::differs("the IP did not change")) } else { Ok(did) }
    }

    /// Both must succeed, and the cloud must end as one of them asked.
    async fn race(&mut self, one: Value, other: Value) -> Did {
        let (one, other) = (self.spec_with(one)?, self.spec_with(other)?);
        let (first, second) = (self.provisioner().build(), self.provisioner().build());
        let (of_one, of_other) = futures::join!(first.ensure(&one), second.ensure(&other));
        self.check_ip(&of_one?)?;
        let ip = self.check_ip(&of_other?)?;
        if !first.plan(&one).await?.is_empty() {
            check_is_empty(&second.plan(&other).await?)?;
        }
        Ok(format!("both on {ip}; the second plan of one is empty"))
    }

    async fn make(&self, drafts: &[Draft]) -> Did {
        for draft in drafts {
            self.scratch.wire.insert(draft).await?.required()?;
        }
        Ok(format!("inserted {}", counted(drafts.len(), "resource")))
    }

    async fn unmake(&self, links: &[Link]) -> Did {
        for link in links {
            self.scratch.wire.delete(link).await?.required()?;
        }
        Ok(format!("deleted {}", counted(links.len(), "resource")))
    }

    async fn adopt(&mut self, rule: &Draft) -> Did {
        let before = self.scratch.wire.get(&rule.link).await?;
        self.ip = Some(ip_of(&before)?);
        let did = self.apply(json!({ "adopt": [rule.link.name()] })).await?;
        if self.scratch.wire.find(&rule.link).await?.is_none_or(|after| after["id"] != before["id"]) {
            return Err(Setback::differs("the forwarding rule did not survive"));
        }
        Ok(did)
    }

    async fn retain(&self) -> Did {
        let (spec, provisioner) = (self.spec()?, self.provisioner().build());
        let deleted = provisioner.delete(spec.id(), Retention::ByLabel).await?;
        let left = provisioner.get(spec.id()).await?.map(|balancer| balancer.parts).unwrap_or_default();
        if deleted.retained != Vec::from_iter(self.ip)
            || left.iter().any(|part| *part.kind() != Kind::Address)
        {
            return Err(Setback::differs(format!(
                "it left [{}], on [{}]",
                spaced(left),
                spaced(deleted.retained)
            )));
        }
        Ok("only the address is left".into())
    }

    async fn delete(&self) -> Did {
        let (spec, provisioner) = (self.spec()?, self.provisioner().build());
        provisioner.delete(spec.id(), Retention::Delete).await?;
        match provisioner.get(spec.id()).await? {
            Some(balancer) => Err(Setback::differs(format!("it left {}", spaced(balancer.parts)))),
            None => Ok("no part is left".into()),
        }
    }

    async fn shut(&mut self, ports: &[u16]) -> Did {
        let ip = self.ip.ok_or_else(|| Setback::unknown("no IP is held"))?;
        let denial = self.scratch.parts(self.story).denial(ip, ports);
        self.denial = Some(denial.link.clone());
        self.make(&[denial]).await
    }

    async fn unshut(&mut self) -> Did {
        let denial = self.denial.take().ok_or_else(|| Setback::unknown("no deny rule was made"))?;
        self.unmake(&[denial]).await
    }

    async fn add_vm(&self, vm: &Link) -> Did {
        let vm = vm.to_string().parse().map_err(Setback::unknown)?;
        self.set_backends(&Backends::instances([vm]), self.provisioner()).await
    }

    async fn set_backends(&self, backends: &Backends, provisioner: ProvisionerBuilder) -> Did {
        let (spec, provisioner) = (self.spec()?, provisioner.build());
        if !provisioner.update_backends(spec.id(), backends).await?.changed {
            return Err(Setback::differs("the update found nothing to write"));
        }
        let again = provisioner.request(spec.id(), Intent::SetBackends { backends, skip_missing: false });
        for plan in provisioner.plan_requests(&[again]).await {
            check_is_empty(&plan?)?;
        }
        Ok(SETTLED.into())
    }

    async fn await_health(&self) -> Did {
        let (spec, provisioner, since) = (self.spec()?, self.provisioner().build(), Instant::now());
        while !provisioner.health(spec.id()).await?.iter().any(|vm| vm.healthy) {
            if since.elapsed() > HEALTH_PATIENCE {
                let why = "the VM did not become healthy in three minutes; does it answer on --backend-port?";
                return Err(Setback::unknown(why));
            }
            sleep(HEALTH_POLL).await;
        }
        Ok("the VM is healthy".into())
    }

    async fn read_health(&self) -> Did {
        let (spec, provisioner) = (self.spec()?, self.provisioner().build());
        let parts = provisioner.get(spec.id()).await?.map(|balancer| balancer.parts);
        let part = |kind| parts.iter().flatten().find(|part| *part.kind() == kind);
        let (Some(service), Some(group)) = (part(Kind::BackendService), part(Kind::EndpointGroup)) else {
            return Err(Setback::differs("its backend service or its group is missing"));
        };
        let entries = self.scratch.wire.client.backend_health(service, group).await?.len();
        let observed = format!("behind two rules, it listed the VM {}", counted(entries, "time"));
        self.log.settle(Guess::OneHealthEntry, Finding::of(entries == 1, &observed));
        if entries == 0 { Err(Setback::differs(observed)) } else { Ok(observed) }
    }

    async fn drain(&self) -> Did {
        let (began, took) = (OnceLock::new(), Arc::new(OnceLock::new()));
        let timer = took.clone();
        let provisioner = self.provisioner().on_progress(move |event| match (event, began.get()) {
            (Event::Waiting { wait: Wait::Draining(_), .. }, _) => drop(began.set(Instant::now())),
            (Event::Finished { step, .. }, Some(began)) if *step.resource.kind() == Kind::EndpointGroup => {
                timer.set(began.elapsed().as_secs()).ok();
            }
            _ => {}
        });
        let did = self.set_backends(&Backends::instances([]), provisioner.allow_interruption(true)).await?;
        let took =
            *took.get().ok_or_else(|| Setback::differs("the VM left with no wait for its connections"))?;
        let observed = format!("with a timeout of {DRAINING_SECONDS}s, the detach took {took}s");
        let finding = match took >= DRAINING_SECONDS {
            true => Finding::of(true, observed),
            false => Finding::new(Verdict::NotSeen, format!("{observed}, but no connection was open")),
        };
        self.log.settle(Guess::DetachOutlastsDrain, finding);
        Ok(did)
    }
}

fn check_is_empty(plan: &Plan) -> Result<(), Setback> {
    let describe = |step: &ilb::Step| {
        let changes =
            step.changes.iter().map(|change| format!("({}: {} to {})", change.field, change.from, change.to));
        format!("{step} {}", spaced(changes)).trim_end().to_owned()
    };
    if plan.is_empty() {
        return Ok(());
    }
    Err(Setback::differs(format!(
        "a second plan would {}",
        Vec::from_iter(plan.steps.iter().map(describe)).join("; ")
    )))
}

//! Takes and gives up a Service's values around its write.

use std::{collections::BTreeSet, sync::Arc};

use async_trait::async_trait;
use futures::future::join_all;
use k8s_openapi::api::core::v1::Service;
use tokio::sync::OnceCell;

use super::{
    ServiceRanges,
    claims::{Claim, Claims, RangeKind},
    families,
    prepare::ServiceStrategy,
    spec::{Spec, spec_of},
    validation,
};
use crate::{
    cluster::{
        Error, ErrorKind, ObjectName, Registry, Result,
        error::Problems,
        registry::{Reservation, ValueAllocator},
    },
    range::{self, Holding, RangeName, StoredAllocator, Value},
    store::Store,
};

#[derive(Debug)]
pub(super) struct Allocators {
    pub ranges: ServiceRanges,
    /// The primary CIDR is first.
    pub all: Vec<(RangeKind, RangeName, StoredAllocator)>,
    services: Registry<Service>,
    checked_for_duplicates: OnceCell<()>,
}

impl Allocators {
    pub(super) fn new(store: &Arc<dyn Store>, ranges: ServiceRanges) -> Self {
        let open = |(kind, name, range): (_, RangeName, _)| {
            let allocator = StoredAllocator::new(store.clone(), name.key(), range);
            (kind, name, allocator)
        };
        let services = Registry::new(store.clone(), ServiceStrategy);
        Self {
            all: ranges.kinds().map(open).collect(),
            ranges,
            services,
            checked_for_duplicates: OnceCell::new(),
        }
    }

    /// A family that has no range falls to the primary one, for which its IPs are out of range.
    pub(super) fn serving(&self, kind: RangeKind) -> &(RangeKind, RangeName, StoredAllocator) {
        self.all.iter().find(|(own, ..)| *own == kind).unwrap_or(&self.all[0])
    }

    /// Asks all the ranges at once, so that a create waits for one round of writes.
    async fn take(&self, claims: &[Claim], into: &mut Reservation) -> Vec<range::Result<Vec<Value>>> {
        let first = into.0.len();
        into.0.extend(claims.iter().map(|claim| self.serving(claim.kind).2.operation()));
        let operations = into.0[first..].iter_mut().zip(claims);
        join_all(operations.map(|(operation, claim)| operation.allocate_each(&claim.wanted))).await
    }

    /// What the stored Services hold of one range, each value with its Service's name.
    pub(super) async fn holdings(&self, kind: RangeKind) -> Result<Vec<(Value, String)>> {
        let mut held = self.all_holdings().await?;
        held.retain(|(value, _)| self.serving(RangeKind::of(*value)).0 == kind);
        Ok(held)
    }

    async fn all_holdings(&self) -> Result<Vec<(Value, String)>> {
        let held_by = |service: Service| {
            let name = ObjectName::of(&service.metadata).to_string();
            spec_of(&service).held().into_iter().map(move |value| (value, name.clone()))
        };
        Ok(self.services.list(None).await?.into_iter().flat_map(held_by).collect())
    }

    /// Notes in the ranges which values several Services hold, and which of `in_doubt` they do not.
    async fn note_duplicates(&self, in_doubt: &BTreeSet<Value>) -> Result<()> {
        let holdings = match self.all_holdings().await {
            // One damaged Service does not stop the deletion of others. The notes stay as they are.
            Err(error) if error.kind() == ErrorKind::Damaged => {
                tracing::warn!("cannot check whether Services share a value: {error}");
                return Ok(());
            }
            holdings => Holding::group(holdings?),
        };
        let shared = holdings.iter().filter(|held| held.owners.len() > 1).map(|held| held.value).collect();
        let unshared = in_doubt - &shared;
        for (kind, _, allocator) in &self.all {
            allocator.note_shared(of_kind(*kind, &shared), of_kind(*kind, &unshared)).await?;
        }
        Ok(())
    }

    /// Returns the values that the ranges would not queue.
    async fn queue_release(
        &self,
        mut values: BTreeSet<Value>,
        into: &mut Reservation,
    ) -> Result<BTreeSet<Value>> {
        for (kind, _, allocator) in &self.all {
            let own = of_kind(*kind, &values);
            if !own.is_empty() {
                let mut operation = allocator.operation();
                operation.release(own).await?;
                for value in operation.to_release() {
                    values.remove(value);
                }
                into.0.push(operation);
            }
        }
        Ok(values)
    }
}

fn of_kind(kind: RangeKind, values: &BTreeSet<Value>) -> Vec<Value> {
    values.iter().copied().filter(|value| RangeKind::of(*value) == kind).collect()
}

#[async_trait]
impl ValueAllocator<Service> for Allocators {
    async fn admit(
        &self,
        service: &mut Service,
        old: Option<&Service>,
        mut problems: Problems,
        into: Option<&mut Reservation>,
    ) -> Result<()> {
        let old = old.map(spec_of);
        families::resolve(service.spec.get_or_insert_default(), old, &self.ranges.families())?;
        let Claims { claims, impossible } = Claims::of(spec_of(service), old);

        let mut draft = service.clone();
        for claim in &claims {
            claim.fill(draft.spec.get_or_insert_default(), &claim.placeholders(spec_of(service)));
        }
        validation::validate(&draft, old, &mut problems);
        let verdict =
            impossible.map_or_else(|| problems.into_result(), |field| Err(Error::invalid(vec![field])));

        // kube-apiserver allocates before it validates. A dry run gives its answer without its writes.
        let granted = match into {
            Some(into) if verdict.is_ok() => self.take(&claims, into).await,
            _ => join_all(claims.iter().map(|claim| self.serving(claim.kind).2.dry_run(&claim.wanted))).await,
        };
        for (claim, values) in claims.iter().zip(granted) {
            claim.fill(service.spec.get_or_insert_default(), &values.map_err(|error| claim.explain(error))?);
        }
        verdict
    }

    async fn give_up(
        &self,
        old: &Service,
        successor: Option<&Service>,
        into: &mut Reservation,
    ) -> Result<()> {
        let kept = successor.map(|service| spec_of(service).held()).unwrap_or_default();
        let spare = &spec_of(old).held() - &kept;
        if spare.is_empty() {
            return Ok(());
        }
        // A restore can leave duplicates that no repair has seen yet. Listing at every release would be too slow.
        self.checked_for_duplicates
            .get_or_try_init(async || self.note_duplicates(&BTreeSet::new()).await)
            .await?;
        let refused = self.queue_release(spare, into).await?;
        if !refused.is_empty() {
            // The last of a shared value's holders frees it.
            self.note_duplicates(&refused).await?;
            self.queue_release(refused, into).await?;
        }
        Ok(())
    }
}

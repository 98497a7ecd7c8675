//! Takes and gives up a Service's values around its write.

use std::sync::Arc;

use async_trait::async_trait;
use futures::future::join_all;
use k8s_openapi::api::core::v1::Service;

use super::{
    ServiceRanges,
    claims::{Claim, Claims, Pool},
    families,
    spec::{Spec, spec_of},
    validation,
};
use crate::{
    cluster::{
        Error, Result,
        error::Problems,
        registry::{Holder, Reservation},
    },
    range::{self, RangeName, StoredAllocator, Value},
    store::Store,
};

#[derive(Debug)]
pub(super) struct Allocators {
    pub ranges: ServiceRanges,
    /// The primary CIDR is first.
    pub all: Vec<(Pool, RangeName, StoredAllocator)>,
}

impl Allocators {
    pub(super) fn new(store: &Arc<dyn Store>, ranges: ServiceRanges) -> Self {
        let open = |(pool, name, range): (_, RangeName, _)| {
            let allocator = StoredAllocator::new(store.clone(), name.key(), range);
            (pool, name, allocator)
        };
        Self { all: ranges.pools().map(open).collect(), ranges }
    }

    /// A family that has no range falls to the primary one, for which its IPs are out of range.
    pub(super) fn serving(&self, pool: Pool) -> &(Pool, RangeName, StoredAllocator) {
        self.all.iter().find(|(own, ..)| *own == pool).unwrap_or(&self.all[0])
    }

    /// Asks all the ranges at once, so that a create waits for one round of writes.
    async fn take(&self, claims: &[Claim], into: &mut Reservation) -> Vec<range::Result<Vec<Value>>> {
        let first = into.0.len();
        into.0.extend(claims.iter().map(|claim| self.serving(claim.pool).2.operation()));
        let operations = into.0[first..].iter_mut().zip(claims);
        join_all(operations.map(|(operation, claim)| operation.allocate_each(&claim.wanted))).await
    }

    /// What `take` would answer now.
    async fn rehearse(&self, claim: &Claim) -> range::Result<Vec<Value>> {
        let (mut snapshot, _) = self.serving(claim.pool).2.snapshot().await?;
        snapshot.take_each(&claim.wanted, &mut rand::rng())
    }
}

#[async_trait]
impl Holder<Service> for Allocators {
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
            claim.fill(draft.spec.get_or_insert_default(), &claim.stand_ins(spec_of(service)));
        }
        validation::validate(&draft, old, &mut problems);
        let verdict =
            impossible.map_or_else(|| problems.into_result(), |field| Err(Error::invalid(vec![field])));

        // kube-apiserver allocates before it validates. Rehearsing gives its answer without its writes.
        let granted = match into {
            Some(into) if verdict.is_ok() => self.take(&claims, into).await,
            _ => join_all(claims.iter().map(|claim| self.rehearse(claim))).await,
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
        for (pool, _, allocator) in &self.all {
            let values: Vec<_> = spare.iter().copied().filter(|value| Pool::of(*value) == *pool).collect();
            if !values.is_empty() {
                let mut operation = allocator.operation();
                operation.release(values).await?;
                into.0.push(operation);
            }
        }
        Ok(())
    }
}

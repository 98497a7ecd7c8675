//! Brings a stored range into line with what its owners really hold.

use std::{collections::BTreeSet, time::Duration};

use serde::Serialize;

use super::{
    Error, Holding, Result, StoredAllocator, Value,
    record::{Change, Corrections, Record},
};

/// What a repair found and did.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct RepairReport {
    /// Values that had an owner but were free. They are allocated again.
    pub restored: Vec<Value>,
    /// Values that had no owner for the whole grace period. They are free again.
    pub freed: Vec<Value>,
    /// Values that have no owner but are still in their grace period.
    pub waiting: Vec<Value>,
    /// Values with several owners. Only changing the owners mends this, and no release frees one until a later
    /// repair has seen that.
    pub duplicates: Vec<Holding>,
    /// Values that are held but are outside the range. Only changing the owners mends this.
    pub strays: Vec<Holding>,
}

impl StoredAllocator {
    /// Compares the range with what `list_owners` returns: each held value, with a name for its owner.
    ///
    /// It is safe beside other callers and other repairs, and creates the range if it is missing. `list_owners`
    /// must read the owners afresh each time that it is called.
    ///
    /// A value without an owner is noted in the store. A later repair, in any process, frees it if `grace` has
    /// passed and it has been neither released nor seen with an owner since. So `grace` must be longer than any
    /// caller takes between allocating a value and storing its owner, or between removing an owner and
    /// releasing its value, plus the difference between the machines' clocks.
    /// Zero frees at once, which is safe only while nobody allocates.
    pub async fn repair<E, F>(
        &self,
        grace: Duration,
        mut list_owners: impl FnMut() -> F,
    ) -> Result<RepairReport, E>
    where
        E: From<Error>,
        F: Future<Output = Result<Vec<(Value, String)>, E>>,
    {
        let mut found = self.compare(grace, &mut list_owners).await?;
        if !found.is_stored {
            let mut record = self.writer.empty_record();
            let restored = record.correct(&found.corrections).taken;
            if self.initialize_with(record).await? {
                return Ok(RepairReport { restored, ..found.report });
            }
        }
        if !found.corrections.missing.is_empty() {
            // A value that was allocated between the two reads looks missing, but not twice in a row.
            let first: BTreeSet<Value> = found.corrections.missing.into_iter().collect();
            found = self.compare(grace, &mut list_owners).await?;
            found.corrections.missing.retain(|value| first.contains(value));
        }
        let applied = self.writer.submit(Change::Repair(found.corrections)).await?;
        Ok(RepairReport {
            restored: applied.taken,
            freed: applied.freed,
            waiting: applied.waiting,
            ..found.report
        })
    }

    /// The part of a repair that notes which values have several owners.
    #[cfg(feature = "cluster")]
    pub(crate) async fn note_shared(&self, shared: Vec<Value>, no_longer_shared: Vec<Value>) -> Result<()> {
        if shared.is_empty() && no_longer_shared.is_empty() {
            return Ok(());
        }
        let corrections =
            Corrections { missing: shared.clone(), shared, no_longer_shared, ..Corrections::default() };
        self.writer.submit(Change::Repair(corrections)).await.map(drop)
    }

    /// Reads the range before the owners, so that a value allocated in between is not taken for a leak.
    async fn compare<E, F>(
        &self,
        grace: Duration,
        list_owners: &mut impl FnMut() -> F,
    ) -> Result<Comparison, E>
    where
        E: From<Error>,
        F: Future<Output = Result<Vec<(Value, String)>, E>>,
    {
        let (record, is_stored) = match self.writer.load().await {
            Err(Error::NotInitialized { .. }) => (self.writer.empty_record(), false),
            loaded => (loaded?.0, true),
        };
        let now = jiff::Timestamp::now().as_millisecond();
        let (corrections, report) = differences(&record, Holding::group(list_owners().await?), now, grace);
        Ok(Comparison { corrections, report, is_stored })
    }
}

struct Comparison {
    corrections: Corrections,
    report: RepairReport,
    is_stored: bool,
}

fn differences(
    record: &Record,
    holdings: Vec<Holding>,
    now_ms: i64,
    grace: Duration,
) -> (Corrections, RepairReport) {
    let (mut corrections, mut report) = (Corrections::default(), RepairReport::default());
    let (mut owned, mut shared) = (BTreeSet::new(), BTreeSet::new());
    for holding in holdings {
        let value = holding.value;
        owned.insert(value);
        if holding.owners.len() > 1 {
            shared.insert(value);
            report.duplicates.push(holding.clone());
        }
        if !record.ranges.contains(value) {
            report.strays.push(holding);
        } else if !record.ranges.has(value) {
            corrections.missing.push(value);
        } else if record.unowned_since.contains_key(&value) {
            corrections.owned_again.push(value);
        }
    }
    corrections.no_longer_shared = record.shared.difference(&shared).copied().collect();
    corrections.shared = shared.into_iter().collect();
    for value in record.ranges.values().filter(|value| !owned.contains(value)) {
        let since = record.unowned_since.get(&value).copied();
        let waited_ms = since.map_or(0, |since| now_ms.saturating_sub(since).max(0));
        if Duration::from_millis(waited_ms.unsigned_abs()) >= grace {
            corrections.leaked.push((value, since));
        } else {
            corrections.unowned.push(value);
        }
    }
    (corrections, report)
}

//! Brings a stored range into line with what its owners really hold.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use serde::Serialize;

use super::{
    Error, Result, Snapshot, StoredAllocator, Value,
    codec::Suspects,
    record::{Change, Mending, Record},
};

/// A value, and who holds it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Holding {
    /// The value.
    pub value: Value,
    /// Its owners, as they were named to the repair.
    pub owners: Vec<String>,
}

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
    /// Values with several owners. Only changing the owners mends this.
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
        let mut survey = self.survey(grace, &mut list_owners).await?;
        if !survey.is_stored {
            let mut snapshot = Snapshot::new(self.range());
            for &offset in &survey.mending.missing {
                snapshot.bitmap.take(offset);
            }
            if self.initialize_with(&snapshot).await? {
                return Ok(RepairReport { restored: snapshot.values().collect(), ..survey.report });
            }
        }
        if !survey.mending.missing.is_empty() {
            // A value that was allocated between the two reads looks missing, but not twice in a row.
            let first: BTreeSet<usize> = survey.mending.missing.into_iter().collect();
            survey = self.survey(grace, &mut list_owners).await?;
            survey.mending.missing.retain(|offset| first.contains(offset));
        }
        let applied = self.writer.submit(Change::Repair(survey.mending)).await?;
        Ok(RepairReport {
            restored: applied.taken,
            freed: applied.freed,
            waiting: applied.waiting,
            ..survey.report
        })
    }

    /// Reads the range before the owners, so that a value allocated in between is not taken for a leak.
    async fn survey<E, F>(&self, grace: Duration, list_owners: &mut impl FnMut() -> F) -> Result<Survey, E>
    where
        E: From<Error>,
        F: Future<Output = Result<Vec<(Value, String)>, E>>,
    {
        let (record, is_stored) = match self.writer.load().await {
            Err(Error::NotInitialized { .. }) => {
                (Record::new(Snapshot::new(self.range()), Suspects::new()), false)
            }
            loaded => (loaded?.0, true),
        };
        let now = jiff::Timestamp::now().as_millisecond();
        let (mending, report) = compare(&record, list_owners().await?, now, grace);
        Ok(Survey { mending, report, is_stored })
    }
}

struct Survey {
    mending: Mending,
    report: RepairReport,
    is_stored: bool,
}

fn compare(
    record: &Record,
    held: Vec<(Value, String)>,
    now_ms: i64,
    grace: Duration,
) -> (Mending, RepairReport) {
    let Snapshot { range, bitmap, .. } = &record.snapshot;
    let mut owners = BTreeMap::<Value, BTreeSet<String>>::new();
    for (value, owner) in held {
        owners.entry(value).or_default().insert(owner);
    }

    let (mut mending, mut report) = (Mending::default(), RepairReport::default());
    for (&value, owners) in &owners {
        let holding = || Holding { value, owners: owners.iter().cloned().collect() };
        if owners.len() > 1 {
            report.duplicates.push(holding());
        }
        match range.offset_of(value) {
            None => report.strays.push(holding()),
            Some(offset) if !bitmap.is_taken(offset) => mending.missing.push(offset),
            Some(offset) if record.suspects.contains_key(&offset) => mending.cleared.push(offset),
            Some(_) => {}
        }
    }
    for offset in bitmap.taken().filter(|offset| !owners.contains_key(&range.value_at(*offset))) {
        let since = record.suspects.get(&offset).copied();
        let waited_ms = since.map_or(0, |since| now_ms.saturating_sub(since).max(0));
        if Duration::from_millis(waited_ms.unsigned_abs()) >= grace {
            mending.leaked.push((offset, since));
        } else {
            mending.unowned.push(offset);
        }
    }
    (mending, report)
}

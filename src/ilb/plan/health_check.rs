//! The changes to the health check and its record.

use super::change::{Changes, Purpose};
use crate::{
    compute::{HealthCheck, Update},
    ilb::{View, desired::DesiredCheck, record::Record, write::Write},
};

pub(super) fn health_check(changes: &mut Changes, view: &View<'_>, desired: &DesiredCheck) {
    let with_record = |check: &HealthCheck, record: &Record| {
        let mut check = check.clone();
        let keys = Record::parse(&check.description).keys;
        check.description = Record { keys, ..record.clone() }.description(&view.marker());
        check
    };
    let patch =
        |found: &HealthCheck, wanted: &HealthCheck| Write::Patch(Update::replace_health_check(found, wanted));
    let interim = with_record(&desired.check, &desired.interim_record);
    if let Some(found) = view.check() {
        let is_recorded = view.record.is_some_and(|record| record.guides_like(&desired.interim_record));
        // A probe of another port waits for the firewall, and the record must not wait with it.
        let recorded = match (found.effective_port() == interim.effective_port(), is_recorded) {
            (true, _) => interim.clone(),
            (false, true) => found.clone(),
            (false, false) => with_record(found, &desired.interim_record),
        };
        changes.update(
            if is_recorded { Purpose::UpdateCheck } else { Purpose::Record },
            found,
            &recorded,
            |to| patch(found, to),
        );
        if let Some(change) =
            changes.update(Purpose::MoveProbe, &recorded, &interim, |to| patch(&recorded, to))
        {
            change.moves.probe = true;
        }
    } else {
        changes.insert(Purpose::Record, None, &interim);
    }
    changes.update(Purpose::FinishRecord, &interim, &with_record(&desired.check, &desired.record), |to| {
        patch(&interim, to)
    });
}

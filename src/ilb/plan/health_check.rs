//! The changes to the health check and its record.

use super::{
    change::{Changes, Purpose},
    desired::DesiredCheck,
    write::Write,
};
use crate::{
    compute::{HealthCheck, Update},
    ilb::{model::Record, observe::Owned},
};

pub(super) fn health_check(changes: &mut Changes, owned: &Owned<'_>, desired: &DesiredCheck) {
    let with_record = |check: &HealthCheck, record: &Record| {
        let mut check = check.clone();
        let keys = Record::parse(&check.description).keys;
        check.description =
            Record { keys, ..record.clone() }.description(&owned.marker(), &check.description);
        check
    };
    let patch =
        |found: &HealthCheck, wanted: &HealthCheck| Write::Patch(Update::replace_health_check(found, wanted));
    let interim = with_record(&desired.check, &desired.interim_record);
    if let Some(found) = owned.check() {
        let is_recorded = owned.record.is_some_and(|record| record.agrees_on_parts(&desired.interim_record));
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

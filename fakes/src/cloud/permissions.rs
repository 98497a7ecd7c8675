//! Which permissions a caller has: all but those that [`FakeCloud::deny`] took away.

use std::collections::HashSet;

use lbaddr::compute::{ProjectId, Scope};

use super::{FakeCloud, interceptor::permission};
use crate::{Call, sample};

impl FakeCloud {
    /// Those of `asked` that no denial in `project` covers.
    pub(crate) fn granted(&self, project: &ProjectId, mut asked: Vec<String>) -> Vec<String> {
        let anywhere = sample::region().name().clone();
        let scopes = [Scope::Global, Scope::Region(anywhere.clone()), Scope::Zone(anywhere)];
        let mut denied = HashSet::new();
        for (_, kind, verb) in self.lock().interceptor.denied.iter().filter(|denial| denial.0 == *project) {
            for scope in &scopes {
                let call = Call::within(*verb, kind.clone(), project.clone(), Some(scope.clone()));
                denied.insert(format!("compute.{}", permission(&call)));
            }
        }
        // A denial covers internal and external addresses alike.
        asked.retain(|name| !denied.contains(name.trim_end_matches("Internal")));
        asked
    }
}

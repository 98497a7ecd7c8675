//! Collects steps. A step can wait only for ones that exist already, so a plan has no cycle.

use super::fields::{Fields, diff, label_change};
use crate::{
    compute::{Labels, Link, Resource},
    ilb::{Action, FieldChange, Step, step::Write},
};

/// A step's position in its plan.
pub(super) type StepId = usize;

#[derive(Default)]
pub(super) struct Steps(pub Vec<Step>);

impl Steps {
    pub(super) fn push(
        &mut self,
        action: Action,
        resource: &Link,
        changes: Vec<FieldChange>,
        write: Write,
        after: &[StepId],
    ) -> StepId {
        let mut after = after.to_vec();
        after.sort_unstable();
        after.dedup();
        let resource = resource.clone();
        self.0.push(Step {
            action,
            resource,
            changes,
            interrupts_traffic: false,
            changes_ip: false,
            after,
            write,
        });
        self.0.len() - 1
    }

    pub(super) fn insert<T: Fields + Into<Resource>>(
        &mut self,
        old: Option<&T>,
        new: T,
        after: &[StepId],
    ) -> StepId {
        let (link, changes) = (new.link().clone(), diff(old, &new));
        self.push(Action::Create, &link, changes, Write::Insert(new.into()), after)
    }

    /// Adds a step only if a field differs.
    pub(super) fn update<T: Fields>(
        &mut self,
        old: &T,
        new: &T,
        write: Write,
        after: &[StepId],
    ) -> Option<StepId> {
        let changes = diff(Some(old), new);
        (!changes.is_empty()).then(|| self.push(Action::Update, new.link(), changes, write, after))
    }

    pub(super) fn label(
        &mut self,
        link: &Link,
        found: &Labels,
        wanted: &Labels,
        after: &[StepId],
    ) -> Option<StepId> {
        let change = label_change(found, wanted)?;
        Some(self.push(Action::Update, link, vec![change], Write::Label(wanted.clone()), after))
    }

    pub(super) fn delete(&mut self, link: &Link, after: &[StepId]) -> StepId {
        self.push(Action::Delete, link, Vec::new(), Write::Delete, after)
    }

    /// Deletes something that traffic passes through.
    pub(super) fn cut(&mut self, link: &Link, after: &[StepId]) -> StepId {
        let step = self.delete(link, after);
        self.0[step].interrupts_traffic = true;
        step
    }

    pub(super) fn flag_ip_change(&mut self, step: StepId, changes_ip: bool) {
        self.0[step].changes_ip = changes_ip;
    }
}

//! One difference, as the write that mends it. It does not know yet what it waits for.

use super::{
    diff::{Managed, Verdict, diff},
    step::{Action, FieldChange},
    write::Write,
};
use crate::{
    compute::{IpFamily, Labels, Link, Resource},
    ilb::{Cut, model::LabelEdit},
    text::listed,
};

/// What a change is for. A plan lists them in this order, and a change waits only for earlier ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Purpose {
    /// Records that another has the whole balancer from now on, or that nobody does.
    LetGo,
    /// Says the same on one part.
    Disown,
    /// Makes the health check, or changes its record to what holds while the plan runs.
    Record,
    UpdateCheck,
    /// Deletes an address that an unfinished change left.
    ClearAddress,
    /// Deletes what must go before any rule: an attachment, a route that no other takes over from, or a firewall rule.
    Withdraw,
    /// Deletes a rule that needs nothing to be ready.
    ClearRule,
    Reserve,
    LabelAddress,
    /// Makes a missing rule for probes, for both what was and what will be.
    RestoreProbes,
    /// Admits both what was and what will be.
    WidenFirewall,
    CreateGroup,
    /// Detaches VMs early, since old and new together are more than a backend service takes.
    MakeRoom,
    Attach,
    CreateService,
    /// Denies the ports that are not listed.
    ClosePorts,
    /// These three delete what is in the way of something new.
    DisplaceRule,
    DisplaceFirewall,
    DisplaceService,
    RecreateService,
    CreateFirewall,
    MoveProbe,
    UpdateService,
    CreateRule,
    UpdateRule,
    LabelRule,
    /// Moves the attachment to another rule, or off a NAT subnet.
    Retarget,
    CreateRoute,
    /// From here on, what is no longer wanted goes.
    RetireRoute,
    RetireRule,
    Detach,
    /// Attaches the VMs for which there was no room before.
    AttachRest,
    DropGroups,
    NarrowFirewall,
    /// Makes or changes the attachment, once the firewall admits its consumers.
    Publish,
    RetireFirewall,
    RetireService,
    RetireGroup,
    FinishRecord,
    RetireAddress,
    RetireAdoptedCheck,
    /// Takes out of the record what is gone.
    PruneRecord,
    RetireCheck,
}

/// Which moves a change is a part of.
#[derive(Clone, Copy, Default)]
pub(super) struct Moves {
    pub ip: bool,
    pub owner: bool,
    pub probe: bool,
    /// The VMs that serve, or that the firewall applies to.
    pub targets: bool,
}

pub(super) struct Change {
    pub purpose: Purpose,
    pub link: Link,
    pub from: Option<Resource>,
    pub to: Option<Resource>,
    pub fields: Vec<FieldChange>,
    pub write: Write,
    pub family: Option<IpFamily>,
    pub moves: Moves,
    /// The new rules that cannot be made while this one exists.
    pub blocks: Vec<Link>,
    pub cuts: Vec<Cut>,
}

impl Change {
    pub(super) fn action(&self) -> Action {
        match (&self.write, &self.from) {
            (Write::Reserve { .. } | Write::Insert(_), _) | (Write::Firewall { .. }, None) => Action::Create,
            (write, _) if write.deletes() => Action::Delete,
            _ => Action::Update,
        }
    }
}

#[derive(Default)]
pub(super) struct Changes(pub Vec<Change>);

impl Changes {
    pub(super) fn push(
        &mut self,
        purpose: Purpose,
        link: &Link,
        fields: Vec<FieldChange>,
        write: Write,
    ) -> &mut Change {
        let (link, moves, blocks) = (link.clone(), Moves::default(), Vec::new());
        self.0.push_mut(Change {
            purpose,
            link,
            from: None,
            to: None,
            fields,
            write,
            family: None,
            moves,
            blocks,
            cuts: Vec::new(),
        })
    }

    /// `replaced` serves only to show which fields differ. It is not deleted.
    pub(super) fn insert<R>(&mut self, purpose: Purpose, replaced: Option<&R>, wanted: &R) -> &mut Change
    where
        R: Managed + Clone + Into<Resource>,
    {
        let resource: Resource = wanted.clone().into();
        let fields = diff(replaced, wanted).fields;
        let change = self.push(purpose, resource.link(), fields, Write::Insert(resource.clone()));
        change.to = Some(resource);
        change
    }

    /// Adds a change only if a field differs.
    pub(super) fn update<R>(
        &mut self,
        purpose: Purpose,
        found: &R,
        wanted: &R,
        write: impl Fn(&R) -> Write,
    ) -> Option<&mut Change>
    where
        R: Managed + Clone + Into<Resource>,
    {
        let diff = diff(Some(found), wanted);
        if diff.verdict == Verdict::Same {
            return None;
        }
        let resource: Resource = wanted.clone().into();
        let change = self.push(purpose, resource.link(), diff.fields, write(wanted));
        (change.from, change.to) = (Some(found.clone().into()), Some(resource));
        Some(change)
    }

    pub(super) fn delete(&mut self, purpose: Purpose, found: &(impl Clone + Into<Resource>)) -> &mut Change {
        let found: Resource = found.clone().into();
        let change = self.push(purpose, found.link(), Vec::new(), Write::Delete);
        change.from = Some(found);
        change
    }

    /// Adds a change only if a label differs. Their notes alone are no reason to write.
    pub(super) fn label(&mut self, purpose: Purpose, link: &Link, found: &Labels, edit: LabelEdit) {
        let (from, to) = (edit.concerned(found), edit.concerned(&edit.set));
        if from != to {
            let text = |labels: &Labels| listed(labels.iter().map(|(key, value)| format!("{key}={value}")));
            let field = FieldChange { field: "labels", from: text(&from), to: text(&to) };
            self.push(purpose, link, vec![field], Write::Label(edit));
        }
    }

    pub(super) fn any(&self, matches: impl Fn(&Change) -> bool) -> bool {
        self.0.iter().any(matches)
    }
}

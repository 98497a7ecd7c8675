//! Judges audits and sweeps of seeded projects by the fake's own record. `LBADDR_AUDIT_SEEDS=N` runs more.

use std::collections::BTreeSet;

use lbaddr::{
    audit::{FindingKind, Origin, Outcome, Report, Selection, Sweeper},
    compute::{Kind, Link, NextHop, Resource, User},
    ilb::RETAIN_LABEL,
};

use crate::{
    audit_projects::{Maker, Project},
    audit_support::*,
    support::*,
};

#[derive(Debug, PartialEq)]
enum Wrong {
    Misplaced(Link),
    MissedLeak(Link),
    FalseAlarm(Link),
    DeletedTooMuch(Link),
    LeftBehind(Link),
}

/// A project at one moment.
struct Judge<'a> {
    project: &'a Project,
    resources: Vec<(Resource, Maker)>,
    /// What is used, and its user.
    uses: Vec<(Link, Link)>,
}

impl<'a> Judge<'a> {
    fn of(project: &'a Project) -> Self {
        let resources = project.resources();
        let mut uses = Vec::new();
        for (resource, _) in &resources {
            let by_it = |used: &Link| (used.clone(), resource.link().clone());
            match resource {
                Resource::Address(address) => uses.extend(address.users.iter().map(|user| match user {
                    User::Resource(user) => (address.link.clone(), user.clone()),
                    other => panic!("the fake lists {other} as a user"),
                })),
                Resource::ForwardingRule(rule) => uses.extend(rule.backend_service.iter().map(by_it)),
                Resource::ServiceAttachment(attachment) => uses.extend(attachment.target().map(by_it)),
                Resource::Route(route) => {
                    let Some(NextHop::Rule(rule)) = &route.next_hop_ilb else {
                        panic!("{route:?} names no rule")
                    };
                    uses.push(by_it(rule));
                }
                Resource::BackendService(service) => {
                    let groups = service.backends.iter().flat_map(|backend| &backend.group);
                    uses.extend(service.health_checks.iter().chain(groups).map(by_it));
                }
                _ => {}
            }
        }
        Self { project, resources, uses }
    }

    fn users(&self, link: &Link) -> impl Iterator<Item = &Link> {
        self.uses.iter().filter(move |(used, _)| used == link).map(|(_, user)| user)
    }

    fn made_by(&self, maker: Maker) -> impl Iterator<Item = &Resource> {
        self.resources.iter().filter(move |(_, by)| *by == maker).map(|(resource, _)| resource)
    }

    /// The parts of the balancer that was asked to serve on this address.
    fn borrowers(&self, address: &Link) -> impl Iterator<Item = &Link> {
        let balancers = self.project.borrows.iter().filter(move |(_, lent)| *lent == address);
        let parts = balancers.flat_map(|(balancer, _)| self.made_by(*balancer)).map(Resource::link);
        parts.filter(|part| *part.kind() != Kind::Address)
    }

    fn has_parts(&self, maker: Maker) -> bool {
        let is_lent = |part: &Link| {
            let mut users = self.users(part).chain(self.borrowers(part));
            *part.kind() == Kind::Address
                && users.any(|user| self.made_by(maker).all(|own| own.link() != user))
        };
        !self.made_by(maker).all(|part| is_retained(part) || is_lent(part.link()))
    }

    fn is_unwanted(&self, maker: Maker) -> bool {
        let is_in_file = |name| self.project.in_file.iter().any(|wish| wish.name == name);
        matches!(maker, Maker::Balancer { owner: "dead", name } if !is_in_file(name))
    }

    /// Whether a resource does nothing, or is a part of a balancer that has lost another.
    fn is_leak(&self, resource: &Resource, maker: Maker) -> bool {
        let link = resource.link();
        let is_unused = self.users(link).next().is_none();
        let is_idle = match (resource, maker) {
            (Resource::ForwardingRule(_) | Resource::ServiceAttachment(_) | Resource::Route(_), _) => false,
            (Resource::Firewall(_), _) => {
                self.made_by(maker).all(|part| *part.link().kind() != Kind::ForwardingRule)
            }
            // The finding is about its second name.
            (_, Maker::Hold { name, .. })
                if link.name().as_str() == name && self.made_by(maker).count() == 2 =>
            {
                false
            }
            (Resource::Address(_), _) => {
                let is_asked_for =
                    self.project.in_file.iter().any(|wish| wish.address == Some(link.name().as_str()));
                is_unused && !is_asked_for && self.borrowers(link).next().is_none()
            }
            _ => is_unused && maker != Maker::User,
        };
        is_idle || (self.project.broken.contains(&maker) && self.has_parts(maker))
    }

    /// Judges a report that was made with the file of owner `dead`.
    fn audit(&self, report: &Report) -> Vec<Wrong> {
        let mut wrong = Vec::new();
        for (resource, maker) in &self.resources {
            let link = resource.link();
            wrong.extend((!is_in_its_group(report, link, *maker)).then(|| Wrong::Misplaced(link.clone())));

            let about = report.findings.iter().filter(|finding| finding.resources.contains(link));
            let kinds: Vec<FindingKind> = about.map(|finding| finding.kind).collect();
            let is_orphan = self.is_unwanted(*maker) && self.has_parts(*maker);
            let is_unprotected = *link.kind() == Kind::ForwardingRule
                && !self.uses.iter().any(|(used, user)| user == link && *used.kind() == Kind::Address);
            let is_missed = (self.is_leak(resource, *maker) && kinds.is_empty())
                || (is_orphan && !kinds.contains(&FindingKind::Orphaned))
                || (is_unprotected && !kinds.contains(&FindingKind::Unprotected));
            wrong.extend(is_missed.then(|| Wrong::MissedLeak(link.clone())));

            let is_false = |kind: &FindingKind| match kind {
                FindingKind::Orphaned => !is_orphan,
                FindingKind::Unprotected => !is_unprotected,
                FindingKind::Incomplete | FindingKind::UnfinishedChange => self.project.whole.contains(maker),
                _ if self.users(link).next().is_some() => true,
                FindingKind::IdleRetained => !is_retained(resource),
                FindingKind::IdleHold => !matches!(maker, Maker::Hold { .. }),
                FindingKind::IdleKubernetes => *maker != Maker::Kubernetes,
                _ => *maker != Maker::User,
            };
            wrong.extend(kinds.iter().any(is_false).then(|| Wrong::FalseAlarm(link.clone())));
        }
        wrong
    }

    /// What a sweep of owner `dead` must delete, and nothing more.
    fn doomed(&self, all: bool) -> BTreeSet<Link> {
        let taken = self.resources.iter().filter(|(resource, maker)| {
            let is_selected = if all { maker.owner() == Some("dead") } else { self.is_unwanted(*maker) };
            is_selected
                && !self.made_by(*maker).any(has_consumers)
                && !self.project.young.contains(maker)
                && !is_retained(resource)
        });
        let serves_a_stranger = |maker: Maker| {
            let services =
                self.made_by(maker).map(Resource::link).filter(|part| *part.kind() == Kind::BackendService);
            services
                .flat_map(|service| self.users(service))
                .any(|user| self.made_by(maker).all(|part| part.link() != user))
        };
        let taken = taken.filter(|(resource, maker)| {
            *resource.link().kind() != Kind::Firewall || !serves_a_stranger(*maker)
        });
        let mut doomed: BTreeSet<Link> = taken.map(|(resource, _)| resource.link().clone()).collect();
        loop {
            let before = doomed.clone();
            doomed.retain(|link| {
                self.users(link).chain(self.borrowers(link)).all(|user| before.contains(user))
            });
            if doomed == before {
                return doomed;
            }
        }
    }

    /// Sweeps, and judges the changes that the cloud recorded.
    async fn sweep(self, sweeper: Sweeper, all: bool) -> Vec<Wrong> {
        let cloud = &self.project.cloud;
        let selection =
            if all { Selection::All } else { Selection::Except(file("dead", &self.project.in_file)) };
        cloud.clear_changes();
        let swept = sweeper.run(&selection, &sweeper.plan(&selection).await.unwrap()).await.unwrap();
        let (doomed, left) = (self.doomed(all), links(cloud));
        for item in swept.resources {
            assert_eq!(item.outcome == Outcome::Deleted, !left.contains(&item.resource), "{item:?}");
        }
        let changed: BTreeSet<Link> =
            changes_by_steps(cloud).iter().map(|change| change.link().clone()).collect();
        let too_much = (&changed - &doomed).into_iter().map(Wrong::DeletedTooMuch);
        too_much.chain((&doomed & &left).into_iter().map(Wrong::LeftBehind)).collect()
    }
}

fn is_in_its_group(report: &Report, link: &Link, maker: Maker) -> bool {
    let group = report.groups.iter().find(|group| group.resources.iter().any(|one| one.resource == *link));
    match (group.map(|group| &group.origin), maker) {
        (
            Some(Origin::Lbaddr { owner, service, .. }),
            Maker::Balancer { name, .. } | Maker::Hold { name, .. },
        ) => (Some(owner.as_str()), service.as_str()) == (maker.owner(), name),
        (Some(Origin::Kubernetes { .. }), Maker::Kubernetes) | (Some(Origin::User), Maker::User) => true,
        (None, Maker::User) => !matches!(link.kind(), Kind::Address | Kind::ForwardingRule),
        _ => false,
    }
}

fn is_retained(resource: &Resource) -> bool {
    matches!(resource, Resource::Address(address) if address.labels.contains_key(RETAIN_LABEL))
}

fn has_consumers(part: &Resource) -> bool {
    matches!(part, Resource::ServiceAttachment(attachment) if !attachment.connected_endpoints.is_empty())
}

async fn report_on(project: &Project) -> Report {
    let auditor = auditor(&project.cloud).expected(file("dead", &project.in_file));
    without_writes(&project.cloud, auditor.run()).await.unwrap()
}

fn sweeper_of(project: &Project, owner: &str) -> Sweeper {
    sweeper(&project.cloud, owner).min_age(HOUR / 2)
}

#[tokio::test(start_paused = true)]
async fn audit_finds_every_leak_and_sweep_deletes_nothing_else() {
    let seeds = std::env::var("LBADDR_AUDIT_SEEDS").map_or(100, |seeds| parse(&seeds));
    let (mut kinds, mut swept, mut has_spared_consumers) = (BTreeSet::new(), BTreeSet::new(), false);
    for seed in 0..seeds {
        let mut project = Project::build(seed).await;
        for all in [false, true] {
            let (judge, report) = (Judge::of(&project), report_on(&project).await);
            assert_eq!(judge.audit(&report), [], "seed {seed}: {:#?}", report.findings);
            kinds.extend(report.findings.iter().map(|finding| finding.kind));
            swept.extend(judge.doomed(all).iter().map(|link| link.kind().clone()));
            has_spared_consumers |=
                judge.resources.iter().any(|(part, maker)| judge.is_unwanted(*maker) && has_consumers(part));
            assert_eq!(judge.sweep(sweeper_of(&project, "dead"), all).await, [], "seed {seed}, all {all}");
            project.whole.retain(|maker| maker.owner() != Some("dead"));
        }
    }
    assert_eq!(kinds.len(), 8, "the projects must show every kind of finding: {kinds:?}");
    assert!(has_spared_consumers && swept.contains(&Kind::ServiceAttachment) && swept.contains(&Kind::Route));
}

#[tokio::test(start_paused = true)]
async fn the_judge_catches_wrong_audits() {
    let mut caught = BTreeSet::new();
    for seed in 0..100 {
        if seed >= 30 && caught.len() == 8 {
            break;
        }
        let project = Project::build(seed).await;
        let (judge, right) = (Judge::of(&project), report_on(&project).await);
        for finding in &right.findings {
            let mut blind = right.clone();
            blind.findings.retain(|other| other.kind != finding.kind);
            let is_missed = |wrong: &Wrong| matches!(wrong, Wrong::MissedLeak(_));
            caught.extend(judge.audit(&blind).iter().any(is_missed).then_some(finding.kind));
        }
        let mut confused = right.clone();
        confused.groups[0].origin = Origin::User;
        assert!(matches!(judge.audit(&confused)[..], [Wrong::Misplaced(_), ..]));
        let mut alarmed = right.clone();
        alarmed.findings[0].kind = FindingKind::Unprotected;
        alarmed.findings[0].resources.extend(links(&project.cloud));
        assert!(judge.audit(&alarmed).iter().any(|wrong| matches!(wrong, Wrong::FalseAlarm(_))));
    }
    assert_eq!(caught.len(), 8, "{caught:?}");
}

#[tokio::test(start_paused = true)]
async fn the_judge_catches_wrong_sweeps() {
    type Mistake = fn(&Project) -> Sweeper;
    let mistakes: [(Mistake, bool); 4] = [
        (|project| sweeper_of(project, "dead-2"), true),
        (|project| sweeper_of(project, "dead").min_age(SECOND / 2), true),
        (|project| sweeper_of(project, "dead").include_retained(true), true),
        (|project| sweeper_of(project, "dead").min_age(2 * HOUR), false),
    ];
    'mistakes: for (index, (mistake, is_too_much)) in mistakes.into_iter().enumerate() {
        for seed in 0..10 {
            let project = Project::build(seed).await;
            let wrong = Judge::of(&project).sweep(mistake(&project), true).await;
            if wrong.iter().any(|wrong| matches!(wrong, Wrong::DeletedTooMuch(_)) == is_too_much) {
                continue 'mistakes;
            }
        }
        panic!("mistake {index} was not caught");
    }
}

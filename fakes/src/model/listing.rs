//! Listings: their order, filters and pages.

use std::{collections::BTreeMap, ops::Bound, sync::Arc};

use lbaddr::compute::{Kind, Link, ProjectId, Scope};

use super::{Record, World, store::Collection};
use crate::{
    ListFilter, Quirk,
    error::{ApiError, Result},
    filter::Key,
};

pub(crate) const MAX_PAGE_SIZE: usize = 500;

#[derive(Default)]
pub(crate) struct Paging {
    pub max_results: Option<usize>,
    /// The last item of the page before. Unlike an offset, it stays right while others write.
    pub after: Option<Link>,
}

impl Paging {
    pub(super) fn rest(&self) -> (Bound<&Link>, Bound<&Link>) {
        (self.after.as_ref().map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded)
    }
}

pub(crate) struct Query {
    pub project: ProjectId,
    pub kind: Kind,
    /// `None` spans the project.
    pub scope: Option<Scope>,
    pub filter: Option<ListFilter>,
    pub newest_first: bool,
}

pub(crate) struct Page<T> {
    pub items: Vec<T>,
    pub next: Option<Link>,
}

impl<T> Page<T> {
    pub(crate) fn cut(mut items: impl Iterator<Item = T>, size: usize, link: impl Fn(&T) -> Link) -> Self {
        let page: Vec<T> = items.by_ref().take(size).collect();
        Self { next: items.next().and(page.last().map(link)), items: page }
    }

    pub(crate) fn map<U>(self, convert: impl FnMut(T) -> U) -> Page<U> {
        Page { items: self.items.into_iter().map(convert).collect(), next: self.next }
    }
}

type Records<'a> = Box<dyn Iterator<Item = &'a Arc<Record>> + 'a>;

impl World {
    pub(crate) fn size_of(&self, paging: &Paging) -> usize {
        let asked = paging.max_results.filter(|size| *size > 0).unwrap_or(MAX_PAGE_SIZE);
        asked.min(self.page_size.unwrap_or(MAX_PAGE_SIZE))
    }

    pub(crate) fn check_filter(&self, query: &Query) -> Result<()> {
        if query.filter.is_some() && self.quirks.has(Quirk::RefuseFilters) {
            return Err(ApiError::invalid(
                "Invalid value for field 'filter'. Invalid list filter expression.",
            ));
        }
        Ok(())
    }

    /// Where a project has resources, once for each kind.
    pub(crate) fn scopes_in(&self, project: &ProjectId) -> impl Iterator<Item = Scope> {
        self.store.collections_of(project).flat_map(scopes_of)
    }

    /// One page, without the places that are out of reach.
    pub(crate) fn list(&self, query: &Query, paging: &Paging) -> Page<Arc<Record>> {
        let Some(collection) = self.store.listed().collection(&query.project, &query.kind) else {
            return Page { items: Vec::new(), next: None };
        };
        let filter = if self.quirks.has(Quirk::IgnoreFilters) { None } else { query.filter.as_ref() };
        let matches = |record: &Arc<Record>| filter.is_none_or(|filter| filter.matches(&record.document));
        let sparse = self.quirks.has(Quirk::SparsePages);
        let keys = if sparse { None } else { filter.and_then(ListFilter::keys) };
        let candidates = match keys {
            _ if query.newest_first => newest_first(collection, paging),
            Some(keys) => self.by_keys(collection, query, &keys, paging),
            None => Box::new(collection.range::<Link, _>(paging.rest()).map(|(_, record)| record)),
        };
        let shown = candidates.filter(|record| {
            let scope = record.link().scope();
            query.scope.as_ref().is_none_or(|asked| asked == scope)
                && self.can_reach(scope)
                && self.shows(record)
                && (sparse || matches(record))
        });
        let mut page = Page::cut(shown.cloned(), self.size_of(paging), |record| record.link().clone());
        page.items.retain(|record| !sparse || matches(record));
        page
    }

    /// Finds what a filter could match through the indexes, without a look at the rest.
    fn by_keys<'a>(
        &'a self,
        collection: &'a Collection,
        query: &Query,
        keys: &[Key],
        paging: &Paging,
    ) -> Records<'a> {
        let scopes = query.scope.clone().map_or_else(|| scopes_of(collection), |scope| vec![scope]);
        let mut found = BTreeMap::new();
        for key in keys {
            match key {
                Key::Ip(ip) => {
                    let links = self.store.listed().on_ip(*ip).map(|record| record.link());
                    found.extend(links.filter_map(|link| collection.get_key_value(link)));
                }
                Key::Name { start, is_whole } => {
                    for scope in &scopes {
                        let first = Link::new(
                            query.project.clone(),
                            scope.clone(),
                            query.kind.clone(),
                            start.clone(),
                        );
                        let from_first =
                            collection.range(first..).take(if *is_whole { 1 } else { usize::MAX });
                        found.extend(from_first.take_while(|(link, _)| {
                            link.scope() == scope && link.name().as_str().starts_with(start.as_str())
                        }));
                    }
                }
            }
        }
        found.retain(|link, _| paging.after.as_ref().is_none_or(|after| *link > after));
        Box::new(found.into_values())
    }
}

/// Hops from each scope's first link to the next one's.
fn scopes_of(collection: &Collection) -> Vec<Scope> {
    let last_name = "z".repeat(63).parse();
    let next = |link: &&Link| {
        let end = Link::new(
            link.project().clone(),
            link.scope().clone(),
            link.kind().clone(),
            last_name.clone().ok()?,
        );
        collection.range((Bound::Excluded(end), Bound::Unbounded)).next().map(|(link, _)| link)
    };
    std::iter::successors(collection.keys().next(), next).map(|link| link.scope().clone()).collect()
}

fn newest_first<'a>(collection: &'a Collection, paging: &Paging) -> Records<'a> {
    let mut records: Vec<_> = collection.values().collect();
    records.sort_by_key(|record| std::cmp::Reverse((record.resource.created(), record.id.0)));
    let seen = records.iter().position(|record| Some(record.link()) == paging.after.as_ref());
    Box::new(records.into_iter().skip(seen.map_or(0, |index| index + 1)))
}

//! What a listing found, and what it missed.

use std::{collections::BTreeSet, fmt::Display};

use serde_json::Value;

use super::{Error, ErrorKind, Kind, Link, Resource, Result, Scope};

/// How each key of an ownership marker starts.
const MARKER_KEY_START: &str = "\"lbaddr/";

/// A listing that may have gaps. That a resource is absent from one with a gap proves nothing.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Listing {
    /// What was found.
    pub resources: Vec<Resource>,
    /// The zones that were out of reach.
    pub unreachable: BTreeSet<Scope>,
    /// The strangers' resources that did not parse.
    pub unreadable: Vec<Unreadable>,
}

/// A listed resource that did not parse.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Unreadable {
    /// Its link, unless that did not parse either.
    pub link: Option<Link>,
    /// An error that names it.
    pub cause: Error,
}

impl Listing {
    /// Adds an item of the API's reply to [`Self::resources`], or else to [`Self::unreadable`].
    ///
    /// # Errors
    /// If it does not parse and has lbaddr's marker, since a plan that missed it could lose or leak it.
    pub fn read(&mut self, kind: &Kind, item: &Value) -> Result<()> {
        match parse(kind, item) {
            Ok(resource) => self.resources.push(resource),
            Err(error)
                if item["description"].as_str().is_some_and(|text| text.contains(MARKER_KEY_START)) =>
            {
                return Err(error);
            }
            Err(cause) => {
                tracing::warn!("{cause}");
                let link = item["selfLink"].as_str().and_then(|link| link.parse().ok());
                self.unreadable.push(Unreadable { link, cause });
            }
        }
        Ok(())
    }

    pub(crate) fn check_reached(&self, kind: &Kind) -> Result<()> {
        self.unreachable.first().map_or(Ok(()), |zone| Err(unreached(kind, zone)))
    }

    /// The resources, for a caller that must see them all.
    ///
    /// # Errors
    /// [`ErrorKind::Incomplete`], if there is a gap.
    pub fn whole(self, kind: &Kind) -> Result<Vec<Resource>> {
        self.check_reached(kind)?;
        match self.unreadable.first() {
            Some(first) => Err(Error::new(ErrorKind::Incomplete, first.cause.to_string())),
            None => Ok(self.resources),
        }
    }
}

pub(super) fn unreached(kind: &Kind, place: impl Display) -> Error {
    Error::new(
        ErrorKind::Incomplete,
        format!("the listing of {kind} could not reach {place}; try again later"),
    )
}

/// Reads a resource, with an error that names it.
pub(super) fn parse(kind: &Kind, item: &Value) -> Result<Resource> {
    Resource::from_reply(kind, item).map_err(|cause| {
        let name = item["selfLink"].as_str().or(item["name"].as_str()).unwrap_or_default();
        let path = name.find("projects/").map_or(name, |start| &name[start..]);
        Error::new(ErrorKind::Other, format!("cannot read the {} {path:?}: {cause}", kind.noun()))
    })
}

//! Follows one kind of object, through lost connections and restarts of the API server.

use std::{collections::HashSet, fmt::Debug, future::ready, mem};

use futures::{StreamExt, stream::BoxStream};
use kube::{
    Api, Client, Resource,
    runtime::{
        WatchStreamExt,
        watcher::{self, Event},
    },
};
use serde::de::DeserializeOwned;
use tracing::warn;

use super::call::root_cause;
use crate::controller::service::Key;

/// Small enough that a page of Nodes, with their lists of images, takes little memory.
const PAGE_SIZE: u32 = 200;

pub(crate) enum Seen<K> {
    Put(K),
    Deleted(K),
    /// A listing has ended, and these are all that exist.
    Listed(HashSet<Key>),
}

/// A stream that never ends. Errors are logged, and the watch is tried again.
pub(crate) fn all<K>(client: &Client, config: watcher::Config) -> BoxStream<'static, Seen<K>>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static,
{
    let mut listed = HashSet::new();
    let events =
        watcher::watcher(Api::<K>::all(client.clone()), config.page_size(PAGE_SIZE)).default_backoff();
    let seen = events.filter_map(move |event| {
        ready(match event {
            Ok(Event::Init) => {
                listed.clear();
                None
            }
            Ok(Event::InitApply(object)) => {
                listed.insert(Key::of(&object));
                Some(Seen::Put(object))
            }
            Ok(Event::InitDone) => Some(Seen::Listed(mem::take(&mut listed))),
            Ok(Event::Apply(object)) => Some(Seen::Put(object)),
            Ok(Event::Delete(object)) => Some(Seen::Deleted(object)),
            Err(error) => {
                warn!(error = root_cause(&error), "cannot watch {}; trying again", K::plural(&()));
                None
            }
        })
    });
    seen.boxed()
}

//! What this run has asked the cloud to insert. Listings may lag, so cleaning up cannot rest on them alone.

use std::{
    collections::BTreeSet,
    sync::{
        Arc, Mutex, PoisonError,
        atomic::{AtomicUsize, Ordering},
    },
};

use lbaddr::{
    compute::Link,
    internal::{Observer, RawRequest},
};

use super::{recording::Recorder, scratch::RunId};

pub(super) struct Journal {
    run: RunId,
    inserted: Mutex<BTreeSet<Link>>,
    unanswered: AtomicUsize,
}

impl Journal {
    pub(super) fn new(run: RunId) -> Self {
        Self { run, inserted: Mutex::default(), unanswered: AtomicUsize::new(0) }
    }

    /// Watches a client, and passes its traffic on to `recorder`.
    pub(super) fn observer(self: &Arc<Self>, recorder: Option<Arc<Recorder>>) -> Observer {
        let journal = self.clone();
        Arc::new(move |request| {
            let link = inserted_by(&request)
                .filter(|link| RunId::in_name(link.name().as_str()) == Some(journal.run));
            let awaited = link.map(|link| {
                journal.inserted.lock().unwrap_or_else(PoisonError::into_inner).insert(link);
                journal.unanswered.fetch_add(1, Ordering::SeqCst);
                journal.clone()
            });
            let entry = recorder.as_ref().map(|recorder| recorder.begin(request));
            Box::new(move |reply| {
                if let Some(journal) = awaited {
                    journal.unanswered.fetch_sub(1, Ordering::SeqCst);
                }
                if let Some(entry) = entry {
                    entry.answer(reply);
                }
            })
        })
    }

    /// Every resource whose insert was sent, whether or not that succeeded.
    pub(super) fn inserted(&self) -> BTreeSet<Link> {
        self.inserted.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Whether an insert got no reply, and so may still be on its way.
    pub(super) fn has_unanswered(&self) -> bool {
        self.unanswered.load(Ordering::SeqCst) > 0
    }
}

/// The resource that a request inserts, if it is an insert.
pub(super) fn inserted_by(request: &RawRequest) -> Option<Link> {
    let name = request.body["name"].as_str().filter(|_| request.method == "POST")?;
    format!("{}/{name}", request.path).parse().ok()
}

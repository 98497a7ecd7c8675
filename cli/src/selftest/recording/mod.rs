//! The file of `--record`: one JSON object a line, written as the run goes, so that a kill leaves one too.

mod scrub;

use std::{
    fs::File,
    io::{self, Write},
    path::Path,
    sync::{
        Arc, Mutex, OnceLock, PoisonError,
        atomic::{AtomicU64, Ordering},
    },
};

use lbaddr::internal::{RawReply, RawRequest};
use serde::{Deserialize, Serialize};

pub(super) use self::scrub::{STAND_IN_IPV6, Scrubber, replace_ips};
use super::{scratch::RunId, site::Site};
use crate::failure::Failure;

pub(super) const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Line {
    Recording { format: u32, version: String, run: String },
    Site(Site),
    Exchange(Exchange),
}

/// One attempt at a request. Its two numbers put all sends and answers in order.
#[derive(Serialize, Deserialize)]
pub(super) struct Exchange {
    pub sent: u64,
    pub ended: u64,
    pub request: RawRequest,
    /// `None` if none came.
    pub reply: Option<RawReply>,
}

pub(super) struct Recorder {
    file: Mutex<File>,
    first_error: OnceLock<io::Error>,
    clock: AtomicU64,
    run: String,
    scrubber: Arc<Scrubber>,
}

impl Recorder {
    pub(super) fn create(path: &Path, run: RunId, scrubber: Arc<Scrubber>) -> Result<Arc<Self>, Failure> {
        let unwritable =
            |error: &io::Error| Failure::usage(format!("cannot write {}: {error}", path.display()));
        let file = Mutex::new(File::create(path).map_err(|error| unwritable(&error))?);
        let run = run.to_string();
        let recorder =
            Self { file, first_error: OnceLock::new(), clock: AtomicU64::new(0), run: run.clone(), scrubber };
        recorder.write(&Line::Recording { format: FORMAT, version: env!("CARGO_PKG_VERSION").into(), run });
        recorder.finish().map_err(unwritable)?;
        Ok(Arc::new(recorder))
    }

    pub(super) fn write_site(&self, site: &Site) {
        self.scrubber.learn(site);
        self.write(&Line::Site(site.clone()));
    }

    pub(super) fn begin(self: &Arc<Self>, request: RawRequest) -> Entry {
        Entry { recorder: self.clone(), sent: self.tick(), request, reply: None }
    }

    /// Fails if any line could not be written.
    pub(super) fn finish(&self) -> Result<(), &io::Error> {
        self.first_error.get().map_or(Ok(()), Err)
    }

    fn tick(&self) -> u64 {
        self.clock.fetch_add(1, Ordering::SeqCst)
    }

    fn write(&self, line: &Line) {
        let written = serde_json::to_value(line).map_err(io::Error::from).and_then(|mut line| {
            self.scrubber.scrub(&mut line);
            self.file.lock().unwrap_or_else(PoisonError::into_inner).write_all(format!("{line}\n").as_bytes())
        });
        if let Err(error) = written {
            self.first_error.get_or_init(|| error);
        }
    }
}

/// An attempt that is under way. It is written when it is dropped, with a reply or without.
pub(super) struct Entry {
    recorder: Arc<Recorder>,
    sent: u64,
    request: RawRequest,
    reply: Option<RawReply>,
}

impl Entry {
    pub(super) fn answer(mut self, mut reply: RawReply) {
        scrub::drop_strangers(&self.request, &mut reply, &self.recorder.run);
        self.reply = Some(reply);
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        let (request, reply) = (self.request.clone(), self.reply.take());
        self.recorder.write(&Line::Exchange(Exchange {
            sent: self.sent,
            ended: self.recorder.tick(),
            request,
            reply,
        }));
    }
}

//! One self-test from start to end: read, try, clean up, report.

use std::{pin::pin, sync::Arc, time::Duration};

use futures::FutureExt;
use lbaddr::compute::{Client, Link};
use tokio::time::sleep;

use super::{
    Selftest, checks,
    cleanup::{self, Cleaner},
    heartbeat::Heartbeat,
    journal::Journal,
    life, probes,
    recording::{Recorder, Scrubber},
    report::{INTERRUPTED, Log, Mode, Report},
    scratch::{RunId, Scratch},
    site::{Site, Target},
    text,
    wire::Wire,
};
use crate::{
    child::Signals,
    failure::{Failure, Outcome},
    options::{Format, Options},
    output, stop, streams,
};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(3600);
const CLEAN_UP_TIMEOUT: Duration = Duration::from_secs(900);

struct Session {
    client: Arc<Client>,
    journal: Arc<Journal>,
    recorder: Option<Arc<Recorder>>,
    log: Log,
    run: RunId,
    mode: Mode,
}

pub(super) async fn run(args: &Selftest, options: &Options) -> Outcome {
    let mut signals = Signals::catch()?;
    let (target, run) = (Target::new(args, options)?, RunId::random());
    let timeout = timeout(args, options)?;
    let client = options.cloud.client()?;
    let scrubber = Arc::new(Scrubber::new(&target));
    let recorder =
        args.record.as_deref().map(|path| Recorder::create(path, run, scrubber.clone())).transpose()?;
    let journal = Arc::new(Journal::new(run));
    let client = Arc::new(client.observed_by(journal.observer(recorder.clone())));
    let mode = match (args.yes, args.clean_up) {
        (true, _) => Mode::Full,
        (_, true) => Mode::CleanUp,
        _ => Mode::ReadOnly,
    };
    let session = Session { client, journal, recorder, log: Log::new(Report::new(run, mode)), run, mode };

    let mut deadline = pin!(sleep(timeout));
    let mut stopped = async || {
        tokio::select! {
            () = &mut deadline => stop::timed_out(timeout),
            _ = signals.next() => INTERRUPTED.to_owned(),
        }
    };
    let site = tokio::select! {
        site = session.prepare(&target).boxed_local() => site,
        cause = stopped() => {
            session.log.stop(cause);
            None
        }
    };
    if let Some(site) = site.filter(|_| mode == Mode::Full) {
        let scratch = Scratch { site, run, wire: Wire::new(session.client.clone()) };
        let heartbeat = Heartbeat::new(&scratch);
        let mut beating = pin!(heartbeat.keep_up());
        tokio::select! {
            () = session.try_out(&scratch, &heartbeat, args).boxed_local() => {}
            cause = stopped() => session.log.stop(cause),
            never = &mut beating => match never {},
        }
        tokio::select! {
            () = session.clean_up(&scratch.site, &mut signals).boxed_local() => {}
            never = &mut beating => match never {},
        }
    }
    streams::clear_bar();
    session.finish(options, &target, &scrubber)
}

fn timeout(args: &Selftest, options: &Options) -> Result<Duration, Failure> {
    let waiting = if args.wait_an_hour { probes::HOUR } else { Duration::ZERO };
    let timeout = if options.is_timeout_default { DEFAULT_TIMEOUT + waiting } else { options.timeout };
    if args.wait_an_hour && timeout <= waiting {
        return Err(Failure::usage("--wait-an-hour needs a --timeout of more than 1h"));
    }
    if args.wait_an_hour && options.cloud.has_a_fixed_token()? {
        let why =
            "--wait-an-hour would outlast CLOUDSDK_AUTH_ACCESS_TOKEN, and could not clean up; unset that";
        return Err(Failure::usage(why));
    }
    Ok(timeout)
}

impl Session {
    /// Reads, and removes what dead runs left. Returns the site if it is fit for a full run.
    async fn prepare(&self, target: &Target) -> Option<Site> {
        if !checks::has_credentials(&self.client, target, &self.log).await {
            return None;
        }
        // First, since a missing permission explains what fails below.
        let may_run = self.mode != Mode::CleanUp && checks::may_run(&self.client, target, &self.log).await;
        let site = checks::find_site(&self.client, target, &self.log).await?;
        self.recorder.iter().for_each(|recorder| recorder.write_site(&site));
        // Before the quotas are read, since leftovers count against them.
        let deletes = self.mode != Mode::ReadOnly;
        cleanup::look_for_other_runs(&self.client, &site, deletes, &self.log).await;
        if self.mode == Mode::CleanUp {
            return None;
        }
        let has_room = checks::has_room(&self.client, &site, &self.log).await;
        (may_run && has_room).then_some(site)
    }

    async fn try_out(&self, scratch: &Scratch, heartbeat: &Heartbeat<'_>, args: &Selftest) {
        output::note(format_args!("All that this run makes is named {}-…", self.run));
        self.log.begin();
        if let Err(error) = heartbeat.start().await {
            return self.log.stop(format!("cannot reserve and label a first address: {error}"));
        }
        let log = &self.log;
        if args.probes_only {
            life::leave_out(log);
            probes::run(scratch, log, args, async {}).await;
        } else {
            // A NAT subnet serves one attachment at a time, so the probes that need it wait for that story.
            let probes = probes::run(scratch, log, args, life::publish(scratch, log));
            futures::join!(life::run(scratch, log), probes);
        }
    }

    /// Deletes what this run made. Only the run's second signal cuts that short.
    async fn clean_up(&self, site: &Site, signals: &mut Signals) {
        let cleaner = Cleaner::of_this_run(&self.client, site, self.run, &self.journal);
        output::note("Cleaning up");
        let given_up = async {
            if !self.log.was_interrupted() {
                signals.next().await;
            }
            output::note(
                "Still cleaning up. Another Ctrl-C ends at once, and leaves what is not deleted yet",
            );
            signals.next_deliberate().await;
        };
        let left = tokio::select! {
            left = cleaner.run() => left,
            () = given_up => self.unfinished("cleaning up was interrupted"),
            () = sleep(CLEAN_UP_TIMEOUT) => self.unfinished("cleaning up took too long"),
        };
        self.log.cleaned(self.run, left);
    }

    fn unfinished(&self, why: &str) -> cleanup::Left {
        let resources: Vec<Link> = self.journal.inserted().into_iter().collect();
        cleanup::Left { resources, error: Some(format!("{why}, so any of these may remain")) }
    }

    fn finish(self, options: &Options, target: &Target, scrubber: &Scrubber) -> Outcome {
        if let Some(Err(error)) = self.recorder.as_deref().map(Recorder::finish) {
            self.log.stop(format!("cannot write the recording: {error}"));
        }
        let report = self.log.into_report();
        if options.output == Format::Json {
            let mut json = serde_json::to_value(&report).map_err(Failure::failed)?;
            scrubber.scrub(&mut json);
            output::json(&json)?;
        } else {
            output::lines(text::lines(&report))?;
        }
        text::outcome(&report, target)
    }
}

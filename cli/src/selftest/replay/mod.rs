//! `--replay`: plays a recording against the fake cloud, and lists where the two answer differently.

mod script;
mod stage;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use lbaddr::compute::{ErrorKind, Kind};
use serde::Serialize;
use serde_json::Value;

use self::{
    script::{Call, Ending, Script},
    stage::{Stage, respelled},
};
use super::recording::replace_ips;
use crate::{
    failure::{Failure, Outcome, pending_if},
    input,
    options::Options,
    output::{self, counted},
};

const MAX_BYTES: usize = 256 << 20;

/// No two clouds agree on these.
const OWN_FIELDS: [&str; 6] =
    ["id", "creationTimestamp", "fingerprint", "labelFingerprint", "selfLinkWithId", "connectedEndpoints"];
/// These change when a forwarding rule comes or goes.
const RULE_FIELDS: [&str; 3] = ["users", "status", "usedBy"];

#[derive(Default, Serialize)]
struct Comparison {
    compared: usize,
    /// Those that met an outage, a denial or a spent quota, or ran beside a write to the same resource.
    skipped: usize,
    differences: Vec<Difference>,
}

/// The first of the differences that are alike in call and field, and how many there were.
#[derive(Serialize)]
struct Difference {
    line: usize,
    call: String,
    about: String,
    cloud: String,
    fake: String,
    times: usize,
}

pub(super) async fn run(file: &Path, options: &Options) -> Outcome {
    let (path, unfit) =
        (file.to_owned(), |why: String| Failure::usage(format!("{}: {why}", input::shown(file))));
    let bytes = input::in_background(move || input::read_at_most(&path, MAX_BYTES)).await;
    let text = String::from_utf8(bytes.map_err(|error| unfit(error.to_string()))?);
    let script = Script::parse(&text.map_err(|_| unfit("it is not UTF-8".into()))?).map_err(unfit)?;

    let (mut stage, mut comparison) = (Stage::set_up(&script.site).await?, Comparison::default());
    for call in &script.calls {
        comparison.play(call, &script, &mut stage).await;
    }
    output::result(options, &comparison, || comparison.lines())?;
    Ok(pending_if(!comparison.differences.is_empty()))
}

impl Comparison {
    async fn play(&mut self, call: &Call, script: &Script, stage: &mut Stage) {
        let beside: Vec<&Call> = script.writes_beside(call).collect();
        let is_raced = call.target.is_some() && beside.iter().any(|write| write.target == call.target);
        let error = call.ending.as_ref().and_then(Ending::kind);
        let is_circumstantial = |kind: ErrorKind| {
            use ErrorKind::*;
            kind.is_transient() || matches!(kind, Denied | Unauthenticated | QuotaExceeded | SubnetFull)
        };
        // A write that failed changed nothing, so leaving it out keeps the two clouds alike.
        if error.is_some_and(|kind| is_raced || is_circumstantial(kind)) {
            self.skipped += 1;
            return;
        }
        let (ending, reply) = stage.play(call, script).await;
        let Some(recorded) = call.ending.as_ref().filter(|_| !is_raced) else {
            self.skipped += 1;
            return;
        };
        self.compared += 1;
        if ending != *recorded {
            return self.note(call, "outcome", recorded.to_string(), ending.to_string());
        }
        if call.request.method != "GET" || call.reply.is_null() || ending != Ending::Done {
            return;
        }
        let is_written = |collection: &str| beside.iter().any(|write| write.collection == collection);
        if call.target.is_some() {
            let fake = respelled(&reply, &|text| replace_ips(text, |ip| ip));
            let unsettled: &[&str] =
                if is_written(Kind::ForwardingRule.as_str()) { &RULE_FIELDS } else { &[] };
            self.compare_fields(call, &stage.translated(&call.reply), &fake, unsettled);
        } else if !is_written(&call.collection) && [&call.reply, &reply].iter().all(|page| is_whole(page)) {
            let (cloud, fake) = (names(&call.reply, &script.run), names(&reply, &script.run));
            if cloud != fake {
                let only =
                    |names: BTreeSet<&str>| format!("{} that the other lacks", counted(names.len(), "name"));
                self.note(call, "items", only(&cloud - &fake), only(&fake - &cloud));
            }
        }
    }

    fn compare_fields(&mut self, call: &Call, cloud: &Value, fake: &Value, unsettled: &[&str]) {
        let fields = BTreeSet::from_iter(
            [cloud, fake].into_iter().filter_map(Value::as_object).flat_map(|all| all.keys()),
        );
        for field in fields.into_iter().map(String::as_str) {
            let (cloud, fake) = (comparable(&cloud[field]), comparable(&fake[field]));
            if cloud != fake && !OWN_FIELDS.contains(&field) && !unsettled.contains(&field) {
                self.note(call, field, cloud, fake);
            }
        }
    }

    fn note(&mut self, recorded: &Call, about: &str, cloud: String, fake: String) {
        let (method, collection) = (&recorded.request.method, &recorded.collection);
        let verb = recorded
            .request
            .path
            .rsplit('/')
            .next()
            .filter(|last| last.contains(char::is_uppercase) && last != collection);
        let call = format!("{} {collection}", verb.unwrap_or(method));
        let is_same_sort = |known: &&mut Difference| {
            known.call == call
                && known.about == about
                && (about != "outcome" || (&known.cloud, &known.fake) == (&cloud, &fake))
        };
        match self.differences.iter_mut().find(is_same_sort) {
            Some(known) => known.times += 1,
            None => self.differences.push(Difference {
                line: recorded.line,
                call,
                about: about.into(),
                cloud,
                fake,
                times: 1,
            }),
        }
    }

    fn lines(&self) -> Vec<String> {
        let row = |difference: &Difference| {
            let Difference { line, call, about, cloud, fake, times } = difference;
            [line.to_string(), times.to_string(), call.clone(), about.clone(), cloud.clone(), fake.clone()]
        };
        let mut lines = match self.differences.as_slice() {
            [] => Vec::new(),
            all => output::table(
                ["LINE", "TIMES", "CALL", "ABOUT", "THE CLOUD", "THE FAKE"],
                all.iter().map(row),
            ),
        };
        let (compared, differences) =
            (counted(self.compared, "call"), counted(self.differences.len(), "difference"));
        lines.push(format!("Compared {compared}, skipped {}, and found {differences}.", self.skipped));
        lines
    }
}

fn is_whole(page: &Value) -> bool {
    page["nextPageToken"].is_null()
}

/// The run's resources in a listing, plain or aggregated.
fn names<'a>(value: &'a Value, run: &str) -> BTreeSet<&'a str> {
    match value {
        Value::Object(fields) => match value["name"].as_str() {
            Some(name) => BTreeSet::from_iter(Some(name).filter(|name| name.starts_with(run))),
            None => fields.values().flat_map(|value| names(value, run)).collect(),
        },
        Value::Array(items) => items.iter().flat_map(|item| names(item, run)).collect(),
        _ => BTreeSet::new(),
    }
}

/// The API keeps neither the order of a list, nor whether a number had a point.
fn comparable(value: &Value) -> String {
    match value {
        Value::Null => "absent".into(),
        Value::Number(number) => number.as_f64().unwrap_or_default().to_string(),
        Value::Array(items) => {
            format!("[{}]", Vec::from_iter(BTreeSet::from_iter(items.iter().map(comparable))).join(", "))
        }
        Value::Object(fields) => {
            let sorted = BTreeMap::from_iter(fields)
                .into_iter()
                .map(|(name, value)| format!("{name}: {}", comparable(value)));
            format!("{{{}}}", Vec::from_iter(sorted).join(", "))
        }
        other => other.to_string(),
    }
}

//! Reads a recording into the calls that can be played one after another.

use std::{collections::HashMap, fmt, net::IpAddr};

use lbaddr::{
    compute::{Error, ErrorKind, Link},
    internal::{RawReply, RawRequest, operation_error},
};
use serde_json::Value;

use crate::selftest::{
    journal::inserted_by,
    recording::{Exchange, FORMAT, Line},
    scratch::{PREFIX, ip_of},
    site::Site,
};

/// How a request ended, without the words of its message.
#[derive(Clone, PartialEq)]
pub(super) enum Ending {
    Done,
    Refused(ErrorKind, String),
    Failed(ErrorKind, String),
}

impl Ending {
    pub(super) fn refused(error: &Error) -> Self {
        Self::Refused(error.kind(), error.reason().unwrap_or("no reason").into())
    }

    /// `operation` must have ended.
    pub(super) fn of(operation: &Value) -> Self {
        let failed = |error: Error| Self::Failed(error.kind(), error.reason().unwrap_or("no code").into());
        operation_error(operation).map_or(Self::Done, failed)
    }

    pub(super) fn kind(&self) -> Option<ErrorKind> {
        match self {
            Self::Done => None,
            Self::Refused(kind, _) | Self::Failed(kind, _) => Some(*kind),
        }
    }
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Done => f.write_str("success"),
            Self::Refused(_, reason) => write!(f, "refused with {reason}"),
            Self::Failed(_, code) => write!(f, "Operation failed with {code}"),
        }
    }
}

pub(super) struct Call {
    /// Its line in the file.
    pub line: usize,
    pub request: RawRequest,
    pub reply: Value,
    /// `None` if the recording does not show it.
    pub ending: Option<Ending>,
    pub collection: String,
    pub target: Option<Link>,
    pub is_write: bool,
    sent: u64,
    /// When its Operation was seen to end.
    ended: u64,
}

pub(super) struct Script {
    pub run: String,
    pub site: Site,
    /// In the order in which they were sent.
    pub calls: Vec<Call>,
    /// The IP of each address and forwarding rule, by its id.
    pub ips: HashMap<String, IpAddr>,
}

impl Script {
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        let (mut run, mut site, mut exchanges) = (None, None, Vec::new());
        // A kill may have cut the last line short.
        for (line, text) in (1..).zip(text.split_inclusive('\n').filter(|line| line.ends_with('\n'))) {
            match serde_json::from_str(text)
                .map_err(|error| format!("line {line} is not of a recording: {error}"))?
            {
                Line::Recording { format: FORMAT, run: its, .. } => run = Some(its),
                Line::Recording { version, .. } => {
                    return Err(format!("it needs lbaddr {version}, which wrote it"));
                }
                Line::Site(its) => site = Some(its),
                Line::Exchange(exchange) => exchanges.push((line, exchange)),
            }
        }
        let run = run.ok_or("it is not a recording of `lbaddr selftest --record`")?;
        let site = site.ok_or("its run ended before it had found the subnet")?;
        let facts = Facts::of(&exchanges);
        exchanges.sort_by_key(|(_, exchange)| exchange.sent);
        exchanges
            .retain(|(_, exchange)| is_playable(&exchange.request, &run) && !facts.was_sent_again(exchange));
        let calls = exchanges.into_iter().map(|(line, exchange)| facts.call(line, exchange)).collect();
        Ok(Self { run, site, calls, ips: facts.ips })
    }

    /// The other writes that were under way at some time while `call` was.
    pub(super) fn writes_beside<'a>(&'a self, call: &'a Call) -> impl Iterator<Item = &'a Call> {
        let overlaps = |other: &&Call| other.sent < call.ended && call.sent < other.ended;
        self.calls.iter().filter(move |other| other.is_write && other.line != call.line).filter(overlaps)
    }
}

/// Operations are followed anew, and other runs' resources are not there.
fn is_playable(request: &RawRequest, run: &str) -> bool {
    let path = &request.path;
    let is_another_runs = path.contains(PREFIX) && !path.contains(run);
    let is_elsewhere = path.contains("/operations") || path.ends_with(":testIamPermissions");
    !is_another_runs && !is_elsewhere && !request.query.contains_key("pageToken")
}

/// What one exchange needs to know of the others.
#[derive(Default)]
struct Facts {
    /// Each Operation as it was first seen to have ended, and when that was.
    operations: HashMap<String, (u64, Value)>,
    links: HashMap<String, Link>,
    ips: HashMap<String, IpAddr>,
    /// When each `requestId` was last sent.
    last_sent: HashMap<String, u64>,
}

impl Facts {
    fn of(exchanges: &[(usize, Exchange)]) -> Self {
        let mut facts = Self::default();
        for (_, Exchange { sent, ended, request, reply }) in exchanges {
            if let Some(id) = request.query.get("requestId") {
                facts.last_sent.insert(id.clone(), *sent);
            }
            let Some(RawReply { body, .. }) = reply else { continue };
            let text = |field: &str| body[field].as_str().map(str::to_owned);
            if let Some(name) = text("name").filter(|_| body["status"] == "DONE") {
                facts.operations.entry(name).or_insert((*ended, body.clone()));
            }
            if let Some((id, link)) = text("targetId").zip(inserted_by(request)) {
                facts.links.entry(id).or_insert(link);
            }
            facts.ips.extend(text("id").zip(ip_of(body).ok()));
        }
        facts
    }

    fn was_sent_again(&self, exchange: &Exchange) -> bool {
        let last = exchange.request.query.get("requestId").and_then(|id| self.last_sent.get(id));
        exchange.reply.is_none() && last.is_some_and(|last| *last > exchange.sent)
    }

    fn call(&self, line: usize, Exchange { sent, ended, request, reply }: Exchange) -> Call {
        let is_write = request.query.contains_key("requestId");
        let operation = reply.as_ref().and_then(|reply| self.operations.get(reply.body["name"].as_str()?));
        let (ending, ended) = match (reply.as_ref().map(RawReply::refusal), operation) {
            (Some(Some(refusal)), _) => (Some(Ending::refused(&refusal)), ended),
            (Some(None), _) if !is_write => (Some(Ending::Done), ended),
            (Some(None), Some((done, operation))) => (Some(Ending::of(operation)), ended.max(*done)),
            _ => (None, u64::MAX),
        };
        let segments: Vec<&str> = request.path.split('/').collect();
        // Past the project and the scope.
        let start = if matches!(segments.get(2), Some(&("regions" | "zones"))) { 4 } else { 3 };
        let named = segments.get(..start + 2).and_then(|path| match self.links.get(path[start + 1]) {
            Some(link) => Some(link.clone()),
            None => path.join("/").parse().ok(),
        });
        Call {
            line,
            collection: segments.get(start).unwrap_or(&"places").to_string(),
            target: inserted_by(&request).or(named),
            reply: reply.map(|reply| reply.body).unwrap_or_default(),
            request,
            ending,
            is_write,
            sent,
            ended,
        }
    }
}

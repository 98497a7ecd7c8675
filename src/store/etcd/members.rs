//! Sends each call to a member that works, and decides when it may be sent again.

use std::{
    error::Error as StdError,
    sync::{Mutex, OnceLock},
    time::Duration,
};

use futures::{StreamExt, stream::FuturesUnordered};
use tokio::time::{Instant, sleep, timeout_at};
use tonic::{
    Code, Status,
    metadata::MetadataValue,
    transport::{Channel, Endpoint},
};

use super::messages::{Call, Range};
use crate::store::{Error, ErrorKind, Result, lock};

const PAUSE: Duration = Duration::from_millis(100);
const OUT_OF_SPACE: &str = "it is out of space, and refuses writes; run `etcdctl compaction REVISION`, \
    `etcdctl defrag` and `etcdctl alarm disarm`, then start it with --auto-compaction-retention";

#[derive(Debug)]
pub(super) struct Members {
    members: Vec<Member>,
    /// The member that answered last, until it fails.
    chosen: Mutex<Option<usize>>,
    timeout: Duration,
}

struct Member {
    address: String,
    endpoint: Endpoint,
    /// Made on first use, because making it needs a runtime.
    channel: OnceLock<Channel>,
}

impl std::fmt::Debug for Member {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.address)
    }
}

struct Failure {
    fault: Fault,
    message: String,
    status: Option<Status>,
}

impl Failure {
    fn into_error(self, kind: ErrorKind) -> Error {
        self.status.into_iter().fold(Error::new(kind, self.message), Error::caused_by)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    /// No connection could be made, so nothing was sent.
    NotSent,
    /// The connection failed with the request on it.
    Broken,
    /// The member is there, but is slow, overloaded or without a leader.
    Stalled,
    /// etcd refused the request before acting on it, as any member would.
    Rejected,
    /// The cluster has raised its NOSPACE alarm. It can say so of a write that it applied.
    OutOfSpace,
}

impl Members {
    pub(super) fn new(endpoints: Vec<(String, Endpoint)>, timeout: Duration) -> Self {
        let member = |(address, endpoint)| Member { address, endpoint, channel: OnceLock::new() };
        Self { members: endpoints.into_iter().map(member).collect(), chosen: Mutex::new(None), timeout }
    }

    /// `key` is one that the caller may read; it is used to try members out.
    pub(super) async fn call<C: Call>(&self, key: &[u8], request: C) -> Result<C::Reply> {
        let deadline = Instant::now() + self.timeout;
        loop {
            let member = self.choose(key, deadline).await?;
            // What can be repeated leaves time for another member.
            let limit =
                if C::REPEATABLE { deadline.min(Instant::now() + self.timeout / 2) } else { deadline };
            let failure = match member.send(request.clone(), limit).await {
                Ok(reply) => return Ok(reply),
                Err(failure) => failure,
            };
            let fault = failure.fault;
            if fault != Fault::Rejected {
                *lock(&self.chosen) = None;
                if !C::REPEATABLE && fault != Fault::NotSent {
                    return Err(failure.into_error(ErrorKind::OutcomeUnknown));
                }
            }
            if matches!(fault, Fault::Rejected | Fault::OutOfSpace) || Instant::now() + PAUSE >= deadline {
                return Err(failure.into_error(ErrorKind::Unavailable));
            }
            tracing::debug!("{}; trying again", failure.message);
            sleep(PAUSE).await;
        }
    }

    /// A member is chosen by a read that needs a quorum, so that a write is not risked on one that is cut off.
    async fn choose(&self, key: &[u8], deadline: Instant) -> Result<&Member> {
        if let Some(index) = *lock(&self.chosen) {
            return Ok(&self.members[index]);
        }
        let probe = |index| async move { (index, self.probe(&self.members[index], key, deadline).await) };
        let mut probes: FuturesUnordered<_> = (0..self.members.len()).map(probe).collect();
        let mut failures = Vec::new();
        while let Some((index, outcome)) = probes.next().await {
            match outcome {
                Ok(()) => {
                    *lock(&self.chosen) = Some(index);
                    return Ok(&self.members[index]);
                }
                Err(failure) => failures.push(failure),
            }
        }
        let message = Vec::from_iter(failures.iter().map(|failure| &*failure.message)).join("; ");
        let status = failures.into_iter().find_map(|failure| failure.status);
        Err(Failure { fault: Fault::NotSent, message, status }.into_error(ErrorKind::Unavailable))
    }

    /// Waits out an election, but not a wrong address or certificate.
    async fn probe(&self, member: &Member, key: &[u8], deadline: Instant) -> Result<(), Failure> {
        let request = Range { key: key.into(), count_only: true, ..Range::default() };
        loop {
            match member.send(request.clone(), deadline.min(Instant::now() + self.timeout / 4)).await {
                Err(failure) if failure.fault == Fault::Stalled && Instant::now() + 2 * PAUSE < deadline => {
                    sleep(PAUSE).await;
                }
                outcome => return outcome.map(drop),
            }
        }
    }
}

impl Member {
    async fn send<C: Call>(&self, message: C, limit: Instant) -> Result<C::Reply, Failure> {
        let channel = self.channel.get_or_init(|| self.endpoint.connect_lazy()).clone();
        let exchange = async {
            let mut client = tonic::client::Grpc::new(channel).max_decoding_message_size(i32::MAX as usize);
            client.ready().await.map_err(|error| Status::from_error(error.into()))?;
            let mut request = tonic::Request::new(message);
            // A member without a leader then says so at once, instead of waiting for one.
            request.metadata_mut().insert("hasleader", MetadataValue::from_static("true"));
            let method = C::METHOD.parse().map_err(|_| Status::unimplemented(C::METHOD))?;
            client.unary(request, method, tonic_prost::ProstCodec::default()).await
        };
        let ((fault, cause), status) = match timeout_at(limit, exchange).await {
            Ok(Ok(reply)) => return Ok(reply.into_inner()),
            Ok(Err(status)) => (classify(&status), Some(status)),
            Err(_) => ((Fault::Stalled, "no answer in time".into()), None),
        };
        Err(Failure { fault, message: format!("etcd at {}: {cause}", self.address), status })
    }
}

fn classify(status: &Status) -> (Fault, String) {
    let causes = || std::iter::successors(status.source(), |cause| (*cause).source());
    // Only a status that was made on our side of the connection has a cause.
    if let Some(root) = causes().last() {
        return if causes().any(|cause| cause.is::<tonic::ConnectError>()) {
            (Fault::NotSent, format!("cannot connect: {root}"))
        } else {
            (Fault::Broken, format!("the connection failed: {root}"))
        };
    }
    let fault = match status.code() {
        Code::InvalidArgument
        | Code::NotFound
        | Code::OutOfRange
        | Code::PermissionDenied
        | Code::Unauthenticated
        | Code::Unimplemented => Fault::Rejected,
        // Only the text tells it from "too many requests".
        Code::ResourceExhausted if status.message().contains("database space exceeded") => {
            return (Fault::OutOfSpace, OUT_OF_SPACE.into());
        }
        _ => Fault::Stalled,
    };
    (fault, status.message().into())
}

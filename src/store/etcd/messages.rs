//! The parts of etcd's v3 API that we use, declared here so that building needs no `protoc`.

use prost::Message;

/// A request, with the method that takes it and the reply that it gets.
pub(super) trait Call: Message + Clone + 'static {
    const METHOD: &str;
    /// Whether sending it twice does no harm.
    const REPEATABLE: bool;
    type Reply: Message + Default + 'static;
}

#[derive(Clone, Message)]
pub(super) struct Header {
    #[prost(int64, tag = "3")]
    pub revision: i64,
}

#[derive(Clone, Message)]
pub(super) struct KeyValue {
    #[prost(bytes = "vec", tag = "1")]
    pub key: Vec<u8>,
    #[prost(int64, tag = "3")]
    pub mod_revision: i64,
    #[prost(bytes = "vec", tag = "5")]
    pub value: Vec<u8>,
    #[prost(int64, tag = "6")]
    pub lease: i64,
}

#[derive(Clone, Message)]
pub(super) struct Range {
    #[prost(bytes = "vec", tag = "1")]
    pub key: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    pub range_end: Vec<u8>,
    #[prost(int64, tag = "3")]
    pub limit: i64,
    #[prost(int64, tag = "4")]
    pub revision: i64,
    #[prost(bool, tag = "9")]
    pub count_only: bool,
}

#[derive(Clone, Message)]
pub(super) struct RangeReply {
    #[prost(message, required, tag = "1")]
    pub header: Header,
    #[prost(message, repeated, tag = "2")]
    pub kvs: Vec<KeyValue>,
    #[prost(bool, tag = "3")]
    pub more: bool,
}

impl Call for Range {
    const METHOD: &str = "/etcdserverpb.KV/Range";
    const REPEATABLE: bool = true;
    type Reply = RangeReply;
}

#[derive(Clone, Message)]
pub(super) struct Put {
    #[prost(bytes = "vec", tag = "1")]
    pub key: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    pub value: Vec<u8>,
    #[prost(int64, tag = "3")]
    pub lease: i64,
}

#[derive(Clone, Message)]
pub(super) struct Delete {
    #[prost(bytes = "vec", tag = "1")]
    pub key: Vec<u8>,
}

/// Exactly one field is set.
#[derive(Clone, Message)]
pub(super) struct Write {
    #[prost(message, optional, tag = "2")]
    pub put: Option<Put>,
    #[prost(message, optional, tag = "3")]
    pub delete: Option<Delete>,
}

/// Compares for equality, which is the default.
#[derive(Clone, Message)]
pub(super) struct Compare {
    #[prost(int32, tag = "2")]
    pub target: i32,
    #[prost(bytes = "vec", tag = "3")]
    pub key: Vec<u8>,
    /// Zero for an absent key.
    #[prost(uint64, optional, tag = "6")]
    pub mod_revision: Option<u64>,
}

pub(super) const TARGET_MOD_REVISION: i32 = 2;

#[derive(Clone, Message)]
pub(super) struct Txn {
    #[prost(message, required, tag = "1")]
    pub compare: Compare,
    #[prost(message, required, tag = "2")]
    pub success: Write,
}

#[derive(Clone, Message)]
pub(super) struct TxnReply {
    #[prost(message, required, tag = "1")]
    pub header: Header,
    #[prost(bool, tag = "2")]
    pub succeeded: bool,
}

impl Call for Txn {
    const METHOD: &str = "/etcdserverpb.KV/Txn";
    const REPEATABLE: bool = false;
    type Reply = TxnReply;
}

#[derive(Clone, Message)]
pub(super) struct GrantLease {
    #[prost(int64, tag = "1")]
    pub seconds: i64,
}

#[derive(Clone, Message)]
pub(super) struct ReadLease {
    #[prost(int64, tag = "1")]
    pub id: i64,
}

#[derive(Clone, Message)]
pub(super) struct Lease {
    #[prost(int64, tag = "2")]
    pub id: i64,
    #[prost(int64, tag = "3")]
    pub seconds: i64,
}

impl Call for GrantLease {
    const METHOD: &str = "/etcdserverpb.Lease/LeaseGrant";
    // A spare lease has no keys, and expires by itself.
    const REPEATABLE: bool = true;
    type Reply = Lease;
}

impl Call for ReadLease {
    const METHOD: &str = "/etcdserverpb.Lease/LeaseTimeToLive";
    const REPEATABLE: bool = true;
    type Reply = Lease;
}

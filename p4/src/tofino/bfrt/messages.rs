//! The messages of BF Runtime that the controller uses, with only the fields that it uses.
//!
//! A member of a `oneof` is declared as an optional field, which is the same on the wire.

use prost::Message;

/// Of [`Update::operation`].
pub const INSERT: i32 = 1;
pub const MODIFY: i32 = 2;
pub const DELETE: i32 = 4;

#[derive(Clone, PartialEq, Message)]
pub struct Empty {}

#[derive(Clone, PartialEq, Message)]
pub struct StreamRequest {
    #[prost(uint32, tag = "1")]
    pub client: u32,
    #[prost(message, optional, tag = "2")]
    pub subscribe: Option<Subscribe>,
}

#[derive(Clone, PartialEq, Message)]
pub struct StreamResponse {
    #[prost(message, optional, tag = "1")]
    pub subscribe: Option<Subscribe>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Subscribe {
    /// Which notifications to send: none.
    #[prost(message, optional, tag = "3")]
    pub notifications: Option<Empty>,
    #[prost(message, optional, tag = "4")]
    pub status: Option<Status>,
}

/// `google.rpc.Status`. A failed batch has one, with a detail for each update.
#[derive(Clone, PartialEq, Message)]
pub struct Status {
    #[prost(int32, tag = "1")]
    pub code: i32,
    #[prost(string, tag = "2")]
    pub message: String,
    #[prost(message, repeated, tag = "3")]
    pub details: Vec<Detail>,
}

/// A `google.protobuf.Any` that holds BF Runtime's `Error`.
#[derive(Clone, PartialEq, Message)]
pub struct Detail {
    #[prost(message, optional, tag = "2")]
    pub error: Option<UpdateError>,
}

#[derive(Clone, PartialEq, Message)]
pub struct UpdateError {
    #[prost(int32, tag = "1")]
    pub code: i32,
    #[prost(string, tag = "2")]
    pub message: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct GetConfigRequest {
    #[prost(uint32, tag = "2")]
    pub client: u32,
}

#[derive(Clone, PartialEq, Message)]
pub struct GetConfigResponse {
    #[prost(message, repeated, tag = "1")]
    pub programs: Vec<Program>,
    #[prost(message, optional, tag = "2")]
    pub driver: Option<DriverTables>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Program {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(bytes = "vec", tag = "2")]
    pub schema: Vec<u8>,
}

#[derive(Clone, PartialEq, Message)]
pub struct DriverTables {
    #[prost(bytes = "vec", tag = "1")]
    pub schema: Vec<u8>,
}

/// A `SetForwardingPipelineConfigRequest` with the default action, which only binds.
#[derive(Clone, PartialEq, Message)]
pub struct BindRequest {
    #[prost(uint32, tag = "2")]
    pub client: u32,
    #[prost(message, repeated, tag = "6")]
    pub programs: Vec<Program>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Target {
    #[prost(uint32, tag = "2")]
    pub pipe: u32,
    #[prost(uint32, tag = "3")]
    pub direction: u32,
    #[prost(uint32, tag = "4")]
    pub parser: u32,
}

/// Every pipe, direction and parser of device 0.
pub const WHOLE_DEVICE: Target = Target { pipe: 0xffff, direction: 0xff, parser: 0xff };

#[derive(Clone, PartialEq, Message)]
pub struct WriteRequest {
    #[prost(message, required, tag = "1")]
    pub target: Target,
    #[prost(uint32, tag = "2")]
    pub client: u32,
    #[prost(message, repeated, tag = "3")]
    pub updates: Vec<Update>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Update {
    #[prost(int32, tag = "1")]
    pub operation: i32,
    #[prost(message, required, tag = "2")]
    pub entity: Entity,
}

#[derive(Clone, PartialEq, Message)]
pub struct ReadRequest {
    #[prost(message, required, tag = "1")]
    pub target: Target,
    #[prost(uint32, tag = "2")]
    pub client: u32,
    #[prost(message, repeated, tag = "3")]
    pub entities: Vec<Entity>,
}

#[derive(Clone, PartialEq, Message)]
pub struct ReadResponse {
    #[prost(message, repeated, tag = "1")]
    pub entities: Vec<Entity>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Entity {
    #[prost(message, required, tag = "1")]
    pub entry: Entry,
}

/// With no key, it stands for the whole table.
#[derive(Clone, PartialEq, Message)]
pub struct Entry {
    #[prost(uint32, tag = "1")]
    pub table: u32,
    #[prost(message, optional, tag = "2")]
    pub key: Option<Key>,
    #[prost(message, optional, tag = "3")]
    pub data: Option<Data>,
    #[prost(message, optional, tag = "9")]
    pub flags: Option<Flags>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Flags {
    #[prost(bool, tag = "1")]
    pub from_hardware: bool,
}

#[derive(Clone, PartialEq, Message)]
pub struct Key {
    #[prost(message, repeated, tag = "1")]
    pub fields: Vec<KeyField>,
}

#[derive(Clone, PartialEq, Message)]
pub struct KeyField {
    #[prost(uint32, tag = "1")]
    pub id: u32,
    #[prost(message, required, tag = "2")]
    pub exact: Exact,
}

#[derive(Clone, PartialEq, Message)]
pub struct Exact {
    #[prost(bytes = "vec", tag = "1")]
    pub value: Vec<u8>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Data {
    #[prost(uint32, tag = "1")]
    pub action: u32,
    #[prost(message, repeated, tag = "2")]
    pub fields: Vec<DataField>,
}

#[derive(Clone, PartialEq, Message)]
pub struct DataField {
    #[prost(uint32, tag = "1")]
    pub id: u32,
    #[prost(bytes = "vec", optional, tag = "2")]
    pub bytes: Option<Vec<u8>>,
    #[prost(message, optional, tag = "5")]
    pub numbers: Option<Numbers>,
    #[prost(message, optional, tag = "6")]
    pub booleans: Option<Booleans>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Numbers {
    #[prost(uint32, repeated, tag = "1")]
    pub values: Vec<u32>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Booleans {
    #[prost(bool, repeated, tag = "1")]
    pub values: Vec<bool>,
}

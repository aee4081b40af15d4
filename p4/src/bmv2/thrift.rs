//! As much of Thrift's binary protocol as bmv2's services need.

use std::io::{self, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

const CALL: u32 = 0x8001_0001;
const REPLY: u32 = 0x8001_0002;
const STOP: u8 = 0;
const I32: u8 = 8;
const I64: u8 = 10;
const BINARY: u8 = 11;
const STRUCT: u8 = 12;
const LIST: u8 = 15;
/// No answer that we ask for comes near these. The longest is the program.
const MAX_BINARY_BYTES: usize = 1 << 26;
const MAX_DEPTH: usize = 4;

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    I32(i32),
    I64(i64),
    Binary(Vec<u8>),
    /// Fields by their ids.
    Struct(Vec<(u16, Value)>),
    Binaries(Vec<Value>),
    Structs(Vec<Value>),
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Binary(text.into())
    }
}

impl Value {
    /// A struct whose fields' ids count from 1.
    pub fn of(fields: impl IntoIterator<Item = Self>) -> Self {
        Self::Struct((1..).zip(fields).collect())
    }

    pub fn field(&self, id: u16) -> Option<&Self> {
        let Self::Struct(fields) = self else { return None };
        fields.iter().find(|field| field.0 == id).map(|field| &field.1)
    }

    /// Empty unless it is a string.
    pub fn text(&self) -> String {
        let Self::Binary(bytes) = self else { return String::new() };
        String::from_utf8_lossy(bytes).into()
    }

    fn code(&self) -> u8 {
        match self {
            Self::I32(_) => I32,
            Self::I64(_) => I64,
            Self::Binary(_) => BINARY,
            Self::Struct(_) => STRUCT,
            Self::Binaries(_) | Self::Structs(_) => LIST,
        }
    }

    fn write(&self, out: &mut Vec<u8>) {
        match self {
            Self::I32(number) => out.extend(number.to_be_bytes()),
            Self::I64(number) => out.extend(number.to_be_bytes()),
            Self::Binary(bytes) => {
                out.extend((bytes.len() as u32).to_be_bytes());
                out.extend(bytes);
            }
            Self::Struct(fields) => {
                for (id, value) in fields {
                    out.push(value.code());
                    out.extend(id.to_be_bytes());
                    value.write(out);
                }
                out.push(STOP);
            }
            Self::Binaries(items) | Self::Structs(items) => {
                out.push(if matches!(self, Self::Structs(_)) { STRUCT } else { BINARY });
                out.extend((items.len() as u32).to_be_bytes());
                items.iter().for_each(|item| item.write(out));
            }
        }
    }

    fn read(input: &mut impl Read, code: u8, depth: usize) -> io::Result<Self> {
        let garbled = || io::Error::new(io::ErrorKind::InvalidData, "bmv2's answer makes no sense");
        Ok(match code {
            I32 => Self::I32(i32::from_be_bytes(bytes(input)?)),
            I64 => Self::I64(i64::from_be_bytes(bytes(input)?)),
            BINARY => {
                let length = u32::from_be_bytes(bytes(input)?) as usize;
                let mut all =
                    vec![0; (length <= MAX_BINARY_BYTES).then_some(length).ok_or_else(garbled)?];
                input.read_exact(&mut all)?;
                Self::Binary(all)
            }
            STRUCT if depth < MAX_DEPTH => {
                let mut fields = Vec::new();
                while let [code @ 1..=u8::MAX] = bytes(input)? {
                    let id = u16::from_be_bytes(bytes(input)?);
                    fields.push((id, Self::read(input, code, depth + 1)?));
                }
                Self::Struct(fields)
            }
            _ => return Err(garbled()),
        })
    }
}

fn bytes<const N: usize>(input: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    input.read_exact(&mut bytes).map(|()| bytes)
}

pub struct Client(BufReader<TcpStream>);

impl Client {
    pub fn new(stream: TcpStream, timeout: Duration) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(timeout))?;
        Ok(Self(BufReader::new(stream)))
    }

    /// Calls `service:method`. A method that returns nothing gives an empty struct.
    pub fn call(&mut self, method: &str, arguments: Value) -> io::Result<Value> {
        self.exchange(method, arguments).map_err(|error| match error.kind() {
            io::ErrorKind::UnexpectedEof => io::Error::other("bmv2 closed the connection"),
            io::ErrorKind::WouldBlock => io::Error::other("bmv2 gave no answer in time"),
            _ => error,
        })
    }

    fn exchange(&mut self, method: &str, arguments: Value) -> io::Result<Value> {
        let mut message = CALL.to_be_bytes().to_vec();
        for part in [method.into(), Value::I32(0), arguments] {
            part.write(&mut message);
        }
        self.0.get_mut().write_all(&message)?;

        let kind = u32::from_be_bytes(bytes(&mut self.0)?);
        if kind >> 16 != REPLY >> 16 {
            return Err(io::Error::other("the answer is not Thrift; is that its --thrift-port?"));
        }
        let (_name, _number) = (Value::read(&mut self.0, BINARY, 0)?, bytes::<4>(&mut self.0)?);
        let answer = Value::read(&mut self.0, STRUCT, 0)?;
        // Field 0 is the result, and field 1 an exception or Thrift's own message.
        let why = match answer.field(1) {
            None if kind == REPLY => return Ok(answer.field(0).unwrap_or(&answer).clone()),
            Some(message @ Value::Binary(_)) => message.text(),
            exception => match exception.and_then(|it| it.field(1)) {
                Some(Value::I32(code)) => format!("error code {code}"),
                _ => "it gave no reason".into(),
            },
        };
        Err(io::Error::other(format!("bmv2 refused {method}: {why}")))
    }
}

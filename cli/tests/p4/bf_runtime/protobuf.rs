//! Protocol Buffers by field number, so that the server shares no declaration with the controller.

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Message(pub Vec<u8>);

fn read_varint(bytes: &mut &[u8]) -> u64 {
    let length = bytes.iter().position(|byte| byte & 0x80 == 0).unwrap() + 1;
    let digits = bytes.split_off(..length).unwrap();
    digits.iter().rev().fold(0, |number, byte| number << 7 | u64::from(byte & 0x7f))
}

impl Message {
    /// Each field's number, and its value as a number and as bytes.
    fn fields(&self) -> Vec<(u64, u64, &[u8])> {
        let (mut rest, mut fields) = (&self.0[..], Vec::new());
        while !rest.is_empty() {
            let (tag, number) = (read_varint(&mut rest), read_varint(&mut rest));
            let length = if tag & 7 == 2 { number as usize } else { 0 };
            fields.push((tag >> 3, number, rest.split_off(..length).unwrap()));
        }
        fields
    }

    pub fn number(&self, field: u64) -> u64 {
        self.fields().iter().find(|it| it.0 == field).map_or(0, |it| it.1)
    }

    pub fn all(&self, field: u64) -> Vec<Self> {
        self.fields().iter().filter(|it| it.0 == field).map(|it| Self(it.2.into())).collect()
    }

    pub fn get(&self, field: u64) -> Option<Self> {
        self.all(field).pop()
    }

    pub fn at(&self, path: &[u64]) -> Self {
        path.iter().fold(self.clone(), |message, &field| message.get(field).unwrap_or_default())
    }

    /// Reads it as a packed list.
    pub fn numbers(&self) -> Vec<u64> {
        let mut rest = &self.0[..];
        std::iter::from_fn(|| (!rest.is_empty()).then(|| read_varint(&mut rest))).collect()
    }

    fn varint(mut self, mut number: u64) -> Self {
        while number >= 0x80 {
            self.0.push(number as u8 | 0x80);
            number >>= 7;
        }
        self.0.push(number as u8);
        self
    }

    pub fn with_number(self, field: u64, number: u64) -> Self {
        self.varint(field << 3).varint(number)
    }

    pub fn with(self, field: u64, bytes: impl AsRef<[u8]>) -> Self {
        let mut message = self.varint(field << 3 | 2).varint(bytes.as_ref().len() as u64);
        message.0.extend(bytes.as_ref());
        message
    }
}

impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

pub fn message() -> Message {
    Message::default()
}

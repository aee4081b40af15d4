//! The tables that a switch describes in `bfrt.json`: turns names into ids, and numbers into bytes.

use serde::Deserialize;
use serde_json::Value;

use super::messages::{
    self, Booleans, Data, DataField, Entity, Entry, Exact, Key, KeyField, Numbers,
};
use crate::Error;
use crate::tofino::{Operation, Update};

#[derive(Default, Deserialize)]
pub struct Schema {
    pub tables: Vec<Table>,
}

#[derive(Deserialize)]
pub struct Table {
    name: String,
    id: u32,
    #[serde(default)]
    size: u64,
    #[serde(default)]
    key: Vec<Field>,
    #[serde(default)]
    action_specs: Vec<Action>,
    #[serde(default)]
    data: Vec<Member>,
}

#[derive(Deserialize)]
struct Action {
    name: String,
    id: u32,
    #[serde(default)]
    data: Vec<Field>,
}

/// Some of the driver's tables have members of other kinds.
#[derive(Deserialize)]
struct Member {
    singleton: Option<Field>,
}

/// In some of the driver's tables, an action's fields are wrapped as members, and so have no name here.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Field {
    name: String,
    id: u32,
    #[serde(rename = "type")]
    kind: Value,
}

impl Field {
    /// Big-endian, in just the bytes of the field's width: the driver takes no other length.
    fn bytes(&self, value: &Value) -> Option<Vec<u8>> {
        let named = || self.kind["type"].as_str()?.strip_prefix("uint")?.parse().ok();
        let bits: u64 = self.kind["width"].as_u64().or_else(named)?;
        let (value, bits) = (u128::from(value.as_u64()?), (bits < 128).then_some(bits as usize)?);
        (value >> bits == 0).then(|| value.to_be_bytes()[16 - bits.div_ceil(8)..].into())
    }

    fn data(&self, value: &Value) -> Option<DataField> {
        let mut field = DataField { id: self.id, ..DataField::default() };
        match value {
            Value::Array(_) if self.kind["type"] == "bool" => {
                field.booleans = Some(Booleans { values: Vec::deserialize(value).ok()? });
            }
            Value::Array(_) => {
                field.numbers = Some(Numbers { values: Vec::deserialize(value).ok()? });
            }
            _ => field.bytes = Some(self.bytes(value)?),
        }
        Some(field)
    }
}

impl Schema {
    pub fn table(&self, name: &str) -> Result<&Table, Error> {
        let table = self.tables.iter().find(|table| table.name == name);
        table.ok_or_else(|| Error::Contract(format!("a table {name}")))
    }

    /// One message for each entry or register cell.
    pub fn encode(&self, updates: &[Update]) -> Result<Vec<messages::Update>, Error> {
        let mut encoded = Vec::new();
        for update in updates {
            let table = self.table(&update.table)?;
            let mut push = |operation, key: &Value, data| {
                let entry = Entry { key: Some(table.key(key)?), data, ..table.whole() };
                encoded.push(messages::Update { operation, entity: Entity { entry } });
                Ok::<_, Error>(())
            };
            match update.operation {
                Operation::Insert => {
                    push(messages::INSERT, &update.key, Some(table.data(update)?))?
                }
                Operation::Delete => push(messages::DELETE, &update.key, None)?,
                Operation::Modify => {
                    let (data, cells) = (table.data(update)?, update.cells());
                    if cells.end > table.size {
                        return Err(table.lacks(format!("{} cells", cells.end)));
                    }
                    for cell in cells {
                        push(messages::MODIFY, &Update::cell(cell), Some(data.clone()))?;
                    }
                }
            }
        }
        Ok(encoded)
    }
}

impl Table {
    /// All its entries.
    pub fn whole(&self) -> Entry {
        Entry { table: self.id, ..Entry::default() }
    }

    fn lacks(&self, what: String) -> Error {
        Error::Contract(format!("{what} in the table {}", self.name))
    }

    /// Encodes each field of the object `given` by its namesake in `fields`.
    fn each<T>(
        &self,
        given: &Value,
        fields: &[Field],
        encode: impl Fn(&Field, &Value) -> Option<T>,
    ) -> Result<Vec<T>, Error> {
        let one = |(name, value): (&String, &Value)| {
            let field = fields.iter().find(|field| field.name == *name);
            let encoded = field.and_then(|field| encode(field, value));
            encoded.ok_or_else(|| self.lacks(format!("a field {name} that can hold {value}")))
        };
        given.as_object().into_iter().flatten().map(one).collect()
    }

    pub fn key(&self, given: &Value) -> Result<Key, Error> {
        if let Some(extra) = self.key.iter().find(|field| given.get(&field.name).is_none()) {
            return Err(self.lacks(format!("a key without the field {}", extra.name)));
        }
        let exact = |field: &Field, value: &Value| {
            Some(KeyField { id: field.id, exact: Exact { value: field.bytes(value)? } })
        };
        Ok(Key { fields: self.each(given, &self.key, exact)? })
    }

    fn data(&self, update: &Update) -> Result<Data, Error> {
        let (action, fields) = match update.action {
            None => (0, self.members().cloned().collect()),
            Some(name) => {
                let action = self.action_specs.iter().find(|action| action.name == name);
                let action = action.ok_or_else(|| self.lacks(format!("an action {name}")))?;
                (action.id, action.data.clone())
            }
        };
        Ok(Data { action, fields: self.each(&update.data, &fields, Field::data)? })
    }

    fn members(&self) -> impl Iterator<Item = &Field> {
        self.data.iter().flat_map(|member| &member.singleton)
    }

    pub fn data_id(&self, name: &str) -> Result<u32, Error> {
        let field = self.members().find(|field| field.name == name);
        field.map(|field| field.id).ok_or_else(|| self.lacks(format!("a field {name}")))
    }
}

//! A driver's tables, which take only what the schema allows.

use std::collections::BTreeMap;

use serde_json::Value;

use super::protobuf::{Message, message};

const INSERT: u64 = 1;
const MODIFY: u64 = 2;
const DELETE: u64 = 4;

/// Each field's numbers, by its name.
pub type Fields = BTreeMap<String, Vec<u64>>;
/// The entries of a table, by their keys in the schema's order.
pub type Entries = BTreeMap<Vec<u64>, Fields>;

#[derive(Default)]
pub struct Tables {
    pub schemas: Vec<Value>,
    pub entries: BTreeMap<String, Entries>,
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten().map(|it| it.get("singleton").unwrap_or(it))
}

fn by_id(items: &Value, id: u64) -> Result<&Value, String> {
    list(items).find(|it| it["id"] == id).ok_or(format!("nothing has the id {id}"))
}

fn name(item: &Value) -> String {
    item["name"].as_str().unwrap().into()
}

fn bits(field: &Value) -> usize {
    let named = || field["type"]["type"].as_str().unwrap()["uint".len()..].parse().unwrap();
    field["type"]["width"].as_u64().map_or_else(named, |bits| bits as usize)
}

fn number(field: &Value, bytes: &Message) -> Result<u64, String> {
    let number = bytes.0.iter().fold(0, |number, &byte| number << 8 | u128::from(byte));
    let fits = bytes.0.len() == bits(field).div_ceil(8) && number >> bits(field) == 0;
    fits.then_some(number as u64).ok_or(format!("{bytes:?} does not fit {field}"))
}

fn bytes(field: &Value, number: u64) -> Vec<u8> {
    number.to_be_bytes()[8 - bits(field).div_ceil(8)..].into()
}

fn key(table: &Value, key: &Message) -> Result<Vec<u64>, String> {
    let given = key.all(1);
    let value = |field: &Value| {
        let given = given.iter().find(|it| field["id"] == it.number(1));
        number(field, &given.ok_or(format!("the key lacks {field}"))?.at(&[2, 1]))
    };
    let key = list(&table["key"]).map(value).collect::<Result<Vec<_>, _>>()?;
    (key.len() == given.len()).then_some(key).ok_or("the key has too many fields".into())
}

fn data(table: &Value, data: &Message) -> Result<Fields, String> {
    let owner = match list(&table["action_specs"]).next() {
        Some(_) => by_id(&table["action_specs"], data.number(1))?,
        None => table,
    };
    let mut fields = Fields::new();
    for given in data.all(2) {
        let field = by_id(&owner["data"], given.number(1))?;
        // A register's field is a list only when it is read: it has a value for each pipe.
        let numbers = if field["repeated"] == true && table["table_type"] != "Register" {
            let member = if field["type"]["type"] == "bool" { 6 } else { 5 };
            given.get(member).ok_or(format!("{field} takes a list"))?.at(&[1]).numbers()
        } else {
            vec![number(field, &given.at(&[2]))?]
        };
        fields.insert(name(field), numbers);
    }
    let is_whole = fields.len() == list(&owner["data"]).count();
    is_whole.then_some(fields).ok_or(format!("the data of {} lacks a field", name(table)))
}

impl Tables {
    fn table(&self, entry: &Message) -> Result<Value, String> {
        let mut found = self.schemas.iter().map(|it| by_id(&it["tables"], entry.number(1)));
        found.find_map(Result::ok).cloned().ok_or("there is no such table".into())
    }

    pub fn of(&mut self, table: &str) -> &mut Entries {
        self.entries.entry(table.into()).or_default()
    }

    pub fn write(&mut self, update: &Message) -> Result<(), String> {
        let entry = update.at(&[2, 1]);
        let table = self.table(&entry)?;
        let (name, size) = (name(&table), table["size"].as_u64().unwrap());
        let (is_register, is_multicast) =
            (table["table_type"] == "Register", name.starts_with('$'));
        let key = entry.get(2).map(|it| key(&table, &it)).transpose()?;
        let exists = key.as_ref().is_some_and(|key| self.of(&name).contains_key(key));
        match (update.number(1), key) {
            (DELETE, None) if !is_multicast => self.of(&name).clear(),
            (DELETE, Some(key)) if exists => drop(self.of(&name).remove(&key)),
            (MODIFY, Some(key)) if is_register && key[0] < size => {
                self.of(&name).insert(key, data(&table, &entry.at(&[3]))?);
            }
            (INSERT, Some(key)) if !exists && (self.of(&name).len() as u64) < size => {
                self.of(&name).insert(key, data(&table, &entry.at(&[3]))?);
            }
            (operation, key) => return Err(format!("{name} takes no {operation} of {key:?}")),
        }
        if is_multicast { self.check_groups() } else { Ok(()) }
    }

    fn check_groups(&mut self) -> Result<(), String> {
        let nodes = self.of("$pre.node").clone();
        let mut members = self.of("$pre.mgid").values().flat_map(|it| &it["$MULTICAST_NODE_ID"]);
        let absent = members.find(|&&node| !nodes.contains_key(&vec![node]));
        absent.map_or(Ok(()), |node| Err(format!("a group has the node {node}, which is absent")))
    }

    /// Every key of a table, or one cell of a counter.
    pub fn read(&mut self, entry: &Message) -> Result<Vec<Message>, String> {
        let table = self.table(entry)?;
        let (entries, answer) = (self.of(&name(&table)), message().with_number(1, entry.number(1)));
        let Some(given) = entry.get(2) else {
            let field = &table["key"][0];
            let id = message().with_number(1, field["id"].as_u64().unwrap());
            let exact =
                |key: &Vec<u64>| id.clone().with(2, message().with(1, bytes(field, key[0])));
            let with_key = |key| answer.clone().with(2, message().with(1, exact(key)));
            return Ok(entries.keys().map(with_key).collect());
        };
        // Without that flag, a driver answers from a copy that may never have been filled.
        let cell = entries.get(&key(&table, &given)?).filter(|_| entry.at(&[9]).number(1) == 1);
        let data = list(&table["data"]).fold(message(), |data, field| {
            let count = bytes(field, cell.map_or(0, |cell| cell[&name(field)][0]));
            data.with(2, message().with_number(1, field["id"].as_u64().unwrap()).with(2, count))
        });
        Ok(vec![answer.with(2, given).with(3, data)])
    }
}

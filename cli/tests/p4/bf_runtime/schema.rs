//! Schemas in the form of `bfrt.json`.

use serde_json::{Value, json};

use crate::stand_in::TABLES;

/// Fields from `NAME:BITS`, `NAME:TYPE` or, for a list, `NAME:TYPE:list`.
fn fields(text: &str) -> Vec<Value> {
    let field = |(id, text): (u32, &str)| {
        let parts: Vec<_> = text.split(':').collect();
        let kind = match parts[1].parse::<u8>() {
            Ok(bits) => json!({"type": "bytes", "width": bits}),
            Err(_) => json!({"type": parts[1]}),
        };
        json!({"id": id, "name": parts[0], "type": kind, "repeated": parts.len() > 2})
    };
    (1..).zip(text.split_whitespace()).map(field).collect()
}

fn table(name: &str, kind: &str, size: u32, key: &str, data: &str) -> Value {
    let data: Vec<_> = fields(data).into_iter().map(|it| json!({ "singleton": it })).collect();
    json!({"name": name, "table_type": kind, "size": size, "key": fields(key), "data": data})
}

fn numbered(first: u32, mut tables: Vec<Value>) -> Value {
    (first..).zip(&mut tables).for_each(|(id, table)| table["id"] = id.into());
    json!({ "tables": tables })
}

/// The driver's own tables: those of multicast, and one that the controller must pass over.
pub fn driver() -> Value {
    let group = "$MULTICAST_NODE_ID:uint32:list $MULTICAST_NODE_L1_XID_VALID:bool:list \
                 $MULTICAST_NODE_L1_XID:uint16:list";
    let node = "$MULTICAST_RID:uint16 $MULTICAST_LAG_ID:uint8:list $DEV_PORT:uint32:list";
    // Unlike the compiler, the driver wraps some actions' fields as it does a table's.
    let mut mirror = table("$mirror.cfg", "MirrorCfg", 1024, "$sid:uint16", "$header:128");
    mirror["action_specs"] = json!([{"id": 1, "name": "$coalescing", "data": mirror["data"]}]);
    let tables = vec![
        mirror,
        table("$pre.mgid", "PreMgid", 1 << 16, "$MGID:uint16", group),
        table("$pre.node", "PreNode", 1 << 24, "$MULTICAST_NODE_ID:uint32", node),
    ];
    numbered(0xff02_0001, tables)
}

/// Stands in for the compiler's, where there is no compiler.
pub fn program() -> Value {
    let mut tables = Vec::new();
    for [name, action, key, parameters] in TABLES {
        let mut table = table(&format!("pipe.{name}"), "MatchAction_Direct", 512, key, "");
        let action = format!("{}.{action}", name.rsplit_once('.').unwrap().0);
        table["action_specs"] = json!([{"id": 77, "name": action, "data": fields(parameters)}]);
        tables.push(table);
    }
    for name in ["pipe.SumIngress.outcomes", "pipe.SumEgress.sent"] {
        tables.push(table(
            name,
            "Counter",
            32,
            "$COUNTER_INDEX:uint32",
            "$COUNTER_SPEC_PKTS:uint64",
        ));
    }
    let tags = [("round_tag.rounds".into(), "f1"), ("bitmap.bitmaps".into(), "round seen")];
    let lanes = (0..39).map(|lane| (format!("lanes.lane{lane}.values"), "f1"));
    for (name, halves) in tags.into_iter().chain(lanes) {
        let data: String =
            halves.split(' ').map(|it| format!("SumIngress.{name}.{it}:32 ")).collect();
        let name = format!("pipe.SumIngress.{name}");
        tables.push(table(&name, "Register", 40960, "$REGISTER_INDEX:uint32", &data));
    }
    numbered(1000, tables)
}

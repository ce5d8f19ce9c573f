//! Reads the lookup tables of a call out of TensorFlow, however they were filled.

use super::TensorFlow;
use crate::Result;
use crate::base::tensor::Tensor;
use crate::codec::proto::NodeDef;
use crate::compile::net::{Id, Net, Node, Table};
use crate::engine::{CallContext, Threads};
use crate::graph::new_node;

/// Those that hold one value for each key. A call that is frozen writes to none.
const TABLES: [&str; 2] = ["HashTableV2", "MutableHashTableV2"];
/// What a key and its value count as. Only their number is known before they are copied.
const ENTRY_BYTES: usize = 32;

/// Makes constants of the sizes of the tables, and fills `net.tables`, the smallest first, up to
/// about `most_bytes` in all. A table that cannot be read stays with TensorFlow.
pub fn read_tables(tensorflow: &TensorFlow, net: &mut Net, most_bytes: usize) {
    if let Err(error) = read(tensorflow, net, most_bytes / ENTRY_BYTES) {
        log::info!("The tables of {} stay on TensorFlow: {error}", tensorflow.name());
    }
}

fn read(tensorflow: &TensorFlow, net: &mut Net, most_keys: usize) -> Result<()> {
    let live = net.live();
    let is_table =
        |node: &&Node| node.is(&TABLES) && tensorflow.outline().node(&node.name).is_some();
    let mut tables: Vec<Node> =
        live.iter().map(|at| &net.nodes[*at]).filter(is_table).cloned().collect();
    let sizes = ask(tensorflow, net, &tables, 1, |name, table| {
        new_node(name, "LookupTableSizeV2", &[&table.name], [])
    })?;
    let size_of = |handle: Id| tables.iter().zip(&sizes).find(|(at, _)| at.outputs[0] == handle);
    for position in live {
        let node = &net.nodes[position];
        let handle = node.inputs.first().filter(|_| node.op == "LookupTableSizeV2");
        if let Some((_, size)) = handle.and_then(|handle| size_of(*handle)) {
            net.set_constant(node.outputs[0], size.clone());
        }
    }

    let counts = sizes.iter().map(|size| size.numbers::<i64>().map_or(0, |only| only[0] as usize));
    let mut counted: Vec<(usize, Node)> = counts.zip(tables.drain(..)).collect();
    counted.sort_by_key(|(count, _)| *count);
    let mut total = 0;
    for (count, table) in counted {
        total += count;
        tables.extend((total <= most_keys).then_some(table));
    }
    let contents = ask(tensorflow, net, &tables, 2, |name, table| {
        let mut export = new_node(name, "LookupTableExportV2", &[&table.name], []);
        for (to, from) in [("Tkeys", "key_dtype"), ("Tvalues", "value_dtype")] {
            export.attr.extend(table.attr.get(from).map(|dtype| (to.to_owned(), dtype.clone())));
        }
        export
    })?;
    for (table, content) in tables.iter().zip(contents.chunks(2)) {
        let (keys, values) = (content[0].clone(), content[1].clone());
        net.tables.insert(table.outputs[0], Table { keys, values });
    }
    Ok(())
}

/// Runs an op with so many `outputs` on each table. `op` makes it, given its name.
fn ask(
    tensorflow: &TensorFlow,
    net: &Net,
    tables: &[Node],
    outputs: usize,
    op: impl Fn(String, &Node) -> NodeDef,
) -> Result<Vec<Tensor>> {
    if tables.is_empty() {
        return Ok(Vec::new());
    }
    let handles: Vec<Id> = tables.iter().map(|table| table.outputs[0]).collect();
    let mut part = net.fragment(&handles, &[], |_| false);
    part.fetches.clear();
    for table in tables {
        let name = format!("{}>read", table.name);
        part.fetches.extend((0..outputs).map(|index| format!("{name}:{index}")));
        part.def.node.push(op(name, table));
    }
    tensorflow.prepare_part(part)?.call(&[], &CallContext::detached(Threads::Caller))
}

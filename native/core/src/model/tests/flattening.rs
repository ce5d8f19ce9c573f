use super::*;
use crate::engine::Backend;
use crate::engine::fake::values;
use crate::graph::FlatGraph;

#[test]
fn a_flat_graph_has_no_calls_and_gives_the_results_of_the_python_api() {
    for (name, case) in ["keras2", "keras3", "recurrent", "branches", "table", "text", "old_loop"]
        .map(|name| (name, name))
        .into_iter()
        .chain([("graph", "graph"), ("graph", "inner"), ("frozen.pb", "best")])
    {
        let model = restored(name);
        assert_case_with(&described(name), case, |feeds, fetches| {
            let (names, inputs): (Vec<_>, Vec<_>) =
                feeds.iter().map(|(name, value)| (*name, (*value).clone())).unzip();
            let FlatGraph { def, feeds, fetches, checks } = model.flat_graph(&names, fetches)?;
            assert!(def.node.iter().all(|node| !node.op.ends_with("PartitionedCall")), "{name}");
            let callable = model.prepare_fragment(def, &feeds, &fetches, &checks)?;
            callable.call(&inputs, &CallContext::detached(Threads::Caller))
        });
    }
}

#[test]
fn a_released_model_is_restored_again_and_its_variables_outlive_it() {
    let model = restored("versions");
    let variable = model.outline().def.node.iter().find(|node| node.op == "VarHandleOp").unwrap();
    let factor = model.variable_values(&[&variable.name]).unwrap();
    model.release();
    assert_eq!(values(&factor[0]), [5.0]);
    let description = described("versions");
    let (x, y) = (tensor_name(description.inputs(), "x"), tensor_name(description.outputs(), "y"));
    let callable = model.prepare(&[&x], &[&y]).unwrap();
    let results = callable.call(&[floats(&[2.0])], &CallContext::detached(Threads::Caller));
    assert_eq!(results.unwrap(), [floats(&[10.0])]);
}

use std::sync::atomic::{AtomicUsize, Ordering};

use super::*;
use crate::engine::fake::{Fake, values};
use crate::engine::{Engine, Sharing, Threads};

const WIDTH: usize = 4;

/// Each row gives its first number, times `factor` of it.
fn scaled(inputs: &[Tensor], factor: impl Fn(f32) -> f32) -> Tensor {
    let firsts =
        Vec::from_iter(values(&inputs[0]).chunks(WIDTH).map(|row| row[0] * factor(row[0])));
    Tensor::of(vec![firsts.len()], firsts)
}

/// It is 1% off below 200, and then 50%. It declines a negative number.
fn lowered() -> (LoweredCall, Arc<Fake>) {
    let floats = Fake::new(Engine::TensorFlow, |inputs| Ok(vec![scaled(inputs, |_| 1.0)]));
    let build = |_: &dyn Callable, _: &[Tensor], _: &CallContext| {
        let callable = Fake::new(Engine::OnnxRuntime, |inputs| match values(&inputs[0]) {
            x if x.iter().any(|x| *x < 0.0) => Err(Error::Failed("negative".to_owned())),
            _ => {
                Ok(vec![scaled(inputs, |x| if x < 200.0 { 1.01 } else { 1.5 }), inputs[0].clone()])
            }
        });
        let raw_data = Fake::new(Engine::OnnxRuntime, |inputs| Ok(inputs.to_vec()));
        Ok(Program {
            callable,
            raw_data,
            are_probabilities: vec![false],
            assumed: Vec::new(),
            tensorflow: None,
        })
    };
    (LoweredCall::new("m", Precision::Int8, floats.clone(), Box::new(build)), floats)
}

fn score(call: &dyn Callable, rows: &[[f32; WIDTH]], sharing: Sharing) -> Result<Vec<f32>> {
    let context = CallContext {
        sharing,
        is_divisible: rows.len() > 1,
        ..CallContext::detached(Threads::Caller)
    };
    let outputs = call.call(&[Tensor::of(vec![rows.len(), WIDTH], rows.concat())], &context)?;
    Ok(values(&outputs[0]).to_vec())
}

fn rows(first: usize, count: usize) -> Vec<[f32; WIDTH]> {
    (0..count).map(|at| [first as f32 + at as f32 / 128.0; WIDTH]).collect()
}

#[test]
fn only_the_extreme_rows_run_in_floats() {
    let mixed = [
        [100.0, 1.0, 2.0, 0.0],
        [100.0, 0.1, 0.2, 0.0],
        [100.0, 0.0, 0.0, 0.0],
        [100.0, 300.0, 300.0, 300.0],
    ];
    for sharing in [Sharing::Copies, Sharing::None] {
        let (call, _) = lowered();
        // The second call looks for them first.
        for _ in 0..2 {
            assert_eq!(score(&call, &mixed, sharing).unwrap(), [101.0, 100.0, 101.0, 100.0]);
            assert_eq!(call.take_rows_in_floats(), 2);
        }
        assert_eq!(score(&call, &mixed[1..2], sharing).unwrap(), [100.0]);
    }
}

#[test]
fn a_declined_row_goes_to_floats_alone() {
    let ((call, _), negative) = (lowered(), [-1.0; WIDTH]);
    assert!(matches!(
        score(&call, &[[1.0; WIDTH], negative], Sharing::Copies),
        Err(Error::Rejected(_))
    ));
    assert_eq!(score(&call, &[negative], Sharing::Copies).unwrap(), [-1.0]);
}

#[test]
fn results_that_stop_being_close_fail_a_late_call_and_not_the_next_task() {
    let (model, floats) = lowered();
    score(&model, &rows(1, 100), Sharing::Copies).unwrap();
    let call = model.for_task().unwrap();
    score(&*call, &rows(2, 100), Sharing::Copies).unwrap();
    assert!((call.status().distance.unwrap() - 0.01).abs() < 1e-4);
    assert_eq!(floats.sizes(), [32, 7]);

    let message = score(&*call, &rows(200, 100), Sharing::Copies).unwrap_err().to_string();
    assert!(message.contains("m does not survive precision=int8"), "{message}");
    assert!(message.contains("200 rows, and samples of the first 100"), "{message}");
    assert!(score(&*model.for_task().unwrap(), &rows(1, 100), Sharing::Copies).is_ok());
    assert!(score(&*model.for_task().unwrap(), &rows(200, 100), Sharing::Copies).is_err());
}

#[test]
fn three_far_rows_fail_at_the_start_and_rare_ones_or_copies_never() {
    assert!(score(&lowered().0, &rows(200, 3), Sharing::Copies).is_err());
    let (call, _) = lowered();
    assert!(score(&call, &[[200.0; WIDTH]; 3], Sharing::Copies).is_ok());
    for turn in 0..50 {
        let mixed = [rows(190, 30), rows(201 + turn, 1)].concat();
        assert!(score(&call, &mixed, Sharing::Copies).is_ok());
    }
}

#[test]
fn a_tiny_result_may_be_far_and_a_tiny_probability_only_by_its_logit() {
    let fails = |factor: f32, is_probability: bool| {
        let one = |value: f32| vec![Tensor::of(vec![1], vec![value])];
        let rows = [1e-4, 2e-4, 3e-4].map(|value| [one(value), one(value * factor)]);
        watch::Watch::new(true, false)
            .add(rows.into(), &[is_probability], Default::default())
            .is_err()
    };
    assert_eq!([fails(1.4, false), fails(1.4, true), fails(2.0, true)], [true, false, true]);
}

#[test]
fn without_a_program_the_floats_serve_and_say_so() {
    let floats = Fake::new(Engine::TensorFlow, |inputs| Ok(vec![scaled(inputs, |_| 1.0)]));
    let none =
        |_: &dyn Callable, _: &[Tensor], _: &CallContext| Err(Error::Model("no gain".into()));
    let call = LoweredCall::new("m", Precision::Int8, floats.clone(), Box::new(none));
    assert_eq!(score(&call, &rows(1, 2), Sharing::Copies).unwrap(), [1.0, 1.0 + 1.0 / 128.0]);
    assert_eq!(call.status(), floats.status());
}

#[test]
fn the_worst_layers_are_left_out_after_few_measurements() {
    let mut effects = [0.003_f64; 64];
    (effects[0], effects[1], effects[40]) = (0.1, 0.025, f64::INFINITY);
    let measured = AtomicUsize::new(0);
    let measure = |layers: &std::ops::Range<usize>| {
        measured.fetch_add(1, Ordering::Relaxed);
        Ok(effects[layers.clone()].iter().map(|effect| effect * effect).sum::<f64>().sqrt())
    };
    let chosen = choice::within(64, f64::INFINITY, measure).unwrap();
    assert_eq!(chosen, Vec::from_iter((2..64).filter(|layer| *layer != 40)));
    assert!(measured.into_inner() < 24);
}

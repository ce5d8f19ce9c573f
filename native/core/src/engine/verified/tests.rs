use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::mpsc;

use super::*;
use crate::engine::fake::{Fake, floats, values};
use crate::engine::{Engine, Threads};

type Build = dyn Fn() -> Result<Arc<dyn Callable>> + Send + Sync;

#[derive(Default)]
struct Seen {
    references: AtomicUsize,
    releases: AtomicUsize,
    is_stale: AtomicBool,
}

/// The reference doubles, and rejects a negative value.
struct Pair(Box<Build>, Arc<Seen>);

impl Contenders for Pair {
    fn reference(&self) -> Result<Arc<dyn Callable>> {
        self.1.references.fetch_add(1, Ordering::Relaxed);
        Ok(Fake::new(Engine::TensorFlow, |inputs| match values(&inputs[0]) {
            x if x.iter().any(|x| *x < 0.0) => Err(Error::Rejected("negative".to_owned())),
            _ => Ok(times(inputs, 2.0)),
        }))
    }

    fn candidate(&self, _: &CallContext) -> Result<Arc<dyn Callable>> {
        self.0()
    }

    fn is_stale(&self) -> bool {
        self.1.is_stale.load(Ordering::Relaxed)
    }

    fn release_reference(&self) {
        self.1.releases.fetch_add(1, Ordering::Relaxed);
    }
}

fn times(inputs: &[Tensor], factor: f32) -> Vec<Tensor> {
    vec![floats(&values(&inputs[0]).iter().map(|x| x * factor).collect::<Vec<_>>())]
}

/// Multiplies by `factor`, and cannot take a value outside 0 to 100.
fn scaling(factor: f32) -> Box<Build> {
    Box::new(move || {
        Ok(Fake::new(Engine::OnnxRuntime, move |inputs| {
            let fits = values(&inputs[0]).iter().all(|x| (0.0..100.0).contains(x));
            fits.then(|| times(inputs, factor)).ok_or(Error::Model("range".to_owned()))
        }))
    })
}

fn verified(build: Box<Build>, goal: Goal) -> (Verified, Arc<Seen>) {
    let seen = Arc::<Seen>::default();
    (Verified::new("m".to_owned(), Box::new(Pair(build, seen.clone())), goal).unwrap(), seen)
}

fn first(verified: &Verified, x: f32) -> Result<f32> {
    let results = verified.call(&[floats(&[x; 64])], &CallContext::detached(Threads::Caller))?;
    Ok(values(&results[0])[0])
}

#[test]
fn the_reference_answers_until_the_candidate_has_agreed_and_is_then_released() {
    let (verified, seen) = verified(scaling(2.000_001), Goal::Equal);
    let results: Vec<_> = (0..5).map(|_| first(&verified, 1.0).unwrap()).collect();
    assert_eq!(results, [2.0, 2.0, 2.0, 2.0, 2.000_001]);
    assert_eq!(verified.status(), Status::of(Engine::OnnxRuntime));
    assert_eq!(seen.releases.load(Ordering::Relaxed), 1);
}

#[test]
fn a_candidate_that_differs_or_keeps_failing_never_gives_a_result() {
    for (factor, x) in [(2.001, 1.0), (2.0, 500.0)] {
        let (verified, _) = verified(scaling(factor), Goal::Equal);
        assert!((0..9).all(|_| first(&verified, x).unwrap() == 2.0 * x));
        assert_eq!(verified.status(), Status::of(Engine::TensorFlow));
    }
}

#[test]
fn rejected_and_empty_calls_prove_nothing() {
    let (verified, _) = verified(scaling(2.0), Goal::Equal);
    for _ in 0..9 {
        assert!(matches!(first(&verified, -1.0), Err(Error::Rejected(_))));
        verified.call(&[floats(&[])], &CallContext::detached(Threads::Caller)).unwrap();
    }
    assert!(verified.status().is_on_trial);
    for _ in 0..30 {
        verified.call(&[floats(&[])], &CallContext::detached(Threads::Caller)).unwrap();
    }
    assert_eq!(verified.status(), Status::of(Engine::TensorFlow));
}

#[test]
fn the_reference_comes_back_once_to_decide_what_the_candidate_fails() {
    let (verified, seen) = verified(scaling(2.0), Goal::Equal);
    (0..4).for_each(|_| assert_eq!(first(&verified, 1.0).unwrap(), 2.0));
    assert_eq!(first(&verified, 500.0).unwrap(), 1000.0);
    assert!(matches!(first(&verified, -1.0), Err(Error::Rejected(_))));
    assert_eq!(seen.references.load(Ordering::Relaxed), 2);
}

#[test]
fn a_model_whose_state_has_changed_goes_back_to_the_reference() {
    let (verified, seen) = verified(scaling(2.000_001), Goal::Equal);
    (0..4).for_each(|_| assert_eq!(first(&verified, 1.0).unwrap(), 2.0));
    seen.is_stale.store(true, Ordering::Relaxed);
    assert_eq!(first(&verified, 1.0).unwrap(), 2.0);
}

#[test]
fn a_short_job_builds_no_candidate() {
    let (verified, _) = verified(Box::new(|| panic!("built")), Goal::Faster(Duration::MAX));
    assert!((0..100).all(|_| first(&verified, 1.0).unwrap() == 2.0));
    assert!(matches!(lock(&verified.state).phase, Phase::Waiting { .. }));
}

#[test]
fn other_tasks_go_on_while_one_builds_the_candidate() {
    let ((started, has_started), (finish, may_finish)) = (mpsc::channel(), mpsc::channel());
    let may_finish = Mutex::new(may_finish);
    let build = move || {
        started.send(()).unwrap();
        lock(&may_finish).recv().unwrap();
        scaling(2.0)()
    };
    let (verified, _) = verified(Box::new(build), Goal::Faster(Duration::ZERO));
    std::thread::scope(|scope| {
        scope.spawn(|| first(&verified, 1.0).unwrap());
        has_started.recv().unwrap();
        assert_eq!(first(&verified, 3.0).unwrap(), 6.0);
        finish.send(()).unwrap();
    });
    assert!(verified.status().is_on_trial);
}

#[test]
fn only_a_candidate_that_was_asked_for_must_exist() {
    let none = || -> Box<Build> { Box::new(|| Err(Error::Model("no op fits".to_owned()))) };
    assert_eq!(first(&verified(none(), Goal::Faster(Duration::ZERO)).0, 1.0).unwrap(), 2.0);
    let message = first(&verified(none(), Goal::Equal).0, 1.0).unwrap_err().to_string();
    assert!(message.contains("cannot run on ONNX Runtime: no op fits"), "{message}");
}

#[test]
fn the_faster_of_two_that_agree_wins_despite_one_disturbed_call() {
    for (candidate, disturbed, wins) in [(60, 9000, true), (130, 1, false)] {
        let mut trial = Trial::default();
        let verdict = (0..32).find_map(|call| {
            let millis = if call == 0 { disturbed } else { candidate };
            trial.add(Ok(true), (Duration::from_millis(100), Duration::from_millis(millis)), true)
        });
        assert_eq!(verdict.unwrap().is_ok(), wins);
    }
}

#[test]
fn a_candidate_that_starts_cold_still_wins() {
    for (cold_calls, cold) in [(4, 160), (14, 120)] {
        let mut trial = Trial::default();
        let verdict = (0..32).find_map(|call| {
            let candidate = Duration::from_millis(if call < cold_calls { cold } else { 65 });
            trial.add(Ok(true), (Duration::from_millis(100), candidate), true)
        });
        assert!(verdict.unwrap().is_ok());
    }
}

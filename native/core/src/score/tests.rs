//! Scoring on a fake backend.

use std::io;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use arrow::array::{AsArray, Float32Array, StringArray};
use arrow::datatypes::Float32Type;
use serde_json::json;

use super::*;
use crate::Error;
use crate::base::storage::{Entry, Storage};
use crate::base::tensor::{DType, Elements, Layout, Port, Tensor};
use crate::engine::Engine;
use crate::engine::fake::{Fake, floats, values};
use crate::feed::Feed;
use crate::fetch::{Batching, Fetch, Request};
use crate::graph::mixing::Mixing;
use crate::task::Channel;

#[derive(Default)]
struct NoFiles {
    is_cancelled: AtomicBool,
}

impl Storage for NoFiles {
    fn status(&self, _: &str) -> io::Result<Option<Entry>> {
        Ok(None)
    }

    fn list(&self, _: &str) -> io::Result<Vec<Entry>> {
        Ok(Vec::new())
    }

    fn read_at(&self, _: &str, _: u64, _: &mut [u8]) -> io::Result<usize> {
        Ok(0)
    }
}

impl Host for NoFiles {
    fn write(&self, _: Channel, _: &[u8]) -> io::Result<()> {
        Ok(())
    }

    fn is_cancelled(&self) -> io::Result<bool> {
        Ok(self.is_cancelled.load(Ordering::Relaxed))
    }

    fn progress(&self, _: u64, _: u64) -> io::Result<()> {
        Ok(())
    }
}

/// A task whose model goes from the column `x` to a float for each row.
struct Job {
    scorer: Scorer,
    model: Arc<Fake>,
    host: Arc<NoFiles>,
    counters: Counters,
}

fn batch(column: ArrayRef) -> RecordBatch {
    RecordBatch::try_from_iter([("x", column)]).unwrap()
}

fn numbers(values: impl IntoIterator<Item = i32>) -> RecordBatch {
    batch(Arc::new(values.into_iter().map(|value| value as f32).collect::<Float32Array>()))
}

fn texts(values: &[&str]) -> RecordBatch {
    batch(Arc::new(StringArray::from(values.to_vec())))
}

impl Job {
    fn new(
        dtype: DType,
        model: impl Fn(&Tensor) -> Result<Tensor> + Send + Sync + 'static,
    ) -> Self {
        let port = |key: &str, dtype| {
            let layout = Layout::Dense(format!("{key}:0"));
            Port { key: key.to_owned(), dtype, shape: Some(vec![None]), layout }
        };
        let (limits, is_text) = (Limits::default(), dtype == DType::String);
        let schema = if is_text { texts(&[]) } else { numbers([]) }.schema();
        let request = Request::parse("y", |key| Ok(port(key, DType::Float32)), &limits).unwrap();
        let pinned = json!({
            "path": "m", "format": "savedModel", "root": "m", "files": [], "bytes": 0, "tags": [],
            "fingerprint": "", "opLibraries": [], "engine": "auto", "precision": "float32",
            "origin": {"uri": "m", "fingerprint": ""},
        });
        let scoring = Scoring {
            model: serde_json::from_value(pinned).unwrap(),
            feeds: vec![Feed::new(port("x", dtype), "x", &schema, None, &limits).unwrap()],
            fetches: vec![Fetch::new("y", request, Batching::Free).unwrap()],
            stamps: Vec::new(),
            order: Vec::new(),
            fixed_batch: None,
            batch_size: Some(64),
            deterministic: true,
            effects: None,
            mixing: Mixing { pads: is_text, ..Mixing::default() },
            pooled_from: Default::default(),
        };
        let model = Fake::new(Engine::TensorFlow, move |inputs| Ok(vec![model(&inputs[0])?]));
        let host = Arc::<NoFiles>::default();
        let mut scorer = Scorer::new(scoring, Runtime::default(), host.clone(), true).unwrap();
        scorer.loaded = Some(scorer.use_of(Arc::new(Prepared::new(model.clone()))));
        Self { scorer, model, host, counters: Counters::default() }
    }

    fn of_floats(model: impl Fn(&[f32]) -> Result<Vec<f32>> + Send + Sync + 'static) -> Self {
        Self::new(DType::Float32, move |x| Ok(floats(&model(values(x))?)))
    }

    /// A model with state, which is given the number of the call with each row.
    fn of_calls(model: fn(usize, f32) -> f32) -> Self {
        let calls = AtomicUsize::new(0);
        let mut job = Self::of_floats(move |x| {
            let call = calls.fetch_add(1, Ordering::Relaxed);
            Ok(x.iter().map(|x| model(call, *x)).collect())
        });
        job.scorer.scoring.effects = Some("changes state in calls".to_owned());
        job
    }

    /// The model is given the number of words in each row.
    fn of_words(model: impl Fn(&[f32]) -> Result<Vec<f32>> + Send + Sync + 'static) -> Self {
        Self::new(DType::String, move |x| {
            let Elements::Strings(rows) = &x.elements else { panic!("numbers") };
            let words = |row: &[u8]| String::from_utf8_lossy(row).split_whitespace().count() as f32;
            Ok(floats(&model(&rows.iter().flatten().map(words).collect::<Vec<_>>())?))
        })
    }

    /// Each row's result; that of a bad row is `None`.
    fn score(&mut self, batch: &RecordBatch) -> Result<Vec<Option<f32>>> {
        let (faults, counters) = (&mut Faults::default(), &mut self.counters);
        let started = self.scorer.start(batch, faults, counters)?;
        let scored = self.scorer.finish(started, batch, faults, counters)?;
        Ok(scored.columns[0].as_primitive::<Float32Type>().iter().collect())
    }
}

fn longest(rows: &[f32]) -> f32 {
    rows.iter().copied().fold(0.0, f32::max)
}

fn rejected<T>() -> Result<T> {
    Err(Error::Rejected("no".to_owned()))
}

fn all(values: impl IntoIterator<Item = i32>) -> Vec<Option<f32>> {
    values.into_iter().map(|value| Some(value as f32)).collect()
}

#[test]
fn independent_rows_share_their_calls_after_one_check() {
    let mut job = Job::of_floats(|x| Ok(x.to_vec()));
    assert_eq!(job.score(&numbers(0..150)).unwrap(), all(0..150));
    let shared: Vec<_> = job.model.sizes().into_iter().filter(|rows| *rows > 1).collect();
    assert_eq!((shared, job.model.sizes()[1]), (vec![64, 64, 22], 1));
    assert_eq!(job.counters.apart_rows, 0);
}

#[test]
fn bisection_blames_only_the_guilty_rows_even_where_one_row_is_too_few() {
    for fewest in [1, 2] {
        let is_bad = |x: &f32| x % 37.0 == 0.0;
        let mut job = Job::of_floats(move |x| match x.len() < fewest || x.iter().any(is_bad) {
            true => rejected(),
            false => Ok(x.to_vec()),
        });
        let expected: Vec<_> = all(0..129).into_iter().map(|x| x.filter(|x| !is_bad(x))).collect();
        assert_eq!(job.score(&numbers(0..129)).unwrap(), expected);
    }
}

#[test]
fn a_result_that_loses_its_axis_in_a_call_of_one_is_still_the_rows() {
    let squeezed = |x: &Tensor| Ok(if x.shape == [1] { x.row(0) } else { x.clone() });
    assert_eq!(Job::new(DType::Float32, squeezed).score(&numbers([7])).unwrap(), all([7]));
}

#[test]
fn an_output_with_no_batch_axis_is_refused_whatever_its_size() {
    for size in 1..4 {
        let result =
            Job::of_floats(move |_| Ok(vec![1.0; size])).score(&numbers(0..size.max(2) as i32));
        assert!(result.unwrap_err().to_string().contains("unbatched(y)"), "{size}");
    }
}

#[test]
fn a_slight_dependence_makes_rows_run_apart_and_rounding_does_not() {
    let mut mixes = Job::of_floats(|x| Ok(x.iter().map(|own| own + 3e-5 * longest(x)).collect()));
    let alone: Vec<_> = (0..99).map(|x| Some(x as f32 + 3e-5 * x as f32)).collect();
    assert_eq!((mixes.score(&numbers(0..99)).unwrap(), mixes.counters.apart_rows), (alone, 99));
    let kernel = |x: &[f32]| if x.len() > 1 { 1.000_05 } else { 1.0 };
    let mut rounds = Job::of_floats(move |x| Ok(x.iter().map(|own| own * kernel(x)).collect()));
    rounds.score(&numbers(1..99)).unwrap();
    assert_eq!(rounds.counters.apart_rows, 0);
}

#[test]
fn rows_that_start_alike_hide_nothing() {
    let mut job = Job::of_floats(|x| Ok(vec![longest(x); x.len()]));
    let rows = || [5; 200].into_iter().chain(0..100);
    assert_eq!(job.score(&numbers(rows())).unwrap(), all(rows()));
}

#[test]
fn padding_is_found_even_if_the_first_rows_need_none() {
    let mut job = Job::of_words(|words| Ok(vec![longest(words); words.len()]));
    assert_eq!(job.score(&texts(&["a bb", "cc d"])).unwrap(), all([2, 2]));
    assert_eq!(job.score(&texts(&["abcd", "a  b"])).unwrap(), all([1, 2]));
}

#[test]
fn a_row_that_fails_alone_fails_in_company_and_slows_no_other() {
    let mut job =
        Job::of_words(|words| if longest(words) == 0.0 { rejected() } else { Ok(words.to_vec()) });
    let results = job.score(&texts(&["a", "", "a b", "a b c"])).unwrap();
    assert_eq!(results, [Some(1.0), None, Some(2.0), Some(3.0)]);
    assert_eq!(job.counters.apart_rows, 1);
}

#[test]
fn a_long_row_is_not_padded_onto_short_ones() {
    let mut job = Job::of_words(|words| {
        assert!(longest(words) < 1000.0 || words.len() == 1);
        Ok(words.to_vec())
    });
    let (long, mut rows) = ("ab ".repeat(6000), vec!["ab cd"; 100]);
    rows[30] = &long;
    let expected = (0..100).map(|row| if row == 30 { 6000 } else { 2 });
    assert_eq!(job.score(&texts(&rows)).unwrap(), all(expected));
}

#[test]
fn a_model_that_is_allowed_its_state_sees_each_row_once() {
    let mut job = Job::of_calls(|_, x| x);
    job.scorer.scoring.deterministic = false;
    job.score(&numbers(0..100)).unwrap();
    assert_eq!(job.model.sizes(), [1, 64, 35]);
}

#[test]
fn state_is_refused_only_if_it_changes_a_result_however_rarely_or_slowly() {
    assert_eq!(Job::of_calls(|_, x| x).score(&numbers(0..100)).unwrap(), all(0..100));
    let changing: [fn(usize, f32) -> f32; 4] = [
        |call, x| if call == 0 { -x } else { x },
        |call, x| if call == 15 { -x } else { x },
        |call, x| if x == 90.0 { call as f32 } else { x },
        |call, x| x * (1.0 + 5e-8 * call as f32),
    ];
    for model in changing {
        let mut job = Job::of_calls(model);
        for _retry in 0..2 {
            let refusal = job.score(&numbers(1..100)).unwrap_err().to_string();
            assert!(refusal.contains("changes state in calls") && refusal.contains("allow_random"));
        }
    }
}

#[test]
fn a_fault_of_the_model_and_a_cancellation_are_blamed_on_no_row() {
    let mut job = Job::of_floats(|_| Err(Error::Model("out of memory".to_owned())));
    assert!(matches!(job.score(&numbers(0..9)), Err(Error::Model(_))));
    let mut job = Job::of_floats(|x| Ok(x.to_vec()));
    job.host.is_cancelled.store(true, Ordering::Relaxed);
    assert!(matches!(job.score(&numbers(0..9)), Err(Error::Cancelled)));
    assert!(job.model.sizes().is_empty());
}

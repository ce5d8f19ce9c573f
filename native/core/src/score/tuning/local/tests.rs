use std::time::Duration;

use super::*;

/// Feeds a tuner `rows` from a model whose calls take `micros`; returns the seconds that took.
fn score(
    tuner: &mut LocalTuner,
    rows: usize,
    at_hand: usize,
    mut micros: impl FnMut(Choice) -> f64,
) -> f64 {
    let (mut left, mut seconds) = (rows, 0.0);
    while left > 0 {
        let choice = tuner.choice(at_hand.min(left));
        let rows = choice.rows.min(at_hand).min(left);
        let time = Duration::from_secs_f64(micros(Choice { rows, ..choice }) / 1e6);
        tuner.record(choice, Timing { rows, work: rows, time });
        (left, seconds) = (left - rows, seconds + time.as_secs_f64());
    }
    seconds
}

fn settled(stated: Option<usize>, mut micros: impl FnMut(Choice) -> f64) -> Choice {
    let mut tuner = LocalTuner::new(stated, true);
    for _ in 0..1000 {
        score(&mut tuner, 1 << 15, usize::MAX, &mut micros);
        if let Step::Chosen(choice) = tuner.step {
            return choice;
        }
    }
    panic!("the search did not end: {tuner:?}");
}

/// A fixed cost, a cost a row, and the size past which a call falls out of cache.
fn model((fixed, a_row, cached): (f64, f64, f64)) -> impl Fn(usize) -> f64 + Copy {
    move |rows| fixed + a_row * rows as f64 * (1.0 + 0.15 * (rows as f64 / cached).log2().max(0.0))
}

const MODELS: [(f64, f64, f64); 6] = [
    (30.0, 0.4, 2048.0),
    (900.0, 8.0, 4096.0),
    (60.0, 20.0, 32.0),
    (9000.0, 2000.0, 64.0),
    (500.0, 15_000.0, 1.0),
    (50.0, 0.02, 8192.0),
];

fn best_cost(micros: impl Fn(usize) -> f64) -> f64 {
    (0..14).map(|power| micros(1 << power) / f64::from(1 << power)).fold(f64::MAX, f64::min)
}

#[test]
fn it_lands_within_a_twentieth_of_the_best_size_on_a_machine_that_drifts_and_stalls() {
    for (micros, seed) in MODELS.map(model).into_iter().flat_map(|m| (0..20).map(move |s| (m, s))) {
        let (mut random, mut drift) = (fastrand::Rng::with_seed(seed), 1.0);
        let noisy = |choice: Choice| {
            drift = f64::clamp(drift * (0.98 + 0.04 * random.f64()), 1.0, 2.0);
            let stall = if random.u8(..10) == 0 { 1.0 + 3.0 * random.f64() } else { 1.0 };
            micros(choice.rows) * drift * stall * (0.85 + 0.3 * random.f64())
        };
        let rows = settled(None, noisy).rows;
        let share = micros(rows) / rows as f64 / best_cost(micros);
        assert!(share < 1.05, "{rows} rows take {share} of the best, with the seed {seed}");
    }
}

#[test]
fn the_search_costs_a_job_of_five_seconds_little() {
    for micros in MODELS.map(model) {
        let rows = (5e6 / best_cost(micros)) as usize;
        let seconds = score(&mut LocalTuner::new(None, true), rows, usize::MAX, |c| micros(c.rows));
        assert!(seconds < 5.5, "{seconds} s for {rows} rows");
    }
}

#[test]
fn a_stated_size_stays_and_only_a_clearly_faster_pool_wins() {
    for (pool, threads) in [(500.0, Threads::Pool), (900.0, Threads::Caller)] {
        let micros = |c: Choice| if c.threads == Threads::Pool { pool } else { 1000.0 };
        assert_eq!(settled(Some(7), micros), Choice { rows: 7, threads });
    }
}

#[test]
fn a_slow_model_gets_no_call_longer_than_the_limit() {
    let micros = |c: Choice| {
        assert!(c.rows <= 8);
        100_000.0 + c.rows as f64 * 50_000.0
    };
    assert_eq!(settled(None, micros).rows, 8);
}

#[test]
fn small_partitions_do_not_end_the_search() {
    for at_hand in [5, 100] {
        let (mut tuner, micros) = (LocalTuner::new(None, true), model(MODELS[1]));
        score(&mut tuner, 100_000, at_hand, |c| micros(c.rows));
        score(&mut tuner, 1_000_000, usize::MAX, |c| micros(c.rows));
        assert!(tuner.choice(0).rows >= 2048, "{tuner:?}");
    }
}

//! A race between ways to make a call.
//!
//! A machine's speed drifts by more than sizes differ, so entrants are compared only within a
//! round, in which each has one short turn. One that is clearly slower drops out soon. Those that
//! are hard to tell apart stay for long, which costs little for the same reason.

use std::time::Duration;

use crate::engine::Threads;

pub const LARGEST_BATCH: usize = 8192;
/// A shorter call is mostly its fixed cost, and mostly noise.
pub const SHORTEST_CALL: Duration = Duration::from_millis(1);
/// Longer calls gain nothing, and delay a cancellation.
const LONGEST_CALL: Duration = Duration::from_millis(600);

/// The race ends once every entrant has met the leader so often.
const MOST_MEETINGS: usize = 120;
/// A round goes on without an entrant that the data has not filled in so many calls.
const MOST_IDLE_CALLS: usize = 32;
/// Differences are logarithms of ratios of times. A smaller one is a draw.
const DRAW: f64 = 0.01;
/// A difference this large needs few rounds to be believed.
const CLEAR_GAP: f64 = 0.25;
/// The pool takes cores from other tasks, so it must be clearly faster.
const POOL_HANDICAP: f64 = 0.15;

/// How to make a call.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Choice {
    pub rows: usize,
    pub threads: Threads,
}

impl Choice {
    pub fn of(rows: usize) -> Self {
        Self { rows, threads: Threads::Caller }
    }
}

/// A call that was made.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    pub rows: usize,
    /// Its work, in any unit, so that calls of long rows and of short ones compare.
    pub work: usize,
    pub time: Duration,
}

#[derive(Debug)]
struct Entrant {
    choice: Choice,
    /// The logarithm of its time for a unit of work, in each round.
    costs: Vec<Option<f64>>,
    /// The time and the work of its turn so far; `None` before its first call, which plans memory.
    turn: Option<(Duration, usize)>,
    fastest_call: Duration,
    is_out: bool,
}

impl Entrant {
    fn new(choice: Choice) -> Self {
        Self { choice, costs: Vec::new(), turn: None, fastest_call: Duration::MAX, is_out: false }
    }

    /// How much slower it is than `other`, if they have met.
    fn against(&self, other: &Self) -> Option<Gap> {
        let rounds = self.costs.iter().zip(&other.costs);
        let mut gaps: Vec<f64> =
            rounds.filter_map(|(own, other)| Some((*own)? - (*other)?)).collect();
        gaps.sort_by(f64::total_cmp);
        let meetings = gaps.len();
        let (least, most) = (*gaps.first()?, *gaps.last()?);
        // The middle half is a mean that a disturbed call does not move.
        let middle = &gaps[meetings.div_ceil(4).min((meetings - 1) / 2)..][..];
        let middle = &middle[..2 * middle.len() - meetings];
        let typical = middle.iter().sum::<f64>() / middle.len() as f64;
        let quartiles = gaps[meetings * 3 / 4] - gaps[meetings / 4];
        // Few rounds may agree by chance, so they count as noisy.
        let doubt = (quartiles + 0.5 / meetings as f64) / (meetings as f64).sqrt();
        Some(Gap { meetings, typical, doubt, least, most })
    }
}

#[derive(Clone, Copy)]
struct Gap {
    meetings: usize,
    typical: f64,
    /// A little over the standard error of `typical`.
    doubt: f64,
    least: f64,
    most: f64,
}

impl Gap {
    fn is_loss(&self) -> bool {
        self.meetings >= 3 && (self.least > CLEAR_GAP || self.typical - 2.0 * self.doubt > DRAW)
    }

    fn is_win(&self) -> bool {
        self.most < -CLEAR_GAP || self.meetings >= 3 && self.typical < -DRAW
    }
}

#[derive(Debug)]
pub struct Race {
    /// By size, the smallest first.
    entrants: Vec<Entrant>,
    leader: Choice,
    admits_sizes: bool,
    round: usize,
    idle_calls: usize,
}

impl Race {
    /// Among the sizes around that of `call`.
    pub fn of_sizes(call: Timing) -> Self {
        let fitting = LONGEST_CALL.div_duration_f64(call.time) * call.rows as f64;
        let top = (fitting as usize).min(2 * call.rows).clamp(1, LARGEST_BATCH);
        let top = 1 << top.ilog2();
        let sizes = [top / 2, top].into_iter().filter(|rows| *rows > 0);
        Self::new(sizes.map(Choice::of).collect(), true)
    }

    pub fn of_threads(rows: usize) -> Self {
        Self::new(vec![Choice::of(rows), Choice { rows, threads: Threads::Pool }], false)
    }

    fn new(choices: Vec<Choice>, admits_sizes: bool) -> Self {
        let (leader, entrants) = (choices[0], choices.into_iter().map(Entrant::new).collect());
        Self { entrants, leader, admits_sizes, round: 0, idle_calls: 0 }
    }

    fn running(&self) -> impl DoubleEndedIterator<Item = &Entrant> {
        self.entrants.iter().filter(|entrant| !entrant.is_out)
    }

    pub fn largest(&self) -> usize {
        self.running().next_back().map_or(self.leader.rows, |entrant| entrant.choice.rows)
    }

    /// The largest entrant that is due and can be filled, or else the leader.
    pub fn next(&self, available: usize) -> Choice {
        let is_due = |at: &&Entrant| at.costs.len() <= self.round && at.choice.rows <= available;
        self.running().rfind(is_due).map_or(self.leader, |entrant| entrant.choice)
    }

    /// Returns the winner, once there is one.
    pub fn record(&mut self, choice: Choice, call: Timing) -> Option<Choice> {
        let round = self.round;
        let is_due = |at: &&mut Entrant| at.choice == choice && at.costs.len() <= round;
        match self.entrants.iter_mut().find(is_due).filter(|_| call.rows == choice.rows) {
            None => self.idle_calls += 1,
            Some(entrant) => {
                entrant.fastest_call = entrant.fastest_call.min(call.time);
                let add = |(time, work)| (time + call.time, work + call.work);
                let (time, work) =
                    *entrant.turn.insert(entrant.turn.map_or_else(Default::default, add));
                if time >= SHORTEST_CALL {
                    let handicap =
                        if choice.threads == Threads::Pool { POOL_HANDICAP } else { 0.0 };
                    entrant.costs.resize(round, None);
                    entrant.costs.push(Some((time.as_secs_f64() / work as f64).ln() + handicap));
                    entrant.turn = Some(Default::default());
                }
            }
        }
        let running = self.running().count();
        let timed = self.running().filter(|entrant| entrant.costs.len() > round).count();
        if timed < running && self.idle_calls <= MOST_IDLE_CALLS {
            return None;
        }
        self.idle_calls = 0;
        if timed < running.min(2) {
            // While the data fills only one size there is nothing to compare; its turn goes stale.
            self.entrants.iter_mut().for_each(|entrant| entrant.costs.truncate(round));
            return None;
        }
        self.round += 1;
        self.judge()
    }

    fn gaps(&self) -> Vec<Option<Gap>> {
        let leader = self.entrants.iter().find(|entrant| entrant.choice == self.leader);
        let gap = |entrant: &Entrant| entrant.against(leader?).filter(|_| !entrant.is_out);
        self.entrants.iter().map(gap).collect()
    }

    fn judge(&mut self) -> Option<Choice> {
        let winners = self.gaps().into_iter().zip(&self.entrants);
        let winners =
            winners.filter_map(|(gap, at)| Some((gap.filter(Gap::is_win)?.typical, at.choice)));
        if let Some((_, best)) = winners.min_by(|a, b| a.0.total_cmp(&b.0)) {
            self.leader = best;
        }
        let gaps = self.gaps();
        for (entrant, gap) in self.entrants.iter_mut().zip(&gaps) {
            entrant.is_out |= gap.is_some_and(|gap| gap.is_loss());
        }
        let has_met_enough = |gap: &Gap| gap.meetings >= MOST_MEETINGS;
        let has_grown = self.admits_sizes && self.admit_neighbour();
        let is_over = self.running().count() == 1
            || gaps.iter().flatten().all(has_met_enough)
            || self.round >= 4 * MOST_MEETINGS;
        (is_over && !has_grown).then_some(self.leader)
    }

    /// Adds the next size beyond an end of the field, if that end keeps up with the leader.
    fn admit_neighbour(&mut self) -> bool {
        let (gaps, last) = (self.gaps(), self.entrants.len() - 1);
        let keeps_up = |index: usize| {
            let is_near = self.entrants[index].choice.rows <= 2 * self.leader.rows;
            let is_leader = self.entrants[index].choice == self.leader;
            // The first leader has won nothing yet.
            let is_proven = is_leader && (index > 0 || last == 0);
            gaps[index]
                .is_some_and(|gap| is_proven || is_near && gap.meetings >= 3 && gap.typical < DRAW)
        };
        let (top, bottom) = (&self.entrants[last], self.entrants[0].choice.rows);
        if keeps_up(last) && top.choice.rows < LARGEST_BATCH && top.fastest_call <= LONGEST_CALL / 2
        {
            self.entrants.push(Entrant::new(Choice::of(top.choice.rows * 2)));
        } else if keeps_up(0) && bottom > 1 && bottom == self.leader.rows {
            self.entrants.insert(0, Entrant::new(Choice::of(bottom / 2)));
        } else {
            return false;
        }
        true
    }
}

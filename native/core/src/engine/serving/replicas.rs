//! The addresses of a server's name, which take calls in turn.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use tonic::transport::Channel;

/// The name is looked up again this often, so that new replicas get their share.
const FRESH: Duration = Duration::from_secs(30);
/// The same while some address fails, since a restarted server may have another.
const FRESH_IN_TROUBLE: Duration = Duration::from_secs(1);
/// How long an address that failed is passed over, if there is another.
const AVOIDED: Duration = Duration::from_secs(10);

pub(super) struct Replica {
    pub address: SocketAddr,
    pub channel: Option<Channel>,
    failed: Option<Instant>,
}

impl Replica {
    fn is_avoided(&self) -> bool {
        self.failed.is_some_and(|failed| failed.elapsed() < AVOIDED)
    }
}

#[derive(Default)]
pub(super) struct Replicas {
    all: Vec<Replica>,
    found: Option<Instant>,
    turn: usize,
}

impl Replicas {
    pub fn count(&self) -> usize {
        self.all.len()
    }

    pub fn is_stale(&self) -> bool {
        let fresh = if self.all.iter().any(Replica::is_avoided) { FRESH_IN_TROUBLE } else { FRESH };
        self.all.is_empty() || self.found.is_none_or(|found| found.elapsed() > fresh)
    }

    /// Takes the result of a look-up. After one that found nothing, the old addresses stay.
    pub fn update(&mut self, mut addresses: Vec<SocketAddr>) {
        self.found = Some(Instant::now());
        if addresses.is_empty() {
            return;
        }
        addresses.sort();
        addresses.dedup();
        self.all.retain(|replica| addresses.contains(&replica.address));
        addresses.retain(|address| self.all.iter().all(|known| known.address != *address));
        let new = |address| Replica { address, channel: None, failed: None };
        self.all.extend(addresses.into_iter().map(new));
        // Otherwise every executor would start with the same replica.
        fastrand::shuffle(&mut self.all);
    }

    /// The next that has not failed lately, or else just the next.
    pub fn pick(&mut self) -> Option<&mut Replica> {
        let count = self.all.len();
        let mut turns = (1..=count).map(|step| (self.turn + step) % count);
        let next = turns.clone().next()?;
        self.turn = turns.find(|turn| !self.all[*turn].is_avoided()).unwrap_or(next);
        Some(&mut self.all[self.turn])
    }

    /// Avoids an address and drops its connection. Tells whether another is worth trying at once.
    pub fn fail(&mut self, address: SocketAddr) -> bool {
        for replica in self.all.iter_mut().filter(|replica| replica.address == address) {
            (replica.failed, replica.channel) = (Some(Instant::now()), None);
        }
        !self.all.iter().all(Replica::is_avoided)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address(port: u16) -> SocketAddr {
        ([127, 0, 0, 1], port).into()
    }

    fn ports(replicas: &mut Replicas, calls: usize) -> Vec<u16> {
        let mut ports: Vec<_> =
            (0..calls).map(|_| replicas.pick().unwrap().address.port()).collect();
        ports.sort();
        ports
    }

    #[test]
    fn calls_go_evenly_to_the_addresses_that_work() {
        let mut replicas = Replicas::default();
        assert!(replicas.is_stale() && replicas.pick().is_none());
        replicas.update([1, 2, 3, 3].map(address).to_vec());
        assert_eq!(ports(&mut replicas, 6), [1, 1, 2, 2, 3, 3]);
        assert!(replicas.fail(address(2)));
        assert_eq!(ports(&mut replicas, 4), [1, 1, 3, 3]);
        assert!(replicas.fail(address(1)) && !replicas.fail(address(3)));
        assert_eq!(ports(&mut replicas, 3), [1, 2, 3]);
    }

    #[test]
    fn a_look_up_replaces_the_addresses_unless_it_finds_none() {
        let mut replicas = Replicas::default();
        replicas.update([1, 2].map(address).to_vec());
        replicas.update([2, 4].map(address).to_vec());
        replicas.update(Vec::new());
        assert_eq!(ports(&mut replicas, 2), [2, 4]);
    }
}

//! One allocate and release on a /12 that was filled by its own picks, beside a bit-by-bit scan.
//!
//!     cargo bench --workspace --bench range

use std::{
    hint::black_box,
    net::Ipv4Addr,
    sync::Mutex,
    time::{Duration, Instant},
};

use lbaddr::range::{Allocator, Range};
use rand::{RngExt, rngs::SmallRng};

const FIRST_IP: u32 = Ipv4Addr::new(10, 96, 0, 1).to_bits();
const ROUNDS: usize = 301;
/// Shorter than a time slice, so that most rounds run undisturbed.
const ROUND: Duration = Duration::from_millis(1);

/// The baseline: the same lock, random start and static band, but it tests one bit at a time.
struct Scan {
    size: usize,
    band: usize,
    state: Mutex<(Vec<u64>, SmallRng)>,
}

impl Scan {
    /// Starts from the allocator's very state.
    fn copy_of(allocator: &Allocator) -> Self {
        let range = allocator.range();
        let mut words = vec![0; range.size().div_ceil(64)];
        for ip in allocator.values().iter().filter_map(|value| value.ip()) {
            let std::net::IpAddr::V4(ip) = ip else { unreachable!() };
            let offset = (ip.to_bits() - FIRST_IP) as usize;
            words[offset / 64] |= 1 << (offset % 64);
        }
        Self { size: range.size(), band: range.static_band(), state: Mutex::new((words, rand::make_rng())) }
    }

    fn allocate_next(&self) -> Option<Ipv4Addr> {
        self.take_offset().map(|offset| Ipv4Addr::from_bits(FIRST_IP + offset as u32))
    }

    fn take_offset(&self) -> Option<usize> {
        let (words, rng) = &mut *self.state.lock().unwrap();
        let mut search = |low: usize, high: usize| {
            let start = rng.random_range(low..high);
            (start..high).chain(low..start).find(|offset| words[offset / 64] & 1 << (offset % 64) == 0)
        };
        let offset = search(self.band, self.size).or_else(|| search(0, self.band))?;
        words[offset / 64] |= 1 << (offset % 64);
        Some(offset)
    }

    fn release(&self, ip: Ipv4Addr) {
        let offset = (ip.to_bits() - FIRST_IP) as usize;
        self.state.lock().unwrap().0[offset / 64] &= !(1 << (offset % 64));
    }
}

fn nanoseconds_each(work: impl Fn()) -> f64 {
    let (started, mut done) = (Instant::now(), 0_u32);
    while started.elapsed() < ROUND {
        // The clock is read less and less often, so that it costs nothing beside fast work.
        let batch = 1 + done / 8;
        (0..batch).for_each(|_| work());
        done += batch;
    }
    started.elapsed().as_nanos() as f64 / f64::from(done)
}

fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

fn main() {
    let range: Range = "10.96.0.0/12".parse().unwrap();
    let fills = [50.0, 99.0, 99.9, 99.99].map(|percent: f64| {
        let allocator = Allocator::new(range);
        allocator.allocate_many((range.size() as f64 * percent / 100.0) as usize).unwrap();
        (percent, Scan::copy_of(&allocator), allocator)
    });

    // Each round measures everything, so that a busy moment harms no figure more than another.
    let mut samples = fills.each_ref().map(|_| (Vec::new(), Vec::new()));
    let (lock, mut locking) = (Mutex::new(()), Vec::new());
    for _ in 0..ROUNDS {
        locking.push(nanoseconds_each(|| (0..2).for_each(|_| drop(black_box(&lock).lock()))));
        for ((_, scan, allocator), (ours, baseline)) in fills.iter().zip(&mut samples) {
            ours.push(nanoseconds_each(|| {
                assert!(allocator.release(black_box(allocator.allocate_next().unwrap())))
            }));
            baseline.push(nanoseconds_each(|| scan.release(black_box(scan.allocate_next().unwrap()))));
        }
    }
    let medians = samples.map(|(ours, baseline)| (median(ours), median(baseline)));

    println!("Allocate and release on {range}, median of {ROUNDS} rounds");
    println!("{:>7} {:>10} {:>14} {:>13}", "full", "lbaddr", "bit-by-bit", "times as fast");
    for ((percent, ..), (ours, baseline)) in fills.iter().zip(medians) {
        println!("{percent:>6}% {ours:>7.1} ns {baseline:>11.1} ns {:>13.2}", baseline / ours);
    }
    println!("Both take a lock twice, which alone costs {:.1} ns.", median(locking));
    println!("The cost at 99.99% is {:.2} times the cost at 50%.", medians[3].0 / medians[0].0);
}

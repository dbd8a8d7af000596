//! Whether this machine's programs have to wait for the processors.

use std::{
    sync::{Mutex, PoisonError},
    time::{Duration, Instant},
};

use kadm_config::layout::STRETCH;
use kadm_plan::Disk;

use crate::Files;

const WINDOW: Duration = Duration::from_secs(2);

/// Counters since the boot.
#[derive(Clone, Copy, Default)]
struct Sample {
    ticks: u64,
    idle_ticks: u64,
    /// A node in a container may have a quota, and is then held back in some of its periods.
    periods: u64,
    throttled_periods: u64,
}

impl Sample {
    fn take() -> Self {
        let read = |path| Files::default().text_or_empty(path);
        let (machine, quota) =
            (read("/proc/stat"), read("/sys/fs/cgroup/cpu.stat") + &read("/sys/fs/cgroup/cpu/cpu.stat"));
        let ticks: Vec<u64> = machine.split_whitespace().skip(1).take(8).filter_map(|it| it.parse().ok()).collect();
        let count = |name| quota.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok()).unwrap_or(0);
        Self {
            ticks: ticks.iter().sum(),
            idle_ticks: ticks.iter().skip(3).take(2).sum(),
            periods: count("nr_periods"),
            throttled_periods: count("nr_throttled"),
        }
    }

    fn is_starved_since(self, earlier: Self) -> bool {
        let since = |counter: fn(Self) -> u64| counter(self).saturating_sub(counter(earlier));
        since(|it| it.idle_ticks) * 50 < since(|it| it.ticks)
            || since(|it| it.throttled_periods) * 2 > since(|it| it.periods)
    }
}

/// Whether the processors have had no time to spare lately. The first call only starts the measurement.
pub fn is_starved() -> bool {
    static LAST: Mutex<Option<(Instant, Sample, bool)>> = Mutex::new(None);
    let mut last = LAST.lock().unwrap_or_else(PoisonError::into_inner);
    if last.is_none_or(|(at, ..)| at.elapsed() >= WINDOW) {
        let now = Sample::take();
        *last = Some((Instant::now(), now, last.is_some_and(|(_, earlier, _)| now.is_starved_since(earlier))));
    }
    last.is_some_and(|(.., is_starved)| is_starved)
}

/// A deadline for the machine as it is now.
pub fn stretched(usual: Duration) -> Duration {
    if is_starved() { usual * STRETCH } else { usual }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_machine_is_starved_with_no_idle_time_or_with_a_quota_that_it_mostly_hits() {
        let is_starved = |idle_ticks, throttled_periods| {
            Sample { ticks: 400, idle_ticks, periods: 20, throttled_periods }.is_starved_since(Sample::default())
        };
        assert_eq!(
            [(0, 0), (300, 19), (40, 0), (300, 5)].map(|(idle, held)| is_starved(idle, held)),
            [true, true, false, false]
        );
        assert!(!Sample::default().is_starved_since(Sample::default()));
    }
}

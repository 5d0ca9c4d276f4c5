use meshling_identity::Identity;
use rand::{RngExt, SeedableRng, rngs::StdRng};

use super::*;

const HOUR: Duration = Duration::from_hours(1);

/// Routers that answer at once, and a clock that jumps to the plan's next timer.
struct World {
    plan: Plan,
    routers: Vec<PeerId>,
    up: Vec<bool>,
    start: Instant,
    now: Instant,
    /// Seconds from the start, what was done, and to which router.
    log: Vec<(u64, &'static str, usize)>,
}

impl World {
    fn new(count: usize, routers: usize) -> Self {
        let routers: Vec<_> = (0..routers).map(|_| Identity::generate().peer_id()).collect();
        let mut plan = Plan::new(count, [2, 4, 8].map(Duration::from_secs).into());
        plan.set_candidates(routers.iter().map(|&id| id.into()).collect());
        let now = Instant::now();
        let mut world =
            Self { plan, up: vec![true; routers.len()], routers, start: now, now, log: Vec::new() };
        world.run_for(100);
        world
    }

    fn run_for(&mut self, seconds: u64) -> Vec<(u64, &'static str, usize)> {
        let end = self.now + Duration::from_secs(seconds);
        loop {
            let (steps, wake_at) = self.plan.poll(self.now);
            if steps.is_empty() {
                assert!(wake_at > self.now, "the plan would spin");
                if wake_at > end {
                    self.now = end;
                    return std::mem::take(&mut self.log);
                }
                self.now = wake_at;
            }
            steps.into_iter().for_each(|step| self.take(step));
        }
    }

    fn take(&mut self, step: Step) {
        let (Step::Join { router, .. } | Step::Renew(router)) = step else { return };
        let index = self.routers.iter().position(|&id| id == router).unwrap();
        let done = match step {
            Step::Renew(_) => {
                self.plan.renewed(router, HOUR, self.now);
                "renewed"
            }
            _ if self.up[index] => {
                self.plan.joined(router, Some(HOUR), self.now);
                "joined"
            }
            _ => {
                self.plan.failed(router, self.now);
                "failed"
            }
        };
        self.log.push(((self.now - self.start).as_secs(), done, index));
    }

    fn stop(&mut self, index: usize) {
        self.up[index] = false;
        self.plan.lost(self.routers[index], self.now);
    }

    fn held(&self) -> Vec<usize> {
        (0..self.routers.len()).filter(|&index| self.plan.holds(self.routers[index])).collect()
    }
}

#[test]
fn the_best_routers_are_held_and_renewed_two_minutes_early_for_days() {
    let mut world = World::new(1, 3);
    let renewals: Vec<_> = (1..=74).map(|nth| (nth * 58 * 60, "renewed", 0)).collect();
    assert_eq!(world.run_for(3 * 24 * 3600), renewals);
}

#[test]
fn a_lost_router_is_redialed_at_once_and_after_each_wait_then_replaced() {
    let mut world = World::new(2, 3);
    world.stop(0);
    let tries = [
        (100, "failed", 0),
        (102, "failed", 0),
        (106, "failed", 0),
        (114, "failed", 0),
        (114, "joined", 2),
    ];
    assert_eq!(world.run_for(1000), tries);
    assert_eq!(world.held(), [1, 2]);
}

#[test]
fn a_failed_router_is_shunned_for_five_minutes_while_another_is_held() {
    let mut world = World::new(2, 2);
    world.stop(0);
    world.run_for(20);
    world.up[0] = true;
    assert_eq!(world.run_for(1000), [(114 + 300, "joined", 0)]);
}

#[test]
fn a_member_with_no_router_tries_again_every_ten_seconds() {
    let mut world = World::new(2, 1);
    world.stop(0);
    world.run_for(15);
    assert_eq!(world.run_for(20), [(124, "failed", 0), (134, "failed", 0)]);
    world.up[0] = true;
    assert_eq!(world.run_for(20), [(144, "joined", 0)]);
}

#[test]
fn a_page_that_resumes_tries_at_once_unless_the_router_has_sent_it_away() {
    // While it waits to redial, and after it has given up.
    for offline in [3, 15] {
        let mut world = World::new(2, 2);
        world.stop(0);
        world.plan.sent_away(world.routers[1], None, world.now);
        world.run_for(offline);
        world.up[0] = true;
        world.plan.retry_now(world.now);
        assert_eq!(world.run_for(20), [(100 + offline, "joined", 0)]);
    }
}

#[test]
fn a_router_that_has_moved_is_no_longer_shunned() {
    let mut world = World::new(2, 2);
    world.stop(0);
    world.run_for(20);
    world.up[0] = true;
    let moved = Peer::at(world.routers[0], &["/ip4/127.0.0.1/tcp/2".to_owned()]);
    world.plan.set_candidates(vec![moved, world.routers[1].into()]);
    assert_eq!(world.run_for(1), [(120, "joined", 0)]);
}

#[test]
fn a_go_away_is_honoured_for_its_time_within_bounds_even_with_no_other_router() {
    for (asked, waited) in [(Some(30), 30), (Some(0), 300), (None, 300), (Some(86_400), 3600)] {
        let mut world = World::new(1, 1);
        world.plan.sent_away(world.routers[0], asked.map(Duration::from_secs), world.now);
        assert_eq!(world.run_for(waited), [(100 + waited, "joined", 0)]);
    }
}

#[test]
fn a_go_away_tops_up_at_once_and_a_shorter_one_does_not_cut_the_shun() {
    let mut world = World::new(1, 2);
    world.plan.sent_away(world.routers[0], Some(HOUR), world.now);
    assert_eq!(world.run_for(0), [(100, "joined", 1)]);
    world.plan.sent_away(world.routers[0], Some(Duration::from_secs(1)), world.now);
    world.plan.retain(|router| router != world.routers[1]);
    assert_eq!(world.run_for(3600), [(3700, "joined", 0)]);
}

#[test]
fn a_router_that_drops_every_connection_at_once_is_not_dialed_in_a_loop() {
    let mut world = World::new(1, 1);
    for _ in 0..20 {
        world.plan.lost(world.routers[0], world.now);
        world.run_for(0);
    }
    assert_eq!(world.held(), [0_usize; 0]);
    assert_eq!(world.run_for(2), [(102, "joined", 0)]);
}

#[test]
fn through_days_of_random_faults_it_never_holds_too_many_and_always_recovers() {
    for seed in 0..20 {
        let (mut world, mut random) = (World::new(2, 4), StdRng::seed_from_u64(seed));
        for _ in 0..500 {
            let index = random.random_range(0..4);
            match random.random_range(0..4) {
                0 => world.stop(index),
                1 => world.plan.sent_away(
                    world.routers[index],
                    Some(Duration::from_secs(random.random_range(0..9000))),
                    world.now,
                ),
                _ => world.up[index] = true,
            }
            world.run_for(random.random_range(0..1500));
            assert!(
                world.held().len() <= 2 && world.held().iter().all(|&index| world.up[index]),
                "seed {seed}"
            );
        }
        world.up.fill(true);
        world.run_for(3601);
        assert_eq!(world.held().len(), 2, "seed {seed}");
    }
}

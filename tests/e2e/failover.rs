//! Three real servers, of which one is killed or frozen. `--nocapture` shows the times.

use std::thread;
use std::time::Instant;

use lab::{Consul, ConsulOptions, Process, eventually, eventually_eq};

use crate::scene::Scene;

fn survive(how: &str, fail: fn(&mut Process), recover: fn(&mut Process)) {
    let mut scene = Scene::with(ConsulOptions { servers: 3, ..ConsulOptions::default() });
    let hosts = scene.consul.hosts();
    let daemon = scene.product().addresses(hosts.join(",")).start_ready();
    scene.sync_both_ways();
    let before = scene.versions();

    for (role, steps_from_leader) in [("follower", 1), ("leader", 0)] {
        scene.consul.wait_for_voters(3);
        eventually_eq("the healthy servers", || daemon.healthy_servers(), hosts.clone());
        let victim = (scene.consul.wait_for_leader() + steps_from_leader) % 3;
        scene.consul.talk_to((victim + 1) % 3);

        let start = Instant::now();
        fail(&mut scene.consul.servers[victim]);
        thread::scope(|threads| {
            threads.spawn(|| {
                eventually("it is marked down", || !daemon.healthy_servers().contains(&Consul::host(victim)));
                println!("{how} {role}: marked down after {:.2?}", start.elapsed());
            });
            eventually("another server leads", || scene.consul.leader().is_some_and(|leader| leader != victim));
            let elected = start.elapsed();
            scene.sync_both_ways();
            println!(
                "{how} {role}: Consul had a leader after {elected:.2?}, changes crossed after {:.2?}",
                start.elapsed()
            );
        });

        recover(&mut scene.consul.servers[victim]);
        eventually_eq("it is back in use", || daemon.healthy_servers(), hosts.clone());
    }
    scene.assert_untouched(&before);
}

#[test]
fn a_killed_server_is_replaced_and_comes_back() {
    survive("killed", Process::kill, Process::restart);
}

#[test]
fn a_frozen_server_is_replaced_and_comes_back() {
    survive("frozen", Process::freeze, Process::thaw);
}

//! Runs the real pool and the real login against in-memory servers, on a paused clock.

use std::{collections::BTreeSet, net::IpAddr, sync::Arc, time::Duration};

use futures::future::try_join_all;
use http::{Method, StatusCode};
use tempfile::NamedTempFile;
use tokio::time::{Instant, sleep};

use super::{Error, Kind, Request, Servers};
use crate::{
    fakes::{FakeConsul, Fault, settle},
    fixtures::settings,
    status::Status,
};

const READ: &str = "/v1/catalog/nodes";
const THREE: &str = "-addresses=192.0.2.1,192.0.2.2,192.0.2.3";

fn server(number: u8) -> IpAddr {
    [192, 0, 2, number].into()
}

async fn start(consul: &FakeConsul, flags: &[&str]) -> (Servers, Status) {
    let status = Status::new().unwrap();
    let servers = Servers::start_over(Arc::new(consul.clone()), &settings(flags).servers, &status).unwrap();
    servers.probed().await;
    (servers, status)
}

async fn read(servers: &Servers) -> Result<(), Error> {
    let reply = servers.call(Request::get(READ)).await?;
    if reply.status == StatusCode::OK { Ok(()) } else { Err(reply.error()) }
}

/// The servers that six reads go to.
async fn in_use(consul: &FakeConsul, servers: &Servers) -> Vec<IpAddr> {
    consul.state().requests.clear();
    try_join_all((0..6).map(|_| read(servers))).await.unwrap();
    let used: BTreeSet<_> = consul.state().requests.iter().filter(|seen| seen.1 == READ).map(|seen| seen.0).collect();
    used.into_iter().collect()
}

#[tokio::test(start_paused = true)]
async fn requests_survive_any_fault_of_one_server_which_is_used_again_once_it_is_back() {
    for fault in [Fault::Down, Fault::Frozen, Fault::NoLeader] {
        let consul = FakeConsul::default();
        let (servers, status) = start(&consul, &[THREE]).await;
        assert_eq!(in_use(&consul, &servers).await, [1, 2, 3].map(server));

        consul.state().faults.insert(server(2), fault);
        let start = Instant::now();
        in_use(&consul, &servers).await;
        assert!(start.elapsed() < Duration::from_secs(7));
        settle().await;
        assert_eq!(in_use(&consul, &servers).await, [1, 3].map(server));
        assert!(status.readiness.missing().is_empty());

        consul.state().faults.clear();
        sleep(Duration::from_secs(7)).await;
        assert_eq!(in_use(&consul, &servers).await, [1, 2, 3].map(server));
    }
}

#[tokio::test(start_paused = true)]
async fn a_write_that_a_frozen_server_may_have_taken_is_not_sent_again() {
    let consul = FakeConsul::default();
    let (servers, _) = start(&consul, &[THREE]).await;
    consul.state().faults.extend([1, 2, 3].map(|number| (server(number), Fault::Frozen)));
    let outcome = servers.call(Request::new(Method::PUT, "/v1/txn", Kind::Write)).await;
    assert!(outcome.err().unwrap().may_have_had_effect());
    assert_eq!(consul.requests_to("/v1/txn"), 1);
}

#[tokio::test(start_paused = true)]
async fn without_any_server_the_replica_is_not_ready_and_says_why() {
    let consul = FakeConsul::default();
    consul.state().faults.extend([1, 2, 3].map(|number| (server(number), Fault::Down)));
    let (servers, status) = start(&consul, &[THREE]).await;
    let Err(Error::NoServer(why)) = read(&servers).await else { panic!("a server answered") };
    assert_eq!(why.fix(), Some("check -addresses and -http-port"));
    assert_eq!(status.readiness.missing(), [format!("Consul: {why}")]);
}

/// The file has to outlive the login.
async fn logged_in() -> (FakeConsul, Servers, NamedTempFile) {
    let (consul, bearer) = (FakeConsul::default(), NamedTempFile::new().unwrap());
    std::fs::write(&bearer, "bearer\n").unwrap();
    consul.state().token_lifetime = Some(Duration::from_mins(1));
    let file = format!("-consul-login-bearer-token-file={}", bearer.path().display());
    let (servers, _) = start(&consul, &[THREE, "-auth-method-name=kubernetes", &file]).await;
    (consul, servers, bearer)
}

#[tokio::test(start_paused = true)]
async fn many_requests_share_one_login_which_ends_with_the_client() {
    let (consul, servers, _bearer) = logged_in().await;
    in_use(&consul, &servers).await;
    assert_eq!(consul.state().tokens.len(), 1);
    servers.close().await;
    assert!(read(&servers).await.is_err());
    assert!(consul.state().tokens.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_login_is_renewed_before_it_expires_and_the_old_token_is_given_back() {
    let (consul, servers, _bearer) = logged_in().await;
    for _ in 0..600 {
        read(&servers).await.unwrap();
        sleep(Duration::from_secs(1)).await;
    }
    // No read had to be sent twice.
    assert_eq!(consul.requests_to(READ), 600);
    assert!((10..=15).contains(&consul.requests_to("/v1/acl/login")));
    assert!(consul.state().tokens.len() <= 2);
}

#[tokio::test(start_paused = true)]
async fn a_revoked_token_is_replaced_within_the_request_that_finds_out() {
    let (consul, servers, _bearer) = logged_in().await;
    read(&servers).await.unwrap();
    sleep(Duration::from_secs(20)).await;
    consul.state().tokens.clear();
    read(&servers).await.unwrap();
    assert_eq!(consul.requests_to("/v1/acl/login"), 2);
}

#[tokio::test(start_paused = true)]
async fn a_token_that_is_slow_to_replicate_is_waited_for() {
    for (seconds, logins) in [(1, 1), (3, 1), (10, 3)] {
        let (consul, servers, _bearer) = logged_in().await;
        consul.state().replication_time = Duration::from_secs(seconds);
        let mut failures = 0;
        while try_join_all((0..6).map(|_| read(&servers))).await.is_err() {
            failures += 1;
        }
        assert_eq!((consul.requests_to("/v1/acl/login"), consul.requests_to("/v1/acl/logout")), (logins, logins - 1));
        assert_eq!(failures > 0, logins > 1);
    }
}

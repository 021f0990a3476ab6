//! Turns one source into addresses, again and again.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use tokio::time::{sleep, timeout};

use super::{
    exec, pods,
    source::{Host, HostName, MAX_SERVERS, Source},
};
use crate::{
    backoff::Backoff,
    dns,
    servers::{
        config::Config,
        pool::{Origin, Pool},
        transport::Endpoint,
    },
    status::{Condition, Diagnosis, Reason, Reporter, Subject},
};

/// How long an answer without a lifetime of its own is used while some server is healthy.
const ANSWER_LIFETIME: Duration = Duration::from_mins(1);

pub struct Answer {
    pub endpoints: Vec<Endpoint>,
    lifetime: Duration,
}

pub async fn look_up(source: &Source, config: &Config) -> Result<Answer, Diagnosis> {
    let endpoint = |ip, port: Option<u16>, name: Option<&str>| Endpoint {
        address: SocketAddr::new(ip, port.unwrap_or(config.http_port)),
        name: name.map(|name| name.trim_end_matches('.').to_owned()),
    };
    let mut lifetime = ANSWER_LIFETIME;
    let endpoints: Vec<_> = match source {
        Source::Host(Host { name: HostName::Ip(ip), port, .. }) => vec![endpoint(*ip, *port, None)],
        Source::Host(Host { name: HostName::Dns(name), port, .. }) => {
            let (ips, ttl) = dns::resolve(name, config.resolv_conf.as_deref()).await?;
            lifetime = ttl.clamp(Duration::from_secs(1), Duration::from_mins(5));
            ips.into_iter().map(|ip| endpoint(ip, *port, Some(name))).collect()
        }
        Source::Exec(words) => exec::run(words).await?.into_iter().map(|(ip, port)| endpoint(ip, port, None)).collect(),
        Source::Pods(query) => pods::list(query).await?.into_iter().map(|ip| endpoint(ip, None, None)).collect(),
    };
    if endpoints.len() > MAX_SERVERS {
        let cause = format!("it gives {} addresses, and the limit is {MAX_SERVERS}", endpoints.len());
        return Err(Diagnosis::new(cause).with_fix("narrow it to the servers"));
    }
    Ok(Answer { endpoints, lifetime })
}

/// Keeps the pool supplied from one source. A failure keeps the last good answer.
pub async fn follow(number: usize, config: Arc<Config>, pool: Arc<Pool>, mut reporter: Reporter) {
    let (source, origin) = (&config.sources[number], Origin::Configured(number));
    let mut backoff = Backoff::between(Duration::from_millis(250), Duration::from_secs(10));
    loop {
        match look_up(source, &config).await {
            Ok(answer) => {
                reporter.clear();
                pool.set_members(origin, answer.endpoints);
                pool.settled().await;
                if pool.has_healthy() {
                    backoff.reset();
                    let lifetime = answer.lifetime.mul_f64(1.0 + fastrand::f64() / 10.0);
                    // Losing every server is a reason to look before the answer expires.
                    if timeout(lifetime, pool.until(|pool| !pool.has_healthy())).await.is_err() {
                        continue;
                    }
                }
            }
            Err(why) => {
                reporter.set([Condition::new(Subject::ConsulAddress(source.to_string()), Reason::Degraded, why)]);
                pool.keep_members(origin);
            }
        }
        sleep(backoff.fail()).await;
    }
}

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::RangedU64ValueParser;
use clap::{Args, Parser, Subcommand, ValueEnum};

use crate::contender::Program;

/// Measures catalog-sync between real servers, beside a plain client that makes the same writes.
#[derive(Parser)]
#[command(name = "scripts/bench", disable_help_subcommand = true, args_override_self = true)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Option<Command>,
    #[command(flatten)]
    pub options: Options,
}

#[derive(Subcommand)]
pub enum Command {
    /// Prints an SVG of how the first sync and memory grow with size
    Plot {
        /// Files written by --json
        #[arg(required = true)]
        reports: Vec<PathBuf>,
    },
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Scenario {
    /// The time to export everything, and peak memory
    FirstSync,
    /// Health changes during the first sync
    Overtake,
    /// Raft writes and CPU while nothing changes
    Idle,
    /// Single changes in both directions
    Lag,
    /// A steady stream of pod changes
    Churn,
    /// The time to repair what somebody else does to an instance
    Drift,
    /// The time to be ready again, and the writes on the way
    Restart,
    /// A flip in one very large Service, and a swap of all the pods of another
    LargeService,
    /// Importing many Consul services
    Imports,
    /// Importing --services services of --pods instances with their endpoints, over TLS and plain HTTP
    Endpoints,
    /// Declaring --services imports with three datacenters each, and failing over, over TLS
    Sources,
    /// Making the instances of a silent cluster give way
    Failover,
    /// Opening readiness gates, among --services times --pods gated pods
    Gates,
    /// Draining a cluster, and bringing a name back, over TLS
    Drain,
    /// The first export with Ports, on Consul 1.22 or later
    Ports,
}

#[derive(Args)]
pub struct Options {
    /// Other programs that take consul-k8s's flags: 'NAME=PROGRAM sync-catalog FLAGS'
    #[arg(value_name = "NAME=COMMAND")]
    pub others: Vec<Program>,
    /// Measures only those, without the floor and catalog-sync
    #[arg(long, requires = "others")]
    pub others_only: bool,
    /// The catalog-sync to measure
    #[arg(long, default_value = "target/release/catalog-sync")]
    pub binary: PathBuf,
    /// What to measure
    #[arg(long, value_delimiter = ',', default_value = "first-sync,idle,lag,restart")]
    pub scenarios: Vec<Scenario>,
    /// Measures everything this often, and gives the median of each figure
    #[arg(long, default_value = "1", value_parser = count())]
    pub runs: usize,
    /// Also writes the figures to this file
    #[arg(long, value_name = "FILE")]
    pub json: Option<PathBuf>,

    /// Services to export
    #[arg(long, default_value = "100", value_parser = count())]
    pub services: usize,
    /// Pods of each Service
    #[arg(long, default_value = "10", value_parser = count())]
    pub pods: usize,
    /// Consul nodes to spread over; each number gets a floor and a catalog-sync of its own
    #[arg(long, value_delimiter = ',', default_value = "1", value_parser = count())]
    pub shards: Vec<usize>,
    /// Also times the floor's first sync on a single node
    #[arg(long)]
    pub one_node_floor: bool,

    /// Changes behind each lag figure
    #[arg(long, default_value = "30", value_parser = count())]
    pub samples: usize,
    /// Mean seconds between those changes
    #[arg(long, default_value = "0.2", value_parser = seconds)]
    pub gap: Duration,
    /// Seconds without a change
    #[arg(long, default_value = "30", value_parser = seconds)]
    pub idle: Duration,
    /// Seconds after which a wait counts as "never"
    #[arg(long, default_value = "300", value_parser = seconds)]
    pub patience: Duration,

    /// Pod changes a second
    #[arg(long, default_value = "200", value_parser = count())]
    pub churn_rate: usize,
    /// Health changes a second among imported instances
    #[arg(long, default_value = "100", value_parser = count())]
    pub flip_rate: usize,
    /// Seconds of churn
    #[arg(long, default_value = "60", value_parser = seconds)]
    pub churn_time: Duration,
    /// Pods of the large Service
    #[arg(long, default_value = "5000", value_parser = count())]
    pub large_pods: usize,
    /// Pods that are swapped at once, in one slice
    #[arg(long, default_value = "450", value_parser = count().range(1..=1000))]
    pub swap_pods: usize,
    /// Consul services to import
    #[arg(long, default_value = "5000", value_parser = count())]
    pub imports: usize,
}

impl Options {
    pub fn wants(&self, scenario: Scenario) -> bool {
        self.scenarios.contains(&scenario)
    }
}

fn count() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=1_000_000)
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|&seconds| seconds > 0.0);
    seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()).ok_or("expected a positive number of seconds")
}

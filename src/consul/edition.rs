//! What only some servers offer: `Ports`, and Enterprise's partitions and namespaces.

use std::collections::{BTreeMap, HashMap};

use http::{Method, StatusCode};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::json;

use super::{
    client::{Consul, segment},
    model::Namespace,
};
use crate::{
    servers::{Error, Kind, Reply, Request, with_query},
    status::Diagnosis,
};

/// Major and minor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Version(u32, u32);

impl Version {
    const PARTITIONS: Self = Self(1, 11);
    pub const FILTERED_HEADER: Self = Self(1, 11);
    const PORTS: Self = Self(1, 22);

    fn parse(text: &str) -> Option<Self> {
        let mut numbers = text.trim_start_matches('v').split(|c: char| !c.is_ascii_digit()).map(str::parse);
        Some(Self(numbers.next()?.ok()?, numbers.next()?.ok()?))
    }
}

#[derive(Deserialize)]
struct ServerEntry {
    #[serde(rename = "ServiceMeta")]
    meta: Option<HashMap<String, String>>,
}

#[derive(Deserialize)]
struct AgentVersion {
    #[serde(rename = "HumanVersion")]
    version: String,
}

/// The gossip status of an agent that runs.
const ALIVE: u8 = 1;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct GossipMember {
    name: String,
    status: u8,
    tags: Option<GossipTags>,
}

#[derive(Deserialize)]
struct GossipTags {
    /// `VERSION:COMMIT`.
    build: Option<String>,
}

impl Consul {
    /// The running agents that don't know `Ports`, by name, each with its version.
    ///
    /// It asks gossip, since an old agent wipes the version that the leader puts into its node's meta.
    pub async fn agents_without_ports(&self) -> Result<BTreeMap<String, String>, Error> {
        // The filter only keeps the reply small.
        let before_ports = r"Tags.build matches `^(0\.|1\.([0-9]|1[0-9]|2[01])\.)`";
        let path = self.path("/v1/agent/members", &[("segment", Some("_all")), ("filter", Some(before_ports))]);
        let members: Option<Vec<GossipMember>> = self.servers.call(Request::get(path)).await?.json()?;
        let old = |GossipMember { name, status, tags }| {
            let version = tags?.build?.split(':').next()?.to_owned();
            (status == ALIVE && Version::parse(&version)? < Version::PORTS).then_some((name, version))
        };
        Ok(members.into_iter().flatten().filter_map(old).collect())
    }

    /// To be called before anything else. Names a flag that these servers can't honour, if there is one.
    pub async fn negotiate(&self) -> Result<Option<Diagnosis>, Error> {
        self.read_token_tenancy().await?;
        let enterprise = |flag: &str, what: &str| {
            let cause = format!("{flag} needs Consul Enterprise, and these servers have no {what}");
            Some(Diagnosis::new(cause).with_fix("leave it out"))
        };
        if self.config.partition.is_some() {
            // Older servers ignore the parameter instead of refusing it.
            let too_old = self.oldest_version().await?.is_some_and(|version| version < Version::PARTITIONS);
            if too_old || self.refuses(None).await? {
                return Ok(enterprise("-partition", "admin partitions"));
            }
        }
        if self.export_namespaces().is_some() && self.refuses(self.export_namespaces()).await? {
            return Ok(enterprise(
                if self.config.all_namespaces { "-enable-namespaces" } else { "-namespace" },
                "namespaces",
            ));
        }
        if self.config.multiport {
            let oldest = match self.oldest_version().await? {
                Some(version) if version >= Version::PORTS => return Ok(None),
                Some(Version(major, minor)) => format!("one runs {major}.{minor}"),
                None => "their version can't be read".to_owned(),
            };
            let cause = format!("-consul-multiport needs Consul 1.22 or later on every server, and {oldest}");
            return Ok(Some(Diagnosis::new(cause).with_fix("leave it out")));
        }
        Ok(None)
    }

    async fn refuses(&self, namespace: Option<&str>) -> Result<bool, Error> {
        let path = self.path("/v1/catalog/node-services/catalog-sync-none", &[("ns", namespace)]);
        let reply = self.servers.call(Request::get(path)).await?;
        Ok(reply.status == StatusCode::BAD_REQUEST || reply.json::<IgnoredAny>().map(|_| false)?)
    }

    async fn oldest_version(&self) -> Result<Option<Version>, Error> {
        self.oldest_among(&self.server_entries(None).await?, None).await
    }

    /// The instances of the service `consul`.
    pub(super) async fn server_entries(&self, datacenter: Option<&str>) -> Result<Reply, Error> {
        let path = with_query("/v1/catalog/service/consul", &[("consistent", Some("")), ("dc", datacenter)]);
        self.servers.call(Request::get(path)).await
    }

    /// `servers` is that datacenter's reply to `server_entries`.
    pub(super) async fn oldest_among(
        &self,
        servers: &Reply,
        datacenter: Option<&str>,
    ) -> Result<Option<Version>, Error> {
        let servers: Vec<ServerEntry> = servers.json()?;
        let listed = servers.iter().filter_map(|server| Version::parse(server.meta.as_ref()?.get("version")?)).min();
        if listed.is_some() || datacenter.is_some() {
            return Ok(listed);
        }
        // The token may not see the servers, so the one that answers has to speak for all.
        let reply = self.servers.call(Request::get("/v1/agent/version")).await?;
        Ok(reply.json::<AgentVersion>().ok().and_then(|agent| Version::parse(&agent.version)))
    }

    /// Creates the namespace unless it exists, and returns whether it did.
    pub async fn ensure_namespace(
        &self,
        namespace: &Namespace,
        meta: (&str, &str),
        default_policy: Option<&str>,
    ) -> Result<bool, Error> {
        let path = self.path(&format!("/v1/namespace/{}", segment(namespace.as_str())), &[]);
        let existing = self.servers.call(Request::get(path)).await?;
        if existing.status != StatusCode::NOT_FOUND {
            return existing.json::<IgnoredAny>().map(|_| false);
        }
        let policies: Vec<_> = default_policy.iter().map(|name| json!({"Name": name})).collect();
        let body = json!({
            "Name": namespace.as_str(),
            "Description": "Created by catalog-sync",
            "Meta": {meta.0: meta.1},
            "ACLs": {"PolicyDefaults": policies},
        });
        let request = Request::new(Method::PUT, self.path("/v1/namespace", &[]), Kind::Write).with_json(&body)?;
        self.servers.call(request).await?.json::<IgnoredAny>().map(|_| true)
    }
}

#[cfg(test)]
mod tests {
    use super::Version;

    #[test]
    fn versions_compare_by_number() {
        assert!(Version::parse("1.7.3") < Some(Version::PORTS));
        assert_eq!(Version::parse("v1.22.0-rc1+ent"), Some(Version::PORTS));
        assert!(Version::parse("2.0.1") > Some(Version::PORTS));
        assert_eq!(Version::parse("dev"), None);
    }
}

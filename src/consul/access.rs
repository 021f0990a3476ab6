//! Asks Consul what the token may do.

use http::{Method, StatusCode};
use serde::{Deserialize, Serialize};

use super::client::{Consul, Tenancy};
use crate::servers::{Error, Kind, Reply, Request, with_query};

const RIGHTS_PER_CALL: usize = 64;
const ANONYMOUS_ACCESSOR: &str = "00000000-0000-0000-0000-000000000002";
pub(super) const TOKEN_SELF: &str = "/v1/acl/token/self";
/// The fix for a token that lacks a right.
pub const SEE_POLICY: &str = "`catalog-sync doctor` prints the ACL policy that the token needs";
/// Only a rule for every name covers it, so it stands for any service, node or namespace.
pub const ANY_NAME: &str = "catalog-sync-any-name";

#[derive(Clone, Serialize)]
#[serde(rename_all = "PascalCase")]
pub struct Right {
    resource: &'static str,
    segment: String,
    pub access: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    namespace: Option<String>,
}

impl Right {
    pub fn new(resource: &'static str, name: &str, access: &'static str) -> Self {
        Self { resource, segment: name.to_owned(), access, namespace: None }
    }

    pub fn in_namespace(self, namespace: Option<&str>) -> Self {
        Self { namespace: namespace.map(str::to_owned), ..self }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "PascalCase")]
struct Question<'a> {
    #[serde(flatten)]
    right: &'a Right,
    #[serde(skip_serializing_if = "Option::is_none")]
    partition: Option<&'a str>,
}

#[derive(Deserialize)]
struct Verdict {
    #[serde(rename = "Allow")]
    allow: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Identity {
    /// It is no secret.
    #[serde(rename = "AccessorID", default)]
    pub accessor: String,
    /// A local token counts only in its own datacenter, and is anonymous in any other.
    #[serde(rename = "Local", default)]
    pub is_local: bool,
    partition: Option<String>,
    namespace: Option<String>,
}

impl Identity {
    /// For a reply of `TOKEN_SELF`. `None` when ACLs are off.
    pub(super) fn decode(reply: &Reply) -> Result<Option<Self>, Error> {
        if reply.status == StatusCode::UNAUTHORIZED { Ok(None) } else { reply.json().map(Some) }
    }

    pub(super) fn is_anonymous(&self) -> bool {
        self.accessor == ANONYMOUS_ACCESSOR
    }
}

impl Consul {
    /// One answer for each right, or `None` if the servers lack this internal route or block it.
    ///
    /// It has no consistent mode, and a follower that lags still grants what was withdrawn. So all have to agree.
    pub async fn authorize(&self, datacenter: Option<&str>, rights: &[Right]) -> Result<Option<Vec<bool>>, Error> {
        let partition = self.partition();
        let mut answers = vec![true; rights.len()];
        for (rights, answers) in rights.chunks(RIGHTS_PER_CALL).zip(answers.chunks_mut(RIGHTS_PER_CALL)) {
            let questions: Vec<_> = rights.iter().map(|right| Question { right, partition }).collect();
            let path = with_query("/v1/internal/acl/authorize", &[("dc", datacenter)]);
            for reply in
                self.servers.call_each(Request::new(Method::POST, path, Kind::Read).with_json(&questions)?).await?
            {
                let verdicts: Vec<Verdict> = match reply.status {
                    StatusCode::UNAUTHORIZED if reply.text().contains("ACL support disabled") => continue,
                    StatusCode::NOT_FOUND | StatusCode::METHOD_NOT_ALLOWED | StatusCode::FORBIDDEN
                        if !reply.token_is_unknown() =>
                    {
                        return Ok(None);
                    }
                    _ => reply.json()?,
                };
                if verdicts.len() != answers.len() {
                    return Err(Error::Unreadable("it answers other questions than were asked".into()));
                }
                for (answer, verdict) in answers.iter_mut().zip(verdicts) {
                    *answer &= verdict.allow;
                }
            }
        }
        Ok(Some(answers))
    }

    /// Learns the token's partition and namespace, which stand in for flags that are not given.
    pub(super) async fn read_token_tenancy(&self) -> Result<(), Error> {
        if self.token_tenancy.get().is_some() || !self.servers.has_token() {
            return Ok(());
        }
        let tenancy = match self.servers.call(Request::get(TOKEN_SELF)).await?.json::<Identity>() {
            Ok(Identity { partition, namespace, .. }) => {
                let [partition, namespace] =
                    [partition, namespace].map(|name| name.filter(|name| !["", "default"].contains(&name.as_str())));
                Tenancy { partition, namespace }
            }
            // ACLs are off, or the route is blocked.
            Err(Error::Status(status, _)) if status.is_client_error() => Tenancy::default(),
            Err(error) => return Err(error),
        };
        self.token_tenancy.get_or_init(|| tenancy);
        Ok(())
    }

    /// `None` when ACLs are off.
    pub async fn token_identity(&self) -> Result<Option<Identity>, Error> {
        Identity::decode(&self.servers.call(Request::get(TOKEN_SELF)).await?)
    }
}

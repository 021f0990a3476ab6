//! Tells whether a reply without `X-Consul-Results-Filtered-By-ACLs` really hides nothing.

use super::{
    access::{ANY_NAME, Identity, Right, TOKEN_SELF},
    client::Consul,
    edition::Version,
    reads::Answer,
};
use crate::{
    backoff::Retry,
    servers::{Error, Request, Token},
};

/// What the servers of one datacenter do with the replies that ACLs have cut.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Marking {
    AclsOff,
    Marked,
    /// Consul before 1.11 marks none, and no Consul marks those for the anonymous token.
    Unmarked,
    /// The token is local, so this other datacenter takes it for the anonymous one.
    LocalToken,
}

/// A `Marking`, with the token that it was found out for.
#[derive(Clone)]
pub struct FilterHeader {
    pub marking: Marking,
    token: Option<Token>,
}

impl FilterHeader {
    pub fn is_reliable(&self) -> bool {
        matches!(self.marking, Marking::AclsOff | Marking::Marked)
    }

    /// Whether it was found out for the token of this answer.
    pub fn applies_to<T>(&self, answer: &Answer<T>) -> bool {
        self.token == answer.token
    }

    pub fn proves_whole<T>(&self, answer: &Answer<T>) -> bool {
        self.is_reliable() && self.applies_to(answer) && !answer.filtered
    }
}

impl Consul {
    /// Fails while the servers can't resolve the token. They may then hide everything, and mark nothing.
    pub async fn filter_header(&self, datacenter: Option<&str>) -> Result<FilterHeader, Error> {
        let reply = self.servers.call(Request::get(TOKEN_SELF)).await?;
        let marking = match Identity::decode(&reply) {
            Ok(None) => Marking::AclsOff,
            Ok(Some(identity)) if identity.is_anonymous() => Marking::Unmarked,
            Ok(Some(identity)) if identity.is_local && datacenter.is_some() => Marking::LocalToken,
            Err(error) if error.retry() == Retry::MayHelp => return Err(error),
            // The route is blocked, so a local token can't be told from a global one.
            Err(_) if datacenter.is_some() || reply.token.as_ref().is_none_or(Token::is_anonymous) => Marking::Unmarked,
            Ok(Some(_)) | Err(_) => self.marking_for_a_named_token(datacenter).await?,
        };
        Ok(FilterHeader { marking, token: reply.token })
    }

    /// Whether a read of one node that is not marked as filtered shows every instance on it.
    pub async fn unmarked_node_is_whole(&self) -> Result<bool, Error> {
        if self.filter_header(None).await?.is_reliable() {
            return Ok(true);
        }
        let right = Right::new("service", ANY_NAME, "read").in_namespace(self.namespace());
        Ok(self.authorize(None, &[right]).await?.is_some_and(|allowed| allowed == [true]))
    }

    async fn marking_for_a_named_token(&self, datacenter: Option<&str>) -> Result<Marking, Error> {
        let servers = self.server_entries(datacenter).await?;
        // A token that may not read the servers learns no version, but sees the header at work.
        if servers.filtered || self.oldest_among(&servers, datacenter).await? >= Some(Version::FILTERED_HEADER) {
            return Ok(Marking::Marked);
        }
        Ok(Marking::Unmarked)
    }
}

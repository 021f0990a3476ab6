//! Checks the token, the node that exports go to, and the agents that serve them.

use super::{finding::Finding, grant};
use crate::{
    catalog::Shard,
    cli::commands::context::Context,
    rights,
    servers::{CredentialsConfig, Error, LoginLacks},
    to_consul::{Claim, agents_node, find_old_agents, respect_claim, writes_ports},
};

pub(super) fn failed(error: &Error) -> Finding {
    Finding::diagnosed(&error.diagnosis(), "see the servers' logs")
}

/// For a login that is denied, `commands` gets those that would allow it.
pub async fn token(context: &Context, commands: &mut Vec<String>) -> Finding {
    let credentials = &context.settings.servers.credentials;
    let anonymous = matches!(credentials, CredentialsConfig::Anonymous);
    match context.consul.token_identity().await {
        Ok(None) => Finding::ok("ACLs are off"),
        Ok(Some(_)) | Err(Error::UnknownToken | Error::Status(..)) if anonymous => {
            Finding::fail("ACLs are on and no token is set", "set -token-file or -auth-method-name").into_warning()
        }
        Ok(Some(identity)) => Finding::ok(format!("valid, with accessor {}", identity.accessor)),
        Err(Error::LoginDenied(why, lacks, Some(account))) if let CredentialsConfig::Login(login) = credentials => {
            let rules = rights::needed(&context.settings.features(), &context.consul);
            if lacks == LoginLacks::AuthMethod {
                *commands = grant::method_commands(login, &account);
            }
            commands.extend(grant::commands(login, &account, &rights::render(&rules, context.consul.partition())));
            Finding::fail(
                why.cause,
                match lacks {
                    LoginLacks::AuthMethod => {
                        "there is no such method: correct -auth-method-name, or run the commands below"
                    }
                    LoginLacks::BindingRule => "check -auth-method-name, and run the consul acl commands below",
                },
            )
        }
        Err(error) => failed(&error),
    }
}

pub async fn owner(context: &Context) -> Finding {
    let Some(exports) = &context.settings.exports else { return Finding::skip("exports are off") };
    let Ok(owner) = context.owner(exports).await else { return Finding::blocked("kubernetes") };
    let node = match context.nodes.records().await {
        Ok(mut records) => records.remove(&Shard::BASE),
        Err(error) => return failed(&error),
    };
    if let Err(claimed) = respect_claim(node.as_ref(), &exports.rules, &owner) {
        return Finding::diagnosed(&claimed.into_diagnosis(), "");
    }
    match (Claim::on(node.as_ref(), &exports.rules.tag), owner.id, owner.condition) {
        (Some(claim), ..) => Finding::ok(format!("claimed by {}, which is this installation", claim.owner)),
        (None, Some(id), _) => Finding::ok(format!("unclaimed; the sync will claim it as {id}")),
        (None, None, Some(unreadable)) => Finding::diagnosed(&unreadable.diagnosis, "").into_warning(),
        (None, None, None) => Finding::ok("unclaimed; with -owner-id, no second cluster could use this node and tag"),
    }
}

pub async fn node(context: &Context) -> Finding {
    let Some(exports) = &context.settings.exports else { return Finding::skip("exports are off") };
    let name = &exports.rules.node.0;
    match context.nodes.checks(Shard::BASE).await {
        Err(error) => failed(&error),
        Ok(checks) => match agents_node(name, checks.values().flat_map(|checks| checks.iter())) {
            Some(why) => Finding::diagnosed(&why, ""),
            None => Finding::ok(format!("{name} belongs to no agent")),
        },
    }
}

pub async fn agents(context: &Context) -> Finding {
    let Some(exports) = &context.settings.exports else { return Finding::skip("exports are off") };
    if let Err(error) = context.catalog.nodes.load().await {
        return failed(&error);
    }
    if !writes_ports(&context.catalog.nodes.store(), &exports.rules) {
        return Finding::skip("Ports are not written, so agents of any version will do");
    }
    match find_old_agents(&context.catalog, &exports.rules).await {
        Ok(None) => Finding::ok("each agent that the token can see knows Ports"),
        Ok(Some(found)) => Finding::diagnosed(&found.diagnosis, "").into_warning(),
        Err(error) => {
            Finding::diagnosed(&error.diagnosis().about("their versions can't be read"), "open /v1/agent/members")
                .into_warning()
        }
    }
}
